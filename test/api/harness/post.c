/* SPDX-License-Identifier: BSD-2-Clause */
/* Posts simple transfers and checks how they end. */
#define HARNESS_INTERNAL
#include "harness.h"

#define SETTLE_COOKIE 0x5E771E

DAT_DTO_COOKIE cookie_of(uint64_t value)
{
	return (DAT_DTO_COOKIE){ .as_64 = value };
}

/* The count and the vector for one segment, or for NO_DATA. */
#define SEGMENTS(local) ((local).segment_length > 0), ((local).segment_length > 0 ? &(local) : NULL)

DAT_RETURN try_recv(const struct endpoint *endpoint, DAT_LMR_TRIPLET local, uint64_t cookie,
		    DAT_COMPLETION_FLAGS flags)
{
	return dat_ep_post_recv(endpoint->ep, SEGMENTS(local), cookie_of(cookie), flags);
}

DAT_RETURN try_send(const struct endpoint *endpoint, DAT_LMR_TRIPLET local, uint64_t cookie,
		    DAT_COMPLETION_FLAGS flags)
{
	return dat_ep_post_send(endpoint->ep, SEGMENTS(local), cookie_of(cookie), flags);
}

DAT_RETURN try_write(const struct endpoint *endpoint, DAT_LMR_TRIPLET local, DAT_RMR_TRIPLET remote,
		     uint64_t cookie, DAT_COMPLETION_FLAGS flags)
{
	return dat_ep_post_rdma_write(endpoint->ep, SEGMENTS(local), cookie_of(cookie), &remote,
				      flags);
}

DAT_RETURN try_read(const struct endpoint *endpoint, DAT_LMR_TRIPLET local, DAT_RMR_TRIPLET remote,
		    uint64_t cookie, DAT_COMPLETION_FLAGS flags)
{
	return dat_ep_post_rdma_read(endpoint->ep, SEGMENTS(local), cookie_of(cookie), &remote,
				     flags);
}

DAT_RETURN try_post(const struct endpoint *endpoint, enum operation operation,
		    DAT_LMR_TRIPLET local, DAT_RMR_TRIPLET remote, uint64_t cookie)
{
	if (operation == OP_SEND)
		return try_send(endpoint, local, cookie, DAT_COMPLETION_DEFAULT_FLAG);
	if (operation == OP_WRITE)
		return try_write(endpoint, local, remote, cookie, DAT_COMPLETION_DEFAULT_FLAG);
	return try_read(endpoint, local, remote, cookie, DAT_COMPLETION_DEFAULT_FLAG);
}

void expect_done(const struct endpoint *endpoint, uint64_t cookie)
{
	DAT_DTO_COMPLETION_EVENT_DATA completion =
		expect_completion(endpoint->request_evd, cookie, DAT_DTO_SUCCESS);

	expect_equal(completion.ep_handle, endpoint->ep);
}

void expect_received(const struct endpoint *endpoint, uint64_t cookie, size_t length)
{
	DAT_DTO_COMPLETION_EVENT_DATA completion =
		expect_completion(endpoint->recv_evd, cookie, DAT_DTO_SUCCESS);

	expect_equal(completion.ep_handle, endpoint->ep);
	expect_equal(completion.operation, DAT_DTO_RECEIVE);
	expect_equal(completion.transfered_length, length);
}

void settle(const struct endpoint *sender, const struct endpoint *receiver)
{
	post_recv(receiver, NO_DATA, SETTLE_COOKIE);
	post_send(sender, NO_DATA, SETTLE_COOKIE);
	expect_done(sender, SETTLE_COOKIE);
	expect_received(receiver, SETTLE_COOKIE, 0);
}

void make_busy(const struct endpoint *sender, const struct endpoint *receiver)
{
	poll_steadily(receiver->request_evd);
	post_recv(receiver, NO_DATA, SETTLE_COOKIE);
	post_send(sender, NO_DATA, SETTLE_COOKIE);
	poll_steadily(receiver->request_evd);
	expect_done(sender, SETTLE_COOKIE);
	expect_received(receiver, SETTLE_COOKIE, 0);
}

void expect_broken(const struct endpoint *endpoint)
{
	if (!node_can(endpoint->node, DAT_DAPL_ATTR_OWN_CHECKS)) {
		expect_connection_end(endpoint);
		return;
	}
	expect_connection_event(endpoint, DAT_CONNECTION_EVENT_BROKEN);
	expect_equal(endpoint_state(endpoint), DAT_EP_STATE_DISCONNECTED);
}

void expect_refusal(const struct endpoint *initiator, const struct endpoint *target,
		    uint64_t cookie)
{
	DAT_DTO_COMPLETION_EVENT_DATA completion =
		next_event(initiator->request_evd).event_data.dto_completion_event_data;

	expect_equal(completion.user_cookie.as_64, cookie);
	/* Only what needs no answer may succeed before the refusal arrives. */
	if (completion.status == DAT_DTO_SUCCESS)
		expect(completion.operation == DAT_DTO_SEND ||
		       completion.operation == DAT_DTO_RDMA_WRITE);
	expect_broken(initiator);
	expect_broken(target);
}
