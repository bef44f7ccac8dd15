/* SPDX-License-Identifier: BSD-2-Clause */
/* Many processes on one address and its one UDP port. */
#include "test/faults/system.h"
#include "wire_peer.h"

#include <stdio.h>
#include <unistd.h>

TEST_GROUP("sharing", "");
static const struct test_group crowds = { "crowds", "large" };
static const struct test_group big_hosts = { "big_hosts", "large slow" };

#define MOST_RANKS 512
#define USUAL_DESCRIPTOR_LIMIT 1024
#define SENDERS 16
#define OTHER_USER 65533

/* Opens an IA and waits to be told to go on. */
static struct node *fork_member(struct peer *peer)
{
	struct node *node = peer_fork(peer) ? node_open() : NULL;

	if (node)
		peer_signal(peer);
	else
		peer_await(peer);
	return node;
}

static void fork_idle_member(struct peer *peer)
{
	if (fork_member(peer))
		peer_idle();
}

static void expect_nothing_left(void)
{
	run_command("! grep -q dapl-roce /proc/net/unix; test $(grep -c :12B7 /proc/net/udp) = 0");
}

/* Returns what the open logs. */
static const char *expect_open_to_fail(void)
{
	DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;

	log_capture();
	expect(dat_ia_open(test_ia_name(), 8, &evd, &ia) != DAT_SUCCESS);
	return log_text();
}

static void expect_both_ways(const struct pair *pair)
{
	expect_working(&pair->active, &pair->passive);
	expect_working(&pair->passive, &pair->active);
}

TEST(members_that_are_killed_or_stopped_harm_no_other)
{
	struct peer founder, stopped;
	struct pair before, after;

	fork_idle_member(&founder);
	fork_idle_member(&stopped);
	peer_stop(&stopped);
	before = pair_connect();
	peer_kill(&founder);
	expect_both_ways(&before);
	after = pair_connect();
	peer_kill(&stopped);
	expect_both_ways(&before);
	expect_both_ways(&after);
	nodes_close_all();
	expect_nothing_left();
}

TEST(an_open_waits_while_the_only_member_is_stopped)
{
	struct peer founder, newcomer;

	fork_idle_member(&founder);
	peer_stop(&founder);
	if (peer_fork(&newcomer)) {
		struct pair pair = pair_connect();

		expect_both_ways(&pair);
		peer_finish(&newcomer);
	}
	sleep_us(QUIET_US);
	peer_continue(&founder);
	peer_finish(&newcomer);
	peer_kill(&founder);
}

TEST(a_killed_process_leaves_nothing_behind)
{
	struct peer founder;

	fork_idle_member(&founder);
	peer_kill(&founder);
	expect_nothing_left();
}

TEST(a_new_holder_of_a_slot_disowns_the_connections_of_the_last)
{
	setenv("DAPL_DBG_TYPE", "0", 1);

	struct session session = session_start(8);

	if (session.in_peer)
		peer_idle();
	peer_kill(&session.peer);
	node_open();
	expect_connection_event(&session.endpoint, DAT_CONNECTION_EVENT_BROKEN);
}

TEST(an_open_fails_clearly_while_all_slots_are_taken)
{
	set_setting("DAPL_ROCE_SLOTS", 2);
	node_open();

	struct node *second = node_open();

	expect(strstr(expect_open_to_fail(), "DAPL_ROCE_SLOTS"));
	node_close(second);
	node_open();
}

TEST(an_open_fails_clearly_while_another_program_has_the_port)
{
	struct wire_peer holder;

	wire_open(&holder, "127.0.0.1");
	expect(strstr(expect_open_to_fail(), "127.0.0.1:4791"));
	wire_close(&holder);
	node_open();
}

TEST(another_user_cannot_join_but_can_use_another_address)
{
	char other_address[] = "roce-127.0.0.9";
	struct peer other;

	if (peer_fork(&other)) {
		/* The provider is loaded first, as the build may be closed to other users. */
		node_close(node_open_named(other_address));

		bool changed = setresuid(OTHER_USER, OTHER_USER, OTHER_USER) == 0;

		peer_tell(&other, &changed, sizeof(changed));
		require_that(changed, "the right to become another user");
		peer_await(&other);
		expect(strstr(expect_open_to_fail(), "another user"));
		node_open_named(other_address);
		peer_finish(&other);
	}

	bool changed;

	peer_hear(&other, &changed, sizeof(changed));
	require_that(changed, "the right to become another user");
	node_open();
	peer_signal(&other);
	peer_finish(&other);
}

enum forwarder { OTHER_ADDRESS, OTHER_PORT, MEMBER, FORWARDERS };

/* The request names no listener, so one that is taken draws a refusal with its transaction. */
TEST(only_a_member_can_pass_on_a_mad)
{
	const struct listener nobody = { .qualifier = 7000 };
	struct roce_forwarded_mad forwarded;
	struct wire_peer peer;

	node_open();
	wire_open(&peer, WIRE_PEER_ADDRESS);
	forwarded.sender = peer.address;
	wire_send_mad(&peer, wire_request(&peer, &nobody));
	wire_expect_mad(&peer, ROCE_REJ);
	for (int forwarder = 0; forwarder < FORWARDERS; forwarder++) {
		struct roce_mad request = wire_request(&peer, &nobody);
		union dapl_address from = peer.library;
		int fd = socket(AF_INET, SOCK_DGRAM, 0);

		request.transaction = forwarder;
		roce_mad_encode(&request, forwarded.bytes);
		dapl_address_set_port(&from, forwarder == MEMBER ? ROCE_UDP_PORT : 0);
		expect_equal(setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){ 1 }, sizeof(int)), 0);
		expect_equal(bind(fd, &from.any, sizeof(from.v4)), 0);
		expect_equal(sendto(forwarder == OTHER_ADDRESS ? peer.fd : fd, &forwarded,
				    sizeof(forwarded), 0, &peer.source.any, sizeof(from.v4)),
			     sizeof(forwarded));
		close(fd);
	}
	expect_equal(wire_expect_mad(&peer, ROCE_REJ).transaction, MEMBER);
	wire_close(&peer);
}

static _Noreturn void write_to_hub(const struct peer *hub, size_t size, unsigned int seed,
				   int rounds)
{
	struct endpoint endpoint = endpoint_create(node_open());
	struct buffer source = buffer_create_filled(endpoint.node, size, seed);
	DAT_RMR_TRIPLET target;

	peer_connect(hub, &endpoint);
	peer_hear(hub, &target, sizeof(target));
	for (int i = 0; i < rounds; i++)
		post_write(&endpoint, local_all(&source), target, i);
	for (int i = 0; i < rounds; i++)
		expect_done(&endpoint, i);
	peer_barrier(hub);
	peer_finish(hub);
	abort();
}

/* They open at the same time, and all write at the same time. */
static void gather_from(int count, size_t size, int rounds)
{
	static struct peer ranks[MOST_RANKS];

	setenv("DAPL_WAIT_SPIN_US", "0", 1);
	for (int i = 0; i < count; i++)
		if (peer_fork(&ranks[i])) {
			limit_descriptors(USUAL_DESCRIPTOR_LIMIT);
			write_to_hub(&ranks[i], size, i, rounds);
		}

	struct node *node = node_open();
	struct buffer sink = buffer_create(node, count * size);

	for (int i = 0; i < count; i++) {
		struct endpoint endpoint = endpoint_create(node);

		peer_connect(&ranks[i], &endpoint);
	}
	for (int i = 0; i < count; i++) {
		DAT_RMR_TRIPLET target = remote_part(&sink, i * size, size);

		peer_tell(&ranks[i], &target, sizeof(target));
	}
	for (int i = 0; i < count; i++) {
		peer_await(&ranks[i]);
		expect_pattern(sink.data + i * size, size, i);
	}
	for (int i = 0; i < count; i++)
		peer_signal(&ranks[i]);
	for (int i = 0; i < count; i++)
		peer_finish(&ranks[i]);
	node_close(node);
	expect_nothing_left();
}

TEST_IN(crowds, many_ranks_share_the_port, 1)
{
	gather_from(100, 16 * KIB, 2);
}

TEST_IN(big_hosts, all_the_ranks_of_a_big_host_share_the_port, 1)
{
	/* The hub has a channel and a socket for each rank. */
	need_descriptors(3 * MOST_RANKS);
	gather_from(MOST_RANKS, 16 * KIB, 2);
}

TEST_IN(crowds, many_senders_into_a_small_buffer_all_finish, 2)
{
	set_setting("DAPL_ROCE_BUFFER", 212992);
	set_setting("DAPL_ROCE_OFFLOAD", variant);
	gather_from(SENDERS, MIB, 4);
}
