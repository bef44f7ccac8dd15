/* SPDX-License-Identifier: BSD-2-Clause */
/* What the examples leave untried in the loop transport: waiting, gathering and failing. */
#include "test/api/harness/harness.h"

TEST_GROUP("loop", "");

static struct pair join(void)
{
	struct node *node = node_open();
	struct pair pair = { endpoint_create(node), endpoint_create(node) };

	endpoints_connect(&pair.active, &pair.passive);
	return pair;
}

TEST(a_send_waits_for_a_receive_with_other_segments)
{
	struct pair pair = join();
	struct buffer source = buffer_create_filled(pair.active.node, 100, 1);
	struct buffer sink = buffer_create(pair.passive.node, 120);
	DAT_LMR_TRIPLET from[] = { local_part(&source, 0, 30), local_part(&source, 30, 70) };
	DAT_LMR_TRIPLET to[] = { local_part(&sink, 0, 7), local_part(&sink, 7, 50),
				 local_part(&sink, 57, 63) };

	expect_ok(dat_ep_post_send(pair.active.ep, COUNT_OF(from), from, cookie_of(1),
				   DAT_COMPLETION_DEFAULT_FLAG));
	expect_no_event(pair.active.request_evd);
	expect_ok(dat_ep_post_recv(pair.passive.ep, COUNT_OF(to), to, cookie_of(2),
				   DAT_COMPLETION_DEFAULT_FLAG));
	expect_done(&pair.active, 1);
	expect_received(&pair.passive, 2, source.size);
	expect_pattern(sink.data, source.size, 1);
	expect_untouched(sink.data + source.size, sink.size - source.size);
}

TEST(a_write_out_of_bounds_touches_nothing)
{
	struct pair pair = join();
	struct buffer source = buffer_create_filled(pair.active.node, 64, 1);
	struct buffer sink = buffer_create(pair.passive.node, 64);
	DAT_RMR_TRIPLET remote = remote_all(&sink);

	remote.virtual_address++;
	post_write(&pair.active, local_all(&source), remote, 1);
	expect_refusal(&pair.active, &pair.passive, 1);
	expect_untouched(sink.data, sink.size);
}

TEST(a_long_message_fails_its_receive_and_flushes_the_next)
{
	struct pair pair = join();
	struct buffer source = buffer_create_filled(pair.active.node, 64, 1);
	struct buffer sink = buffer_create(pair.passive.node, 63);

	post_recv(&pair.passive, local_all(&sink), 1);
	post_recv(&pair.passive, local_all(&sink), 2);
	post_send(&pair.active, local_all(&source), 3);
	expect_completion(pair.passive.recv_evd, 1, DAT_DTO_ERR_LOCAL_LENGTH);
	expect_completion(pair.passive.recv_evd, 2, DAT_DTO_ERR_FLUSHED);
	expect_connection_event(&pair.active, DAT_CONNECTION_EVENT_BROKEN);
}

TEST(a_reject_differs_from_no_listener)
{
	struct endpoint endpoint = endpoint_create(node_open());
	struct listener listener = listener_create(endpoint.node);
	DAT_CONNECTION_EVENT_DATA answer;
	char reason[] = "full";

	expect_ok(dat_cr_reject(request_connection(&endpoint, &listener), sizeof(reason), reason));
	answer = expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_PEER_REJECTED);
	expect_equal(answer.private_data_size, sizeof(reason));
	expect(strcmp(answer.private_data, reason) == 0);

	expect_ok(dat_ep_reset(endpoint.ep));
	expect_ok(dat_psp_free(listener.psp));
	expect_ok(try_connect(&endpoint, node_address(endpoint.node), listener.qualifier, 0, NULL));
	expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

TEST(an_accept_fails_once_the_requester_has_gone)
{
	struct endpoint active = endpoint_create(node_open());
	struct endpoint passive = endpoint_create(active.node);
	struct listener listener = listener_create(active.node);
	DAT_CR_HANDLE request = request_connection(&active, &listener);

	expect_ok(dat_ep_free(active.ep));
	expect_ok(dat_cr_accept(request, passive.ep, 0, NULL));
	expect_connection_event(&passive, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
}

TEST(what_the_transport_leaves_out_is_refused)
{
	struct node *node = node_open();
	DAT_SRQ_ATTR attr = { .max_recv_dtos = 1 };
	DAT_HANDLE handle;

	expect_result(dat_srq_create(node->ia, node->pz, &attr, &handle), DAT_MODEL_NOT_SUPPORTED);
	expect_result(dat_rmr_create(node->pz, &handle), DAT_MODEL_NOT_SUPPORTED);
	expect(!node_can(node, DAT_IB_ATTR_FETCH_AND_ADD));
}
