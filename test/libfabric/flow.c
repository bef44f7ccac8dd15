/* SPDX-License-Identifier: BSD-2-Clause */
/* Floods, slow peers and many peers: memory stays bounded, and nothing waits for ever. */
#include <stdio.h>
#include <unistd.h>

#include "test/libfabric/station.h"

TEST_GROUP("flow", "");

#define MESSAGE_SIZE ((size_t)4000)
/* Eight times what a receiver keeps. */
#define FLOOD (8 * UNEXPECTED_LIMIT / MESSAGE_SIZE)
#define PEERS 40

static void take_entries(struct station *station, size_t count)
{
	while (count--)
		expect_zero(next_entry(station, NULL).err);
}

/* Each side sends all before it receives any, and then asks for the last message first. */
STATION_TEST(two_floods_are_received_in_reverse)
{
	uint8_t *source = memory_with_pattern(MESSAGE_SIZE + FLOOD, 0);
	uint8_t *sink = memory_create(MESSAGE_SIZE);
	struct station *both[2];

	stations_pair_with(
		(struct options){ .bind_flags = FI_SELECTIVE_COMPLETION, .counted = FI_SEND },
		&both[0], &both[1]);
	for (size_t i = 0; i < 2 * FLOOD; i++)
		post(fi_tsend(both[i % 2]->ep, source + i / 2, MESSAGE_SIZE, NULL, 0, i / 2, NULL));
	for (size_t i = 2 * FLOOD; i-- > 0;) {
		const struct fi_msg_tagged message = { &(struct iovec){ sink, MESSAGE_SIZE },
						       .iov_count = 1, .tag = i / 2 };

		post(fi_trecvmsg(both[i % 2]->ep, &message, FI_COMPLETION));
		expect_success(both[i % 2], NULL);
		expect_pattern(sink, MESSAGE_SIZE, (unsigned int)(i / 2));
	}
	await(fi_cntr_read(both[0]->counter) + fi_cntr_read(both[1]->counter) == 2 * FLOOD);
}

/* Only what the receiver has copied can have completed. */
STATION_TEST(a_receiver_keeps_no_more_than_its_limit)
{
	uint8_t *source = memory_create(MESSAGE_SIZE);
	struct station *a, *b, *c = station_open();
	uint64_t kept;

	stations_pair_with((struct options){ .counted = FI_SEND }, &a, &b);
	for (size_t i = 0; i < FLOOD; i++)
		post(fi_tsend(a->ep, source, MESSAGE_SIZE, NULL, 0, 1, NULL));
	flush_messages(a, b);
	kept = fi_cntr_read(a->counter) * MESSAGE_SIZE;
	expect(kept >= UNEXPECTED_LIMIT / 2 && kept <= 2 * UNEXPECTED_LIMIT);
	/* Another peer's small sends still complete without a receive. */
	station_insert(c, &b->name);
	for (int i = 0; i < 3; i++) {
		post(fi_tsend(c->ep, source, SMALL, NULL, 0, 2, c));
		expect_success(c, c);
		post(fi_tsendmsg(c->ep, &(struct fi_msg_tagged){ .tag = 2, .context = c },
				 FI_DELIVERY_COMPLETE));
		expect_success(c, c);
	}
}

STATION_TEST(a_congestion_ends_when_its_messages_have_been_received)
{
	const size_t count = UNEXPECTED_LIMIT * 3 / 2 / MESSAGE_SIZE;
	uint8_t *data = memory_create(MESSAGE_SIZE);
	struct station *a, *b;

	stations_pair(&a, &b);
	for (size_t i = 0; i < count; i++)
		post(fi_inject(a->ep, data, MESSAGE_SIZE, 0));
	post(fi_sendmsg(a->ep, &(struct fi_msg){ .context = a }, FI_INJECT | FI_DELIVERY_COMPLETE));
	expect_success(a, a);
	for (size_t i = 0; i <= count; i++) {
		post(fi_recv(b->ep, data, MESSAGE_SIZE, NULL, 0, b));
		expect_success(b, b);
	}
	/* An empty read is a round trip, whose answer comes behind the news. */
	post(fi_read(a->ep, data, 0, NULL, 0, 0, 0, a));
	expect_success(a, a);
	post(fi_tsend(a->ep, data, SMALL, NULL, 0, 1, a));
	expect_success(a, a);
}

static bool injects_within_a_moment(struct station *station, const void *data)
{
	for (int tries = 0; tries < 1000; tries++) {
		ssize_t result = fi_tinject(station->ep, data, MESSAGE_SIZE, 0, 1);

		if (result != -FI_EAGAIN) {
			expect_zero(result);
			return true;
		}
		stations_progress();
		sleep_us(tries < 900 ? 0 : 1000);
	}
	return false;
}

STATION_TEST(injects_are_held_back_and_none_is_lost)
{
	uint8_t *source = memory_create(MESSAGE_SIZE), *sink = memory_create(MESSAGE_SIZE);
	unsigned int sent = 0;
	struct station *a, *b;

	stations_pair(&a, &b);
	flush_messages(a, b);
	do {
		pattern_fill(source, MESSAGE_SIZE, sent);
		expect(sent < FLOOD);
	} while (injects_within_a_moment(a, source) && ++sent);
	for (unsigned int i = 0; i < sent; i++) {
		post(fi_trecv(b->ep, sink, MESSAGE_SIZE, NULL, 0, 1, 0, b));
		expect_success(b, b);
		expect_pattern(sink, MESSAGE_SIZE, i);
	}
	flush_messages(a, b);
}

/* The receiver asks first for the last message, by which time it is congested. */
STATION_TEST(a_close_delivers_what_was_injected)
{
	const unsigned int count = UNEXPECTED_LIMIT * 3 / 2 / MESSAGE_SIZE;
	uint8_t *data = memory_create(MESSAGE_SIZE);
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });

	if (!peer.pid) {
		for (unsigned int i = 0; i <= count; i++) {
			pattern_fill(data, MESSAGE_SIZE, i);
			post(fi_tinject(station->ep, data, MESSAGE_SIZE, 0, i));
		}
		stations_close();
		peer_finish(&peer);
	}
	for (unsigned int i = count + 1; i-- > 0;) {
		post(fi_trecv(station->ep, data, MESSAGE_SIZE, NULL, FI_ADDR_UNSPEC, i, 0, NULL));
		expect_success(station, NULL);
		expect_pattern(data, MESSAGE_SIZE, i);
	}
	peer_finish(&peer);
}

/* Each holds an inject that the other will never ask for. */
STATION_TEST(two_closes_do_not_wait_for_each_other)
{
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ 0 });

	post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_INJECT | FI_MATCH_COMPLETE));
	peer_barrier(&peer);
	stations_close();
	peer_finish(&peer);
}

STATION_TEST(a_close_delivers_the_cq_data_of_an_injected_write)
{
	struct window window;
	struct station *a, *b;

	stations_pair(&a, &b);
	window = window_open(b, 0, 1, FI_REMOTE_WRITE);
	post(fi_write(a->ep, "x", 1, NULL, 0, window.address, window.key, NULL));
	expect_success(a, NULL);
	post(fi_inject_writedata(a->ep, "y", 1, 7, 0, window.address, window.key));
	station_close_endpoint(a);
	expect_equal(expect_success(b, NULL).data, 7);
	expect_equal(window.data[0], 'y');
}

STATION_TEST(a_stopped_peer_holds_up_no_other)
{
	uint8_t *data = memory_create(MESSAGE_SIZE);
	struct peer peer;
	struct station *station = station_fork(&peer, (struct options){ .counted = FI_SEND });
	struct station *other;

	if (!peer.pid) {
		for (size_t i = 0; i <= FLOOD / 4; i++) {
			post(fi_recv(station->ep, data, MESSAGE_SIZE, NULL, 0, NULL));
			expect_success(station, NULL);
		}
		peer_barrier(&peer);
		stations_close();
		peer_finish(&peer);
	}
	post(fi_sendmsg(station->ep, &(struct fi_msg){ 0 }, FI_DELIVERY_COMPLETE));
	expect_success(station, NULL);
	peer_stop(&peer);
	for (size_t i = 0; i < FLOOD / 4; i++)
		post(fi_send(station->ep, data, MESSAGE_SIZE, NULL, 0, NULL));
	other = station_open();
	station_insert(station, &other->name);
	for (int i = 0; i < 1000; i++) {
		post(fi_recv(other->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, other));
		post(fi_inject(station->ep, NULL, 0, 1));
		expect_success(other, other);
	}
	peer_continue(&peer);
	take_entries(station, FLOOD / 4);
	peer_barrier(&peer);
	peer_finish(&peer);
}

/* Both sides of every pair dial before either has heard from the other. */
STATION_TEST(crossed_connections_keep_their_order)
{
	struct station *all[6];
	const int count = COUNT_OF(all), each = 20;
	static int values[20];

	for (int i = 0; i < count; i++)
		all[i] = station_open();
	for (int i = 0; i < count * count; i++)
		station_insert(all[i / count], &all[i % count]->name);
	for (int n = 0; n < each; n++) {
		values[n] = n;
		for (int i = 0; i < count; i++) {
			for (int j = 0; j <= i; j++) {
				post(fi_send(all[i]->ep, &values[n], sizeof(int), NULL, j, NULL));
				if (i != j)
					post(fi_send(all[j]->ep, &values[n], sizeof(int), NULL, i,
						     NULL));
			}
		}
	}
	for (int i = 0; i < count; i++) {
		take_entries(all[i], (size_t)count * each);
		for (int n = 0, value = -1; n < count * each; n++) {
			post(fi_recv(all[i]->ep, &value, sizeof(value), NULL, n % count, all[i]));
			expect_success(all[i], all[i]);
			expect_equal(value, n / count);
		}
	}
}

/* A sanitizer's own memory would be counted. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

static const struct test_group large_group = { "flow at scale", "large" };

static size_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char text[128], *resident;

	expect(file && fgets(text, sizeof(text), file));
	fclose(file);
	resident = strchr(text, ' ');
	expect(resident);
	return strtoul(resident, NULL, 10) * (size_t)getpagesize();
}

static void serve_as_many_peers(struct station *station, const struct peer *peer)
{
	struct window window = window_open(station, 0, MIB, FI_REMOTE_WRITE);
	struct fid_ep *eps[PEERS];
	struct name name;

	peer_tell(peer, &window, sizeof(window));
	for (int i = 0; i < COUNT_OF(eps); i++) {
		eps[i] = station_add_endpoint(station, &name);
		peer_tell(peer, &name, sizeof(name));
		for (int n = 0; n <= 300; n++) {
			post(fi_recv(eps[i], window.data, MIB, NULL, FI_ADDR_UNSPEC, NULL));
			expect_success(station, NULL);
			post(fi_inject(eps[i], window.data, SMALL, 0));
		}
	}
	peer_await(peer);
	for (int i = 0; i < COUNT_OF(eps); i++)
		expect_zero(fi_close(&eps[i]->fid));
	stations_close();
	peer_finish(peer);
}

/* Enough in each direction to go round the rings, then a rendezvous and a large write. */
static void use_next_peer(struct station *station, const struct peer *peer,
			  const struct window *window, uint8_t *data)
{
	struct name name;
	fi_addr_t address;

	peer_hear(peer, &name, sizeof(name));
	address = station_insert(station, &name);
	for (int n = 0; n <= 300; n++) {
		post(fi_recv(station->ep, data + MIB, SMALL, NULL, address, NULL));
		post(fi_send(station->ep, data, n < 300 ? SMALL : MIB, NULL, address, NULL));
		take_entries(station, 2);
	}
	post(fi_write(station->ep, data, MIB, NULL, address, window->address, window->key, NULL));
	take_entries(station, 1);
}

/* The first peer brings in what is paid only once, such as code and the SRQ. */
STATION_TEST_IN(large_group, an_idle_peer_costs_at_most_128_kib, 1)
{
	struct station *station;
	struct window window;
	struct peer peer;
	uint8_t *data;
	size_t before;

	station = station_fork(&peer, (struct options){ 0 });
	if (!peer.pid)
		serve_as_many_peers(station, &peer);
	data = memory_create(MIB + SMALL);
	peer_hear(&peer, &window, sizeof(window));
	use_next_peer(station, &peer, &window, data);
	before = resident_bytes();
	for (int i = 1; i < PEERS; i++)
		use_next_peer(station, &peer, &window, data);
	await(resident_bytes() <= before + (PEERS - 1) * 128 * KIB || (sleep_us(10000), false));
	peer_signal(&peer);
	peer_finish(&peer);
}

#endif
