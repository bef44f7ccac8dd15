/* SPDX-License-Identifier: BSD-2-Clause */
/* What the settings make of a QP's path and timers, on RoCE and on an imitation of InfiniBand. */
#include "test/lab/lab.h"
#include "test/lab/shim.h"

#include <arpa/inet.h>

TEST_GROUP("infiniband", "rxe");

#define LID 0x012a

static char *const providers[] = { "lab", "scm", "ucm" };

static struct pair connect_on_infiniband(void)
{
	imitate.lid = imitate.peer_lid = LID;
	return connect_named("scm");
}

static void expect_address(const struct node *node, const char *address)
{
	expect_equal(((const struct sockaddr_in *)&node->address)->sin_addr.s_addr,
		     inet_addr(address));
}

TEST(peers_are_addressed_by_lid_with_the_defaults_of_the_reference)
{
	connect_on_infiniband();
	expect_equal(seen.rtr.ah_attr.dlid, LID);
	expect(!seen.rtr.ah_attr.is_global);
	expect_equal(seen.rtr.ah_attr.sl, 0);
	expect_equal(seen.init.pkey_index, 0);
	expect_equal(seen.rtr.path_mtu, IBV_MTU_1024);
	expect_equal(seen.rtr.min_rnr_timer, 12);
	expect_equal(seen.rts.timeout, 20);
	expect_equal(seen.rts.retry_cnt, 7);
	expect_equal(seen.rts.rnr_retry, 7);
}

TEST_EACH(the_settings_make_the_path, 2)
{
	setenv("DAPL_IB_SL", "9", 1);
	setenv("DAPL_IB_MTU", "512", 1);
	setenv("DAPL_GLOBAL_ROUTING", "1", 1);
	setenv("DAPL_HOP_LIMIT", "3", 1);
	setenv(variant ? "DAPL_CM_TOS" : "DAPL_TCLASS", "96", 1);
	ck_assert_pstr_eq(
		node_attribute(connect_on_infiniband().active.node, "DAT_IB_TRANSPORT_MTU"), "512");
	expect_equal(seen.rtr.path_mtu, IBV_MTU_512);
	expect_equal(seen.rtr.ah_attr.sl, 9);
	expect_equal(seen.rtr.ah_attr.dlid, LID);
	expect(seen.rtr.ah_attr.is_global);
	expect_equal(seen.rtr.ah_attr.grh.hop_limit, 3);
	expect_equal(seen.rtr.ah_attr.grh.traffic_class, 96);
}

/* In variant 0 the active side has the smaller one, and its QP is the last to be started. */
TEST_EACH(the_smaller_mtu_of_the_two_sides_holds, 2)
{
	struct endpoint small, large;
	struct buffer source, sink;

	setenv("DAPL_IB_MTU", "300", 1);
	capture_log();
	small = endpoint_create(node_open_named("scm"));
	expect_logged("DAPL_IB_MTU=300 is not 256, 512, 1024, 2048 or 4096; using 256");
	unsetenv("DAPL_IB_MTU");
	large = endpoint_create(node_open_named("scm"));
	endpoints_connect(variant ? &large : &small, variant ? &small : &large);
	expect_equal(seen.rtr.path_mtu, IBV_MTU_256);
	source = buffer_create_filled(large.node, 4 * KIB, 1);
	sink = buffer_create(small.node, 4 * KIB);
	post_write(&large, local_all(&source), remote_all(&sink), 1);
	await_pattern(sink.data, sink.size, 1);
}

static const struct {
	const char *pkey;
	int index, warnings;
} partitions[] = { { "0x8001", 2, 0 }, { "1", 1, 0 }, { "0x8002", 3, 0 }, { "0x8009", 0, 1 } };

TEST_EACH(a_partition_is_looked_up_in_the_ports_table, COUNT_OF(partitions))
{
	setenv("DAPL_IB_PKEY", partitions[variant].pkey, 1);
	capture_log();
	connect_on_infiniband();
	expect_logged_times("DAPL_IB_PKEY=", partitions[variant].warnings);
	expect_equal(seen.init.pkey_index, partitions[variant].index);
}

TEST_EACH(a_partition_or_level_that_is_not_applied_draws_one_warning, 2 * COUNT_OF(providers))
{
	setenv(variant % 2 ? "DAPL_IB_SL" : "DAPL_IB_PKEY", "9", 1);
	capture_log();
	connect_named(providers[variant / 2]);
	expect_logged_times("9 is not applied on port 1 of rxe0", 1);
}

TEST_EACH(the_timers_apply_with_every_connection_manager, COUNT_OF(providers))
{
	struct pair pair;

	setenv("DAPL_ACK_TIMER", "18", 1);
	setenv("DAPL_ACK_RETRY", "5", 1);
	setenv("DAPL_RNR_TIMER", "14", 1);
	setenv("DAPL_RNR_RETRY", "2", 1);
	pair = connect_named(providers[variant]);
	expect_equal(seen.rts.timeout, 18);
	expect_equal(seen.rts.retry_cnt, 5);
	expect_equal(seen.rtr.min_rnr_timer, 14);
	expect(!node_can(pair.active.node, DAT_DAPL_ATTR_SEND_WAITS));
	post_send(&pair.active, NO_DATA, 1);
	expect_completion(pair.active.request_evd, 1, DAT_DTO_ERR_RECEIVER_NOT_READY);
}

TEST(the_address_is_that_of_ipoib_or_else_the_hosts)
{
	run_command("ip", "link", "add", "ib0", "up", "type", "dummy");
	run_command("ip", "address", "add", "10.80.0.2/24", "dev", "ib0");
	expect_address(connect_on_infiniband().active.node, lab_variable("LAB_GUEST_ADDR"));
	imitate.ipoib_netdev = "ib0";
	expect_address(connect_on_infiniband().active.node, "10.80.0.2");
	run_command("ip", "address", "flush", "dev", "ib0", "scope", "global");
	expect_address(connect_on_infiniband().active.node, lab_variable("LAB_GUEST_ADDR"));
	run_command("ip", "link", "delete", "ib0");
}

static void connect_by_address(const struct listener *listener, const char *text)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text) };
	struct endpoint active = endpoint_create(listener->node);
	struct endpoint passive = endpoint_create(listener->node);

	expect_ok(try_connect(&active, (DAT_IA_ADDRESS_PTR)&address, listener->qualifier, 0, NULL));
	accept_connection(expect_request(listener->evd), &active, &passive);
	expect_working(&active, &passive);
}

/* The reference listens at the first interface that is not named ib*, here the lab's own. */
TEST(a_listener_on_ipoib_also_accepts_where_the_reference_listens)
{
	struct listener listener;

	run_command("ip", "link", "add", "ib0", "up", "type", "dummy");
	run_command("ip", "address", "add", "10.80.0.2/24", "dev", "ib0");
	imitate.lid = imitate.peer_lid = LID;
	node_open_named("scm"); /* from which the shim learns the port's GID */
	imitate.ipoib_netdev = "ib0";
	listener = listener_create(node_open_named("scm"));
	expect_address(listener.node, "10.80.0.2");
	connect_by_address(&listener, "10.80.0.2");
	connect_by_address(&listener, lab_variable("LAB_GUEST_ADDR"));
	run_command("ip", "link", "delete", "ib0");
}

TEST(a_peer_that_cannot_be_addressed_fails_both_sides_and_says_why)
{
	struct listener listener;
	struct pair pair;

	imitate.lid = LID;
	imitate.peer_lid = LID + 1;
	pair = pair_create_named("scm");
	listener = listener_create(pair.passive.node);
	capture_log();
	expect_ok(dat_cr_accept(request_connection(&pair.active, &listener), pair.passive.ep, 0,
				NULL));
	expect_connection_event(&pair.passive, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
	expect_connection_event(&pair.active, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
	expect_logged("addressing the peer's QP: No route to host");
}
