/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared receive queues and their watermarks. */
#include "harness/harness.h"

TEST_GROUP("srq", "data");

#define DEPTH 8
#define SLOT (200 * KIB)

/* Two connections whose passive ends share a queue. */
struct setup {
	struct node *node;
	DAT_SRQ_HANDLE srq;
	struct buffer slots;
	struct buffer source;
	struct pair pairs[2];
};

static struct endpoint endpoint_create_on(struct node *node, DAT_SRQ_HANDLE srq)
{
	struct endpoint endpoint = endpoint_prepare(node);
	DAT_EP_ATTR attr = default_ep_attr(node);

	expect_ok(dat_ep_create_with_srq(node->ia, node->pz, endpoint.recv_evd,
					 endpoint.request_evd, endpoint.connect_evd, srq, &attr,
					 &endpoint.ep));
	return endpoint;
}

static struct setup set_up(void)
{
	DAT_SRQ_ATTR attr = { DEPTH, 1, DAT_SRQ_LW_DEFAULT };
	struct setup setup = { .node = node_open() };
	struct node *client = node_open();

	require_that(setup.node->provider.srq_supported, "SRQs");
	expect_ok(dat_srq_create(setup.node->ia, setup.node->pz, &attr, &setup.srq));
	setup.slots = buffer_create(setup.node, DEPTH * SLOT);
	setup.source = buffer_create_filled(client, 2 * SLOT, 0);
	for (int i = 0; i < COUNT_OF(setup.pairs); i++) {
		setup.pairs[i].active = endpoint_create(client);
		setup.pairs[i].passive = endpoint_create_on(setup.node, setup.srq);
		endpoints_connect(&setup.pairs[i].active, &setup.pairs[i].passive);
	}
	return setup;
}

static DAT_RETURN try_post_slot(const struct setup *setup, int cookie)
{
	DAT_LMR_TRIPLET slot = local_part(&setup->slots, cookie % DEPTH * SLOT, SLOT);

	return dat_srq_post_recv(setup->srq, 1, &slot, cookie_of(cookie));
}

static void post_slots(const struct setup *setup, int first, int count)
{
	for (int i = first; i < first + count; i++)
		expect_ok(try_post_slot(setup, i));
}

/* A message over one of the connections takes the receive with this cookie. */
static void expect_taken(const struct setup *setup, int cookie)
{
	const struct pair *pair = &setup->pairs[cookie % 2];

	post_send(&pair->active, local_part(&setup->source, cookie, 100), cookie);
	expect_received(&pair->passive, cookie, 100);
	expect_done(&pair->active, cookie);
	expect_pattern(setup->slots.data + cookie % DEPTH * SLOT, 100, cookie);
}

static DAT_SRQ_PARAM srq_query(const struct setup *setup)
{
	DAT_SRQ_PARAM param;

	expect_ok(dat_srq_query(setup->srq, DAT_SRQ_FIELD_ALL, &param));
	return param;
}

/* DAT 2.0 gives watermarks a reason, but no event number of their own. */
static void expect_async_reason(const struct setup *setup, DAT_HANDLE about, DAT_COUNT reason)
{
	DAT_ASYNCH_ERROR_EVENT_DATA data =
		next_event(setup->node->async_evd).event_data.asynch_error_event_data;

	expect_equal(data.dat_handle, about);
	expect_equal(data.reason, reason);
}

TEST(the_newest_receive_is_taken_first_on_request)
{
	struct setup setup = set_up();

	require(setup.node, DAT_DAPL_ATTR_OWN_CHECKS);
	expect_result(dat_dapl_srq_take_newest(setup.node->pz), DAT_INVALID_HANDLE);
	post_slots(&setup, 0, 2);
	expect_ok(dat_dapl_srq_take_newest(setup.srq));
	post_slots(&setup, 2, 2);
	expect_taken(&setup, 3);
	post_slots(&setup, 4, 1);
	for (const int *cookie = (const int[]){ 4, 2, 0, 1, -1 }; *cookie >= 0; cookie++)
		expect_taken(&setup, *cookie);
	post_slots(&setup, 5, 1);
	expect_taken(&setup, 5);
}

TEST(endpoints_take_receives_in_the_order_of_posting)
{
	struct setup setup = set_up();
	DAT_SRQ_PARAM param = srq_query(&setup);

	expect_equal(param.ia_handle, setup.node->ia);
	expect_equal(param.pz_handle, setup.node->pz);
	expect_equal(param.srq_state, DAT_SRQ_STATE_OPERATIONAL);
	expect(param.max_recv_dtos == DEPTH && param.max_recv_iov >= 1);
	expect_equal(endpoint_query(&setup.pairs[0].passive).srq_handle, setup.srq);

	post_slots(&setup, 0, DEPTH);
	for (int i = 0; i < 3 * DEPTH; i++) {
		expect_result(try_post_slot(&setup, 0), DAT_INSUFFICIENT_RESOURCES);
		expect_taken(&setup, i);
		expect_equal(srq_query(&setup).available_dto_count, DEPTH - 1);
		expect_equal(srq_query(&setup).outstanding_dto_count, DEPTH - 1);
		post_slots(&setup, DEPTH + i, 1);
	}
}

TEST(large_messages_of_two_connections_do_not_mix)
{
	struct setup setup = set_up();

	post_slots(&setup, 0, DEPTH);
	for (int i = 0; i < DEPTH; i++)
		post_send(&setup.pairs[i % 2].active, local_part(&setup.source, i, SLOT), i);
	for (int i = 0; i < DEPTH; i++) {
		DAT_DTO_COMPLETION_EVENT_DATA received =
			next_event(setup.pairs[i % 2].passive.recv_evd)
				.event_data.dto_completion_event_data;

		expect_equal(received.status, DAT_DTO_SUCCESS);
		expect_equal(received.ep_handle, setup.pairs[i % 2].passive.ep);
		expect_pattern(setup.slots.data + received.user_cookie.as_64 * SLOT, SLOT, i);
	}
}

TEST(sends_of_every_connection_wait_for_an_empty_queue)
{
	struct setup setup = set_up();

	require(setup.node, DAT_DAPL_ATTR_SEND_WAITS);
	for (int i = 0; i < 2; i++)
		post_send(&setup.pairs[i].active, NO_DATA, i);
	expect_no_event(setup.pairs[0].passive.recv_evd);
	post_slots(&setup, 0, 2);
	for (int i = 0; i < 2; i++)
		expect_equal(next_event(setup.pairs[i].passive.recv_evd)
				     .event_data.dto_completion_event_data.status,
			     DAT_DTO_SUCCESS);
}

static DAT_UINT64 faults_counted(const struct node *node)
{
	DAT_UINT64 count = 0;

	expect_ok(dat_ib_query_counters(node->ia, DCNT_IA_ASYNC_ERROR, &count, 0));
	return count;
}

TEST(disconnects_and_watermarks_are_not_counted_as_faults)
{
	struct setup setup = set_up();

	require_that(setup.node->provider.srq_watermarks_supported, "watermarks");
	post_slots(&setup, 0, 2);
	expect_ok(dat_srq_set_lw(setup.srq, 3));
	expect_async_reason(&setup, setup.srq, DAT_SRQ_LOW_WATERMARK_EVENT);
	expect_ok(dat_ep_disconnect(setup.pairs[1].active.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_event(setup.node->async_evd, DAT_ASYNC_ERROR_EP_BROKEN);
	expect_equal(faults_counted(setup.node), 0);
}

/* Debian's dtestsrq waits for the asynchronous event. */
TEST(a_disconnect_is_announced_and_flushes_nothing_of_the_queue)
{
	struct setup setup = set_up();
	const struct endpoint *leaving = &setup.pairs[1].passive;

	post_slots(&setup, 0, 2);
	expect_ok(dat_ep_disconnect(setup.pairs[1].active.ep, DAT_CLOSE_GRACEFUL_FLAG));
	expect_connection_event(leaving, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_equal(expect_event(setup.node->async_evd, DAT_ASYNC_ERROR_EP_BROKEN)
			     .event_data.asynch_error_event_data.dat_handle,
		     leaving->ep);
	expect_no_event(leaving->recv_evd);
	expect_ok(dat_ep_free(leaving->ep));
	expect_taken(&setup, 0);
}

TEST(a_resize_keeps_the_receives)
{
	struct setup setup = set_up();

	post_slots(&setup, 0, DEPTH);
	expect_result(dat_srq_resize(setup.srq, 0), DAT_INVALID_PARAMETER);
	expect_result(dat_srq_resize(setup.srq, DEPTH - 1), DAT_INVALID_STATE);

	DAT_RETURN resized = dat_srq_resize(setup.srq, 4 * DEPTH);

	require_that(DAT_GET_TYPE(resized) != DAT_MODEL_NOT_SUPPORTED, "SRQs that can grow");
	expect_ok(resized);
	expect_equal(srq_query(&setup).max_recv_dtos, 4 * DEPTH);
	post_slots(&setup, DEPTH, 3 * DEPTH);
	expect_result(try_post_slot(&setup, 0), DAT_INSUFFICIENT_RESOURCES);
	for (int i = 0; i < 4 * DEPTH; i++)
		expect_taken(&setup, i);
	expect_ok(dat_srq_resize(setup.srq, 2));
}

TEST(the_low_watermark_is_reported_once_per_setting)
{
	struct setup setup = set_up();

	require_that(setup.node->provider.srq_watermarks_supported, "watermarks");
	post_slots(&setup, 0, 4);
	expect_result(dat_srq_set_lw(setup.srq, DEPTH + 1), DAT_INVALID_PARAMETER);
	expect_ok(dat_srq_set_lw(setup.srq, 3));
	expect_equal(srq_query(&setup).low_watermark, 3);
	expect_taken(&setup, 0);
	expect_no_event(setup.node->async_evd);
	expect_taken(&setup, 1);
	expect_async_reason(&setup, setup.srq, DAT_SRQ_LOW_WATERMARK_EVENT);
	expect_taken(&setup, 2);
	expect_no_event(setup.node->async_evd);

	expect_ok(dat_srq_set_lw(setup.srq, 3));
	expect_async_reason(&setup, setup.srq, DAT_SRQ_LOW_WATERMARK_EVENT);
	expect_result(dat_srq_resize(setup.srq, 2), DAT_INVALID_STATE);
}

TEST(an_endpoint_over_its_soft_watermark_is_reported_once)
{
	struct setup setup = set_up();
	const struct endpoint *endpoint = &setup.pairs[0].passive;

	require_that(setup.node->provider.srq_watermarks_supported, "watermarks");
	post_slots(&setup, 0, 3);
	expect_result(dat_ep_set_watermark(endpoint->ep, -7, DAT_WATERMARK_INFINITE),
		      DAT_INVALID_PARAMETER);
	expect_ok(dat_ep_set_watermark(endpoint->ep, 0, DAT_WATERMARK_INFINITE));
	expect_taken(&setup, 0);
	expect_async_reason(&setup, endpoint->ep, DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
	expect_taken(&setup, 1);
	expect_taken(&setup, 2);
	expect_no_event(setup.node->async_evd);
}

TEST(an_endpoint_over_its_hard_watermark_is_broken)
{
	struct setup setup = set_up();
	const struct pair *pair = &setup.pairs[0];

	require_that(setup.node->provider.srq_watermarks_supported, "watermarks");
	post_slots(&setup, 0, 2);
	expect_ok(dat_ep_set_watermark(pair->passive.ep, DAT_WATERMARK_INFINITE, 0));
	post_send(&pair->active, NO_DATA, 1);
	expect_connection_event(&pair->passive, DAT_CONNECTION_EVENT_BROKEN);
	expect_connection_end(&pair->active);
}

TEST(srq_calls_check_their_arguments)
{
	struct setup setup = set_up();
	struct node *node = setup.node;
	DAT_SRQ_ATTR bad[] = { { 0, 1, 0 }, { -1, 1, 0 }, { 4, -1, 0 }, { 4, 1, 5 } };
	struct buffer foreign =
		buffer_register(node, pz_create(node), memory_create(8), 8, DAT_MEM_PRIV_ALL_FLAG);
	struct buffer read_only = buffer_create_with(node, 8, DAT_MEM_PRIV_READ_FLAG);
	DAT_LMR_TRIPLET segments[] = { local_all(&foreign), local_all(&read_only),
				       local_part(&setup.slots, 1, setup.slots.size) };
	DAT_SRQ_HANDLE srq;

	for (int i = 0; i < COUNT_OF(bad); i++)
		expect_result(dat_srq_create(node->ia, node->pz, &bad[i], &srq),
			      DAT_INVALID_PARAMETER);
	expect_result(dat_srq_create(node->ia, node->pz, NULL, &srq), DAT_INVALID_PARAMETER);
	expect_result(dat_srq_post_recv(setup.srq, 1, &segments[0], cookie_of(1)),
		      DAT_PROTECTION_VIOLATION);
	expect_result(dat_srq_post_recv(setup.srq, 1, &segments[1], cookie_of(1)),
		      DAT_PRIVILEGES_VIOLATION);
	expect_result(dat_srq_post_recv(setup.srq, 1, &segments[2], cookie_of(1)),
		      DAT_INVALID_PARAMETER);
	expect_result(dat_srq_post_recv(setup.srq, 1, NULL, cookie_of(1)), DAT_INVALID_PARAMETER);
	expect_result(try_recv(&setup.pairs[0].passive, NO_DATA, 1, 0), DAT_INVALID_STATE);
}

TEST(a_queue_outlives_its_endpoints_and_its_events_outlive_it)
{
	struct setup setup = set_up();
	DAT_EVENT event;
	DAT_COUNT more = 0;

	post_slots(&setup, 0, 2);
	post_send(&setup.pairs[0].active, NO_DATA, 1);
	await(dat_evd_wait(setup.pairs[0].passive.recv_evd, 1000, 2, &event, &more) !=
		      DAT_SUCCESS &&
	      more == 1);
	for (int i = 0; i < 2; i++) {
		expect_result(dat_srq_free(setup.srq), DAT_INVALID_STATE);
		expect_ok(dat_ep_free(setup.pairs[i].passive.ep));
	}
	expect_ok(dat_lmr_free(setup.slots.lmr));
	expect_result(dat_pz_free(setup.node->pz), DAT_INVALID_STATE);
	expect_ok(dat_srq_free(setup.srq));
	expect_ok(dat_pz_free(setup.node->pz));
	expect_received(&setup.pairs[0].passive, 0, 0);
}
