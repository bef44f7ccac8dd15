/* SPDX-License-Identifier: BSD-2-Clause */
/* The counters of the InfiniBand extensions. */
#include "harness/harness.h"

#include <stdio.h>
#include <unistd.h>

TEST_GROUP("counters", "");

static uint64_t counter(DAT_HANDLE handle, int which)
{
	DAT_UINT64 value;

	expect_ok(dat_ib_query_counters(handle, which, &value, 0));
	return value;
}

TEST(an_endpoint_counts_its_operations_and_bytes)
{
	struct pair pair = pair_connect();
	struct buffer near = buffer_create(pair.active.node, 100);
	struct buffer far = buffer_create(pair.passive.node, 100);
	DAT_UINT64 sent[DCNT_EP_ALL_COUNTERS];
	DAT_UINT64 received[DCNT_EP_ALL_COUNTERS];

	require(pair.active.node, DAT_IB_ATTR_COUNTERS);
	expect_ok(dat_ib_query_counters(pair.active.ep, DCNT_EP_ALL_COUNTERS, sent, 1));
	expect_ok(dat_ib_query_counters(pair.passive.ep, DCNT_EP_ALL_COUNTERS, received, 1));
	expect_equal(sent[DCNT_EP_CONNECT], 1);

	post_recv(&pair.passive, local_all(&far), 1);
	for (enum operation operation = 0; operation < OPERATIONS; operation++) {
		expect_ok(try_post(&pair.active, operation, local_part(&near, 0, 10 + operation),
				   remote_part(&far, 0, 10 + operation), 1));
		expect_done(&pair.active, 1);
	}
	expect_received(&pair.passive, 1, 10);

	expect_ok(dat_ib_query_counters(pair.active.ep, DCNT_EP_ALL_COUNTERS, sent, 0));
	expect_equal(sent[DCNT_EP_CONNECT], 0);
	expect_equal(sent[DCNT_EP_POST_SEND], 1);
	expect_equal(sent[DCNT_EP_POST_SEND_DATA], 10 + OP_SEND);
	expect_equal(sent[DCNT_EP_POST_WRITE], 1);
	expect_equal(sent[DCNT_EP_POST_WRITE_DATA], 10 + OP_WRITE);
	expect_equal(sent[DCNT_EP_POST_READ], 1);
	expect_equal(sent[DCNT_EP_POST_READ_DATA], 10 + OP_READ);
	expect_equal(counter(pair.passive.ep, DCNT_EP_POST_RECV), 1);
	expect_equal(counter(pair.passive.ep, DCNT_EP_RECV), 1);
	expect_equal(counter(pair.passive.ep, DCNT_EP_RECV_DATA), 10);
}

TEST(an_ia_counts_its_objects)
{
	struct node *node = node_open();
	DAT_UINT64 value;

	require(node, DAT_IB_ATTR_COUNTERS);
	buffer_create(node, 8);
	expect_ok(dat_lmr_free(buffer_create(node, 8).lmr));
	expect_ok(dat_ib_query_counters(node->ia, DCNT_IA_LMR_CREATE, &value, 1));
	expect_equal(value, 2);
	expect_equal(counter(node->ia, DCNT_IA_LMR_CREATE), 0);
	expect_equal(counter(node->ia, DCNT_IA_LMR_FREE), 1);
	expect_equal(counter(node->ia, DCNT_IA_PZ_CREATE), 1);
	expect_ok(dat_ib_start_counter(node->ia, DCNT_IA_CM));
	expect_ok(dat_ib_stop_counter(node->ia, DCNT_IA_CM));
}

TEST(an_evd_counts_its_dequeues)
{
	struct node *node = node_open();
	DAT_EVD_HANDLE evd = evd_create(node, 8, DAT_EVD_SOFTWARE_FLAG);
	DAT_EVENT event;

	require(node, DAT_IB_ATTR_COUNTERS);
	expect_ok(post_software_event(evd, NULL));
	expect_ok(dat_evd_dequeue(evd, &event));
	expect_result(dat_evd_dequeue(evd, &event), DAT_QUEUE_EMPTY);
	expect_equal(counter(evd, DCNT_EVD_DEQUEUE), 2);
	expect_equal(counter(evd, DCNT_EVD_DEQUEUE_FOUND), 1);
	expect_equal(counter(evd, DCNT_EVD_DEQUEUE_NOT_FOUND), 1);
}

TEST(counter_calls_check_their_arguments)
{
	struct node *node = node_open();
	DAT_UINT64 value;

	require(node, DAT_IB_ATTR_COUNTERS);
	expect_result(dat_ib_query_counters(node->ia, -1, &value, 0), DAT_INVALID_PARAMETER);
	expect_result(dat_ib_query_counters(node->ia, DCNT_IA_ALL_COUNTERS + 1, &value, 0),
		      DAT_INVALID_PARAMETER);
	expect_result(dat_ib_query_counters(node->ia, 0, NULL, 0), DAT_INVALID_PARAMETER);
	expect_result(dat_ib_query_counters(node->pz, 0, &value, 0), DAT_INVALID_HANDLE);
}

TEST(printed_counters_have_their_names)
{
	struct node *node = node_open();

	require(node, DAT_IB_ATTR_COUNTERS);
	log_capture();
	expect_equal(dup2(STDERR_FILENO, STDOUT_FILENO), STDOUT_FILENO);
	expect_ok(dat_ib_print_counters(node->ia, DCNT_IA_ALL_COUNTERS, 1));
	fflush(stdout);
	expect(log_count("PZ_CREATE"));
	expect_equal(counter(node->ia, DCNT_IA_PZ_CREATE), 0);
}
