/* SPDX-License-Identifier: BSD-2-Clause */
/* What posts accept, what their completions say, and how flags change both. */
#include "harness/harness.h"

TEST_GROUP("transfer", "data");

TEST_EACH(a_completion_describes_its_request, OPERATIONS)
{
	static const DAT_DTOS names[] = { DAT_DTO_SEND, DAT_DTO_RDMA_WRITE, DAT_DTO_RDMA_READ };
	const uint64_t cookie = 0xFEDCBA9876543210;
	struct pair pair = pair_connect();
	struct buffer near = buffer_create(pair.active.node, 300);
	struct buffer far = buffer_create(pair.passive.node, 300);

	post_recv(&pair.passive, local_all(&far), 1);
	expect_ok(try_post(&pair.active, variant, local_all(&near), remote_all(&far), cookie));

	DAT_DTO_COMPLETION_EVENT_DATA completion =
		expect_completion(pair.active.request_evd, cookie, DAT_DTO_SUCCESS);

	expect_equal(completion.ep_handle, pair.active.ep);
	expect_equal(completion.operation, names[variant]);
	expect_equal(completion.transfered_length, 300);
	if (variant != OP_SEND)
		expect_no_event(pair.passive.recv_evd);
}

TEST(the_passive_side_may_send_first)
{
	struct pair pair = pair_connect();

	require(pair.active.node, DAT_DAPL_ATTR_PASSIVE_SENDS_FIRST);
	expect_working(&pair.passive, &pair.active);
}

TEST(an_endpoint_may_connect_to_its_own_ia)
{
	struct node *node = node_open();
	struct pair pair = { endpoint_create(node), endpoint_create(node) };
	struct buffer source = buffer_create_filled(node, MIB, 0);
	struct buffer sink = buffer_create(node, MIB);

	endpoints_connect(&pair.active, &pair.passive);
	expect_working(&pair.active, &pair.passive);
	post_read(&pair.passive, local_all(&sink), remote_all(&source), 1);
	expect_done(&pair.passive, 1);
	expect_pattern(sink.data, MIB, 0);
}

TEST(the_smaller_side_of_an_rdma_sets_its_length)
{
	struct pair pair = pair_connect();
	struct buffer near = buffer_create(pair.active.node, 200);
	struct buffer far = buffer_create_filled(pair.passive.node, 200, 0);

	/* DAT would refuse this read, but programs written for the reference expect it to work. */
	post_read(&pair.active, local_part(&near, 0, 10), remote_all(&far), 1);
	expect_done(&pair.active, 1);
	expect_pattern(near.data, 10, 0);
	expect_untouched(near.data + 10, 190);

	expect_result(try_write(&pair.active, local_all(&near), remote_part(&far, 0, 199), 1, 0),
		      DAT_LENGTH_ERROR);

	post_read(&pair.active, local_all(&near), remote_part(&far, 50, 100), 2);
	expect_equal(
		expect_completion(pair.active.request_evd, 2, DAT_DTO_SUCCESS).transfered_length,
		100);
	expect_pattern(near.data, 100, 50);
	expect_untouched(near.data + 100, 100);

	post_write(&pair.active, local_part(&near, 0, 100), remote_all(&far), 3);
	expect_done(&pair.active, 3);
	settle(&pair.active, &pair.passive);
	expect_pattern(far.data, 100, 50);
	expect_pattern(far.data + 100, 100, 100);
}

TEST(posts_check_their_arguments)
{
	struct pair pair = pair_connect();
	struct buffer near = buffer_create(pair.active.node, 8);
	struct buffer far = buffer_create(pair.passive.node, 8);
	DAT_LMR_TRIPLET local = local_all(&near);
	DAT_RMR_TRIPLET remote = remote_all(&far);
	DAT_EP_HANDLE ep = pair.active.ep;
	DAT_DTO_COOKIE cookie = cookie_of(1);
	const DAT_COMPLETION_FLAGS unknown_flag = 0x4000;

	for (DAT_COUNT count = -1; count <= 1; count += 2) {
		DAT_LMR_TRIPLET *vector = count < 0 ? &local : NULL;

		expect_result(dat_ep_post_recv(ep, count, vector, cookie, 0),
			      DAT_INVALID_PARAMETER);
		expect_result(dat_ep_post_send(ep, count, vector, cookie, 0),
			      DAT_INVALID_PARAMETER);
		expect_result(dat_ep_post_rdma_write(ep, count, vector, cookie, &remote, 0),
			      DAT_INVALID_PARAMETER);
		expect_result(dat_ep_post_rdma_read(ep, count, vector, cookie, &remote, 0),
			      DAT_INVALID_PARAMETER);
	}
	expect_result(dat_ep_post_rdma_write(ep, 1, &local, cookie, NULL, 0),
		      DAT_INVALID_PARAMETER);
	expect_result(dat_ep_post_rdma_read(ep, 1, &local, cookie, NULL, 0), DAT_INVALID_PARAMETER);
	expect_result(try_send(&pair.active, local, 1, unknown_flag), DAT_INVALID_PARAMETER);
	expect_result(try_recv(&pair.active, local, 1, unknown_flag), DAT_INVALID_PARAMETER);
	expect_working(&pair.active, &pair.passive);
	expect_working(&pair.passive, &pair.active);
}

TEST(the_segment_list_is_the_callers_again_after_the_post)
{
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, MIB, 0);
	struct buffer sink = buffer_create(pair.passive.node, MIB);
	DAT_LMR_TRIPLET segment = local_all(&sink);

	expect_equal(pair.active.node->provider.iov_ownership_on_return, DAT_IOV_CONSUMER);
	expect_ok(dat_ep_post_recv(pair.passive.ep, 1, &segment, cookie_of(1), 0));
	segment = local_all(&source);
	expect_ok(dat_ep_post_send(pair.active.ep, 1, &segment, cookie_of(2), 0));
	explicit_bzero(&segment, sizeof(segment));
	expect_received(&pair.passive, 1, MIB);
	expect_pattern(sink.data, MIB, 0);
}

TEST_EACH(posts_on_a_disconnected_endpoint_are_flushed, OPERATIONS)
{
	struct pair pair = pair_connect();
	struct buffer near = buffer_create(pair.active.node, 8);
	struct buffer far = buffer_create_filled(pair.passive.node, 8, 0);

	expect_ok(dat_ep_disconnect(pair.passive.ep, DAT_CLOSE_ABRUPT_FLAG));
	expect_connection_event(&pair.active, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_ok(try_post(&pair.active, variant, local_all(&near), remote_all(&far), 1));
	expect_completion(pair.active.request_evd, 1, DAT_DTO_ERR_FLUSHED);
	/* Only a success is suppressed. */
	expect_ok(try_send(&pair.active, NO_DATA, 2, DAT_COMPLETION_SUPPRESS_FLAG));
	expect_completion(pair.active.request_evd, 2, DAT_DTO_ERR_FLUSHED);
	post_recv(&pair.active, local_all(&near), 3);
	expect_completion(pair.active.recv_evd, 3, DAT_DTO_ERR_FLUSHED);
	expect_untouched(near.data, 8);
	expect_pattern(far.data, 8, 0);
}

TEST(a_slot_is_free_again_when_its_completion_is_dequeued)
{
	struct pair pair = pair_connect();
	DAT_EP_ATTR attr = endpoint_query(&pair.active).ep_attr;

	expect_equal(attr.max_request_dtos, QUEUE_DEPTH);
	expect_equal(attr.max_recv_dtos, QUEUE_DEPTH);
	for (int i = 0; i < QUEUE_DEPTH; i++) {
		post_recv(&pair.passive, NO_DATA, i);
		post_send(&pair.active, NO_DATA, i);
	}
	sleep_us(QUIET_US);
	expect_result(try_recv(&pair.passive, NO_DATA, 0, 0), DAT_INSUFFICIENT_RESOURCES);
	expect_result(try_send(&pair.active, NO_DATA, 0, 0), DAT_INSUFFICIENT_RESOURCES);

	expect_received(&pair.passive, 0, 0);
	expect_done(&pair.active, 0);
	post_recv(&pair.passive, NO_DATA, QUEUE_DEPTH);
	post_send(&pair.active, NO_DATA, QUEUE_DEPTH);
	expect_result(try_recv(&pair.passive, NO_DATA, 0, 0), DAT_INSUFFICIENT_RESOURCES);
	expect_result(try_send(&pair.active, NO_DATA, 0, 0), DAT_INSUFFICIENT_RESOURCES);
	for (int i = 1; i <= QUEUE_DEPTH; i++) {
		expect_received(&pair.passive, i, 0);
		expect_done(&pair.active, i);
	}
}

TEST(suppressed_requests_free_their_slots_without_an_event)
{
	struct pair pair = pair_connect();

	for (int i = 0; i < 4 * QUEUE_DEPTH; i++) {
		post_recv(&pair.passive, NO_DATA, i);
		expect_ok(try_send(&pair.active, NO_DATA, i, DAT_COMPLETION_SUPPRESS_FLAG));
		expect_received(&pair.passive, i, 0);
	}
	expect_no_event(pair.active.request_evd);
}

TEST(an_endpoint_needs_no_evd_for_a_queue)
{
	struct pair pair = { endpoint_prepare(node_open()), endpoint_prepare(node_open()) };
	DAT_EP_ATTR attr = default_ep_attr(pair.active.node);

	pair.passive.request_evd = DAT_HANDLE_NULL;
	expect_ok(try_create_ep(&pair.passive, &attr));
	pair.active.recv_evd = DAT_HANDLE_NULL;
	attr.max_recv_dtos = 0;
	expect_ok(try_create_ep(&pair.active, &attr));
	endpoints_connect(&pair.active, &pair.passive);
	expect_working(&pair.active, &pair.passive);

	struct buffer source = buffer_create_filled(pair.passive.node, 4 * QUEUE_DEPTH + 8, 0);
	struct buffer sink = buffer_create(pair.active.node, 8);

	for (int i = 0; i < 4 * QUEUE_DEPTH; i++) {
		post_write(&pair.passive, local_part(&source, i, 8), remote_all(&sink), i);
		await_pattern(sink.data, 8, i);
	}
}

static void allow_unsignalled(DAT_EP_ATTR *attr, const struct node *node)
{
	require_that(node->provider.completion_flags_supported & DAT_COMPLETION_UNSIGNALLED_FLAG,
		     "DAT_COMPLETION_UNSIGNALLED_FLAG");
	attr->request_completion_flags = DAT_COMPLETION_UNSIGNALLED_FLAG;
}

TEST(an_unsignalled_completion_wakes_no_waiter)
{
	struct pair pair = pair_connect_with(allow_unsignalled);
	struct waiter waiter;
	DAT_EVENT event;
	DAT_COUNT more;

	expect_result(dat_evd_wait(pair.active.request_evd, 0, 2, &event, &more),
		      DAT_INVALID_STATE);
	post_recv(&pair.passive, NO_DATA, 1);
	post_recv(&pair.passive, NO_DATA, 2);
	waiter_start(&waiter, pair.active.request_evd, 1);
	expect_ok(try_send(&pair.active, NO_DATA, 1, DAT_COMPLETION_UNSIGNALLED_FLAG));
	expect_received(&pair.passive, 1, 0);
	expect_still_waiting(&waiter);

	post_send(&pair.active, NO_DATA, 2);
	expect_ok(waiter_join(&waiter));
	expect_equal(waiter.event.event_data.dto_completion_event_data.user_cookie.as_64, 1);
	expect_done(&pair.active, 2);
}

/* DAT would refuse the post; the reference takes it. */
TEST(an_unsignalled_post_notifies_unless_the_endpoint_allows_it)
{
	struct pair pair = pair_connect();
	struct waiter waiter;

	post_recv(&pair.passive, NO_DATA, 1);
	waiter_start(&waiter, pair.active.request_evd, 1);
	expect_ok(try_send(&pair.active, NO_DATA, 1, DAT_COMPLETION_UNSIGNALLED_FLAG));
	expect_ok(waiter_join(&waiter));
}

static void wait_for_solicited(DAT_EP_ATTR *attr, const struct node *node)
{
	require(node, DAT_DAPL_ATTR_SOLICITED_WAIT);
	attr->recv_completion_flags = DAT_COMPLETION_SOLICITED_WAIT_FLAG;
}

TEST_EACH(only_a_solicited_message_or_an_error_wakes_the_receiver, 2)
{
	struct pair pair = { endpoint_create(node_open()), endpoint_prepare(node_open()) };
	DAT_EP_ATTR attr = default_ep_attr(pair.passive.node);
	struct waiter waiter;

	wait_for_solicited(&attr, pair.passive.node);
	expect_ok(try_create_ep(&pair.passive, &attr));
	endpoints_connect(&pair.active, &pair.passive);
	post_recv(&pair.passive, NO_DATA, 1);
	post_recv(&pair.passive, NO_DATA, 2);
	waiter_start(&waiter, pair.passive.recv_evd, 1);
	post_send(&pair.active, NO_DATA, 1);
	expect_done(&pair.active, 1);
	expect_still_waiting(&waiter);

	if (variant)
		expect_ok(dat_ep_disconnect(pair.active.ep, DAT_CLOSE_GRACEFUL_FLAG));
	else
		expect_ok(try_send(&pair.active, NO_DATA, 2, DAT_COMPLETION_SOLICITED_WAIT_FLAG));
	expect_ok(waiter_join(&waiter));
	expect_equal(waiter.event.event_data.dto_completion_event_data.user_cookie.as_64, 1);
	expect_equal(poll_event(pair.passive.recv_evd).event_data.dto_completion_event_data.status,
		     variant ? DAT_DTO_ERR_FLUSHED : DAT_DTO_SUCCESS);
}

static void wait_for_threshold(DAT_EP_ATTR *attr, const struct node *node)
{
	(void)node;
	attr->recv_completion_flags = DAT_COMPLETION_EVD_THRESHOLD_FLAG;
	attr->request_completion_flags = DAT_COMPLETION_EVD_THRESHOLD_FLAG;
}

TEST(a_threshold_wait_counts_completions)
{
	struct pair pair = pair_connect_with(wait_for_threshold);
	struct waiter waiter;

	waiter_start(&waiter, pair.passive.recv_evd, 3);
	for (int i = 0; i < 3; i++) {
		expect_still_waiting(&waiter);
		post_recv(&pair.passive, NO_DATA, i);
		post_send(&pair.active, NO_DATA, i);
		expect_done(&pair.active, i);
	}
	expect_ok(waiter_join(&waiter));
	expect_equal(waiter.event.event_data.dto_completion_event_data.user_cookie.as_64, 0);
	expect_equal(waiter.more, 2);
}

/* Without the fence, the second request could take its data before the read has brought it. */
TEST_EACH(a_fenced_request_waits_for_the_reads_before_it, 2)
{
	struct pair pair = pair_connect();
	struct buffer relay = buffer_create(pair.active.node, MIB);
	struct buffer source = buffer_create_filled(pair.passive.node, MIB, 0);
	struct buffer sink = buffer_create(pair.passive.node, 16);
	DAT_LMR_TRIPLET last_bytes = local_part(&relay, MIB - 16, 16);

	post_recv(&pair.passive, local_all(&sink), 1);
	post_read(&pair.active, local_all(&relay), remote_all(&source), 1);
	if (variant)
		expect_ok(try_send(&pair.active, last_bytes, 2, DAT_COMPLETION_BARRIER_FENCE_FLAG));
	else
		expect_ok(try_write(&pair.active, last_bytes, remote_all(&sink), 2,
				    DAT_COMPLETION_BARRIER_FENCE_FLAG));
	expect_done(&pair.active, 1);
	expect_done(&pair.active, 2);
	await_pattern(sink.data, 16, MIB - 16);
}
