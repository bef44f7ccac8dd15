/* SPDX-License-Identifier: BSD-2-Clause */
/* What somebody on the path between two endpoints can see and do. The test is that path. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "test/encryption/keys.h"
#include "test/wire/rig.h"

TEST_GROUP("encryption_path", "");

#define CAPTURE_SIZE MIB
#define RECORD_HEADER_SIZE 5
#define MESSAGE_SIZE 8
#define RELAY_HOST "127.0.0.2"

enum side { ACTIVE, PASSIVE, SIDES };

/* A socket toward each endpoint, and all that has come from it. */
struct relay {
	struct endpoint ends[SIDES];
	struct listener listener;
	struct iwarp_peer sockets[SIDES];
	uint8_t *captured[SIDES];
	size_t sizes[SIDES];
};

static struct node *node_behind_nat(enum key key)
{
	setenv("DAPL_NAT_ADDRESSES", RELAY_HOST, 1);
	return node_with_key(key);
}

/* Returns how much there was. */
static size_t capture(struct relay *relay, enum side from)
{
	ssize_t size = recv(relay->sockets[from].fd, relay->captured[from] + relay->sizes[from],
			    CAPTURE_SIZE - relay->sizes[from], MSG_DONTWAIT);

	expect(size >= 0 || errno == EAGAIN);
	relay->sizes[from] += size > 0 ? (size_t)size : 0;
	return size > 0 ? (size_t)size : 0;
}

static bool forward_until_event(struct relay *relay, DAT_EVD_HANDLE evd, DAT_EVENT *event)
{
	for (enum side from = ACTIVE; from < SIDES; from++) {
		size_t size = capture(relay, from);

		if (size)
			iwarp_put_bytes(&relay->sockets[!from],
					relay->captured[from] + relay->sizes[from] - size, size);
	}
	return dat_evd_dequeue(evd, event) == DAT_SUCCESS;
}

static DAT_EVENT relay_event(struct relay *relay, DAT_EVD_HANDLE evd, DAT_EVENT_NUMBER number)
{
	DAT_EVENT event;

	await(forward_until_event(relay, evd, &event));
	expect_equal(event.event_number, number);
	if (number == DAT_DTO_COMPLETION_EVENT)
		expect_equal(event.event_data.dto_completion_event_data.status, DAT_DTO_SUCCESS);
	return event;
}

/* Returns a socket that listens on the host's *port. The kernel chooses one for 0. */
static int relay_listen(const char *host, DAT_CONN_QUAL *port)
{
	struct sockaddr_in address = {
		AF_INET, htons((uint16_t)*port), { inet_addr(host) }, { 0 }
	};
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(address);

	expect_equal(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)), 0);
	expect_equal(bind(fd, (struct sockaddr *)&address, size), 0);
	expect_equal(getsockname(fd, (struct sockaddr *)&address, &size), 0);
	expect_equal(listen(fd, 1), 0);
	*port = ntohs(address.sin_port);
	return fd;
}

/* An endpoint dials the listening socket, and the relay dials the listener. */
static struct relay relay_start(int listening, struct listener listener, char *private_data)
{
	struct relay relay = { .ends = { endpoint_create(listener.node),
					 endpoint_create(listener.node) },
			       .listener = listener,
			       .captured = { malloc(CAPTURE_SIZE), malloc(CAPTURE_SIZE) } };
	struct sockaddr_in address = { 0 };

	expect_equal(getsockname(listening, (struct sockaddr *)&address,
				 &(socklen_t){ sizeof(address) }),
		     0);
	expect_ok(try_connect(&relay.ends[ACTIVE], (struct sockaddr *)&address,
			      ntohs(address.sin_port), (DAT_COUNT)strlen(private_data),
			      private_data));
	relay.sockets[ACTIVE] = iwarp_answer(listening);
	relay.sockets[PASSIVE] = iwarp_dial(&relay.listener);
	close(listening);
	return relay;
}

/* The node is behind NAT, and the relay keeps the port. */
static struct relay relay_connect(struct node *node, char *private_data)
{
	struct listener listener = listener_create(node);
	struct relay relay =
		relay_start(relay_listen(RELAY_HOST, &listener.qualifier), listener, private_data);
	DAT_COUNT size = (DAT_COUNT)strlen(private_data);
	DAT_EVENT request;

	request = relay_event(&relay, relay.listener.evd, DAT_CONNECTION_REQUEST_EVENT);
	expect_ok(dat_cr_accept(request.event_data.cr_arrival_event_data.cr_handle,
				relay.ends[PASSIVE].ep, size, private_data));
	for (enum side side = ACTIVE; side < SIDES; side++)
		relay_event(&relay, relay.ends[side].connect_evd, DAT_CONNECTION_EVENT_ESTABLISHED);
	return relay;
}

static void relay_close(struct relay *relay)
{
	for (enum side side = ACTIVE; side < SIDES; side++) {
		iwarp_close(&relay->sockets[side]);
		free(relay->captured[side]);
	}
	expect_ok(dat_psp_free(relay->listener.psp));
}

static void relay_message(struct relay *relay, enum side from, DAT_LMR_TRIPLET source,
			  DAT_LMR_TRIPLET target)
{
	post_recv(&relay->ends[!from], target, 0);
	post_send(&relay->ends[from], source, 0);
	relay_event(relay, relay->ends[!from].recv_evd, DAT_DTO_COMPLETION_EVENT);
	relay_event(relay, relay->ends[from].request_evd, DAT_DTO_COMPLETION_EVENT);
}

static bool shows(const struct relay *relay, enum side from, const void *bytes, size_t size)
{
	return memmem(relay->captured[from], relay->sizes[from], bytes, size) != NULL;
}

static void expect_attribute(const struct endpoint *endpoint, const char *name, bool on)
{
	DAT_EP_ATTR attr = endpoint_query(endpoint).ep_attr;

	expect(!strcmp(
		find_attribute(attr.ep_provider_specific, attr.ep_provider_specific_count, name),
		on ? "on" : "off"));
}

/* The variant without a key proves that the search would find them. */
TEST_EACH(a_capture_holds_no_payload_or_private_data, 2)
{
	const bool is_plain = !variant;
	struct node *node = node_behind_nat(is_plain ? NO_KEY : KEY_A);
	struct buffer source = buffer_create_filled(node, 100 * KIB, 1);
	struct buffer target = buffer_create(node, source.size);
	struct buffer copy = buffer_create(node, source.size);
	char secret[] = "the consumer's private data";
	struct relay relay = relay_connect(node, secret);

	post_write(&relay.ends[ACTIVE], local_all(&source), remote_all(&target), 0);
	relay_event(&relay, relay.ends[ACTIVE].request_evd, DAT_DTO_COMPLETION_EVENT);
	post_read(&relay.ends[ACTIVE], local_all(&copy), remote_all(&target), 0);
	relay_event(&relay, relay.ends[ACTIVE].request_evd, DAT_DTO_COMPLETION_EVENT);
	expect_pattern(copy.data, copy.size, 1);
	relay_message(&relay, ACTIVE, local_part(&source, 0, 64), local_all(&target));
	for (enum side side = ACTIVE; side < SIDES; side++) {
		expect(relay.sizes[side] > source.size);
		expect_equal(shows(&relay, side, source.data, 16), is_plain);
		expect_equal(shows(&relay, side, source.data + 90 * KIB, 16), is_plain);
		expect_equal(shows(&relay, side, secret, strlen(secret)), is_plain);
		expect_equal(shows(&relay, side, "MPA ID", 6), is_plain);
		expect_attribute(&relay.ends[side], DAT_DAPL_EP_ATTR_ENCRYPTION, !is_plain);
		expect_attribute(&relay.ends[side], DAT_DAPL_EP_ATTR_CRC, is_plain);
	}
	expect_equal(node_can(node, DAT_DAPL_ATTR_ENCRYPTS), !is_plain);
	relay_close(&relay);
}

/* The listener is at 127.0.0.1, in the very IA that dials. */
static const struct {
	const char *dialled_host, *nat_addresses;
	bool keeps_port, lists_port, is_admitted;
} detours[] = {
	{ RELAY_HOST, "", .keeps_port = true },
	{ "127.0.0.1", "", .keeps_port = false },
	{ RELAY_HOST, RELAY_HOST, .keeps_port = false },
	{ RELAY_HOST, "127.0.0.3," RELAY_HOST ":1", .keeps_port = true },
	{ RELAY_HOST, "::1, " RELAY_HOST, .keeps_port = true, .is_admitted = true },
	{ RELAY_HOST, "[::1]:1," RELAY_HOST, .lists_port = true, .is_admitted = true },
};

TEST_EACH(a_connection_reaches_only_the_listener_that_was_dialled, COUNT_OF(detours))
{
	const char *host = detours[variant].dialled_host;
	DAT_CONN_QUAL port = 0;
	int listening = relay_listen(detours[variant].lists_port ? host : "127.0.0.1", &port);
	struct listener listener;
	struct relay relay;
	char text[64];

	(void)snprintf(text, sizeof(text), "%s:%d", detours[variant].nat_addresses, (int)port);
	setenv("DAPL_NAT_ADDRESSES",
	       detours[variant].lists_port ? text : detours[variant].nat_addresses, 1);
	listener = listener_create(node_with_key(KEY_A));
	if (!detours[variant].lists_port && !strcmp(host, RELAY_HOST)) {
		close(listening);
		port = detours[variant].keeps_port ? listener.qualifier : port;
		listening = relay_listen(host, &port);
	}
	log_capture();
	relay = relay_start(listening, listener, "");
	if (detours[variant].is_admitted) {
		relay_event(&relay, listener.evd, DAT_CONNECTION_REQUEST_EVENT);
	} else {
		relay_event(&relay, relay.ends[ACTIVE].connect_evd,
			    DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
		(void)snprintf(text, sizeof(text), "DAPL_NAT_ADDRESSES (%s:%d)", host, (int)port);
		await(log_count(text) == 2);
		expect_no_event(listener.evd);
	}
	relay_close(&relay);
}

static size_t record_size(const uint8_t *record)
{
	return RECORD_HEADER_SIZE + ((size_t)record[3] << 8 | record[4]);
}

static bool has_ended(int fd)
{
	uint8_t bytes[4096];
	ssize_t size = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);

	return !size || (size < 0 && errno != EAGAIN);
}

/* All at once, or with the listener's answer awaited after the ClientHello. */
TEST_EACH(a_replayed_handshake_is_not_reported, 2)
{
	struct relay relay = relay_connect(node_behind_nat(KEY_A), "");
	struct iwarp_peer replayer = iwarp_dial(&relay.listener);
	const uint8_t *bytes = relay.captured[ACTIVE];
	size_t first = variant ? record_size(bytes) : 0;

	log_capture();
	if (first) {
		iwarp_put_bytes(&replayer, bytes, first);
		expect(becomes_readable(replayer.fd, patience()));
	}
	iwarp_put_bytes(&replayer, bytes + first, relay.sizes[ACTIVE] - first);
	await(has_ended(replayer.fd));
	expect_no_event(relay.listener.evd);
	expect_equal(log_count("did not prove that it holds the cluster key"), 1);
	iwarp_close(&replayer);
	relay_close(&relay);
}

/* It has sent part of a ClientHello, or all of a replayed one. */
TEST_EACH(a_handshake_that_stops_is_dropped_and_delays_nobody, 2)
{
	struct relay relay = relay_connect(node_behind_nat(KEY_A), "");
	struct listener listener;
	struct iwarp_peer idler;
	char dialled[32];

	(void)snprintf(dialled, sizeof(dialled), RELAY_HOST ":%d", (int)relay.listener.qualifier);
	setenv("DAPL_NAT_ADDRESSES", dialled, 1);
	for (int impatient = 0; impatient < 2; impatient++) {
		setenv("DAPL_SOFT_HANDSHAKE_MS", impatient ? "50" : "1000000", 1);
		listener = listener_create(node_with_key(KEY_A));
		idler = iwarp_dial(&listener);
		iwarp_put_bytes(&idler, relay.captured[ACTIVE],
				record_size(relay.captured[ACTIVE]) - (size_t)variant);
		if (impatient) {
			await(has_ended(idler.fd));
		} else {
			struct endpoint honest = endpoint_create(relay.listener.node);

			expect_ok(dat_cr_reject(request_connection(&honest, &listener), 0, NULL));
		}
		expect_no_event(listener.evd);
		iwarp_close(&idler);
	}
	relay_close(&relay);
}

/* The ClientHello claims to have 128 KiB, which OpenSSL alone would wait for. */
TEST(a_long_handshake_is_refused)
{
	static const uint8_t start[8 * KIB] = { 0x16, 3, 1, 0x40, 0, 1, 2, 0, 0 };
	struct listener listener = listener_create(node_behind_nat(KEY_A));
	struct iwarp_peer stranger = iwarp_dial(&listener);

	log_capture();
	iwarp_put_bytes(&stranger, start, sizeof(start));
	await(has_ended(stranger.fd));
	expect_equal(log_count("longer than 8 KiB"), 1);
	iwarp_close(&stranger);
}

/* A connection on which one message has arrived, and the record of the next is held back. */
struct ambush {
	struct relay relay;
	enum side from;
	struct buffer target;
	uint8_t *record;
	size_t size;
};

static struct ambush ambush(struct node *node, enum side from)
{
	struct ambush ambush = { relay_connect(node, ""), from, buffer_create(node, MESSAGE_SIZE),
				 NULL, 0 };
	struct buffer source = buffer_create_filled(node, MESSAGE_SIZE, 1);
	struct relay *relay = &ambush.relay;

	relay_message(relay, from, NO_DATA, NO_DATA);
	for (uint64_t cookie = 1; cookie <= 2; cookie++)
		post_recv(&relay->ends[!from], local_all(&ambush.target), cookie);
	ambush.record = relay->captured[from] + relay->sizes[from];
	post_send(&relay->ends[from], local_all(&source), 1);
	await((ambush.size = capture(relay, from)) > 0);
	return ambush;
}

static void pass_on(struct ambush *ambush, const void *bytes, size_t size)
{
	if (size)
		iwarp_put_bytes(&ambush->relay.sockets[!ambush->from], bytes, size);
}

/* The stream ends with a FIN, as a clean one does. */
static void expect_broken_after(struct ambush *ambush, uint64_t messages)
{
	const struct endpoint *victim = &ambush->relay.ends[!ambush->from];

	shutdown(ambush->relay.sockets[!ambush->from].fd, SHUT_WR);
	expect_connection_event(victim, DAT_CONNECTION_EVENT_BROKEN);
	for (uint64_t cookie = 1; cookie <= 2; cookie++)
		expect_completion(victim->recv_evd, cookie,
				  cookie <= messages ? DAT_DTO_SUCCESS : DAT_DTO_ERR_FLUSHED);
	if (messages)
		expect_pattern(ambush->target.data, MESSAGE_SIZE, 1);
	else
		expect_untouched(ambush->target.data, MESSAGE_SIZE);
	relay_close(&ambush->relay);
}

/* In each field of the header, in the ciphertext, and at both ends of the tag. */
TEST_EACH(a_flipped_bit_breaks_the_connection_and_places_nothing, SIDES)
{
	static const int places[] = { 0, 1, 2, 3, 4, 5, 28, -17, -16, -1 };
	struct node *node = node_behind_nat(KEY_A);

	log_capture();
	for (int i = 0; i < COUNT_OF(places); i++) {
		struct ambush trap = ambush(node, variant);

		trap.record[places[i] + (places[i] < 0 ? (int)record_size(trap.record) : 0)] ^= 1;
		pass_on(&trap, trap.record, trap.size);
		expect_broken_after(&trap, 0);
	}
	expect(log_count("altered") > 0);
}

/* Before a record, in its header, in its tag, and after it. */
TEST_EACH(a_stream_that_is_cut_off_is_broken, SIDES)
{
	struct node *node = node_behind_nat(KEY_A);

	log_capture();
	for (int cut = 0; cut < 4; cut++) {
		struct ambush trap = ambush(node, variant);
		const size_t sizes[] = { 0, 3, record_size(trap.record) - 1, trap.size };

		pass_on(&trap, trap.record, sizes[cut]);
		expect_broken_after(&trap, sizes[cut] == trap.size);
	}
}

/* The other direction is left alone, so the sender hears whatever its peer has to say. */
TEST_EACH(the_sender_of_a_stream_that_was_cut_off_gets_no_clean_end_either, SIDES)
{
	struct ambush trap = ambush(node_behind_nat(KEY_A), variant);
	struct relay *relay = &trap.relay;
	uint8_t bytes[4096];
	ssize_t size;

	log_capture();
	expect_ok(dat_ep_disconnect(relay->ends[variant].ep, DAT_CLOSE_GRACEFUL_FLAG));
	shutdown(relay->sockets[!variant].fd, SHUT_WR);
	expect_connection_event(&relay->ends[!variant], DAT_CONNECTION_EVENT_BROKEN);
	while ((size = recv(relay->sockets[!variant].fd, bytes, sizeof(bytes), 0)) > 0)
		iwarp_put_bytes(&relay->sockets[variant], bytes, (size_t)size);
	shutdown(relay->sockets[variant].fd, SHUT_WR);
	expect_connection_event(&relay->ends[variant], DAT_CONNECTION_EVENT_BROKEN);
	relay_close(relay);
}

TEST_EACH(a_repeated_record_is_not_delivered_twice, SIDES)
{
	struct ambush trap = ambush(node_behind_nat(KEY_A), variant);

	log_capture();
	pass_on(&trap, trap.record, trap.size);
	pass_on(&trap, trap.record, trap.size);
	expect_broken_after(&trap, 1);
}

TEST_EACH(a_forged_close_notify_is_no_clean_end, SIDES)
{
	static const uint8_t close_notify[] = { 0x15, 3, 3, 0, 2, 1, 0 };
	struct ambush trap = ambush(node_behind_nat(KEY_A), variant);

	log_capture();
	pass_on(&trap, close_notify, sizeof(close_notify));
	expect_broken_after(&trap, 0);
}

/* Nothing more arrives, so the bad record is noticed only if it is not left waiting for epoll. */
TEST(a_bad_record_behind_a_good_one_is_noticed_at_once)
{
	struct ambush trap = ambush(node_behind_nat(KEY_A), ACTIVE);

	log_capture();
	memcpy(trap.record + trap.size, trap.record, trap.size);
	pass_on(&trap, trap.record, 2 * trap.size);
	expect_connection_event(&trap.relay.ends[PASSIVE], DAT_CONNECTION_EVENT_BROKEN);
	expect_received(&trap.relay.ends[PASSIVE], 1, MESSAGE_SIZE);
	relay_close(&trap.relay);
}
