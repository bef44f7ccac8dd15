/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that die or close, callers without the secret, and packets that make no sense. */
#include "libfabric/wire.h"
#include "test/libfabric/station.h"

TEST_GROUP("failures", "");

/* In whatever order, each of the contexts from 0 up fails once. */
static void expect_all_to_fail(struct station *station, int count)
{
	unsigned int seen = 0;

	for (int i = 0; i < count; i++) {
		struct fi_cq_err_entry entry = next_entry(station, NULL);

		expect(entry.err);
		seen |= 1U << ((uintptr_t)entry.op_context - 1);
	}
	expect_equal(seen, (1U << count) - 1);
	expect_no_entry(station);
}

STATION_TEST(a_dead_peer_fails_all_that_waits_for_it)
{
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });
	uint8_t *data = memory_create(2 * LARGE);
	struct fid_ep *ep = station->ep;
	struct window window;

	if (!peer.pid) {
		window = window_open(station, 0, LARGE, FI_REMOTE_WRITE);
		peer_tell(&peer, &window, sizeof(window));
		peer_idle();
	}
	peer_hear(&peer, &window, sizeof(window));
	post(fi_inject(ep, NULL, 0, 0));
	peer_stop(&peer);
	post(fi_send(ep, data, LARGE, NULL, 0, context_of(0)));
	post(fi_sendmsg(ep, &(struct fi_msg){ .context = context_of(1) }, FI_DELIVERY_COMPLETE));
	post(fi_trecv(ep, NULL, 0, NULL, 0, 1, 0, context_of(2)));
	/* A plain write could complete, as a stopped peer's device still serves it. */
	post(fi_writedata(ep, data + LARGE, LARGE, NULL, 1, 0, window.address, window.key,
			  context_of(3)));
	post(fi_trecv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, station));
	peer_kill(&peer);
	expect_all_to_fail(station, 4);

	post(fi_send(ep, data, 1, NULL, 0, context_of(0)));
	post(fi_recv(ep, data, 1, NULL, 0, context_of(1)));
	post(fi_write(ep, data, 1, NULL, 0, window.address, window.key, context_of(2)));
	expect_all_to_fail(station, 3);
	expect_equal(fi_inject(ep, NULL, 0, 0), -FI_ECONNREFUSED);
}

/* MPI libraries probe for ranks that have finalized. The variants close the domain too, or not. */
STATION_TEST_EACH(a_peer_that_closed_before_the_first_contact_is_not_dead, 2)
{
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });
	struct fid_ep *ep = station->ep;

	if (!peer.pid) {
		if (variant)
			stations_close();
		else
			station_close_endpoint(station);
		peer_signal(&peer);
		peer_idle();
	}
	peer_await(&peer);
	post(fi_trecv(ep, NULL, 0, NULL, 0, 1, 0, context_of(0)));
	post(fi_send(ep, NULL, 0, NULL, 0, context_of(1)));
	expect_failure(station, context_of(1), FI_ECONNREFUSED);
	post(fi_trecvmsg(ep, &(struct fi_msg_tagged){ .context = context_of(2) }, FI_PEEK));
	expect_failure(station, context_of(2), FI_ENOMSG);
	expect_zero(fi_cancel(&ep->fid, context_of(0)));
	expect_failure(station, context_of(0), FI_ECANCELED);
	peer_kill(&peer);
}

/* The variants kill the peer before it has been connected to, and after. */
STATION_TEST_EACH(an_injected_write_to_a_dead_peer_returns_the_error, 2)
{
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });
	struct window window;
	ssize_t result;

	if (!peer.pid) {
		window = window_open(station, 0, 1, FI_REMOTE_WRITE);
		peer_tell(&peer, &window, sizeof(window));
		peer_idle();
	}
	peer_hear(&peer, &window, sizeof(window));
	if (variant) {
		post(fi_write(station->ep, "x", 1, NULL, 0, window.address, window.key, NULL));
		expect_success(station, NULL);
	}
	peer_kill(&peer);
	await((result = fi_inject_write(station->ep, "x", 1, 0, window.address, window.key)) &&
	      result != -FI_EAGAIN);
	expect(result == -FI_ECONNREFUSED || result == -FI_ECONNRESET);
}

STATION_TEST(what_a_dead_peer_sent_whole_is_still_received)
{
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });
	uint8_t *data = memory_with_pattern(LARGE, peer.pid ? 0 : 1);
	struct fid_ep *ep = station->ep;

	if (!peer.pid) {
		post(fi_tsend(ep, data, LARGE, NULL, 0, 1, NULL));
		post(fi_tinject(ep, data, SMALL, 0, 2));
		post(fi_tinject(ep, NULL, 0, 0, 3));
		peer_idle();
	}
	post(fi_trecv(ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 3, 0, NULL));
	expect_success(station, NULL);
	peer_kill(&peer);
	post(fi_trecv(ep, NULL, 0, NULL, 0, 4, 0, NULL));
	expect(next_entry(station, NULL).err);
	post(fi_trecv(ep, data, SMALL, NULL, 0, 2, 0, NULL));
	expect_success(station, NULL);
	expect_pattern(data, SMALL, 1);
	post(fi_trecv(ep, data, LARGE, NULL, 0, 1, 0, NULL));
	expect_failure(station, NULL, FI_ECONNRESET);
}

/* MPI libraries cancel such receives at the end of a job, when other ranks may have finished. */
STATION_TEST(a_peer_that_closes_fails_sends_but_leaves_receives)
{
	struct station *a, *b;

	stations_pair(&a, &b);
	flush_messages(a, b);
	post(fi_recv(a->ep, NULL, 0, NULL, 0, context_of(0)));
	post(fi_send(a->ep, memory_create(LARGE), LARGE, NULL, 0, context_of(1)));
	flush_messages(a, b);
	station_close_endpoint(b);
	expect_failure(a, context_of(1), FI_ECONNRESET);
	expect_no_entry(a);
	expect_zero(fi_cancel(&a->ep->fid, context_of(0)));
	expect_failure(a, context_of(0), FI_ECANCELED);
	expect_no_entry(b);
}

STATION_TEST(a_close_drops_what_is_outstanding)
{
	uint8_t *data = memory_create(3 * LARGE);
	struct station *a, *b;
	struct window window;

	stations_pair_with((struct options){ .bind_flags = FI_SELECTIVE_COMPLETION }, &a, &b);
	window = window_open(b, 0, LARGE, FI_REMOTE_READ);
	post(fi_send(b->ep, data, LARGE, NULL, 0, NULL));
	flush_messages(b, a);
	post(fi_tsend(a->ep, data, LARGE, NULL, 0, 1, NULL));
	post(fi_trecv(a->ep, data + LARGE, LARGE, NULL, 0, 1, 0, NULL));
	post(fi_read(a->ep, data + 2 * LARGE, LARGE, NULL, 0, window.address, window.key, NULL));
	station_close_endpoint(a);
	expect_no_entry(a);
	expect_failure(b, NULL, FI_ECONNRESET);
}

STATION_TEST_EACH(one_wrong_bit_of_the_secret_shuts_a_caller_out, 2)
{
	struct station *stranger = station_open(), *owner = station_open();
	struct window window = window_open(owner, 0, 1, FI_REMOTE_WRITE);
	struct name name = owner->name;

	name.bytes[offsetof(struct datfi_name, secret) + (variant ? DATFI_SECRET_SIZE - 1 : 0)] ^=
		1;
	station_insert(stranger, &name);
	post(fi_recv(owner->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_write(stranger->ep, "x", 1, NULL, 0, window.address, window.key, NULL));
	expect_failure(stranger, NULL, FI_ECONNREFUSED);
	post(fi_send(stranger->ep, NULL, 0, NULL, 0, NULL));
	expect_failure(stranger, NULL, FI_ECONNREFUSED);
	expect_no_entry(owner);
	expect_untouched(window.data, 1);
}

/* Calls the station as a plain DAT program, with the first `size` bytes of a sound request. */
static struct endpoint call_by_dat(const struct station *station, DAT_COUNT size)
{
	struct endpoint caller = endpoint_create(node_open());
	struct datfi_hello hello = { .greeting = { .terms = { 4, DATFI_INJECT_SIZE },
						   .own_session = 1 } };
	uint8_t bytes[DATFI_HELLO_SIZE];

	memcpy(&hello.caller, &station->name, sizeof(hello.caller));
	memcpy(hello.secret, hello.caller.secret, sizeof(hello.secret));
	hello.caller.secret[0] ^= 1;
	datfi_hello_encode(bytes, &hello);
	expect_ok(try_connect(&caller, node_address(caller.node), le16toh(hello.caller.qualifier),
			      size, bytes));
	return caller;
}

STATION_TEST_EACH(a_request_without_the_secret_is_rejected, 2)
{
	struct endpoint caller = call_by_dat(station_open(), variant * DATFI_GREETING_SIZE);

	expect_connection_event(&caller, DAT_CONNECTION_EVENT_PEER_REJECTED);
}

static const struct {
	struct datfi_header header;
	size_t size;
} bad_packets[] = {
	{ { .type = DATFI_EAGER }, 15 },
	{ { .type = 99 }, 16 },
	{ { .type = DATFI_EAGER, .flags = 0x80 }, 16 },
	{ { .type = DATFI_EAGER, .credits = 1 }, 16 },
	{ { .type = DATFI_ANNOUNCE }, 16 + 9 },
	{ { .type = DATFI_FINISH, .tag = 1 }, 16 },
	{ { .type = DATFI_PULL, .tag = 1 }, 16 + 8 },
	{ { .type = DATFI_DATA }, 16 + 1 },
	{ { .type = DATFI_WRITTEN }, 16 + 20 },
	{ { .type = DATFI_ATOMIC, .data = 8 }, 16 + 24 + 8 },
	{ { .type = DATFI_RESULT }, 16 },
};

STATION_TEST_EACH(a_bad_packet_ends_only_its_connection, COUNT_OF(bad_packets))
{
	struct endpoint caller;
	struct station *a, *b;
	struct buffer buffer;

	stations_pair(&a, &b);
	post(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	caller = call_by_dat(b, DATFI_HELLO_SIZE);
	expect_established(&caller);
	buffer = buffer_create(caller.node, 64);
	datfi_header_encode(buffer.data, bad_packets[variant].header);
	post_send(&caller, local_part(&buffer, 0, bad_packets[variant].size), 0);
	await(endpoint_state(&caller) == DAT_EP_STATE_DISCONNECTED || (stations_progress(), false));
	flush_messages(a, b);
}

/* The same sound request, to show that the tests above fail for what they change. */
STATION_TEST(the_traffic_is_dat_on_the_expected_link)
{
	struct station *station = station_open();
	struct endpoint caller = call_by_dat(station, DATFI_HELLO_SIZE);
	struct buffer buffer = buffer_create_filled(caller.node, 64, 0);
	struct buffer reply;
	uint8_t sink[48];

	expect_established(&caller);
	datfi_header_encode(buffer.data, (struct datfi_header){ .type = DATFI_EAGER });
	reply = buffer_create(caller.node, 64);
	post_recv(&caller, local_all(&reply), 1);
	post_send(&caller, local_all(&buffer), 0);
	post(fi_recv(station->ep, sink, sizeof(sink), NULL, FI_ADDR_UNSPEC, NULL));
	expect_success(station, NULL);
	expect_pattern(sink, sizeof(sink), sizeof(struct datfi_header));
	/* With no packet to ride on, the credit comes back by itself. */
	expect_received(&caller, 1, sizeof(struct datfi_header));
	expect(reply.data[0] == DATFI_CREDIT && datfi_header_decode(reply.data).credits == 1);
	expect_ok(dat_ep_disconnect(caller.ep, DAT_CLOSE_ABRUPT_FLAG));
}
