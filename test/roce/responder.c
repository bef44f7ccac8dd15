/* SPDX-License-Identifier: BSD-2-Clause */
/* How the library answers a requester of another make, be it right or wrong. */
#include "wire_peer.h"

#include "dapl/soft/roce/cm.h"

TEST_GROUP("responder", "");

#define ACK ROCE_ACK_WITHOUT_CREDITS
#define RNR_NAK (ROCE_KIND_RNR_NAK | 12)
#define REGION_SIZE (8 * WIRE_MTU)

static struct wire_peer peer;
static struct endpoint endpoint;
static struct buffer region;
static uint8_t data[REGION_SIZE];

static void start_with(bool peer_is_ours)
{
	setenv("DAPL_DBG_TYPE", "0", 1);
	endpoint = endpoint_create(node_open());
	region = buffer_create(endpoint.node, REGION_SIZE);
	pattern_fill(data, sizeof(data), 0);
	wire_open(&peer, WIRE_PEER_ADDRESS);
	if (peer_is_ours)
		peer.guid = ROCE_OUR_GUID;
	wire_accept(&peer, &endpoint);
}

static void start(void)
{
	start_with(false);
}

/* At the start of the region, with the bytes of data from offset on. */
static struct roce_packet request(enum roce_opcode opcode, uint32_t psn, uint32_t offset,
				  uint32_t length, uint32_t dma_length)
{
	return (struct roce_packet){ .opcode = opcode,
				     .wants_ack = roce_layouts[opcode].traits & ROCE_ENDS_MESSAGE,
				     .psn = psn,
				     .address = (uintptr_t)region.data,
				     .key = region.rmr_context,
				     .dma_length = dma_length,
				     .payload = data + offset,
				     .length = length };
}

enum attention { NEVER_POLLS, STOPS_POLLING, GOES_ON_POLLING, ATTENTIONS };

static bool has_mail_after_a_poll(void)
{
	DAT_EVENT event;

	expect_equal(dat_evd_dequeue(endpoint.request_evd, &event), DAT_QUEUE_EMPTY);
	return recv(peer.fd, NULL, 0, MSG_DONTWAIT | MSG_PEEK) >= 0;
}

TEST_EACH(a_peer_of_ours_gets_an_ack_without_asking, ATTENTIONS)
{
	struct roce_packet send;

	start_with(true);
	send = request(ROCE_SEND_ONLY, 0, 0, 8, 0);
	send.wants_ack = false;
	post_recv(&endpoint, local_all(&region), 1);
	if (variant != NEVER_POLLS)
		poll_steadily(endpoint.recv_evd);
	wire_send(&peer, send);
	if (variant != NEVER_POLLS)
		poll_event(endpoint.recv_evd);
	if (variant == GOES_ON_POLLING)
		await(has_mail_after_a_poll());
	wire_expect_answer(&peer, ACK, 0);
	wire_close(&peer);
}

enum forgery { BAD_ICRC, OTHER_SOURCE, OTHER_QP, OLD_PSN, AS_DATAGRAM, FORGERIES };

TEST_EACH(a_forged_write_changes_nothing, FORGERIES)
{
	struct wire_peer stranger;
	uint8_t bytes[ROCE_MAX_PACKET];

	start();
	wire_open(&stranger, "127.0.0.3");

	const struct wire_peer *sender = variant == OTHER_SOURCE ? &stranger : &peer;
	struct roce_packet write = request(variant == AS_DATAGRAM ? ROCE_UD_SEND : ROCE_WRITE_ONLY,
					   peer.library_psn - 5 * (variant == OLD_PSN), 0, 8, 8);
	size_t size;

	post_recv(&endpoint, local_all(&region), 1);
	write.qpn = peer.library_qpn ^ (variant == OTHER_QP);
	size = wire_encode(sender, &write, bytes);
	bytes[size - 5] ^= variant == BAD_ICRC;
	wire_send_bytes(sender, bytes, size);
	if (variant == OLD_PSN)
		wire_expect_answer(&peer, ACK, -1);
	wire_send(&peer, request(ROCE_SEND_ONLY, 0, 0, 0, 0));
	wire_expect_answer(&peer, ACK, 0);
	expect_received(&endpoint, 1, 0);
	expect_untouched(region.data, region.size);
	wire_close(&stranger);
	wire_close(&peer);
}

enum fragments { WHOLE, WITH_A_HOLE, OVERSIZED, DAMAGED, FROM_ANOTHER_MAKE, FRAGMENT_CASES };

TEST_EACH(fragments_count_only_if_they_make_up_a_packet, FRAGMENT_CASES)
{
	uint8_t bytes[2 * ROCE_MAX_PACKET] = { 0 };
	struct roce_packet write;
	uint32_t size;

	start_with(variant != FROM_ANOTHER_MAKE);
	write = request(ROCE_WRITE_ONLY, peer.library_psn, 0, WIRE_MTU, WIRE_MTU);
	write.qpn = peer.library_qpn;
	size = (uint32_t)wire_encode(&peer, &write, bytes);
	size = variant == OVERSIZED ? ROCE_MAX_PACKET + 1000 : size;
	bytes[100] ^= variant == DAMAGED;
	for (uint32_t at = 0; at < size; at += 256)
		if (variant != WITH_A_HOLE || at != 256)
			wire_send(&peer, (struct roce_packet){ .opcode = ROCE_FRAGMENT,
							       .address = at,
							       .dma_length = size,
							       .payload = bytes + at,
							       .length = 256 });
	/* An empty write: the first request, or a duplicate of the one that has been executed. */
	wire_send(&peer, request(ROCE_WRITE_ONLY, 0, 0, 0, 0));
	wire_expect_answer(&peer, ACK, 0);
	if (variant == WHOLE)
		expect_pattern(region.data, WIRE_MTU, 0);
	else
		expect_untouched(region.data, region.size);
	wire_close(&peer);
}

TEST(a_gap_draws_one_nak_and_a_duplicate_an_ack)
{
	start();
	for (uint32_t psn = 1; psn < 4; psn++)
		wire_send(&peer, request(ROCE_WRITE_ONLY, psn, psn, 8, 8));
	wire_expect_answer(&peer, ROCE_NAK_SEQUENCE, 0);
	expect_untouched(region.data, region.size);
	for (uint32_t offset = 0; offset < 2; offset++) {
		wire_send(&peer, request(ROCE_WRITE_ONLY, 0, offset, 8, 8));
		wire_expect_answer(&peer, ACK, 0);
		expect_pattern(region.data, 8, 0);
	}
	wire_close(&peer);
}

TEST(a_repeated_atomic_gets_the_saved_value)
{
	static const uint32_t psns[] = { 0, 1, 0, 1, 2 };

	start();
	*(uint64_t *)region.data = 100;
	for (int i = 0; i < COUNT_OF(psns); i++) {
		struct roce_packet add = request(ROCE_FETCH_ADD, psns[i], 0, 0, 0), answer;

		add.swap_or_add = 1;
		wire_send(&peer, add);
		answer = wire_expect(&peer, ROCE_ATOMIC_ACKNOWLEDGE);
		expect_equal(answer.psn, psns[i]);
		expect_equal(answer.swap_or_add, 100 + psns[i]);
	}
	expect_equal(*(uint64_t *)region.data, 103);
	wire_close(&peer);
}

static void expect_response(enum roce_opcode opcode, uint32_t psn, uint32_t length)
{
	struct roce_packet response = wire_expect(&peer, opcode);

	expect_equal(response.psn, psn);
	expect_equal(response.length, length);
	expect_pattern(response.payload, length, psn * WIRE_MTU);
}

TEST(a_repeated_read_resumes_and_a_stray_one_breaks_nothing)
{
	start();
	pattern_fill(region.data, region.size, 0);

	struct roce_packet rest = request(ROCE_READ_REQUEST, 1, 0, 0, WIRE_MTU + 5);

	wire_send(&peer, request(ROCE_READ_REQUEST, 0, 0, 0, 2 * WIRE_MTU + 5));
	expect_response(ROCE_READ_RESPONSE_FIRST, 0, WIRE_MTU);
	expect_response(ROCE_READ_RESPONSE_MIDDLE, 1, WIRE_MTU);
	expect_response(ROCE_READ_RESPONSE_LAST, 2, 5);
	rest.address += WIRE_MTU;
	wire_send(&peer, rest);
	expect_response(ROCE_READ_RESPONSE_FIRST, 1, WIRE_MTU);
	expect_response(ROCE_READ_RESPONSE_LAST, 2, 5);

	expect_ok(dat_lmr_free(region.lmr));
	wire_send(&peer, rest);
	wire_expect_answer(&peer, ROCE_NAK_ACCESS, 1);
	wire_send(&peer, request(ROCE_WRITE_ONLY, 3, 0, 0, 0));
	wire_expect_answer(&peer, ACK, 3);
	expect_no_event(endpoint.connect_evd);
	wire_close(&peer);
}

TEST(a_send_without_a_receive_draws_an_rnr_nak)
{
	start();
	wire_send(&peer, request(ROCE_SEND_ONLY, 0, 0, 8, 0));
	wire_expect_answer(&peer, RNR_NAK, 0);
	post_recv(&endpoint, local_all(&region), 1);
	wire_send(&peer, request(ROCE_SEND_ONLY, 0, 0, 8, 0));
	wire_expect_answer(&peer, ACK, 0);
	expect_received(&endpoint, 1, 8);
	wire_close(&peer);
}

TEST_EACH(the_tail_waits_for_a_short_last_packet, 2)
{
	struct roce_packet first;

	start();
	first = request(variant ? ROCE_SEND_FIRST : ROCE_WRITE_FIRST, 0, 0, WIRE_MTU, WIRE_MTU + 3);
	first.wants_ack = true;
	post_recv(&endpoint, local_all(&region), 1);
	wire_send(&peer, first);
	wire_expect_answer(&peer, ACK, 0);
	expect_untouched(region.data + WIRE_MTU - 5, 8);
	expect_no_event(endpoint.recv_evd);
	wire_send(&peer, request(variant ? ROCE_SEND_LAST : ROCE_WRITE_LAST, 1, WIRE_MTU, 3, 0));
	wire_expect_answer(&peer, ACK, 1);
	if (variant)
		expect_received(&endpoint, 1, WIRE_MTU + 3);
	expect_pattern(region.data, WIRE_MTU + 3, 0);
	wire_close(&peer);
}

static const struct bad_request {
	enum roce_opcode opcode;
	uint32_t length, dma_length, misalignment;
	unsigned int syndrome;
} bad_requests[] = {
	{ ROCE_WRITE_MIDDLE, WIRE_MTU, 0, 0, ROCE_NAK_INVALID_REQUEST },
	{ ROCE_SEND_LAST, 8, 0, 0, ROCE_NAK_INVALID_REQUEST },
	{ ROCE_WRITE_FIRST, 8, 2 * WIRE_MTU, 0, ROCE_NAK_INVALID_REQUEST },
	{ ROCE_WRITE_FIRST, WIRE_MTU, 8, 0, ROCE_NAK_INVALID_REQUEST },
	{ ROCE_WRITE_ONLY, 16, 8, 0, ROCE_NAK_INVALID_REQUEST },
	{ ROCE_WRITE_ONLY, 8, 16, 0, ROCE_NAK_INVALID_REQUEST },
	{ ROCE_WRITE_ONLY, 2 * WIRE_MTU, 2 * WIRE_MTU, 0, ROCE_NAK_INVALID_REQUEST },
	{ ROCE_FETCH_ADD, 0, 0, 4, ROCE_NAK_INVALID_REQUEST },
	{ ROCE_READ_REQUEST, 0, UINT32_MAX, 0, ROCE_NAK_INVALID_REQUEST },
	{ ROCE_WRITE_FIRST, WIRE_MTU, REGION_SIZE + 1, 0, ROCE_NAK_ACCESS },
	{ ROCE_READ_REQUEST, 0, REGION_SIZE, 1, ROCE_NAK_ACCESS },
};

TEST_EACH(a_bad_request_is_refused_and_ends_the_connection, COUNT_OF(bad_requests))
{
	const struct bad_request *bad = &bad_requests[variant];
	struct roce_packet packet;

	start();
	packet = request(bad->opcode, 0, 0, bad->length, bad->dma_length);
	packet.address += bad->misalignment;
	packet.swap_or_add = 1;
	wire_send(&peer, packet);
	wire_expect_answer(&peer, bad->syndrome, 0);
	expect_equal(wire_expect_mad(&peer, ROCE_DREQ).qpn, WIRE_QPN);
	wire_send_mad(&peer, (struct roce_mad){ .kind = ROCE_DREP });
	expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_BROKEN);
	expect_untouched(region.data, region.size);
	wire_close(&peer);
}
