/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes endpoints and connects them. */
#define HARNESS_INTERNAL
#include "harness.h"

#include <sys/param.h>

#define CONNECTION_EVD_LENGTH 64

DAT_EP_ATTR default_ep_attr(const struct node *node)
{
	const DAT_IA_ATTR *limits = &node->attr;

	return (DAT_EP_ATTR){
		.service_type = DAT_SERVICE_TYPE_RC,
		.max_message_size = limits->max_message_size,
		.max_rdma_size = limits->max_rdma_size,
		.max_recv_dtos = QUEUE_DEPTH,
		.max_request_dtos = QUEUE_DEPTH,
		.max_recv_iov = MIN(4, limits->max_iov_segments_per_dto),
		.max_request_iov = MIN(4, limits->max_iov_segments_per_dto),
		.max_rdma_read_in = MIN(4, limits->max_rdma_read_per_ep_in),
		.max_rdma_read_out = MIN(4, limits->max_rdma_read_per_ep_out),
		.srq_soft_hw = DAT_HW_DEFAULT,
		.max_rdma_read_iov = MIN(4, limits->max_iov_segments_per_rdma_read),
		.max_rdma_write_iov = MIN(4, limits->max_iov_segments_per_rdma_write),
	};
}

struct endpoint endpoint_prepare(struct node *node)
{
	return (struct endpoint){
		.node = node,
		.recv_evd = evd_create(node, EVD_LENGTH, DAT_EVD_DTO_FLAG),
		.request_evd =
			evd_create(node, EVD_LENGTH, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG),
		.connect_evd = evd_create(node, CONNECTION_EVD_LENGTH, DAT_EVD_CONNECTION_FLAG),
		.link = getenv("DAPL_TEST_LINK"),
	};
}

DAT_RETURN try_create_ep(struct endpoint *endpoint, const DAT_EP_ATTR *attr)
{
	return dat_ep_create(endpoint->node->ia, endpoint->node->pz, endpoint->recv_evd,
			     endpoint->request_evd, endpoint->connect_evd, attr, &endpoint->ep);
}

struct endpoint endpoint_create_with(struct node *node, const DAT_EP_ATTR *attr)
{
	struct endpoint endpoint = endpoint_prepare(node);

	expect_ok(try_create_ep(&endpoint, attr));
	return endpoint;
}

struct endpoint endpoint_create(struct node *node)
{
	DAT_EP_ATTR attr = default_ep_attr(node);

	return endpoint_create_with(node, &attr);
}

struct endpoint endpoint_create_merged(struct node *node)
{
	DAT_EP_ATTR attr = default_ep_attr(node);
	struct endpoint endpoint = endpoint_prepare(node);

	endpoint.connect_evd =
		evd_create(node, EVD_LENGTH, DAT_EVD_DTO_FLAG | DAT_EVD_CONNECTION_FLAG);
	endpoint.recv_evd = endpoint.connect_evd;
	endpoint.request_evd = endpoint.connect_evd;
	expect_ok(try_create_ep(&endpoint, &attr));
	return endpoint;
}

DAT_EP_PARAM endpoint_query(const struct endpoint *endpoint)
{
	DAT_EP_PARAM param;

	expect_ok(dat_ep_query(endpoint->ep, DAT_EP_FIELD_ALL, &param));
	return param;
}

DAT_EP_STATE endpoint_state(const struct endpoint *endpoint)
{
	DAT_EP_STATE state;
	DAT_BOOLEAN recv_idle;
	DAT_BOOLEAN request_idle;

	expect_ok(dat_ep_get_status(endpoint->ep, &state, &recv_idle, &request_idle));
	return state;
}

struct listener listener_create_with(struct node *node, DAT_PSP_FLAGS flags)
{
	struct listener listener = {
		.node = node,
		.evd = evd_create(node, CONNECTION_EVD_LENGTH, DAT_EVD_CR_FLAG),
	};

	expect_ok(dat_psp_create_any(node->ia, &listener.qualifier, listener.evd, flags,
				     &listener.psp));
	return listener;
}

struct listener listener_create(struct node *node)
{
	return listener_create_with(node, DAT_PSP_CONSUMER_FLAG);
}

static void listener_free(const struct listener *listener)
{
	expect_ok(dat_psp_free(listener->psp));
	expect_ok(dat_evd_free(listener->evd));
}

DAT_CONN_QUAL reserve_qualifier(struct node *node, int *holder)
{
	union {
		struct sockaddr_storage storage;
		struct sockaddr any;
		struct sockaddr_in ipv4;
	} address = { address_with_port(node, 0) };
	static DAT_CONN_QUAL last_low_qualifier;
	socklen_t length = sizeof(address);
	int enable = 1;

	*holder = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	expect(*holder >= 0);
	/* The UD CM's dat_psp_create_any chooses none below 1024. */
	if (!has_ip_address(node))
		return ++last_low_qualifier;
	expect_equal(bind(*holder, &address.any, length), 0);
	expect_equal(getsockname(*holder, &address.any, &length), 0);
	/* Lets a listener that asks for this very port have it. */
	expect_equal(setsockopt(*holder, SOL_SOCKET, SO_REUSEADDR, &enable, sizeof(enable)), 0);
	return ntohs(address.ipv4.sin_port);
}

DAT_RETURN try_connect(const struct endpoint *endpoint, DAT_IA_ADDRESS_PTR address,
		       DAT_CONN_QUAL qualifier, DAT_COUNT size, void *private_data)
{
	return dat_ep_connect(endpoint->ep, address, qualifier, patience(), size, private_data,
			      DAT_QOS_BEST_EFFORT, DAT_CONNECT_DEFAULT_FLAG);
}

DAT_CR_HANDLE expect_request(DAT_EVD_HANDLE evd)
{
	DAT_EVENT event = expect_event(evd, DAT_CONNECTION_REQUEST_EVENT);

	return event.event_data.cr_arrival_event_data.cr_handle;
}

DAT_CR_HANDLE request_connection(const struct endpoint *endpoint, const struct listener *listener)
{
	expect_ok(
		try_connect(endpoint, node_address(listener->node), listener->qualifier, 0, NULL));
	return expect_request(listener->evd);
}

DAT_CONNECTION_EVENT_DATA expect_connection_event(const struct endpoint *endpoint, int number)
{
	DAT_CONNECTION_EVENT_DATA data =
		expect_event(endpoint->connect_evd, number).event_data.connect_event_data;

	expect_equal(data.ep_handle, endpoint->ep);
	return data;
}

DAT_CONNECTION_EVENT_DATA expect_established(const struct endpoint *endpoint)
{
	DAT_CONNECTION_EVENT_DATA data =
		expect_connection_event(endpoint, DAT_CONNECTION_EVENT_ESTABLISHED);
	DAT_EP_ATTR attr = endpoint_query(endpoint).ep_attr;
	const char *link = find_attribute(attr.ep_provider_specific,
					  attr.ep_provider_specific_count, DAT_DAPL_EP_ATTR_LINK);

	if (endpoint->link && (!link || strcmp(link, endpoint->link) != 0))
		fail_test("the link is %s, not %s", link ? link : "not named", endpoint->link);
	return data;
}

void expect_connection_end(const struct endpoint *endpoint)
{
	DAT_EVENT event = next_event(endpoint->connect_evd);

	if (event.event_number != DAT_CONNECTION_EVENT_BROKEN)
		expect_equal(event.event_number, DAT_CONNECTION_EVENT_DISCONNECTED);
	expect_equal(event.event_data.connect_event_data.ep_handle, endpoint->ep);
	expect_equal(endpoint_state(endpoint), DAT_EP_STATE_DISCONNECTED);
}

void accept_connection(DAT_CR_HANDLE cr, const struct endpoint *active,
		       const struct endpoint *passive)
{
	expect_ok(dat_cr_accept(cr, passive->ep, 0, NULL));
	expect_established(active);
	expect_established(passive);
}

void endpoints_connect(const struct endpoint *active, const struct endpoint *passive)
{
	struct listener listener = listener_create(passive->node);

	accept_connection(request_connection(active, &listener), active, passive);
	listener_free(&listener);
}

struct pair pair_create(void)
{
	struct pair pair;

	pair.active = endpoint_create(node_open());
	pair.passive = endpoint_create(node_open());
	return pair;
}

struct pair pair_connect_with(void (*adjust)(DAT_EP_ATTR *attr, const struct node *node))
{
	struct node *node = node_open();
	DAT_EP_ATTR attr = default_ep_attr(node);
	struct pair pair;

	if (adjust)
		adjust(&attr, node);
	pair.active = endpoint_create_with(node, &attr);
	pair.passive = endpoint_create_with(node_open(), &attr);
	endpoints_connect(&pair.active, &pair.passive);
	if (!node_can(node, DAT_DAPL_ATTR_PASSIVE_SENDS_FIRST))
		settle(&pair.active, &pair.passive);
	return pair;
}

struct pair pair_connect(void)
{
	return pair_connect_with(NULL);
}

void expect_working(const struct endpoint *sender, const struct endpoint *receiver)
{
	struct buffer source = buffer_create_filled(sender->node, 100, 77);
	struct buffer sink = buffer_create(receiver->node, source.size);

	post_recv(receiver, local_all(&sink), 77);
	post_send(sender, local_all(&source), 78);
	expect_done(sender, 78);
	expect_received(receiver, 77, sink.size);
	expect_pattern(sink.data, sink.size, 77);
	expect_ok(dat_lmr_free(source.lmr));
	expect_ok(dat_lmr_free(sink.lmr));
}
