/* SPDX-License-Identifier: BSD-2-Clause */
/* Creating, querying and modifying endpoints, and which calls each state allows. */
#include "harness/harness.h"

#include <unistd.h>

TEST_GROUP("ep", "");

TEST(query_returns_what_create_was_given)
{
	struct node *node = node_open();
	DAT_EP_ATTR attr = default_ep_attr(node);
	struct endpoint endpoint = endpoint_create_with(node, &attr);
	DAT_EP_PARAM param = endpoint_query(&endpoint);

	expect_equal(param.ia_handle, node->ia);
	expect_equal(param.ep_state, DAT_EP_STATE_UNCONNECTED);
	expect(is_address_of(node, param.local_ia_address_ptr));
	expect_equal(param.pz_handle, node->pz);
	expect_equal(param.recv_evd_handle, endpoint.recv_evd);
	expect_equal(param.request_evd_handle, endpoint.request_evd);
	expect_equal(param.connect_evd_handle, endpoint.connect_evd);
	expect_equal(param.srq_handle, DAT_HANDLE_NULL);
	expect_equal(param.ep_attr.service_type, DAT_SERVICE_TYPE_RC);
	expect(param.ep_attr.max_recv_dtos >= attr.max_recv_dtos);
	expect(param.ep_attr.max_request_dtos >= attr.max_request_dtos);
	expect(param.ep_attr.max_recv_iov >= attr.max_recv_iov);
	expect(param.ep_attr.max_request_iov >= attr.max_request_iov);
	expect(param.ep_attr.max_rdma_read_in >= attr.max_rdma_read_in);
	expect(param.ep_attr.max_rdma_read_out >= attr.max_rdma_read_out);
}

TEST(create_refuses_bad_attributes_and_unfit_evds)
{
	struct endpoint endpoint = endpoint_prepare(node_open());
	struct node *node = endpoint.node;
	DAT_EP_ATTR attr;
	DAT_COUNT *counts[] = { &attr.max_recv_dtos,	&attr.max_request_dtos,
				&attr.max_recv_iov,	&attr.max_request_iov,
				&attr.max_rdma_read_in, &attr.max_rdma_read_out };
	DAT_EP_HANDLE ep;

	for (int i = 0; i < COUNT_OF(counts); i++) {
		attr = default_ep_attr(node);
		*counts[i] = -1;
		expect_result(try_create_ep(&endpoint, &attr), DAT_INVALID_PARAMETER);
	}
	attr = default_ep_attr(node);
	attr.service_type = (DAT_SERVICE_TYPE)99;
	expect(try_create_ep(&endpoint, &attr) != DAT_SUCCESS);

	DAT_EVD_HANDLE dto = endpoint.recv_evd;
	DAT_EVD_HANDLE connection = endpoint.connect_evd;

	expect_result(dat_ep_create(node->ia, node->pz, connection, dto, connection, NULL, &ep),
		      DAT_INVALID_HANDLE);
	expect_result(dat_ep_create(node->ia, node->pz, dto, connection, connection, NULL, &ep),
		      DAT_INVALID_HANDLE);
	expect_result(dat_ep_create(node->ia, node->pz, dto, dto, dto, NULL, &ep),
		      DAT_INVALID_HANDLE);
	expect_result(dat_ep_create(node->ia, node->pz, dto, dto, connection, NULL, NULL),
		      DAT_INVALID_PARAMETER);
}

TEST(status_tells_whether_work_is_outstanding)
{
	struct pair pair = pair_connect();
	DAT_EP_STATE state;
	DAT_BOOLEAN recv_idle;
	DAT_BOOLEAN request_idle;
	DAT_COUNT allocated;
	DAT_COUNT span;

	post_recv(&pair.passive, NO_DATA, 1);
	expect_ok(dat_ep_get_status(pair.passive.ep, &state, &recv_idle, &request_idle));
	expect(state == DAT_EP_STATE_CONNECTED && !recv_idle && request_idle);
	expect_ok(dat_ep_recv_query(pair.passive.ep, &allocated, &span));
	expect(allocated == 1 && span == 1);

	post_send(&pair.active, NO_DATA, 1);
	expect_received(&pair.passive, 1, 0);
	expect_ok(dat_ep_get_status(pair.passive.ep, &state, &recv_idle, &request_idle));
	expect(recv_idle && request_idle);
	expect_ok(dat_ep_recv_query(pair.passive.ep, &allocated, &span));
	expect(allocated == 0 && span == 0);
}

TEST(modify_changes_only_the_fields_of_its_mask)
{
	struct pair pair = pair_create();
	struct endpoint *endpoint = &pair.active;
	struct endpoint old = *endpoint;
	struct endpoint fresh = endpoint_prepare(old.node);
	DAT_EP_PARAM change = {
		.recv_evd_handle = fresh.recv_evd,
		.request_evd_handle = fresh.request_evd,
		.connect_evd_handle = fresh.connect_evd,
		.ep_attr.max_recv_dtos = 2 * QUEUE_DEPTH,
	};

	expect_ok(dat_ep_modify(old.ep,
				DAT_EP_FIELD_RECV_EVD_HANDLE | DAT_EP_FIELD_REQUEST_EVD_HANDLE |
					DAT_EP_FIELD_CONNECT_EVD_HANDLE |
					DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS,
				&change));
	*endpoint = fresh;
	endpoint->ep = old.ep;
	expect_ok(dat_evd_free(old.recv_evd));
	expect_ok(dat_evd_free(old.request_evd));
	expect_ok(dat_evd_free(old.connect_evd));
	expect_equal(endpoint_query(endpoint).ep_attr.max_request_dtos, QUEUE_DEPTH);

	endpoints_connect(endpoint, &pair.passive);
	expect_working(endpoint, &pair.passive);
	expect_working(&pair.passive, endpoint);
	for (int i = 0; i < 2 * QUEUE_DEPTH; i++)
		post_recv(endpoint, NO_DATA, i);
}

TEST(modify_keeps_the_receives_that_were_posted)
{
	struct pair pair = pair_create();
	struct buffer source = buffer_create_filled(pair.active.node, 8, 0);
	struct buffer sink = buffer_create(pair.passive.node, 8);
	DAT_EP_PARAM change = { .ep_attr.max_recv_dtos = 1 };

	post_recv(&pair.passive, local_all(&sink), 1);
	post_recv(&pair.passive, NO_DATA, 2);
	expect(dat_ep_modify(pair.passive.ep, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &change) !=
	       DAT_SUCCESS);
	change.ep_attr.max_recv_dtos = 2;
	expect_ok(dat_ep_modify(pair.passive.ep, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &change));
	expect_result(try_recv(&pair.passive, NO_DATA, 3, 0), DAT_INSUFFICIENT_RESOURCES);
	endpoints_connect(&pair.active, &pair.passive);
	post_send(&pair.active, local_all(&source), 1);
	expect_received(&pair.passive, 1, 8);
	expect_pattern(sink.data, 8, 0);
}

TEST(modify_moves_an_endpoint_to_another_zone)
{
	struct pair pair = pair_create();
	struct node *node = pair.active.node;
	struct buffer left_behind = buffer_create(node, 8);
	DAT_PZ_HANDLE old = node->pz;
	DAT_EP_PARAM change = { .pz_handle = pz_create(node) };

	expect_ok(dat_ep_modify(pair.active.ep, DAT_EP_FIELD_PZ_HANDLE, &change));
	node->pz = change.pz_handle;
	expect_result(try_recv(&pair.active, local_all(&left_behind), 1, 0),
		      DAT_PROTECTION_VIOLATION);
	expect_ok(dat_lmr_free(left_behind.lmr));
	expect_ok(dat_pz_free(old));
	endpoints_connect(&pair.active, &pair.passive);
	expect_working(&pair.active, &pair.passive);
}

TEST(modify_refuses_what_cannot_change)
{
	static const DAT_EP_PARAM_MASK fixed[] = {
		DAT_EP_FIELD_IA_HANDLE,
		DAT_EP_FIELD_EP_STATE,
		DAT_EP_FIELD_LOCAL_IA_ADDRESS_PTR,
		DAT_EP_FIELD_LOCAL_PORT_QUAL,
		DAT_EP_FIELD_REMOTE_IA_ADDRESS_PTR,
		DAT_EP_FIELD_REMOTE_PORT_QUAL,
		DAT_EP_FIELD_ALL + 1,
	};
	struct endpoint endpoint = endpoint_create(node_open());
	DAT_EP_PARAM param = endpoint_query(&endpoint);

	for (int i = 0; i < COUNT_OF(fixed); i++)
		expect_result(dat_ep_modify(endpoint.ep, fixed[i], &param), DAT_INVALID_PARAMETER);
	expect_result(dat_ep_modify(endpoint.ep, DAT_EP_FIELD_EP_ATTR_QOS, NULL),
		      DAT_INVALID_PARAMETER);
	param.ep_attr.max_request_dtos = -1;
	expect_result(dat_ep_modify(endpoint.ep, DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, &param),
		      DAT_INVALID_PARAMETER);
	expect_equal(endpoint_query(&endpoint).ep_attr.max_request_dtos, QUEUE_DEPTH);
}

/* The state machine. DISCONNECT_PENDING needs a stalled peer, and is in delivery.c. */

enum call { RECV, SEND, MODIFY, CONNECT, ACCEPT, DISCONNECT, RESET, FREE, CALLS };

#define ALLOWS(call) (1U << (call))

static const struct {
	DAT_EP_STATE state;
	unsigned int allowed;
} rules[] = {
	{ DAT_EP_STATE_UNCONNECTED, ALLOWS(RECV) | ALLOWS(MODIFY) | ALLOWS(CONNECT) |
					    ALLOWS(ACCEPT) | ALLOWS(RESET) | ALLOWS(FREE) },
	{ DAT_EP_STATE_RESERVED, ALLOWS(RECV) | ALLOWS(MODIFY) },
	{ DAT_EP_STATE_PASSIVE_CONNECTION_PENDING, ALLOWS(RECV) | ALLOWS(MODIFY) },
	{ DAT_EP_STATE_ACTIVE_CONNECTION_PENDING,
	  ALLOWS(RECV) | ALLOWS(DISCONNECT) | ALLOWS(FREE) },
	{ DAT_EP_STATE_CONNECTED, ALLOWS(RECV) | ALLOWS(SEND) | ALLOWS(DISCONNECT) | ALLOWS(FREE) },
	{ DAT_EP_STATE_DISCONNECTED,
	  ALLOWS(RECV) | ALLOWS(SEND) | ALLOWS(DISCONNECT) | ALLOWS(RESET) | ALLOWS(FREE) },
};

static void reserve(const struct endpoint *endpoint, const struct endpoint *caller)
{
	struct listener reserved = { endpoint->node,
				     .evd = evd_create(endpoint->node, 8, DAT_EVD_CR_FLAG) };
	DAT_RSP_HANDLE rsp;
	int holder;

	reserved.qualifier = reserve_qualifier(endpoint->node, &holder);
	expect_ok(dat_rsp_create(endpoint->node->ia, reserved.qualifier, endpoint->ep, reserved.evd,
				 &rsp));
	close(holder);
	if (caller)
		request_connection(caller, &reserved);
}

static struct endpoint endpoint_in(DAT_EP_STATE state, struct node *node,
				   const struct listener *far)
{
	struct endpoint endpoint = endpoint_create(node);
	struct endpoint other = endpoint_create(far->node);

	if (state == DAT_EP_STATE_RESERVED)
		reserve(&endpoint, NULL);
	if (state == DAT_EP_STATE_PASSIVE_CONNECTION_PENDING)
		reserve(&endpoint, &other);
	if (state == DAT_EP_STATE_ACTIVE_CONNECTION_PENDING)
		request_connection(&endpoint, far);
	if (state == DAT_EP_STATE_CONNECTED || state == DAT_EP_STATE_DISCONNECTED) {
		post_recv(&other, NO_DATA, 1);
		endpoints_connect(&endpoint, &other);
	}
	if (state == DAT_EP_STATE_DISCONNECTED) {
		expect_ok(dat_ep_disconnect(other.ep, DAT_CLOSE_GRACEFUL_FLAG));
		expect_connection_end(&endpoint);
	}
	expect_equal(endpoint_state(&endpoint), state);
	return endpoint;
}

static DAT_RETURN try_call(enum call call, const struct endpoint *endpoint, struct node *far)
{
	DAT_EP_PARAM change = { .ep_attr.max_request_dtos = 7 };

	switch (call) {
	case RECV:
		return try_recv(endpoint, NO_DATA, 1, 0);
	case SEND:
		return try_send(endpoint, NO_DATA, 1, 0);
	case MODIFY:
		return dat_ep_modify(endpoint->ep, DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS, &change);
	case CONNECT:
		return try_connect(endpoint, node_address(far), listener_create(far).qualifier, 0,
				   NULL);
	case ACCEPT: {
		struct listener listener = listener_create(endpoint->node);
		struct endpoint caller = endpoint_create(far);

		return dat_cr_accept(request_connection(&caller, &listener), endpoint->ep, 0, NULL);
	}
	case DISCONNECT:
		return dat_ep_disconnect(endpoint->ep, DAT_CLOSE_GRACEFUL_FLAG);
	case RESET:
		return dat_ep_reset(endpoint->ep);
	default:
		return dat_ep_free(endpoint->ep);
	}
}

TEST_EACH(each_state_allows_its_calls_and_no_others, COUNT_OF(rules))
{
	struct node *node = node_open();
	struct listener far = listener_create(node_open());

	for (enum call call = 0; call < CALLS; call++) {
		struct endpoint endpoint = endpoint_in(rules[variant].state, node, &far);
		DAT_RETURN result = try_call(call, &endpoint, far.node);
		bool allowed = rules[variant].allowed & ALLOWS(call);

		if (DAT_GET_TYPE(result) != (allowed ? DAT_SUCCESS : DAT_INVALID_STATE))
			fail_test("call %d in state %d gave %#x", call, rules[variant].state,
				  result);
		if (!allowed)
			expect_equal(endpoint_state(&endpoint), rules[variant].state);
	}
}
