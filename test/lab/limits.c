/* SPDX-License-Identifier: BSD-2-Clause */
/* Where the device or the network falls short of what a consumer asks. */
#include "test/lab/lab.h"

#include <arpa/inet.h>
#include <sys/resource.h>
#include <unistd.h>

TEST_GROUP("limits", "");

#define NOBODY 65534

/* On the lab's subnet, where there are only the host and the guest. */
static struct sockaddr_in unused_address(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET };

	address.sin_addr.s_addr = htonl(ntohl(inet_addr(lab_variable("LAB_GUEST_ADDR"))) + 97);
	return address;
}

/* With the defaults this would take 64 s, and the connect itself would time out first. */
TEST(the_arp_settings_bound_a_connect_to_an_unused_address)
{
	struct sockaddr_in address = unused_address();
	struct endpoint endpoint;
	uint64_t start;

	setenv("DAPL_CM_ARP_TIMEOUT_MS", "200", 1);
	setenv("DAPL_CM_ARP_RETRY_COUNT", "2", 1);
	endpoint = endpoint_create(node_open());
	capture_log();
	start = now_us();
	expect_ok(try_connect(&endpoint, (DAT_IA_ADDRESS_PTR)&address, 5000, 0, NULL));
	expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_UNREACHABLE);
	/* The kernel counts in ticks, and may round each attempt down. */
	expect(now_us() - start >= 3 * 190000);
	expect_logged(".99:5000: address resolution, attempt 3: Connection timed out");
}

TEST(the_connect_timeout_cuts_address_resolution_short)
{
	struct sockaddr_in address = unused_address();
	struct endpoint endpoint = endpoint_create(node_open());

	expect_ok(dat_ep_connect(endpoint.ep, (DAT_IA_ADDRESS_PTR)&address, 5000, 100000, 0, NULL,
				 DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG));
	expect_connection_event(&endpoint, DAT_CONNECTION_EVENT_TIMED_OUT);
}

TEST(a_failed_registration_names_the_size_and_the_limit)
{
	const struct rlimit limit = { MIB, MIB };
	struct node *node = node_open();
	struct buffer buffer;

	/* Root is exempt from the limit. */
	expect_equal(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
	expect_equal(seteuid(NOBODY), 0);
	capture_log();
	expect_result(try_register(node, node->pz, memory_create(2 * MIB), 2 * MIB,
				   DAT_MEM_PRIV_ALL_FLAG, &buffer),
		      DAT_INSUFFICIENT_RESOURCES);
	expect_logged("cannot register 2097152 bytes: Cannot allocate memory; "
		      "the locked-memory limit (ulimit -l) is 1048576 bytes");
	expect_equal(seteuid(0), 0);
}

/* Nobody polls, so only the progress thread can issue the rest. */
TEST(requests_beyond_the_device_queue_are_issued_later)
{
	struct buffer source, sink;
	struct pair pair;

	setenv("DAPL_WR_MAX", "4", 1);
	pair = pair_connect();
	source = buffer_create_filled(pair.active.node, QUEUE_DEPTH, 1);
	sink = buffer_create(pair.passive.node, QUEUE_DEPTH);
	for (size_t i = 0; i < QUEUE_DEPTH; i++)
		post_write(&pair.active, local_part(&source, i, 1), remote_part(&sink, i, 1), i);
	await(pattern_matches(sink.data, sink.size, 1));
	for (size_t i = 0; i < QUEUE_DEPTH; i++)
		expect_done(&pair.active, i);
}

TEST(receives_beyond_the_device_queue_are_issued_later)
{
	struct buffer source, sink;
	struct pair pair;

	setenv("DAPL_WR_MAX", "4", 1);
	pair = pair_connect();
	require(pair.active.node, DAT_DAPL_ATTR_SEND_WAITS);
	source = buffer_create_filled(pair.active.node, QUEUE_DEPTH, 1);
	sink = buffer_create(pair.passive.node, QUEUE_DEPTH);
	for (size_t i = 0; i < QUEUE_DEPTH; i++)
		post_recv(&pair.passive, local_part(&sink, i, 1), i);
	for (size_t i = 0; i < QUEUE_DEPTH; i++)
		post_send(&pair.active, local_part(&source, i, 1), i);
	await(pattern_matches(sink.data, sink.size, 1));
	for (size_t i = 0; i < QUEUE_DEPTH; i++)
		expect_received(&pair.passive, i, 1);
}

/* NetPIPE's attributes, on endpoints enough to need several CQs. */
TEST(queues_deeper_than_a_cq_connect_and_work)
{
	struct node *node = node_open();
	DAT_EP_ATTR attr = default_ep_attr(node);

	attr.max_recv_dtos = 50000;
	attr.max_request_dtos = 50000;

	struct endpoint active = endpoint_create_with(node, &attr);
	struct endpoint passive = endpoint_create_with(node, &attr);

	endpoints_connect(&active, &passive);
	expect_working(&active, &passive);
}

TEST(a_read_fails_clearly_when_the_depth_is_zero)
{
	struct node *node = node_open();
	struct buffer buffer = buffer_create(node, 16);
	struct endpoint active, passive = endpoint_create(node);
	DAT_EP_ATTR attr = default_ep_attr(node);

	attr.max_rdma_read_out = 0;
	active = endpoint_create_with(node, &attr);
	endpoints_connect(&active, &passive);
	capture_log();
	post_read(&active, local_part(&buffer, 0, 8), remote_part(&buffer, 8, 8), 1);
	expect_completion(active.request_evd, 1, DAT_DTO_ERR_LOCAL_EP);
	expect_connection_event(&active, DAT_CONNECTION_EVENT_BROKEN);
	expect_logged("read depth of 0");
}
