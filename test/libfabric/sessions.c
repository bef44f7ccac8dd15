/* SPDX-License-Identifier: BSD-2-Clause */
/* Sessions that outlast a connection, or do not. A plain DAT program plays the station's peer. */
#include "libfabric/wire.h"
#include "test/libfabric/station.h"

TEST_GROUP("sessions", "");

#define WINDOW 4
#define RECEIVES 32

static const struct datfi_greeting first_greeting = { .terms = { WINDOW, DATFI_INJECT_SIZE },
						      .own_session = 1 };

static struct station *station;
static struct listener listener;
static struct endpoint player;
static struct datfi_name players_name;

/* The player is the station's address 0. */
static void begin(void)
{
	struct name name = { 0 };

	listener = listener_create(node_open());
	/* Sessions are the same on every IA, but devices differ in how they report a hang-up. */
	require_software_provider(listener.node);
	station = station_open();
	memcpy(&players_name, &station->name, sizeof(players_name));
	players_name.qualifier = htole16((uint16_t)listener.qualifier);
	players_name.secret[0] ^= 1;
	memcpy(&name, &players_name, sizeof(players_name));
	expect_zero(station_insert(station, &name));
}

/* The player takes packets, and acknowledges none. */
static void answer_with(struct datfi_greeting greeting)
{
	struct buffer sink = buffer_create(listener.node, DATFI_INJECT_SIZE);
	uint8_t bytes[DATFI_GREETING_SIZE];

	player = endpoint_create(listener.node);
	for (int i = 0; i < RECEIVES; i++)
		post_recv(&player, local_all(&sink), 0);
	datfi_greeting_encode(bytes, &greeting);
	expect_ok(dat_cr_accept(expect_request(listener.evd), player.ep, sizeof(bytes), bytes));
}

/* The station's first packet lets the player send, whatever the device. */
static void connect_with(struct datfi_greeting greeting)
{
	answer_with(greeting);
	expect_established(&player);
	expect_received(&player, 0, sizeof(struct datfi_header));
}

static void hang_up(void)
{
	expect_ok(dat_ep_disconnect(player.ep, DAT_CLOSE_ABRUPT_FLAG));
}

static void refuse(void)
{
	expect_ok(dat_cr_reject(expect_request(listener.evd), 0, NULL));
}

/* Leaves the station with nothing that its close would wait for. */
static void vanish(void)
{
	post(fi_trecv(station->ep, NULL, 0, NULL, 0, 0, 0, &player));
	hang_up();
	refuse();
	expect_failure(station, &player, FI_ECONNRESET);
}

/*
 * The variants: the station gives the session up or the player does, and the next operation is a
 * send or an inject.
 */
STATION_TEST_EACH(the_loss_of_a_completed_send_fails_the_next_one, 4)
{
	struct datfi_greeting greeting = first_greeting;

	begin();
	post(fi_recv(station->ep, NULL, 0, NULL, 0, context_of(0)));
	connect_with(greeting);
	post(fi_send(station->ep, NULL, 0, NULL, 0, context_of(1)));
	expect_success(station, context_of(1));
	hang_up();
	if (variant % 2) {
		greeting.own_session++;
		connect_with(greeting);
		expect_failure(station, context_of(0), FI_ECONNRESET);
	} else {
		refuse();
		expect_failure(station, context_of(0), FI_ECONNRESET);
		post(fi_recv(station->ep, NULL, 0, NULL, 0, context_of(0)));
		connect_with(greeting);
		expect_zero(fi_cancel(&station->ep->fid, context_of(0)));
		expect_failure(station, context_of(0), FI_ECANCELED);
	}
	if (variant / 2) {
		expect_equal(fi_inject(station->ep, NULL, 0, 0), -FI_ECONNRESET);
	} else {
		post(fi_send(station->ep, NULL, 0, NULL, 0, context_of(2)));
		expect_failure(station, context_of(2), FI_ECONNRESET);
	}
	post(fi_send(station->ep, NULL, 0, NULL, 0, context_of(3)));
	expect_success(station, context_of(3));
	vanish();
}

/* The caller may have completed sends, though none of its packets has arrived. */
STATION_TEST(an_accepted_session_outlasts_a_long_shortage)
{
	struct datfi_hello hello = { .greeting = first_greeting };
	uint8_t bytes[DATFI_HELLO_SIZE], refusal = DATFI_OUT_OF_MEMORY;
	struct datfi_name callee;

	begin();
	memcpy(&callee, &station->name, sizeof(callee));
	memcpy(hello.secret, callee.secret, sizeof(hello.secret));
	hello.caller = players_name;
	datfi_hello_encode(bytes, &hello);
	player = endpoint_create(listener.node);
	expect_ok(try_connect(&player, node_address(player.node), le16toh(callee.qualifier),
			      sizeof(bytes), bytes));
	expect_established(&player);
	hang_up();
	/* A first connection would be given up after a second. */
	for (uint64_t start = now_us(); now_us() - start < 1200000;)
		expect_ok(dat_cr_reject(expect_request(listener.evd), sizeof(refusal), &refusal));
	connect_with(first_greeting);
	vanish();
}

STATION_TEST(a_session_cannot_go_on_with_other_terms)
{
	struct datfi_greeting greeting = first_greeting;

	begin();
	post(fi_recv(station->ep, NULL, 0, NULL, 0, NULL));
	connect_with(greeting);
	hang_up();
	greeting.terms.window++;
	answer_with(greeting);
	expect_failure(station, NULL, FI_EIO);
}

/* One window of results can be sent, and the station keeps one more. */
STATION_TEST(a_peer_that_asks_for_results_and_takes_none_is_cut_off)
{
	const struct datfi_atomic_part part = {
		.length = 1, .datatype = FI_UINT8, .op = FI_ATOMIC_READ, .family = DATFI_FETCHING
	};
	const size_t size = sizeof(struct datfi_header) + sizeof(part);
	struct buffer request;

	begin();
	request = buffer_create(listener.node, size);
	datfi_header_encode(
		request.data,
		(struct datfi_header){ .type = DATFI_ATOMIC, .flags = DATFI_CONFIRM, .data = 1 });
	datfi_atomic_part_encode(request.data + sizeof(struct datfi_header), part);
	post(fi_recv(station->ep, NULL, 0, NULL, 0, NULL));
	connect_with(first_greeting);
	/* The station's first packet holds one credit. Each request gets some answer at once. */
	for (int i = 0; i < 2 * WINDOW - 1; i++) {
		post_send(&player, local_all(&request), 0);
		expect_received(&player, 0, sizeof(struct datfi_header));
	}
	expect_no_entry(station);
	post_send(&player, local_all(&request), 0);
	expect_failure(station, NULL, FI_EIO);
}
