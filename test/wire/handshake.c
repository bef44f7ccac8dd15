/* SPDX-License-Identifier: BSD-2-Clause */
/* MPA's requests and replies (RFC 5044 section 7.1, RFC 6581), with the provider in each role. */
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "test/wire/rig.h"

TEST_GROUP("handshake", "wire");

#define P2P PEER_TO_PEER

static void expect_frame(struct frame actual, struct frame expected)
{
	expect_equal(actual.flags, expected.flags);
	expect_equal(actual.revision, expected.revision);
	expect_equal(actual.ird, expected.ird);
	expect_equal(actual.ord, expected.ord);
}

static void expect_send(struct rig *rig, size_t length, unsigned int seed)
{
	struct segment send = rig_get(rig);

	expect_equal(send.opcode, SEND);
	expect_equal(send.length, length);
	expect_pattern(send.payload, length, seed);
}

/* An odd length, so that there is padding. */
static void exchange_sends(struct rig *rig)
{
	struct buffer buffer = buffer_create(rig->node, 101);

	post_recv(&rig->endpoint, local_all(&buffer), 1);
	rig_put(rig, patterned(SEND, 0, 0, buffer.size, 5));
	expect_received(&rig->endpoint, 1, buffer.size);
	post_send(&rig->endpoint, local_all(&buffer), 2);
	expect_send(rig, buffer.size, 5);
	expect_done(&rig->endpoint, 2);
}

static const struct {
	struct frame request, reply;
} answers[] = {
	{ { 0, 1, 0, 0, 0 }, { 0, 1, 0, 0, 0 } },
	{ { CRC, 1, 0, 0, 256 }, { CRC, 1, 0, 0, 0 } },
	/* Reserved bits are not checked. */
	{ { 0x0f, 2, 0, 0, 3 }, { 0, 2, 0, 0, 0 } },
	{ { ENHANCED, 2, 4, 9, 256 }, { ENHANCED, 2, 9, 4, 0 } },
	{ { ENHANCED | CRC, 2, 1000, 1000, 0 }, { ENHANCED | CRC, 2, 128, 128, 0 } },
	/* The consumers settle the depths between them. */
	{ { ENHANCED, 2, DEPTH_BITS, 9, 0 }, { ENHANCED, 2, 9, DEPTH_BITS, 0 } },
	{ { ENHANCED, 2, 4, DEPTH_BITS, 0 }, { ENHANCED, 2, DEPTH_BITS, 4, 0 } },
	/* Without peer-to-peer mode its options mean nothing. */
	{ { ENHANCED, 2, RTR_BY_SEND, RTR_BY_READ, 0 }, { ENHANCED, 2, 0, 0, 0 } },
	{ { ENHANCED, 2, P2P | 4, RTR_BY_WRITE | RTR_BY_READ | 9, 0 },
	  { ENHANCED, 2, P2P | 9, RTR_BY_WRITE | 4, 0 } },
	{ { ENHANCED, 2, P2P, RTR_BY_READ, 0 }, { ENHANCED, 2, P2P | 1, RTR_BY_READ, 0 } },
	/* With no option in common, the reply names one that the responder has. */
	{ { ENHANCED, 2, P2P | RTR_BY_SEND, 0, 0 }, { ENHANCED, 2, P2P, RTR_BY_WRITE, 0 } },
};

TEST_EACH(listener_answers_in_kind, 2 * COUNT_OF(answers))
{
	struct frame expected = answers[variant / 2].reply;

	setenv("DAPL_SOFT_CRC", variant % 2 ? "1" : "0", 1);
	expected.flags |= variant % 2 ? CRC : 0;

	struct rig rig = rig_create(OVER_TCP);

	expect_frame(rig_accept(&rig, answers[variant / 2].request), expected);
	exchange_sends(&rig);
	rig_close(&rig);
}

TEST_EACH(responder_holds_its_data_until_the_first_fpdu, 3)
{
	const struct frame requests[] = { { .revision = 1 },
					  USUAL_FRAME,
					  { ENHANCED, 2, P2P, RTR_BY_READ, 0 } };
	struct rig rig = rig_create(OVER_TCP);
	struct buffer source = buffer_create_filled(rig.node, 40, 1);

	rig_accept(&rig, requests[variant]);
	post_send(&rig.endpoint, local_all(&source), 1);
	expect_no_event(rig.endpoint.request_evd);
	expect(!becomes_readable(rig.tcp.fd, 0));
	if (requests[variant].ord == RTR_BY_READ) {
		rig_put(&rig, read_request(1, (DAT_RMR_TRIPLET){ 0 }));
		expect_equal(rig_get(&rig).opcode, READ_RESPONSE);
	} else {
		rig_put(&rig, (struct segment){ .opcode = WRITE, .key = 77, .offset = 88 });
	}
	expect_send(&rig, source.size, 1);
	expect_done(&rig.endpoint, 1);
	rig_close(&rig);
}

TEST_EACH(listener_rejects_what_it_cannot_serve, 2)
{
	const struct frame requests[] = { { MARKERS, 1, 0, 0, 0 }, { 0, 1, 0, 0, 257 } };
	struct rig rig = rig_create(OVER_TCP);
	struct iwarp_peer peer = iwarp_dial(&rig.listener);

	log_capture();
	iwarp_put_frame(&peer, REQUEST_KEY, requests[variant]);
	expect(iwarp_get_frame(&peer, REPLY_KEY).flags & REJECTED);
	iwarp_expect_end(&peer);
	expect_no_event(rig.listener.evd);
	expect_equal(log_count(variant ? "too much private data" : "MPA markers"), 1);
}

TEST_EACH(listener_drops_a_malformed_request, 6)
{
	/* The key twice, revisions 0 and 3, too long, and too short for IRD and ORD. */
	const struct damage faults[] = { { 0, 1 },  { 9, 1 },  { 17, 2 },
					 { 17, 1 }, { 18, 2 }, { 19, 7 } };
	struct rig rig = rig_create(OVER_TCP);
	struct iwarp_peer peer = iwarp_dial(&rig.listener);
	uint8_t bytes[FRAME_MAX];
	size_t size = encode_frame(REQUEST_KEY, USUAL_FRAME, bytes);

	log_capture();
	apply_damage(faults[variant], bytes, size);
	iwarp_put_bytes(&peer, bytes, size);
	iwarp_expect_end(&peer);
	expect_equal(log_count("did not send an MPA request"), 1);
	rig_accept(&rig, USUAL_FRAME);
	rig_close(&rig);
}

TEST(frames_may_arrive_a_byte_at_a_time)
{
	struct rig rig = rig_create(OVER_TCP);
	struct buffer sink = buffer_create(rig.node, 9);
	static uint8_t bytes[FPDU_MAX];
	size_t size = encode_frame(REQUEST_KEY, USUAL_FRAME, bytes);

	rig.tcp = iwarp_dial(&rig.listener);
	rig.tcp.crc = true;
	for (size_t i = 0; i < size; i++) {
		iwarp_put_bytes(&rig.tcp, bytes + i, 1);
		sleep_us(200);
	}
	expect_ok(dat_cr_accept(expect_request(rig.listener.evd), rig.endpoint.ep, 0, NULL));
	iwarp_get_frame(&rig.tcp, REPLY_KEY);
	post_recv(&rig.endpoint, local_all(&sink), 1);
	size = encode_fpdu(&rig.tcp, patterned(SEND, 0, 0, sink.size, 3), NO_DAMAGE, bytes);
	for (size_t i = 0; i < size; i++) {
		DAT_EVENT event;

		expect_result(dat_evd_dequeue(rig.endpoint.recv_evd, &event), DAT_QUEUE_EMPTY);
		expect_untouched(sink.data, sink.size);
		iwarp_put_bytes(&rig.tcp, bytes + i, 1);
	}
	expect_received(&rig.endpoint, 1, sink.size);
	expect_pattern(sink.data, sink.size, 3);
	rig_close(&rig);
}

TEST_EACH(an_unfinished_handshake_has_a_deadline, LINKS)
{
	setenv("DAPL_SOFT_HANDSHAKE_MS", "20", 1);

	struct rig rig = rig_create(variant);

	if (variant == OVER_TCP) {
		rig.tcp = iwarp_dial(&rig.listener);
		iwarp_put_bytes(&rig.tcp, REQUEST_KEY, 5);
		iwarp_expect_end(&rig.tcp);
	} else {
		rig.shm = shm_peer_dial(&rig.listener);
		expect_equal(shm_peer_receive(&rig.shm), 0);
		rig_close(&rig);
	}
}

/* The cap follows from the limit on descriptors when the listener is made. */
TEST_EACH(idle_sockets_neither_keep_a_client_out_nor_take_all_descriptors, 2)
{
	enum { SURPLUS = 30, MOST_IDLE = 1024 + SURPLUS };
	static struct iwarp_peer idle[MOST_IDLE];
	const int cap = variant ? 1024 : 51, count = cap + SURPLUS;
	struct rlimit limit;

	expect_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	require_that(limit.rlim_max > (rlim_t)3 * (rlim_t)count, "room for enough descriptors");
	limit.rlim_cur = variant ? limit.rlim_max : 100;
	expect_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	setenv("DAPL_SOFT_HANDSHAKE_MS", "86400000", 1);

	struct rig rig = rig_create(OVER_TCP);
	int before = count_descriptors();

	limit.rlim_cur = limit.rlim_max;
	expect_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
	for (int i = 0; i < count; i++)
		idle[i] = iwarp_dial(&rig.listener);
	rig_accept(&rig, USUAL_FRAME);
	expect(count_descriptors() <= before + count + cap + 2);
	iwarp_expect_end(&idle[0]);
	for (int i = 1; i < count; i++)
		iwarp_close(&idle[i]);
	rig_close(&rig);
}

TEST(chosen_ports_can_be_held_to_a_range)
{
	char text[24];
	int holder;
	DAT_CONN_QUAL port = reserve_qualifier(node_open(), &holder), other;
	DAT_PSP_HANDLE psp;

	snprintf(text, sizeof(text), "%u", (unsigned int)port);
	setenv("DAPL_PORT_MIN", text, 1);
	setenv("DAPL_PORT_MAX", text, 1);
	log_capture();

	struct listener listener = listener_create(node_open());

	expect_equal(listener.qualifier, port);
	expect_result(dat_psp_create_any(listener.node->ia, &other, listener.evd,
					 DAT_PSP_CONSUMER_FLAG, &psp),
		      DAT_CONN_QUAL_UNAVAILABLE);
	expect_equal(log_count("DAPL_PORT_MIN"), 1);
	close(holder);
}

/* The provider connects, and the peer answers with this. Returns the request. */
static struct frame answer_with(struct rig *rig, struct frame reply)
{
	DAT_CONN_QUAL qualifier;
	int listening = iwarp_listen(rig->node, &qualifier);
	struct frame request;
	uint8_t data[5];

	pattern_fill(data, sizeof(data), 0);
	expect_ok(try_connect(&rig->endpoint, node_address(rig->node), qualifier, sizeof(data),
			      data));
	rig->tcp = iwarp_answer(listening);
	close(listening);
	request = iwarp_get_frame(&rig->tcp, REQUEST_KEY);
	expect_equal(request.private_data_size, sizeof(data));
	rig->tcp.crc = (request.flags | reply.flags) & CRC;
	iwarp_put_frame(&rig->tcp, REPLY_KEY, reply);
	return request;
}

static const struct frame good_replies[] = {
	{ 0, 1, 0, 0, 256 },
	{ CRC, 1, 0, 0, 0 },
	{ ENHANCED, 2, 4, 128, 7 },
	{ ENHANCED, 2, DEPTH_BITS, DEPTH_BITS, 0 },
	{ ENHANCED, 2, P2P | 4, RTR_BY_WRITE | 4, 256 },
	{ ENHANCED | CRC, 2, P2P | RTR_BY_SEND, RTR_BY_WRITE | RTR_BY_READ, 0 },
};

TEST_EACH(connector_follows_the_reply, 2 * COUNT_OF(good_replies))
{
	struct frame reply = good_replies[variant / 2];

	setenv("DAPL_SOFT_CRC", variant % 2 ? "1" : "0", 1);

	struct rig rig = rig_create(OVER_TCP);

	expect_frame(answer_with(&rig, reply),
		     (struct frame){ ENHANCED | (variant % 2 ? CRC : 0), 2, P2P | 128,
				     RTR_BY_WRITE | 128, 0 });

	DAT_CONNECTION_EVENT_DATA established = expect_established(&rig.endpoint);

	expect_equal(established.private_data_size, reply.private_data_size);
	expect_pattern(established.private_data, reply.private_data_size, 0);
	if (reply.ird & P2P) {
		struct segment ready = iwarp_get(&rig.tcp);

		expect(ready.opcode == WRITE && !ready.length && !ready.more);
	}
	expect(!becomes_readable(rig.tcp.fd, 0));
	exchange_sends(&rig);
	rig_close(&rig);
}

static const struct {
	struct frame reply;
	unsigned int terminate; /* 0 for none */
	const char *cause;
} bad_replies[] = {
	{ { MARKERS, 1, 0, 0, 0 }, 0, "MPA markers" },
	{ { 0, 3, 0, 0, 0 }, 0, "handshake failed" },
	{ { ENHANCED, 2, P2P | 4, RTR_BY_READ | 4, 0 }, 0x2007, "ready-to-receive" },
	{ { ENHANCED, 2, 4, 129, 0 }, 0x2006, "reads in flight" },
	{ { ENHANCED, 2, 4, 4, 257 }, 0x2005, "private data" },
};

TEST_EACH(connector_refuses_a_reply_that_it_cannot_follow, COUNT_OF(bad_replies))
{
	struct rig rig = rig_create(OVER_TCP);

	log_capture();
	answer_with(&rig, bad_replies[variant].reply);
	expect_connection_event(&rig.endpoint, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	if (bad_replies[variant].terminate)
		rig_expect_terminate(&rig, bad_replies[variant].terminate);
	else
		iwarp_expect_end(&rig.tcp);
	expect_equal(log_count(bad_replies[variant].cause), 1);
}

enum refusal { BY_CLOSING, BY_RESET, BY_REJECTING, REFUSALS };

static void refuse_revision(struct iwarp_peer *peer, enum refusal refusal)
{
	if (refusal == BY_REJECTING)
		iwarp_put_frame(peer, REPLY_KEY, (struct frame){ REJECTED, 1, 0, 0, 0 });
	if (refusal == BY_RESET)
		iwarp_close(peer);
	else
		close(peer->fd);
}

TEST_EACH(connector_tries_revision_1_once_when_revision_2_is_refused, 2 * REFUSALS)
{
	enum refusal refusal = variant / 2;
	struct rig rig = rig_create(OVER_TCP);
	DAT_CONN_QUAL qualifier;
	int listening = iwarp_listen(rig.node, &qualifier);
	uint8_t data[5];

	log_capture();
	pattern_fill(data, sizeof(data), 0);
	expect_ok(
		try_connect(&rig.endpoint, node_address(rig.node), qualifier, sizeof(data), data));
	rig.tcp = iwarp_answer(listening);
	expect_equal(iwarp_get_frame(&rig.tcp, REQUEST_KEY).revision, 2);
	refuse_revision(&rig.tcp, refusal);
	rig.tcp = iwarp_answer(listening);

	struct frame request = iwarp_get_frame(&rig.tcp, REQUEST_KEY);

	expect_frame(request, (struct frame){ CRC, 1, 0, 0, 0 });
	expect_equal(request.private_data_size, sizeof(data));
	if (variant % 2) {
		refuse_revision(&rig.tcp, refusal);
		expect_connection_event(&rig.endpoint, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	} else {
		rig.tcp.crc = true;
		iwarp_put_frame(&rig.tcp, REPLY_KEY, (struct frame){ CRC, 1, 0, 0, 0 });
		expect_established(&rig.endpoint);
		expect_equal(iwarp_get(&rig.tcp).length, 0);
		exchange_sends(&rig);
		rig_close(&rig);
	}
	expect(!becomes_readable(listening, 0));
	close(listening);
}

TEST(a_consumers_rejection_in_revision_1_is_final)
{
	struct rig rig = rig_create(OVER_TCP);

	log_capture();
	answer_with(&rig, (struct frame){ REJECTED, 1, 0, 0, 3 });
	expect_connection_event(&rig.endpoint, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	iwarp_expect_end(&rig.tcp);
	expect_equal(log_count("handshake failed"), 0);
}

TEST(reads_keep_within_the_depth_of_the_peer)
{
	struct rig rig = rig_create(OVER_TCP);
	struct buffer sink = buffer_create(rig.node, 8);
	uint32_t ids[3];

	answer_with(&rig, (struct frame){ ENHANCED, 2, 2, 0, 0 });
	expect_established(&rig.endpoint);
	for (uint64_t i = 0; i < 3; i++)
		post_read(&rig.endpoint, local_all(&sink), (DAT_RMR_TRIPLET){ 0, 8, 1 }, i);
	for (int i = 0; i < 2; i++)
		ids[i] = (uint32_t)get_number(rig_get(&rig).payload, 4);
	expect(!becomes_readable(rig.tcp.fd, QUIET_US));
	for (uint64_t i = 0; i < 3; i++) {
		if (i == 1)
			ids[2] = (uint32_t)get_number(rig_get(&rig).payload, 4);
		rig_put(&rig, patterned(READ_RESPONSE, ids[i], 0, 8, 0));
		expect_done(&rig.endpoint, i);
	}
	rig_close(&rig);
}
