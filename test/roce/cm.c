/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection manager, when its messages are lost, repeated or wrong. */
#include "wire_peer.h"

TEST_GROUP("cm", "");

static struct wire_peer peer;
static struct endpoint endpoint;
static struct listener listener;

static void start(void)
{
	setenv("DAPL_DBG_TYPE", "0", 1);
	endpoint = endpoint_create(node_open());
	listener = listener_create(endpoint.node);
	wire_open(&peer, WIRE_PEER_ADDRESS);
}

static void disconnect(void)
{
	wire_send_mad(&peer, (struct roce_mad){ .kind = ROCE_DREQ, .qpn = peer.library_qpn });
	wire_expect_mad(&peer, ROCE_DREP);
	expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_DISCONNECTED);
}

TEST(a_repeated_request_is_one_request_at_every_stage)
{
	start();

	struct roce_mad request = wire_request(&peer, &listener), reply;
	DAT_CR_HANDLE cr;

	wire_send_mad(&peer, request);
	cr = expect_request(listener.evd);
	wire_send_mad(&peer, request);
	expect_equal(wire_expect_mad(&peer, ROCE_MRA).remote_id, WIRE_ID);
	expect_ok(dat_cr_accept(cr, endpoint.ep, 0, NULL));
	wire_expect_mad(&peer, ROCE_REP);
	reply = wire_expect_mad(&peer, ROCE_REP);
	wire_learn(&peer, &reply);
	wire_send_mad(&peer, (struct roce_mad){ .kind = ROCE_RTU });
	expect_established(&endpoint);
	disconnect();
	wire_send_mad(&peer, request);
	wire_expect_mad(&peer, ROCE_REJ);
	expect_no_event(listener.evd);
	wire_close(&peer);
}

TEST(a_reject_is_repeated_with_its_private_data)
{
	char reason[] = "busy";

	start();

	struct roce_mad request = wire_request(&peer, &listener);

	wire_send_mad(&peer, request);
	expect_ok(dat_cr_reject(expect_request(listener.evd), sizeof(reason), reason));
	for (int i = 0; i < 2; i++) {
		struct roce_mad rejection = wire_expect_mad(&peer, ROCE_REJ);

		expect_equal(rejection.reason, ROCE_REJ_CONSUMER);
		expect(!strcmp((const char *)rejection.private_data + 4, reason));
		wire_send_mad(&peer, request);
	}
	expect_no_event(listener.evd);
	wire_close(&peer);
}

TEST_EACH(data_or_a_disconnect_stands_in_for_a_lost_rtu, 2)
{
	struct roce_mad reply;

	start();
	post_recv(&endpoint, NO_DATA, 1);
	wire_send_mad(&peer, wire_request(&peer, &listener));
	expect_ok(dat_cr_accept(expect_request(listener.evd), endpoint.ep, 0, NULL));
	reply = wire_expect_mad(&peer, ROCE_REP);
	wire_learn(&peer, &reply);
	wire_send(&peer, (struct roce_packet){ .opcode = ROCE_SEND_ONLY, .psn = variant ? 0 : 9 });
	wire_send_mad(&peer, (struct roce_mad){ .kind = ROCE_DREQ, .qpn = peer.library_qpn });
	expect_established(&endpoint);
	expect_completion(endpoint.recv_evd, 1, variant ? DAT_DTO_SUCCESS : DAT_DTO_ERR_FLUSHED);
	expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_DISCONNECTED);
	wire_close(&peer);
}

/* An accept that still waited would repeat its REP, and in the end break the connection. */
TEST(a_connection_that_carries_data_needs_no_rtu)
{
	struct roce_mad reply;
	int repeats = 0;

	start();
	wire_send_mad(&peer, wire_request(&peer, &listener));
	expect_ok(dat_cr_accept(expect_request(listener.evd), endpoint.ep, 0, NULL));
	reply = wire_expect_mad(&peer, ROCE_REP);
	wire_learn(&peer, &reply);
	wire_send(&peer, (struct roce_packet){ .opcode = ROCE_WRITE_ONLY, .wants_ack = true });
	expect_established(&endpoint);
	wire_expect_answer(&peer, ROCE_ACK_WITHOUT_CREDITS, 0);
	for (uint64_t end = now_us() + 100000; wire_has_input(&peer, end); wire_drain(&peer))
		repeats += recv(peer.fd, NULL, 0, MSG_PEEK | MSG_TRUNC) > ROCE_MAD_SIZE;
	/* One may have been on its way. */
	expect(repeats <= 1);
	disconnect();
	wire_close(&peer);
}

/* Either could overtake the reply, and a requester that has had none would ignore it. */
TEST_EACH(a_send_or_a_disconnect_after_an_accept_waits_for_the_rtu, 2)
{
	struct roce_mad reply;

	start();
	wire_send_mad(&peer, wire_request(&peer, &listener));
	expect_ok(dat_cr_accept(expect_request(listener.evd), endpoint.ep, 0, NULL));
	expect_established(&endpoint);
	if (variant)
		expect_ok(dat_ep_free(endpoint.ep));
	else
		post_send(&endpoint, NO_DATA, 1);
	for (int i = 0; i < 3; i++) {
		struct roce_packet packet = wire_next(&peer);

		expect(roce_mad_decode(&reply, packet.payload, packet.length) &&
		       reply.kind == ROCE_REP);
	}
	wire_learn(&peer, &reply);
	wire_send_mad(&peer, (struct roce_mad){ .kind = ROCE_RTU });
	if (variant)
		wire_expect_mad(&peer, ROCE_DREQ);
	else
		wire_expect(&peer, ROCE_SEND_ONLY);
	wire_close(&peer);
}

TEST(each_repeated_reply_and_disconnect_is_answered)
{
	start();
	wire_accept(&peer, &endpoint);
	wire_send_mad(&peer, (struct roce_mad){ .kind = ROCE_DREQ, .qpn = peer.library_qpn ^ 1 });
	wire_send_mad(&peer, wire_reply(&peer));
	wire_expect_mad(&peer, ROCE_RTU);
	expect_no_event(endpoint.connect_evd);
	disconnect();
	wire_send_mad(&peer, (struct roce_mad){ .kind = ROCE_DREQ, .qpn = peer.library_qpn });
	wire_expect_mad(&peer, ROCE_DREP);
	wire_close(&peer);
}

TEST(a_disconnect_is_repeated_after_its_endpoint_is_freed)
{
	start();
	wire_accept(&peer, &endpoint);
	expect_ok(dat_ep_free(endpoint.ep));
	for (int i = 0; i < 3; i++)
		expect_equal(wire_expect_mad(&peer, ROCE_DREQ).qpn, WIRE_QPN);
	wire_close(&peer);
}

TEST_EACH(a_request_that_cannot_be_served_gets_the_reason, 3)
{
	static const enum roce_reject_reason reasons[] = { ROCE_REJ_NO_LISTENER, ROCE_REJ_BAD_GID,
							   ROCE_REJ_BAD_MTU };
	struct roce_mad request;

	start();
	request = wire_request(&peer, &listener);
	if (reasons[variant] == ROCE_REJ_NO_LISTENER)
		expect_ok(dat_psp_free(listener.psp));
	else if (reasons[variant] == ROCE_REJ_BAD_GID)
		request.source = peer.library;
	else
		request.mtu = 8192;
	wire_send_mad(&peer, request);
	expect_equal(wire_expect_mad(&peer, ROCE_REJ).reason, reasons[variant]);
	expect_no_event(listener.evd);
	wire_close(&peer);
}

TEST(a_request_carries_the_settings_and_silence_makes_the_peer_unreachable)
{
	struct roce_mad request;

	setenv("DAPL_ACK_TIMER", "14", 1);
	setenv("DAPL_ACK_RETRY", "5", 1);
	setenv("DAPL_RNR_RETRY", "6", 1);
	setenv("DAPL_CM_TOS", "104", 1);
	setenv("DAPL_MAX_CM_RESPONSE_TIME", "14", 1);
	setenv("DAPL_MAX_CM_RETRIES", "2", 1);
	start();
	expect_ok(try_connect(&endpoint, &peer.address.any, 7000, 0, NULL));
	request = wire_expect_mad(&peer, ROCE_REQ);
	expect(request.ack_timeout == 14 && request.ack_retries == 5 && request.rnr_retries == 6);
	expect(request.cm_timeout == 14 && request.cm_retries == 2 && request.traffic_class == 104);
	expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_UNREACHABLE);
	expect_equal(wire_expect_mad(&peer, ROCE_REJ).reason, ROCE_REJ_TIMEOUT);
	wire_close(&peer);
}

/* On a long path the request is repeated before its refusal is back, and a listener may appear. */
TEST(a_copy_of_a_refused_request_can_still_be_accepted)
{
	struct roce_mad request;

	start();
	request = wire_await_connect(&peer, &endpoint);
	/* The copies of earlier requests, with larger MTUs, are passed over. */
	while (wire_expect_mad(&peer, ROCE_REQ).transaction != request.transaction)
		;
	wire_send_mad(&peer, roce_mad_refusal(&request, ROCE_REJ_NO_LISTENER));
	wire_send_mad(&peer, wire_reply(&peer));
	expect_equal(wire_expect_mad(&peer, ROCE_RTU).local_id, request.local_id);
	expect_established(&endpoint);
	wire_close(&peer);
}

/* With the default of 250 ms, the connect would have ended before the listener is made. */
TEST(a_refused_connect_is_tried_again_for_as_long_as_the_setting_of_verbs_says)
{
	struct endpoint server;
	DAT_PSP_HANDLE psp;

	setenv("DAPL_CM_CONNECT_RETRY_MS", "86400000", 1);
	start();
	server = endpoint_create(endpoint.node);
	expect_ok(try_connect(&endpoint, node_address(endpoint.node), 7000, 0, NULL));
	sleep_us(UINT64_C(300000));
	expect_ok(
		dat_psp_create(endpoint.node->ia, 7000, listener.evd, DAT_PSP_CONSUMER_FLAG, &psp));
	accept_connection(expect_request(listener.evd), &endpoint, &server);
	wire_close(&peer);
}

#define CONNECTIONS 32

static int count_repeated_steps(const uint32_t *values)
{
	int count = 0;

	for (int i = 2; i < CONNECTIONS; i++)
		count += values[i] - values[i - 1] == values[i - 1] - values[i - 2];
	return count;
}

TEST(qp_numbers_psns_and_ids_follow_no_sequence)
{
	uint32_t qpns[CONNECTIONS], psns[CONNECTIONS], ids[CONNECTIONS];

	start();
	for (int i = 0; i < CONNECTIONS; i++) {
		wire_accept(&peer, &endpoint);
		qpns[i] = peer.library_qpn;
		psns[i] = peer.library_psn;
		ids[i] = peer.library_id;
		disconnect();
		expect_ok(dat_ep_reset(endpoint.ep));
	}
	expect(count_repeated_steps(qpns) + count_repeated_steps(psns) + count_repeated_steps(ids) <
	       3);
	wire_close(&peer);
}

TEST(crossed_connects_make_two_connections)
{
	struct pair pairs[2] = { pair_create() };
	struct listener listeners[2];

	pairs[1] = (struct pair){ endpoint_create(pairs[0].passive.node),
				  endpoint_create(pairs[0].active.node) };
	for (int i = 0; i < 2; i++)
		listeners[i] = listener_create(pairs[i].passive.node);
	for (int i = 0; i < 2; i++)
		expect_ok(try_connect(&pairs[i].active, node_address(listeners[i].node),
				      listeners[i].qualifier, 0, NULL));
	for (int i = 0; i < 2; i++)
		accept_connection(expect_request(listeners[i].evd), &pairs[i].active,
				  &pairs[i].passive);
	for (int i = 0; i < 2; i++)
		expect_working(&pairs[i].active, &pairs[i].passive);
}
