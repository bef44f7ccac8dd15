/* SPDX-License-Identifier: BSD-2-Clause */
/* Narrow hops, stray ICMP errors, and peers that are stopped. */
#include "test/faults/system.h"
#include "wire_peer.h"

#include <arpa/inet.h>
#include <unistd.h>

TEST_GROUP("paths", "");
static const struct test_group time_outs = { "time-outs", "slow" };

#define TRANSFER_SIZE (100 * KIB + 3)
#define PEER_TIMEOUT_MS 1000
#define US_PER_MS UINT64_C(1000)

#define ROCE_PACKETS "udp dport 4791 "
#define FRAGMENTS ROCE_PACKETS "@th,64,8 0xc0"

/* The interface cuts batches into packets, so that a rule sees each on its own. */
static void enter_jumbo_network(void)
{
	expect(enter_new_network());
	run_command(
		"ip link set lo mtu 9000 gso_max_segs 1; "
		"nft 'add table inet hop; add chain inet hop in { type filter hook input priority 0; }'");
}

static void add_rule(const char *rule)
{
	run_command("nft 'add rule inet hop in %s'", rule);
}

/* As a switch does: with no ICMP error. */
static void drop_jumbo_packets(void)
{
	add_rule(ROCE_PACKETS "meta length > 1500 drop");
}

static struct pair connect_two_hosts(void)
{
	char far[] = "roce-" WIRE_PEER_ADDRESS;
	struct pair pair = { endpoint_create(node_open()), endpoint_create(node_open_named(far)) };

	endpoints_connect(&pair.active, &pair.passive);
	return pair;
}

static void expect_transfer(const struct pair *pair, enum operation operation)
{
	bool reads = operation == OP_READ;
	struct buffer source = buffer_create_filled((reads ? pair->passive : pair->active).node,
						    TRANSFER_SIZE, operation);
	struct buffer sink =
		buffer_create((reads ? pair->active : pair->passive).node, TRANSFER_SIZE);

	if (operation == OP_SEND)
		post_recv(&pair->passive, local_all(&sink), 2);
	expect_ok(try_post(&pair->active, operation, local_all(reads ? &sink : &source),
			   remote_all(reads ? &source : &sink), 1));
	expect_done(&pair->active, 1);
	if (operation == OP_SEND)
		expect_received(&pair->passive, 2, TRANSFER_SIZE);
	expect_pattern(sink.data, TRANSFER_SIZE, operation);
}

/* Fragments are dropped too, so only the right MTU gets the data through. */
TEST(a_silent_narrow_hop_is_found_at_connect)
{
	struct pair pair;

	enter_jumbo_network();
	drop_jumbo_packets();
	add_rule(FRAGMENTS " drop");
	pair = connect_two_hosts();
	for (int operation = 0; operation < OPERATIONS; operation++)
		expect_transfer(&pair, operation);
}

/* The router is the peer process, and the peer's address is behind its narrow interface. */
static _Noreturn void route_to_a_peer_of_another_make(const struct peer *test)
{
	struct wire_peer peer;
	struct peer far;

	expect(enter_new_network());
	peer_barrier(test);
	peer_await(test);
	if (peer_fork(&far)) {
		expect(enter_new_network());
		peer_barrier(&far);
		peer_await(&far);
		run_command("ip address add 198.51.100.2/24 dev far; ip link set far up; "
			    "ip route add default via 198.51.100.1");
		wire_open(&peer, "198.51.100.2");
		peer.library.v4.sin_addr.s_addr = inet_addr("192.0.2.1");
		peer_signal(test);
		expect_equal(wire_expect_mad(&peer, ROCE_REQ).mtu, 1024);
		wire_close(&peer);
		peer_finish(&far);
	}
	peer_barrier(&far);
	run_command("ip address add 192.0.2.2/24 dev wide; ip link set wide up; "
		    "ip link add narrow mtu 1500 type veth peer name far mtu 9000 netns %d; "
		    "ip address add 198.51.100.1/24 dev narrow; ip link set narrow up",
		    far.pid);
	expect(write_file("/proc/sys/net/ipv4/ip_forward", "1"));
	peer_signal(&far);
	peer_finish(&far);
	peer_finish(test);
	abort();
}

TEST(a_narrow_router_is_found_before_a_peer_of_another_make_is_asked)
{
	struct sockaddr_in far = { .sin_family = AF_INET,
				   .sin_addr.s_addr = inet_addr("198.51.100.2") };
	char name[] = "roce-near";
	struct endpoint endpoint;
	struct peer router;

	expect(enter_new_network());
	if (peer_fork(&router))
		route_to_a_peer_of_another_make(&router);
	peer_barrier(&router);
	run_command("ip link add near mtu 9000 type veth peer name wide mtu 9000 netns %d; "
		    "ip address add 192.0.2.1/24 dev near; ip link set near up; "
		    "ip route add default via 192.0.2.2",
		    router.pid);
	peer_barrier(&router);
	endpoint = endpoint_create(node_open_named(name));
	expect_ok(try_connect(&endpoint, (DAT_IA_ADDRESS_PTR)&far, 7000, 0, NULL));
	peer_finish(&router);
}

enum narrowing { INTERFACE, SILENT_HOP, NARROWINGS };

static void narrow(enum narrowing how)
{
	if (how == INTERFACE)
		run_command("ip link set lo mtu 1500");
	else
		drop_jumbo_packets();
}

TEST_EACH(a_path_that_narrows_costs_only_time, NARROWINGS *OPERATIONS)
{
	struct pair pair;

	enter_jumbo_network();
	pair = connect_two_hosts();
	expect_transfer(&pair, OP_WRITE);
	narrow(variant % NARROWINGS);
	for (int i = 0; i < OPERATIONS; i++)
		expect_transfer(&pair, (variant / NARROWINGS + i) % OPERATIONS);
}

TEST(an_ipv6_path_that_narrows_costs_only_time)
{
	struct pair pair;

	enter_jumbo_network();
	setenv("DAPL_TEST_IA", "roce-::1", 1);
	pair = pair_connect();
	run_command("ip link set lo mtu 1280");
	for (int operation = 0; operation < OPERATIONS; operation++)
		expect_transfer(&pair, operation);
}

static bool answers_until_broken(struct wire_peer *peer, const struct endpoint *endpoint)
{
	DAT_EVENT event;

	wire_answer_keepalives(peer);
	return dat_evd_dequeue(endpoint->connect_evd, &event) == DAT_SUCCESS &&
	       event.event_number == DAT_CONNECTION_EVENT_BROKEN;
}

TEST_EACH(a_narrow_path_to_a_peer_of_another_make_is_named_as_the_cause, NARROWINGS)
{
	struct endpoint endpoint;
	struct buffer buffer;
	struct wire_peer peer;
	struct roce_mad request;

	enter_jumbo_network();
	set_setting("DAPL_SOFT_PEER_TIMEOUT_MS", PEER_TIMEOUT_MS);
	endpoint = endpoint_create(node_open());
	buffer = buffer_create(endpoint.node, 64 * KIB);
	wire_open(&peer, WIRE_PEER_ADDRESS);
	expect_ok(try_connect(&endpoint, &peer.address.any, 7000, 0, NULL));
	request = wire_expect_mad(&peer, ROCE_REQ);
	expect_equal(request.mtu, 4096);
	wire_learn(&peer, &request);
	wire_send_mad(&peer, wire_reply(&peer));
	expect_established(&endpoint);
	narrow(variant);
	log_capture();
	post_write(&endpoint, local_all(&buffer), remote_all(&buffer), 1);
	await(answers_until_broken(&peer, &endpoint));
	expect(log_count("4096 bytes; give both interfaces an MTU"));
	wire_close(&peer);
}

/* In variant 1 nothing more is posted, so only the library's own probe can clear the error. */
TEST_EACH(one_stray_icmp_error_breaks_nothing, 2)
{
	struct pair pair;

	enter_jumbo_network();
	pair = connect_two_hosts();
	settle(&pair.passive, &pair.active);
	add_rule("ip daddr " WIRE_PEER_ADDRESS " " ROCE_PACKETS
		 "@th,64,8 4 limit rate 1/day burst 1 packets counter reject");
	settle(&pair.active, &pair.passive);
	run_command("nft list chain inet hop in | grep -q 'counter packets 1 '");
	for (uint64_t start = now_us(); now_us() - start < 200 * US_PER_MS; sleep_us(QUIET_US))
		if (!variant)
			settle(&pair.active, &pair.passive);
	expect_no_event(pair.active.connect_evd);
	expect_working(&pair.active, &pair.passive);
}

/* A probe that stayed open would make this process look stopped for good. */
TEST(a_probe_that_cannot_be_accepted_at_once_is_closed_later)
{
	struct endpoint endpoint = endpoint_create(node_open());
	int probe = socket(AF_INET, SOCK_STREAM, 0);
	union dapl_address liveness;
	struct wire_peer peer;
	uint64_t limit;

	wire_open(&peer, WIRE_PEER_ADDRESS);
	liveness = peer.library;
	dapl_address_set_port(&liveness, (uint16_t)wire_await_connect(&peer, &endpoint).guid);
	limit = limit_descriptors(0);
	expect_equal(connect(probe, &liveness.any, sizeof(liveness.v4)), 0);
	sleep_us(QUIET_US);
	limit_descriptors(limit);
	await(recv(probe, &(char){ 0 }, 1, MSG_DONTWAIT) == 0);
	close(probe);
	wire_close(&peer);
}

enum sequel { CONTINUES, IS_KILLED, IS_CUT_OFF, SEQUELS };

/* One connection is idle, and the other has a write outstanding. */
TEST_IN(time_outs, a_stopped_peer_is_waited_for_while_it_exists, SEQUELS)
{
	struct session session;
	struct endpoint idle;

	enter_jumbo_network();
	set_setting("DAPL_DBG_TYPE", 0);
	set_setting("DAPL_SOFT_PEER_TIMEOUT_MS", PEER_TIMEOUT_MS);
	session = session_start(8);
	idle = endpoint_create(session.node);
	peer_connect(&session.peer, &idle);
	if (session.in_peer)
		session_finish(&session);
	peer_stop(&session.peer);
	post_write(&session.endpoint, local_all(&session.local), remote_all(&session.remote), 1);
	sleep_us((variant == CONTINUES ? 1500 : 300) * US_PER_MS);
	expect_no_event(idle.connect_evd);
	expect_no_event(session.endpoint.connect_evd);
	if (variant == CONTINUES) {
		peer_continue(&session.peer);
		expect_done(&session.endpoint, 1);
		session_finish(&session);
		return;
	}
	/* No UDP packet tells of the death, which leaves only the TCP probe. */
	add_rule(variant == IS_KILLED ? ROCE_PACKETS "drop" : "drop");
	peer_kill(&session.peer);
	expect_connection_event(&session.endpoint, DAT_CONNECTION_EVENT_BROKEN);
	expect_connection_event(&idle, DAT_CONNECTION_EVENT_BROKEN);
}

TEST_IN(time_outs, a_running_peer_that_udp_cannot_reach_is_not_taken_for_a_stopped_one, 1)
{
	struct pair pair;

	enter_jumbo_network();
	set_setting("DAPL_DBG_TYPE", 0);
	set_setting("DAPL_SOFT_PEER_TIMEOUT_MS", PEER_TIMEOUT_MS);
	pair = connect_two_hosts();
	add_rule(ROCE_PACKETS "drop");
	expect_connection_event(&pair.active, DAT_CONNECTION_EVENT_BROKEN);
}
