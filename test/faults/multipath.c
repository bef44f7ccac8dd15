/* SPDX-License-Identifier: BSD-2-Clause */
/* Multipath TCP between two network namespaces that are joined twice. */
#include "network.h"

#define PEER_TIMEOUT_MS 1000
/* Long enough for a side that took one link's silence for the peer's to give up. */
#define OUTAGE_US ((uint64_t)(PEER_TIMEOUT_MS + 700) * US_PER_MS)

TEST_GROUP("multipath", "tcp");

static const char *const near_ends[] = { "near", "near2" };

/* Each side announces its second address, as dattool doctor advises. */
static bool fork_across_two_cables(struct peer *peer)
{
	require_that(write_file("/proc/sys/net/mptcp/enabled", "1"), "Multipath TCP");
	set_setting("DAPL_DBG_TYPE", 0x1);
	set_setting("DAPL_SOFT_MULTIPATH", 1);
	set_setting("DAPL_SOFT_PEER_TIMEOUT_MS", PEER_TIMEOUT_MS);

	bool in_peer = fork_across_a_cable(peer, "");

	if (!in_peer)
		run_command("ip link add near2 type veth peer name far2 netns %d", peer->pid);
	peer_barrier(peer);
	expect(write_file("/proc/sys/net/mptcp/enabled", "1"));
	run_command("device=%s address=198.51.100.%d; "
		    "ip address add $address/24 dev $device; ip link set $device up; "
		    "ip mptcp limits set subflows 2 add_addr_accepted 2; "
		    "ip mptcp endpoint add $address dev $device signal",
		    in_peer ? "far2" : "near2", 1 + in_peer);
	peer_barrier(peer);
	return in_peer;
}

/* A connection's second subflow is the one that it has on the second cable. */
static void await_second_subflows(unsigned int connections)
{
	run_command("for i in $(seq 600); do "
		    "[ $(ss -Htn state established dst 198.51.100.2 | wc -l) -ge %u ] && exit; "
		    "sleep 0.05; done; exit 1",
		    connections);
}

static struct quiet_connections connect_all(struct partner *partner)
{
	bool in_peer = fork_across_two_cables(&partner->peer);
	struct node *node = node_open();
	/* The harness drops its listener at once, but a subflow can join only through one. */
	struct listener listener = listener_create(node);
	struct quiet_connections quiet = { endpoint_create(node), endpoint_create(node) };
	const struct endpoint *endpoints[] = { &quiet.idle, &quiet.blocked };
	struct sockaddr_storage address;

	peer_tell(&partner->peer, &node->address, sizeof(address));
	peer_tell(&partner->peer, &listener.qualifier, sizeof(listener.qualifier));
	peer_hear(&partner->peer, &address, sizeof(address));
	peer_hear(&partner->peer, &listener.qualifier, sizeof(listener.qualifier));
	for (int i = 0; i < COUNT_OF(endpoints); i++) {
		expect_ok(in_peer ? dat_cr_accept(expect_request(listener.evd), endpoints[i]->ep, 0,
						  NULL)
				  : try_connect(endpoints[i], (DAT_IA_ADDRESS_PTR)&address,
						listener.qualifier, 0, NULL));
		expect_established(endpoints[i]);
	}
	keep_quiet(&quiet);
	if (in_peer) {
		partner_listen(partner, node);
	} else {
		partner_connect(partner, node);
		await_second_subflows(partner->plan.lanes + 2);
	}
	return quiet;
}

TEST_EACH(connections_outlive_either_link, COUNT_OF(near_ends))
{
	struct partner partner = { .plan = plan_for_bystander(test_seed(variant)) };
	struct quiet_connections quiet = connect_all(&partner);

	if (!partner.peer.pid)
		partner_exit(&partner);
	run_command("ip link set %s down", near_ends[variant]);
	sleep_us(OUTAGE_US);
	workload_await_rounds(partner.workload, 2);
	expect_equal(endpoint_state(&quiet.idle), DAT_EP_STATE_CONNECTED);
	expect_equal(endpoint_state(&quiet.blocked), DAT_EP_STATE_CONNECTED);
	partner_finish(&partner);
}

/* Patience runs out before the kernel's own time-outs would, so the setting ends the wait. */
TEST(a_cut_of_both_links_breaks_the_connections)
{
	struct partner partner = { .plan = plan_for_bystander(test_seed(0)) };
	struct quiet_connections quiet = connect_all(&partner);

	if (partner.peer.pid)
		run_command("ip link set near down; ip link set near2 down");
	peer_barrier(&partner.peer);

	uint64_t start = now_us();

	expect_equal(workload_await_loss(partner.workload).finished_lanes, 0);
	expect_loss(&quiet);
	if (partner.peer.pid)
		report("both links down with a time-out of %d ms: all broke after %d ms",
		       PEER_TIMEOUT_MS, (int)((now_us() - start) / US_PER_MS));
	peer_finish(&partner.peer);
}

enum lack { CONNECTOR_DOES_NOT_ASK, LISTENER_DOES_NOT_ASK, KERNEL_REFUSES, LACKS };

TEST_EACH(a_side_without_multipath_gets_plain_tcp, LACKS)
{
	struct peer peer;
	bool in_peer = fork_across_two_cables(&peer);
	bool asks = variant == KERNEL_REFUSES || in_peer == (variant == CONNECTOR_DOES_NOT_ASK);

	set_setting("DAPL_SOFT_MULTIPATH", asks);
	if (variant == KERNEL_REFUSES)
		expect(write_file("/proc/sys/net/mptcp/enabled", "0"));

	struct endpoint endpoint = endpoint_create(node_open());
	struct buffer buffer = buffer_create_filled(endpoint.node, MIB, in_peer);

	peer_connect(&peer, &endpoint);

	DAT_EP_ATTR attr = endpoint_query(&endpoint).ep_attr;
	const char *fallback =
		find_attribute(attr.ep_provider_specific, attr.ep_provider_specific_count,
			       DAT_DAPL_EP_ATTR_FALLBACK);

	expect_equal(strstr(fallback, variant == KERNEL_REFUSES ? "net.mptcp.enabled"
								: "no multipath: the peer") != NULL,
		     asks);
	if (in_peer) {
		post_recv(&endpoint, local_all(&buffer), 1);
		expect_received(&endpoint, 1, MIB);
	} else {
		post_send(&endpoint, local_all(&buffer), 1);
		expect_done(&endpoint, 1);
	}
	expect_pattern(buffer.data, MIB, 0);
	peer_barrier(&peer);
	peer_finish(&peer);
}
