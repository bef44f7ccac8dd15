/* SPDX-License-Identifier: BSD-2-Clause */
/* What MPI libraries and the stock tools do, where no other group has it already. */
#include "harness/harness.h"

#include <sys/param.h>

TEST_GROUP("consumers", "");

/* Registry and attributes */

TEST(open_mpi_lists_providers_into_a_short_array)
{
	DAT_PROVIDER_INFO first = { 0 };
	DAT_PROVIDER_INFO *list[] = { &first };
	DAT_COUNT count;

	expect_ok(dat_registry_list_providers(COUNT_OF(list), &count, list));
	expect_equal(count, 1);
	expect(first.ia_name[0]);
}

TEST(mpis_query_the_ia_without_the_provider)
{
	struct node *node = node_open();
	DAT_EVD_HANDLE async_evd;
	DAT_IA_ATTR attr;

	expect_ok(dat_ia_query(node->ia, &async_evd, DAT_IA_FIELD_ALL, &attr, 0, NULL));
	expect(attr.max_evd_qlen >= 6000 && attr.max_dto_per_ep >= 128);
	expect(attr.max_message_size >= 8 * MIB && attr.max_rdma_size >= 8 * MIB);
	expect(node_can(node, "DAT_IB_RDMA_READ"));
	expect(node_attribute(node, "DAT_IB_TRANSPORT_MTU"));
}

TEST(intel_mpi_opens_three_ias_at_once)
{
	struct node *nodes[] = { node_open(), node_open(), node_open() };

	for (int i = 0; i < COUNT_OF(nodes); i++) {
		struct endpoint active = endpoint_create(nodes[i]);
		struct endpoint passive = endpoint_create(nodes[(i + 1) % COUNT_OF(nodes)]);

		endpoints_connect(&active, &passive);
		expect_working(&active, &passive);
	}
}

#define NETPIPE_DEPTH 50000

static void as_netpipe(DAT_EP_ATTR *attr, const struct node *node)
{
	require_that(node->attr.max_dto_per_ep >= NETPIPE_DEPTH, "queues of 50000");
	*attr = (DAT_EP_ATTR){
		.max_message_size = 8 * MIB,
		.max_rdma_size = 8 * MIB,
		.request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG,
		.max_recv_dtos = NETPIPE_DEPTH,
		.max_request_dtos = NETPIPE_DEPTH,
		.max_recv_iov = 4,
		.max_request_iov = 4,
		.max_rdma_read_in = 4,
		.max_rdma_read_out = 4,
	};
}

TEST(netpipe_posts_50000_silent_writes_between_events)
{
	struct pair pair = pair_connect_with(as_netpipe);
	struct buffer source = buffer_create_filled(pair.active.node, NETPIPE_DEPTH + 8, 0);
	struct buffer target = buffer_create(pair.passive.node, 8);

	for (int i = 1; i < NETPIPE_DEPTH; i++)
		expect_ok(
			try_write(&pair.active, local_part(&source, i, 8), remote_all(&target), i,
				  DAT_COMPLETION_SUPPRESS_FLAG | DAT_COMPLETION_UNSIGNALLED_FLAG));
	/* With default flags, no segments and no cookie, and implying the writes before it. */
	post_recv(&pair.passive, NO_DATA, 0);
	post_send(&pair.active, NO_DATA, 0);
	expect_done(&pair.active, 0);
	expect_received(&pair.passive, 0, 0);
	expect_pattern(target.data, 8, NETPIPE_DEPTH - 1);
	expect_no_event(pair.active.node->async_evd);
}

static void as_mvapich(DAT_EP_ATTR *attr, const struct node *node)
{
	attr->request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG;
	attr->max_request_dtos = 64;
	attr->max_recv_iov = MIN(20, node->attr.max_iov_segments_per_dto);
	attr->max_request_iov = attr->max_recv_iov;
	attr->max_rdma_read_iov = 0;
	attr->max_rdma_write_iov = 0;
	/* Left uninitialised. */
	attr->srq_soft_hw = -0x5A5A5A5A;
}

TEST(mvapich_posts_63_reads_and_ends_the_epoch_with_a_fenced_write)
{
	const size_t piece = 16 * KIB;
	struct pair pair = pair_connect_with(as_mvapich);
	struct buffer sink = buffer_create(pair.active.node, 63 * piece);
	struct buffer word = buffer_create_filled(pair.active.node, 8, 0);
	struct buffer window = buffer_create_filled(pair.passive.node, sink.size, 0);
	struct buffer flag = buffer_create(pair.passive.node, 8);

	for (size_t i = 0; i < 63; i++)
		post_read(&pair.active, local_part(&sink, i * piece, piece),
			  remote_part(&window, i * piece, piece), i);
	expect_ok(try_write(&pair.active, local_all(&word), remote_all(&flag), 63,
			    DAT_COMPLETION_BARRIER_FENCE_FLAG));
	await_pattern(flag.data, 8, 0);
	memset(window.data, 0, window.size);
	for (int i = 0; i <= 63; i++)
		expect_done(&pair.active, i);
	expect_pattern(sink.data, sink.size, 0);
}

TEST(open_mpi_and_pscom_start_from_the_default_attributes)
{
	struct node *node = node_open();
	struct endpoint probe = endpoint_create_with(node, NULL);
	DAT_EP_ATTR attr = endpoint_query(&probe).ep_attr;

	expect(attr.max_recv_dtos >= 16 && attr.max_request_dtos >= 16);
	expect(attr.max_recv_iov >= 4 && attr.max_request_iov >= 4);
	expect_ok(dat_ep_free(probe.ep));
	attr.max_recv_dtos = 8;
	attr.max_request_dtos = 76;

	struct endpoint active = endpoint_create_with(node, NULL);
	struct endpoint passive = endpoint_create_with(node, &attr);
	struct buffer source = buffer_create_filled(node, 16 * KIB, 0);
	struct buffer target = buffer_create(node, source.size);

	endpoints_connect(&active, &passive);
	for (size_t i = 0; i < 16; i++)
		post_write(&active, local_part(&source, i * KIB, KIB),
			   remote_part(&target, i * KIB, KIB), i);
	await_pattern(target.data, target.size, 0);
	expect_working(&passive, &active);
}

/* Data transfer and events */

TEST(open_mpi_sends_before_the_acceptor_has_looked_at_its_events)
{
	struct pair pair = pair_create();
	struct listener listener = listener_create(pair.passive.node);

	require(listener.node, DAT_DAPL_ATTR_SEND_WAITS);
	expect_ok(dat_cr_accept(request_connection(&pair.active, &listener), pair.passive.ep, 0,
				NULL));
	expect_established(&pair.active);
	post_send(&pair.active, NO_DATA, 1);
	expect_established(&pair.passive);
	post_recv(&pair.passive, NO_DATA, 2);
	expect_received(&pair.passive, 2, 0);
}

TEST(netpipe_spins_on_the_last_byte_of_a_send_and_dequeues_once)
{
	const int rounds = 100;
	struct session session = session_start(64);
	const struct endpoint *endpoint = &session.endpoint;
	struct buffer source = buffer_create_filled(session.node, 64 + rounds, 0);
	int completions = 0;
	DAT_EVENT event;

	for (int i = 0; i < rounds; i++)
		post_recv(endpoint, local_all(&session.local), i);
	peer_barrier(&session.peer);
	for (int i = 0; i < 2 * rounds; i++) {
		if (i % 2 == session.in_peer) {
			expect_ok(try_send(endpoint, local_part(&source, i / 2, 64), 0,
					   DAT_COMPLETION_SUPPRESS_FLAG));
		} else {
			await_pattern(session.local.data, 64, i / 2);
			completions += dat_evd_dequeue(endpoint->recv_evd, &event) == DAT_SUCCESS;
		}
	}
	/* A completion that lagged its data is still there. */
	for (; completions < rounds; completions++)
		expect_received(endpoint, completions, 64);
	session_finish(&session);
}

#define RANKS 6

TEST(open_mpi_serves_all_peers_from_two_evds_and_resizes_one)
{
	struct node *node = node_open();
	struct node *others = node_open();
	DAT_EP_ATTR attr = default_ep_attr(node);
	DAT_EVD_HANDLE dto_evd = evd_create(node, 256, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG);
	struct listener listener = {
		node, .evd = evd_create(node, 16, DAT_EVD_CR_FLAG | DAT_EVD_CONNECTION_FLAG)
	};
	struct pair pairs[RANKS];
	int events[RANKS] = { 0 };

	expect_ok(
		dat_psp_create_any(node->ia, &listener.qualifier, listener.evd, 0, &listener.psp));
	for (int rank = 0; rank < RANKS; rank++) {
		struct pair *pair = &pairs[rank];

		pair->active = endpoint_create(others);
		pair->passive = (struct endpoint){ node,    NULL,	  dto_evd,
						   dto_evd, listener.evd, pair->active.link };
		expect_ok(dat_evd_resize(dto_evd, 256 * (rank + 1)));
		expect_ok(try_create_ep(&pair->passive, &attr));
		post_recv(&pair->passive, NO_DATA, rank);
		post_recv(&pair->active, NO_DATA, rank);
		accept_connection(request_connection(&pair->active, &listener), &pair->active,
				  &pair->passive);
		post_send(&pair->active, NO_DATA, rank);
	}
	for (int i = 0; i < 2 * RANKS; i++) {
		DAT_DTO_COMPLETION_EVENT_DATA done =
			poll_event(dto_evd).event_data.dto_completion_event_data;
		uint64_t rank = done.user_cookie.as_64;

		expect(rank < RANKS && done.status == DAT_DTO_SUCCESS);
		expect_equal(done.ep_handle, pairs[rank].passive.ep);
		expect_equal(done.operation, events[rank]++ ? DAT_DTO_SEND : DAT_DTO_RECEIVE);
		if (done.operation == DAT_DTO_RECEIVE)
			post_send(&pairs[rank].passive, NO_DATA, rank);
	}
}

/* Memory */

TEST(mpis_register_whatever_memory_the_user_passes)
{
	static const char constant[] = "in a read-only segment";
	struct pair pair = pair_connect();
	struct node *node = pair.active.node;
	uint8_t on_stack[100];
	uint8_t *on_heap = malloc(20 * MIB);
	struct buffer source = buffer_create_filled(pair.passive.node, sizeof(on_stack), 0);
	uint8_t *places[] = { on_stack, on_heap + 20 * MIB - sizeof(on_stack) };
	struct buffer buffer;

	expect(on_heap);
	expect_ok(dat_lmr_free(
		buffer_register(node, node->pz, on_heap, 20 * MIB, DAT_MEM_PRIV_ALL_FLAG).lmr));
	for (int i = 0; i < COUNT_OF(places); i++) {
		buffer = buffer_register(node, node->pz, places[i], source.size,
					 DAT_MEM_PRIV_ALL_FLAG);
		post_read(&pair.active, local_all(&buffer), remote_all(&source), 1);
		expect_done(&pair.active, 1);
		expect_pattern(places[i], source.size, 0);
		expect_ok(dat_lmr_free(buffer.lmr));
	}
	free(on_heap);
	/* The MPI then copies. */
	expect(try_register(node, node->pz, (void *)constant, sizeof(constant),
			    DAT_MEM_PRIV_ALL_FLAG, &buffer) != DAT_SUCCESS);
}

TEST(netpipe_registers_a_buffer_twice_and_wants_few_results)
{
	struct pair pair = pair_connect();
	struct node *node = pair.active.node;
	struct buffer first = buffer_create_filled(node, 64, 0);
	struct buffer second = first;
	struct buffer target = buffer_create(pair.passive.node, 64);

	expect_ok(dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL,
				 (DAT_REGION_DESCRIPTION){ .for_va = first.data }, 64, node->pz,
				 DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, &second.lmr,
				 &second.lmr_context, NULL, NULL, NULL));
	expect_ok(dat_lmr_free(first.lmr));
	post_write(&pair.active, local_all(&second), remote_all(&target), 1);
	await_pattern(target.data, 64, 0);
}

static void as_dtest(DAT_EP_ATTR *attr, const struct node *node)
{
	(void)node;
	attr->max_message_size = 0;
	attr->max_rdma_size = 64 * KIB;
}

TEST(dtest_sends_from_write_only_memory_and_past_its_endpoints_sizes)
{
	struct pair pair = pair_connect_with(as_dtest);
	struct buffer source =
		buffer_create_with(pair.active.node, 4 * MIB, DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
	struct buffer target = buffer_create(pair.passive.node, source.size);

	pattern_fill(source.data, source.size, 0);
	post_write(&pair.active, local_all(&source), remote_all(&target), 1);
	expect_done(&pair.active, 1);
	expect_working(&pair.active, &pair.passive);
	expect_pattern(target.data, target.size, 0);
}

/* Teardown */

TEST(mvapich_frees_lmrs_under_posted_receives_and_both_sides_disconnect)
{
	struct session session = session_start(64);
	const struct endpoint *endpoint = &session.endpoint;

	post_recv(endpoint, local_all(&session.local), 1);
	expect_ok(dat_lmr_free(session.local.lmr));
	peer_barrier(&session.peer);
	expect_ok(dat_ep_disconnect(endpoint->ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_equal(poll_event(endpoint->connect_evd).event_number,
		     DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_completion(endpoint->recv_evd, 1, DAT_DTO_ERR_FLUSHED);
	session_finish(&session);
}

TEST(open_mpi_tears_down_in_the_wrong_order)
{
	struct pair pair = pair_connect();
	struct node *node = pair.active.node;
	struct listener listener = listener_create(node);
	struct buffer buffer = buffer_create(node, 64);

	expect_result(dat_evd_free(pair.active.recv_evd), DAT_INVALID_STATE);
	expect_result(dat_evd_free(listener.evd), DAT_INVALID_STATE);
	expect_result(dat_pz_free(node->pz), DAT_INVALID_STATE);
	expect_result(dat_ia_close(node->ia, DAT_CLOSE_GRACEFUL_FLAG), DAT_INVALID_STATE);
	expect_ok(dat_lmr_free(buffer.lmr));
	expect_working(&pair.active, &pair.passive);
}

TEST(pscom_frees_lmrs_after_an_abrupt_close)
{
	struct node *node = node_open();
	struct buffer buffer = buffer_create(node, 64);

	listener_create(node);
	node_close(node);
	expect_result(dat_lmr_free(buffer.lmr), DAT_INVALID_HANDLE);
}

TEST(netpipe_frees_the_async_evd_itself)
{
	struct node *node = node_open();
	DAT_RETURN freed = dat_evd_free(node->async_evd);

	if (freed != DAT_SUCCESS)
		expect_result(freed, DAT_INVALID_STATE);
	node_close(node);
}

TEST(intel_mpi_sees_the_disconnect_before_the_flushes)
{
	struct pair pair = { endpoint_create(node_open()), endpoint_create_merged(node_open()) };

	endpoints_connect(&pair.active, &pair.passive);
	for (int i = 0; i < 4; i++)
		post_recv(&pair.passive, NO_DATA, i);
	expect_ok(dat_ep_disconnect(pair.active.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_DISCONNECTED);
	for (int i = 0; i < 4; i++)
		expect_completion(pair.passive.recv_evd, i, DAT_DTO_ERR_FLUSHED);
}
