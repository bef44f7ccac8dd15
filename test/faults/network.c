/* SPDX-License-Identifier: BSD-2-Clause */
/* Loss, partitions and dead links, between two network namespaces. */
#include "network.h"

#include <arpa/inet.h>

#define PEER_TIMEOUT_MS 1000
#define BLOCKING_SIZE (16 * MIB)

TEST_GROUP("network", "wire");
/* These rely on a kernel that answers for the peer, or on TCP's own packets. */
static const struct test_group tcp_only = { "tcp_network", "tcp" };

bool fork_across_a_cable(struct peer *peer, const char *link_options)
{
	/* With shared memory on, to show that it keeps to its own namespace. */
	unsetenv("DAPL_SOFT_SHM");
	expect(enter_new_network());
	if (peer_fork(peer)) {
		expect(enter_new_network());
		peer_barrier(peer);
		peer_await(peer);
		run_command("ip address add 192.0.2.2/24 dev far; ip link set far up %s",
			    link_options);
		expect_equal(setenv("DAPL_TEST_IA", link_is("roce") ? "roce-far" : "soft-far", 1),
			     0);
		peer_barrier(peer);
		return true;
	}
	peer_barrier(peer);
	run_command("ip link add near type veth peer name far netns %d; "
		    "ip address add 192.0.2.1/24 dev near; ip link set near up %s",
		    peer->pid, link_options);
	expect_equal(setenv("DAPL_TEST_IA", link_is("roce") ? "roce-near" : "soft-near", 1), 0);
	peer_signal(peer);
	peer_barrier(peer);
	return false;
}

/* At the near end of the cable, going "in" or "out". */
static void drop_one_way(const char *which, const char *way)
{
	run_command("nft 'add table ip faults; "
		    "add chain ip faults in { type filter hook prerouting priority 0; }; "
		    "add chain ip faults out { type filter hook postrouting priority 0; }; "
		    "add rule ip faults %s %cifname near %s drop'",
		    way, way[0], which);
}

static void drop_packets(const char *which)
{
	drop_one_way(which, "in");
	drop_one_way(which, "out");
}

static void stop_dropping(void)
{
	run_command("nft delete table ip faults");
}

TEST(loss_and_a_short_outage_cost_only_time)
{
	struct partner partner = { .plan = plan_create(test_seed(0)) };

	partner.plan.window_size = 32 * KIB;
	/* Without offload, so that a drop takes one packet out of the middle of a message. */
	if (fork_across_a_cable(&partner.peer, "gso_max_segs 1")) {
		partner_listen(&partner, node_open());
		partner_exit(&partner);
	}
	partner_connect(&partner, node_open());
	drop_packets("numgen random mod 100 < 2");
	workload_await_rounds(partner.workload, short_or_long(5, 500));
	drop_packets("");
	sleep_us(short_or_long(100, 3000) * US_PER_MS);
	stop_dropping();
	partner_finish(&partner);
}

void keep_quiet(const struct quiet_connections *quiet)
{
	struct buffer buffer = buffer_create(quiet->idle.node, BLOCKING_SIZE);

	post_recv(&quiet->idle, NO_DATA, 1);
	post_send(&quiet->blocked, local_all(&buffer), 2);
}

static struct quiet_connections connect_quietly(const struct peer *peer, struct node *node)
{
	struct quiet_connections quiet = { endpoint_create(node), endpoint_create(node) };

	peer_connect(peer, &quiet.idle);
	peer_connect(peer, &quiet.blocked);
	keep_quiet(&quiet);
	return quiet;
}

void expect_loss(const struct quiet_connections *quiet)
{
	expect_connection_event(&quiet->idle, DAT_CONNECTION_EVENT_BROKEN);
	expect_completion(quiet->idle.recv_evd, 1, DAT_DTO_ERR_FLUSHED);
	expect_connection_event(&quiet->blocked, DAT_CONNECTION_EVENT_BROKEN);
	expect_completion(quiet->blocked.request_evd, 2, DAT_DTO_ERR_FLUSHED);
}

enum silence { PARTITION, LINK_DOWN, SILENCES };

/* Patience runs out before the default time-out would, so the setting is what ends the wait. */
TEST_EACH(a_silent_peer_is_detected_on_both_sides, SILENCES)
{
	struct partner partner = { .plan = plan_create(test_seed(variant)) };
	struct partner bystander = { .plan = plan_for_bystander(test_seed(variant)) };

	set_setting("DAPL_DBG_TYPE", 0x1);
	set_setting("DAPL_SOFT_PEER_TIMEOUT_MS", PEER_TIMEOUT_MS);
	if (fork_across_a_cable(&partner.peer, "")) {
		struct node *node = node_open();
		struct quiet_connections quiet = connect_quietly(&partner.peer, node);

		partner_listen(&partner, node);
		peer_await(&partner.peer);
		expect_equal(workload_await_loss(partner.workload).finished_lanes, 0);
		expect_loss(&quiet);
		peer_finish(&partner.peer);
	}
	bystander.plan.link = "shm";
	bystander = partner_fork(bystander.plan);

	struct node *node = node_open();
	struct quiet_connections quiet = connect_quietly(&partner.peer, node);

	partner_connect(&partner, node);
	partner_connect(&bystander, node);
	if (variant == PARTITION)
		drop_packets("");
	else
		run_command("ip link set near down");

	uint64_t start = now_us();

	peer_signal(&partner.peer);

	struct outcome busy = workload_await_loss(partner.workload);

	expect_equal(busy.finished_lanes, 0);
	expect_loss(&quiet);
	report("%s with a time-out of %d ms: busy connections broke after %d ms, all after %d ms",
	       variant == PARTITION ? "partition" : "link down", PEER_TIMEOUT_MS,
	       (int)((busy.end_us - start) / US_PER_MS), (int)((now_us() - start) / US_PER_MS));
	peer_finish(&partner.peer);
	partner_finish(&bystander);
}

TEST_IN(tcp_only, a_stopped_peer_is_not_taken_for_a_silent_one, 1)
{
	struct partner partner = { .plan = plan_create(test_seed(0)) };

	set_setting("DAPL_DBG_TYPE", 0x1);
	set_setting("DAPL_SOFT_PEER_TIMEOUT_MS", PEER_TIMEOUT_MS);
	if (fork_across_a_cable(&partner.peer, "")) {
		struct node *node = node_open();

		connect_quietly(&partner.peer, node);
		partner_listen(&partner, node);
		partner_exit(&partner);
	}

	struct node *node = node_open();
	struct quiet_connections quiet = connect_quietly(&partner.peer, node);

	partner_connect(&partner, node);
	peer_stop(&partner.peer);
	sleep_us(short_or_long(2500, 20000) * US_PER_MS);
	expect_equal(endpoint_state(&quiet.idle), DAT_EP_STATE_CONNECTED);
	expect_equal(endpoint_state(&quiet.blocked), DAT_EP_STATE_CONNECTED);
	peer_continue(&partner.peer);
	partner_finish(&partner);
}

/*
 * One side's request is never acknowledged, and the other's reply. Left to the kernel, each would
 * be sent again for longer than patience lasts.
 */
TEST_IN(tcp_only, silence_is_detected_in_the_handshake_too, 1)
{
	struct sockaddr_storage address;
	struct listener far;
	struct peer peer;

	set_setting("DAPL_DBG_TYPE", 0x1);
	set_setting("DAPL_SOFT_PEER_TIMEOUT_MS", PEER_TIMEOUT_MS);
	set_setting("DAPL_CM_ARP_RETRY_COUNT", 0);

	bool in_peer = fork_across_a_cable(&peer, "");
	struct listener listener = listener_create(node_open());
	struct endpoint client = endpoint_create(listener.node);
	struct endpoint server = endpoint_create(listener.node);

	peer_tell(&peer, &listener, sizeof(listener));
	peer_tell(&peer, &listener.node->address, sizeof(address));
	peer_hear(&peer, &far, sizeof(far));
	peer_hear(&peer, &address, sizeof(address));
	if (!in_peer) {
		expect(write_file("/proc/sys/net/ipv4/tcp_retries2", "255"));
		/* Those that carry data. */
		drop_one_way("tcp flags & psh == psh", "out");
	}
	expect_ok(dat_ep_connect(client.ep, (DAT_IA_ADDRESS_PTR)&address, far.qualifier,
				 DAT_TIMEOUT_INFINITE, 0, NULL, DAT_QOS_BEST_EFFORT,
				 DAT_CONNECT_DEFAULT_FLAG));
	if (in_peer) {
		peer_await(&peer);
		peer_finish(&peer);
	}
	expect_ok(dat_cr_accept(expect_request(listener.evd), server.ep, 0, NULL));
	expect_established(&server);
	drop_one_way("", "in");
	expect_connection_event(&server, DAT_CONNECTION_EVENT_BROKEN);
	expect_connection_event(&client, DAT_CONNECTION_EVENT_UNREACHABLE);
	peer_signal(&peer);
	peer_finish(&peer);
}

enum obstacle { SILENT_HOST, NO_ROUTE, CALLERS_TIME_OUT, OBSTACLES };

TEST_EACH(a_connect_that_gets_no_answer_ends_in_an_event, OBSTACLES)
{
	struct sockaddr_in far = { .sin_family = AF_INET };
	struct peer peer;

	set_setting("DAPL_DBG_TYPE", 0x1);
	set_setting("DAPL_CM_ROUTE_RETRY_COUNT", 1);
	if (variant == SILENT_HOST) {
		set_setting("DAPL_CM_ARP_TIMEOUT_MS", 20);
		set_setting("DAPL_CM_ARP_RETRY_COUNT", 1);
	}
	if (fork_across_a_cable(&peer, "")) {
		peer_await(&peer);
		peer_finish(&peer);
	}

	struct endpoint endpoint = endpoint_create(node_open());

	drop_packets("");
	expect_equal(inet_pton(AF_INET, variant == NO_ROUTE ? "198.51.100.1" : "192.0.2.2",
			       &far.sin_addr),
		     1);
	post_recv(&endpoint, NO_DATA, 1);
	expect_ok(dat_ep_connect(endpoint.ep, (DAT_IA_ADDRESS_PTR)&far, 20000,
				 variant == CALLERS_TIME_OUT ? 20 * US_PER_MS : patience(), 0, NULL,
				 DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
	expect_connection_event(&endpoint, variant == CALLERS_TIME_OUT
						   ? DAT_CONNECTION_EVENT_TIMED_OUT
						   : DAT_CONNECTION_EVENT_UNREACHABLE);
	expect_completion(endpoint.recv_evd, 1, DAT_DTO_ERR_FLUSHED);
	peer_signal(&peer);
	peer_finish(&peer);
}
