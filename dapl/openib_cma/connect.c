/* SPDX-License-Identifier: BSD-2-Clause */
/* The active side: finds the peer's address and a route, and asks for a connection. */
#include "dapl/openib_cma/link.h"

#include <errno.h>
#include <stdio.h>

#define RETRY_PAUSE_NS (10 * DAPL_NS_PER_MS)

/* Statuses of events, from the InfiniBand specification's chapter on communication management. */
#define REJECT_NO_SERVICE 8
#define LOOKUP_NO_SERVICE 1

int verbs_link_prepare(struct verbs_link *link, struct dapl_conn *conn)
{
	struct verbs_ia *via = link->via;
	uint8_t tos = (uint8_t)via->ia->settings[DAPL_SET_CM_TOS];
	union dapl_address local = via->ia->address;
	struct rdma_cm_id *id;
	int error = 0;

	if (via->failed)
		return ENODEV;
	if (rdma_create_id(via->cm_channel, &id, &link->handler,
			   conn->datagram ? RDMA_PS_UDP : RDMA_PS_TCP))
		return errno;
	if (rdma_bind_addr(id, &local.any) ||
	    (tos && rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos))))
		error = errno;
	else if (!conn->ep->impl)
		error = verbs_qp_create(conn->ep, id);
	if (error)
		rdma_destroy_id(id);
	else
		link->id = id;
	return error;
}

static void unreachable(struct verbs_link *link, const char *stage, int error)
{
	char text[sizeof("address resolution, attempt 4294967295")];

	(void)snprintf(text, sizeof(text), "%s, attempt %u", stage, link->retries + 1);
	verbs_link_fail(link, DAT_CONNECTION_EVENT_UNREACHABLE, text, error);
}

void verbs_resolve_address(struct verbs_link *link)
{
	const struct dapl_ia *ia = link->via->ia;
	union dapl_address peer = link->conn->peer;

	if (peer.any.sa_family == AF_INET6 && !peer.v6.sin6_scope_id)
		peer.v6.sin6_scope_id = ia->address.v6.sin6_scope_id;
	link->state = VERBS_RESOLVING_ADDRESS;
	if (rdma_resolve_addr(link->id, NULL, &peer.any,
			      (int)ia->settings[DAPL_SET_CM_ARP_TIMEOUT_MS]))
		unreachable(link, "address resolution", errno);
}

static void resolve_route(struct verbs_link *link)
{
	link->state = VERBS_RESOLVING_ROUTE;
	if (rdma_resolve_route(link->id,
			       (int)link->via->ia->settings[DAPL_SET_CM_ROUTE_TIMEOUT_MS]))
		unreachable(link, "route resolution", errno);
}

static bool may_retry(struct verbs_link *link, int status, enum dapl_setting_id count)
{
	if (status != -ETIMEDOUT || link->retries >= link->via->ia->settings[count])
		return false;
	link->retries++;
	return true;
}

/* Servers publish their address before they listen. An iWARP QP serves for one attempt only. */
static void found_no_listener(struct verbs_link *link, int error)
{
	uint64_t now = dapl_now_ns();

	if (!link->give_up_ns)
		link->give_up_ns =
			now + dapl_setting_ns(link->via->ia, DAPL_SET_CM_CONNECT_RETRY_MS);
	if (now >= link->give_up_ns) {
		verbs_link_fail(link, DAT_CONNECTION_EVENT_NON_PEER_REJECTED, "connecting", error);
		return;
	}
	if (link->via->iwarp)
		verbs_qp_destroy(link->conn->ep);
	rdma_destroy_id(link->id);
	link->id = NULL;
	link->state = VERBS_PAUSED;
	verbs_link_start_timer(link, RETRY_PAUSE_NS);
}

void verbs_connect_again(struct verbs_link *link)
{
	int error = verbs_link_prepare(link, link->conn);

	link->retries = 0;
	if (error)
		verbs_link_fail(link, DAT_CONNECTION_EVENT_NON_PEER_REJECTED, "connecting", error);
	else
		verbs_resolve_address(link);
}

static void connect_failed(struct verbs_link *link, int error)
{
	/* On iWARP, rdma_cm may have picked a local port that TCP has in use. */
	if (error == ECONNREFUSED || error == EADDRINUSE || error == EADDRNOTAVAIL)
		found_no_listener(link, error);
	else if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH)
		verbs_link_fail(link, DAT_CONNECTION_EVENT_UNREACHABLE, "connecting", error);
	else
		verbs_link_fail(link, DAT_CONNECTION_EVENT_NON_PEER_REJECTED, "connecting", error);
}

static void send_request(struct verbs_link *link)
{
	const struct dapl_conn *conn = link->conn;
	const struct ibv_device_attr *device = &link->via->device;
	struct verbs_qp *qp = conn->ep->impl;
	struct rdma_conn_param param =
		verbs_conn_param(qp, conn->private_data, conn->private_data_size);
	struct verbs_datagram_message message;

	if (conn->datagram) {
		verbs_datagram_pack(&message, qp->number, conn->private_data,
				    conn->private_data_size);
		param = verbs_conn_param(qp, &message, sizeof(message));
	} else {
		param.responder_resources =
			dapl_min(conn->ep->attr.max_rdma_read_in, device->max_qp_rd_atom);
		param.initiator_depth =
			dapl_min(conn->ep->attr.max_rdma_read_out, device->max_qp_init_rd_atom);
		qp->may_read = param.initiator_depth > 0;
	}
	if (rdma_connect(link->id, &param))
		connect_failed(link, errno);
	else
		link->state = VERBS_CONNECTING;
}

static void route_found(struct verbs_link *link)
{
	int error = link->conn->datagram ? verbs_datagram_make_ah(link) : 0;

	if (error)
		unreachable(link, "making an address handle", error);
	else if (link->conn->active)
		send_request(link);
	else
		verbs_datagram_reply(link);
}

static void rejected(struct verbs_link *link, const void *private_data, size_t size)
{
	struct dapl_ia *ia = link->via->ia;

	verbs_link_stop(link);
	dapl_ia_lock(ia);
	dapl_conn_rejected(link->conn, private_data, size);
	dapl_ia_unlock(ia);
}

static void datagram_answered(struct verbs_link *link, const struct rdma_cm_event *event)
{
	const void *private_data = NULL;
	size_t size = 0;
	bool ours = verbs_datagram_unpack(event, &link->peer_qp_num, &private_data, &size);

	if (event->status == LOOKUP_NO_SERVICE)
		found_no_listener(link, ECONNREFUSED);
	else if (event->status < 0)
		connect_failed(link, -event->status);
	else if (event->event == RDMA_CM_EVENT_ESTABLISHED && ours)
		verbs_link_establish(link, private_data, size);
	else
		rejected(link, private_data, size);
}

static void answered(struct verbs_link *link, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;
	int error = 0;

	switch (event->event) {
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		error = verbs_qp_start(link->conn->ep->impl, link->id, -1, -1);
		if (!error && rdma_establish(link->id))
			error = errno;
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		break;
	case RDMA_CM_EVENT_REJECTED:
		if (event->status == REJECT_NO_SERVICE || event->status == -ECONNREFUSED)
			found_no_listener(link, ECONNREFUSED);
		else
			rejected(link, param->private_data, param->private_data_len);
		return;
	default:
		error = event->status < 0 ? -event->status : ECONNRESET;
	}
	if (error)
		connect_failed(link, error);
	else
		verbs_link_establish(link, param->private_data, param->private_data_len);
}

void verbs_connect_event(struct verbs_link *link, const struct rdma_cm_event *event)
{
	if (link->state == VERBS_CONNECTING) {
		link->state = VERBS_ANSWERED;
		if (link->conn->datagram)
			datagram_answered(link, event);
		else
			answered(link, event);
		return;
	}
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		link->retries = 0;
		resolve_route(link);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
		if (may_retry(link, event->status, DAPL_SET_CM_ARP_RETRY_COUNT))
			verbs_resolve_address(link);
		else
			unreachable(link, "address resolution", -event->status);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		route_found(link);
		break;
	case RDMA_CM_EVENT_ROUTE_ERROR:
		if (may_retry(link, event->status, DAPL_SET_CM_ROUTE_RETRY_COUNT))
			resolve_route(link);
		else
			unreachable(link, "route resolution", -event->status);
		break;
	default:
		break;
	}
}

DAT_RETURN verbs_connect(struct dapl_conn *conn)
{
	struct dapl_ia *ia = conn->object.ia;
	struct verbs_link *link;
	int error;

	link = verbs_link_create(ia->impl, VERBS_RESOLVING_ADDRESS);
	if (!link)
		return DAPL_NO_MEMORY;
	error = verbs_link_prepare(link, conn);
	if (error) {
		verbs_link_free(link);
		return dapl_return_of_errno(error);
	}
	link->conn = conn;
	dapl_ia_lock(ia);
	conn->impl = link;
	dapl_ia_unlock(ia);
	verbs_resolve_address(link);
	return DAT_SUCCESS;
}
