/* SPDX-License-Identifier: BSD-2-Clause */
/* The UD CM between two ends of ours: its addresses, its scale, and a network that misbehaves. */
#include "test/lab/lab.h"
#include "test/lab/shim.h"

#include <arpa/inet.h>

#include "dapl/openib_common/cm_message.h"

TEST_GROUP("ucm", "rxe ucm");

#define LID 0x012a

static void shorten_timers(void)
{
	setenv("DAPL_UCM_REP_TIME", "50", 1);
	setenv("DAPL_UCM_RTU_TIME", "50", 1);
	setenv("DAPL_UCM_DREP_TIME", "50", 1);
	setenv("DAPL_UCM_DREQ_RETRY", "10", 1);
}

static uint64_t counter(const struct node *node, int id)
{
	DAT_UINT64 value;

	expect_ok(dat_ib_query_counters(node->ia, id, &value, 0));
	return value;
}

static struct sockaddr_in6 address_of(const struct node *node)
{
	return *(const struct sockaddr_in6 *)&node->address;
}

static void expect_peer_address(const struct endpoint *endpoint, const struct node *peer)
{
	const void *address = endpoint_query(endpoint).remote_ia_address_ptr;

	expect(!memcmp(address, (const char *)&peer->address, sizeof(struct sockaddr_in6)));
}

/* As the reference's test programs build an address from -l and -q. */
TEST(a_lid_and_a_qp_number_are_enough_on_infiniband)
{
	struct sockaddr_in6 address = { .sin6_family = AF_INET6, .sin6_port = htons(LID) };
	struct listener listener;
	struct pair pair;

	setenv("DAPL_GLOBAL_ROUTING", "1", 1);
	imitate.lid = imitate.peer_lid = LID;
	pair = pair_create_named("ucm");
	listener = listener_create(pair.passive.node);
	expect_equal(address_of(listener.node).sin6_port, htons(LID));
	address.sin6_flowinfo = address_of(listener.node).sin6_flowinfo;
	expect_ok(try_connect(&pair.active, (DAT_IA_ADDRESS_PTR)&address, listener.qualifier, 0,
			      NULL));
	accept_connection(expect_request(listener.evd), &pair.active, &pair.passive);
	expect_working(&pair.active, &pair.passive);
	expect_peer_address(&pair.active, pair.passive.node);
	expect_peer_address(&pair.passive, pair.active.node);
}

TEST_EACH(an_address_that_names_no_qp_is_refused_with_the_cause, 3)
{
	static const char *const causes[] = { "takes only the address that dat_ia_query gives",
					      "cannot reach an IP address", "has no GID" };
	struct pair pair = pair_create_named("ucm");
	struct sockaddr_in6 address = address_of(pair.passive.node);

	if (variant == 0)
		address.sin6_family = AF_INET;
	else if (variant == 1)
		address.sin6_flowinfo = 0;
	else
		address.sin6_addr = in6addr_any;
	capture_log();
	expect_result(try_connect(&pair.active, (DAT_IA_ADDRESS_PTR)&address, 2000, 0, NULL),
		      DAT_INVALID_ADDRESS);
	expect_logged(causes[variant]);
	endpoints_connect(&pair.active, &pair.passive);
}

TEST(there_is_no_common_service_point)
{
	struct endpoint endpoint = endpoint_create(node_open_named("ucm"));
	DAT_COMM stream = { AF_INET6, SOCK_STREAM, IPPROTO_TCP };
	struct node *node = endpoint.node;
	DAT_CSP_HANDLE csp;

	expect_result(dat_csp_create(node->ia, &stream, node_address(node),
				     evd_create(node, 8, DAT_EVD_CR_FLAG), &csp),
		      DAT_COMM_NOT_SUPPORTED);
	expect_result(dat_ep_common_connect(endpoint.ep, node_address(node), patience(), 0, NULL),
		      DAT_MODEL_NOT_SUPPORTED);
}

TEST(qualifiers_have_24_bits)
{
	static const DAT_CONN_QUAL qualifiers[] = { 0x000005, 0x010005, 0xff0005 };
	struct node *client = node_open_named("ucm"), *server = node_open_named("ucm");
	DAT_EVD_HANDLE evd = evd_create(server, 8, DAT_EVD_CR_FLAG);
	struct endpoint endpoint;
	DAT_PSP_HANDLE psp;

	for (int i = 0; i < COUNT_OF(qualifiers); i++)
		expect_ok(dat_psp_create(server->ia, qualifiers[i], evd, 0, &psp));
	expect_result(dat_psp_create(server->ia, 0x1000005, evd, 0, &psp), DAT_CONN_QUAL_IN_USE);
	for (int i = 0; i < COUNT_OF(qualifiers); i++) {
		endpoint = endpoint_create(client);
		expect_ok(try_connect(&endpoint, node_address(server), qualifiers[i], 0, NULL));
		expect_equal(expect_event(evd, DAT_CONNECTION_REQUEST_EVENT)
				     .event_data.cr_arrival_event_data.conn_qual,
			     qualifiers[i]);
	}
	endpoint = endpoint_create(client);
	expect_ok(try_connect(&endpoint, node_address(server), 0x020005, 0, NULL));
	expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

static DAT_EP_HANDLE create_small_ep(const struct endpoint *pattern)
{
	DAT_EP_ATTR attr = default_ep_attr(pattern->node);
	struct endpoint endpoint = *pattern;

	attr.max_recv_dtos = attr.max_request_dtos = 2;
	expect_ok(try_create_ep(&endpoint, &attr));
	return endpoint.ep;
}

static void expect_events(const struct pair *pair, int count, DAT_EVENT_NUMBER number)
{
	for (int i = 0; i < count; i++) {
		expect_event(pair->active.connect_evd, number);
		expect_event(pair->passive.connect_evd, number);
	}
}

/*
 * Starts all the connects at once, sends a checked message on each, and ends them all. The ends of
 * a side share their EVDs, so an event too many or too few shows.
 */
static void connect_many(int count)
{
	struct pair pair = { endpoint_prepare(node_open_named("ucm")),
			     endpoint_prepare(node_open_named("ucm")) };
	struct listener listener = listener_create(pair.passive.node);
	struct buffer source = buffer_create_filled(pair.active.node, (size_t)count + 8, 0);
	struct buffer sink = buffer_create(pair.passive.node, 8);
	DAT_EP_HANDLE(*eps)[2] = calloc((size_t)count, sizeof(*eps));
	int descriptors = count_descriptors();

	expect(eps);
	for (int i = 0; i < count; i++) {
		eps[i][0] = create_small_ep(&pair.active);
		expect_ok(dat_ep_connect(eps[i][0], node_address(listener.node), listener.qualifier,
					 DAT_TIMEOUT_INFINITE, sizeof(i), &i, 0, 0));
	}
	for (int i = 0; i < count; i++) {
		DAT_CR_HANDLE cr = expect_request(listener.evd);
		DAT_CR_PARAM request;
		int number;

		expect_ok(dat_cr_query(cr, DAT_CR_FIELD_ALL, &request));
		memcpy(&number, request.private_data, sizeof(number));
		expect(!eps[number][1]);
		eps[number][1] = create_small_ep(&pair.passive);
		expect_ok(dat_cr_accept(cr, eps[number][1], 0, NULL));
	}
	expect_events(&pair, count, DAT_CONNECTION_EVENT_ESTABLISHED);
	expect_equal(count_descriptors(), descriptors);
	for (int i = 0; i < count; i++) {
		pair.active.ep = eps[i][0];
		pair.passive.ep = eps[i][1];
		post_recv(&pair.passive, local_all(&sink), 1);
		post_send(&pair.active, local_part(&source, (size_t)i, 8), 2);
		expect_done(&pair.active, 2);
		expect_received(&pair.passive, 1, 8);
		expect_pattern(sink.data, 8, (unsigned int)i);
	}
	/* By one side or the other, gracefully or not. */
	for (int i = 0; i < count; i++)
		expect_ok(dat_ep_disconnect(eps[i][i % 2], i % 3 ? DAT_CLOSE_GRACEFUL_FLAG
								 : DAT_CLOSE_ABRUPT_FLAG));
	expect_events(&pair, count, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_no_event(listener.evd);
	expect_no_event(pair.active.connect_evd);
	expect_no_event(pair.passive.connect_evd);
	free(eps);
}

TEST(a_thousand_connections_take_no_descriptor)
{
	connect_many(1000);
}

TEST(messages_may_be_lost_repeated_and_reordered)
{
	shorten_timers();
	imitate.lost = 5;
	imitate.repeated = imitate.delayed = 15;
	connect_many(100);
	expect(seen.cm_faults > 100);
}

TEST(a_burst_may_overflow_the_queues)
{
	shorten_timers();
	setenv("DAPL_UCM_QP_SIZE", "8", 1);
	setenv("DAPL_UCM_TX_BURST", "2", 1);
	connect_many(40);
}

static const enum cm_op steps[] = { CM_REQUEST, CM_REPLY, CM_READY, CM_DISCONNECT_REQUEST,
				    CM_DISCONNECT_REPLY };

TEST_EACH(each_step_is_repeated_until_it_arrives, COUNT_OF(steps))
{
	struct pair pair;

	shorten_timers();
	setenv("DAPL_DISCONNECT_TIMEOUT_MS", "600000", 1);
	imitate.lost_of[steps[variant]] = 2;
	pair = connect_named("ucm");
	expect_ok(dat_ep_disconnect(pair.active.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_events(&pair, 1, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect(seen.cm_messages[steps[variant]] >= 3);
}

TEST(a_lost_reject_is_repeated_without_a_second_request_event)
{
	DAT_CONNECTION_EVENT_DATA answer;
	struct listener listener;
	struct pair pair;

	shorten_timers();
	imitate.lost_of[CM_CONSUMER_REJECT] = 2;
	pair = pair_create_named("ucm");
	listener = listener_create(pair.passive.node);
	expect_ok(dat_cr_reject(request_connection(&pair.active, &listener), 3, "why"));
	answer = expect_connection_event(&pair.active, DAT_CONNECTION_EVENT_PEER_REJECTED);
	expect(!memcmp(answer.private_data, "why", 3));
	expect_no_event(listener.evd);
	expect(counter(listener.node, DCNT_IA_CM_ERR_REQ_DUP) >= 2);
}

TEST(an_accept_fails_even_if_the_withdrawal_of_its_request_was_lost)
{
	struct pair pair = pair_create_named("ucm");
	struct listener listener = listener_create(pair.passive.node);
	DAT_CR_HANDLE cr = request_connection(&pair.active, &listener);

	imitate.lost_of[CM_SYSTEM_REJECT] = 1;
	expect_ok(dat_ep_free(pair.active.ep));
	expect_ok(dat_cr_accept(cr, pair.passive.ep, 0, NULL));
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
}

TEST(a_close_repeats_a_disconnect_that_was_lost)
{
	struct pair pair = connect_named("ucm");

	imitate.lost_of[CM_DISCONNECT_REQUEST] = 3;
	node_close(pair.active.node);
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_DISCONNECTED);
}

/* A bind waits for an empty send queue, so the end of a probe has to start it. */
TEST(probes_of_idle_connections_are_not_seen_and_hold_nothing_up)
{
	struct buffer buffer;
	DAT_RMR_HANDLE rmr;
	struct pair pair;

	setenv("DAPL_UCM_KEEPALIVE_MS", "1", 1);
	pair = connect_named("ucm");
	buffer = buffer_create(pair.active.node, 64);
	expect_ok(dat_rmr_create_for_ep(pair.active.node->pz, &rmr));
	post_recv(&pair.passive, NO_DATA, 1);
	for (int i = 0; i < 20; i++) {
		DAT_LMR_TRIPLET range = local_all(&buffer);
		DAT_RMR_CONTEXT key;

		sleep_us(QUIET_US);
		expect_ok(dat_rmr_bind(rmr, buffer.lmr, &range, DAT_MEM_PRIV_REMOTE_READ_FLAG,
				       DAT_VA_TYPE_VA, pair.active.ep, cookie_of(2), 0, &key));
		expect_event(pair.active.request_evd, DAT_RMR_BIND_COMPLETION_EVENT);
	}
	expect_no_event(pair.active.request_evd);
	expect_no_event(pair.passive.recv_evd);
	expect_no_event(pair.active.connect_evd);
}

TEST(the_settings_bound_the_wait_for_a_peer_that_has_gone)
{
	struct pair pair;
	uint64_t start;

	setenv("DAPL_UCM_RETRY", "3", 1);
	setenv("DAPL_UCM_REP_TIME", "20", 1);
	pair = pair_create_named("ucm");
	node_close(pair.passive.node);
	capture_log();
	start = now_us();
	expect_ok(try_connect(&pair.active, node_address(pair.passive.node), 2000, 0, NULL));
	expect_connection_event(&pair.active, DAT_CONNECTION_EVENT_UNREACHABLE);
	expect(now_us() - start >= (20 + 40 + 80 + 160) * UINT64_C(1000));
	expect_logged("waiting for the reply: Connection timed out");
	expect_equal(seen.cm_messages[CM_REQUEST], 4);
	expect_equal(counter(pair.active.node, DCNT_IA_CM_ERR_REQ_RETRY), 3);
}

TEST_EACH(a_large_job_gets_the_larger_queues_of_the_reference, 2)
{
	setenv("DAPL_NETWORK_NODES", variant ? "33" : "32", 1);
	node_open_named("ucm");
	expect_equal(seen.cap.max_recv_wr, variant ? 5000 : 500);
	expect_equal(seen.cap.max_send_wr, variant ? 100 : 50);
}

TEST(ended_connections_make_room_in_a_full_table_and_live_ones_do_not)
{
	struct listener listener;
	struct pair pair;

	setenv("DAPL_UCM_ARRAY_BITS", "2", 1);
	pair = pair_create_named("ucm");
	listener = listener_create(pair.passive.node);
	for (int i = 0; i < 6; i++) {
		endpoints_connect(&pair.active, &pair.passive);
		expect_ok(dat_ep_disconnect(pair.active.ep, DAT_CLOSE_GRACEFUL_FLAG));
		expect_events(&pair, 1, DAT_CONNECTION_EVENT_DISCONNECTED);
		expect_ok(dat_ep_reset(pair.active.ep));
		expect_ok(dat_ep_reset(pair.passive.ep));
	}
	for (int i = 0; i < 4; i++) {
		struct endpoint caller = endpoint_create(pair.active.node);

		request_connection(&caller, &listener);
	}
	capture_log();
	expect_result(
		try_connect(&pair.active, node_address(listener.node), listener.qualifier, 0, NULL),
		DAT_INSUFFICIENT_RESOURCES);
	expect_logged("DAPL_UCM_ARRAY_BITS");
}
