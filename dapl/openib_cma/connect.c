/* SPDX-License-Identifier: BSD-2-Clause */
/* The active side: finds the peer's address and a route, and asks for a connection. */
#include "dapl/openib_cma/cma.h"

#include <errno.h>
#include <stdio.h>

/* Statuses of events, from the InfiniBand specification's chapter on communication management. */
#define REJECT_NO_SERVICE 8
#define LOOKUP_NO_SERVICE 1

#define CLOSED_PORT_ANSWER_NS DAPL_NS_PER_S

static void unreachable(struct cma_conn *conn, const char *stage, int error)
{
	char text[sizeof("address resolution, attempt 4294967295")];

	(void)snprintf(text, sizeof(text), "%s, attempt %u", stage, conn->retries + 1);
	verbs_conn_fail(&conn->base, DAT_CONNECTION_EVENT_UNREACHABLE, text, error);
}

/*
 * The first call also binds the identifier. Given both addresses at once, the kernel lets
 * connections to different peers share a local port; rdma_bind_addr would take one for each.
 */
static void resolve_address(struct cma_conn *conn, bool bind)
{
	const struct dapl_ia *ia = conn->base.via->ia;
	union dapl_address local = ia->address, peer = conn->base.dat->peer;

	if (peer.any.sa_family == AF_INET6 && !peer.v6.sin6_scope_id)
		peer.v6.sin6_scope_id = ia->address.v6.sin6_scope_id;
	if (rdma_resolve_addr(conn->id, bind ? &local.any : NULL, &peer.any,
			      (int)ia->settings[DAPL_SET_CM_ARP_TIMEOUT_MS]))
		unreachable(conn, "address resolution", errno);
}

static void resolve_route(struct cma_conn *conn)
{
	if (rdma_resolve_route(conn->id,
			       (int)conn->base.via->ia->settings[DAPL_SET_CM_ROUTE_TIMEOUT_MS]))
		unreachable(conn, "route resolution", errno);
}

static bool may_retry(struct cma_conn *conn, int status, enum dapl_setting_id count)
{
	if (status != -ETIMEDOUT || conn->retries >= conn->base.via->ia->settings[count])
		return false;
	conn->retries++;
	return true;
}

static void send_request(struct cma_conn *conn)
{
	const struct dapl_conn *dat = conn->base.dat;
	const struct ibv_device_attr *device = &conn->base.via->device;
	struct verbs_qp *qp = dat->ep->impl;
	struct rdma_conn_param param =
		cma_conn_param(qp, dat->private_data, dat->private_data_size);
	struct cma_datagram_message message;

	if (dat->datagram) {
		cma_datagram_pack(&message, qp->number, dat->private_data, dat->private_data_size);
		param = cma_conn_param(qp, &message, sizeof(message));
	} else {
		param.responder_resources =
			dapl_min(dat->ep->attr.max_rdma_read_in, device->max_qp_rd_atom);
		param.initiator_depth =
			dapl_min(dat->ep->attr.max_rdma_read_out, device->max_qp_init_rd_atom);
		qp->read_depth = param.initiator_depth;
	}
	conn->request_ns = dapl_now_ns();
	if (rdma_connect(conn->id, &param))
		verbs_conn_connect_failed(&conn->base, "connecting", errno);
	else
		conn->base.state = VERBS_CONNECTING;
}

static void route_found(struct cma_conn *conn)
{
	int error = conn->base.dat->datagram ? cma_datagram_make_ah(conn) : 0;

	if (error)
		unreachable(conn, "making an address handle", error);
	else if (conn->base.dat->active)
		send_request(conn);
	else
		cma_datagram_reply(conn);
}

static void datagram_answered(struct cma_conn *conn, const struct rdma_cm_event *event)
{
	const void *private_data = NULL;
	size_t size = 0;
	bool ours = cma_datagram_unpack(event, &conn->base.peer_qp_num, &private_data, &size);

	if (event->status == LOOKUP_NO_SERVICE)
		verbs_conn_found_no_listener(&conn->base, "connecting", ECONNREFUSED);
	else if (event->status < 0)
		verbs_conn_connect_failed(&conn->base, "connecting", -event->status);
	else if (event->event == RDMA_CM_EVENT_ESTABLISHED && ours)
		verbs_conn_establish(&conn->base, rdma_get_local_addr(conn->id), private_data,
				     size);
	else
		verbs_conn_rejected(&conn->base, private_data, size);
}

/*
 * iWARP drivers do not agree on a status. siw gives ECONNREFUSED for a closed port and ECONNRESET
 * for a reject, and cxgb4 and irdma the reverse. But a reject of DAT's has private data, and a
 * closed port answers at once.
 */
static bool means_no_listener(const struct cma_conn *conn, const struct rdma_cm_event *event)
{
	const struct verbs_ia *via = conn->base.via;

	if (!via->iwarp)
		return event->status == REJECT_NO_SERVICE;
	return !event->param.conn.private_data_len &&
	       dapl_now_ns() - conn->request_ns <= CLOSED_PORT_ANSWER_NS;
}

static void answered(struct cma_conn *conn, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *param = &event->param.conn;
	int error = 0;

	switch (event->event) {
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		error = cma_start_qp(conn, -1, -1);
		if (!error && rdma_establish(conn->id))
			error = errno;
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		break;
	case RDMA_CM_EVENT_REJECTED:
		if (means_no_listener(conn, event))
			verbs_conn_found_no_listener(&conn->base, "connecting", ECONNREFUSED);
		else
			verbs_conn_rejected(&conn->base, param->private_data,
					    param->private_data_len);
		return;
	default:
		error = event->status < 0 ? -event->status : ECONNRESET;
	}
	if (error)
		verbs_conn_connect_failed(&conn->base, "connecting", error);
	else
		verbs_conn_establish(&conn->base, rdma_get_local_addr(conn->id),
				     param->private_data, param->private_data_len);
}

void cma_connect_event(struct cma_conn *conn, const struct rdma_cm_event *event)
{
	if (conn->base.state == VERBS_CONNECTING) {
		conn->base.state = VERBS_ANSWERED;
		if (conn->base.dat->datagram)
			datagram_answered(conn, event);
		else
			answered(conn, event);
		return;
	}
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		conn->retries = 0;
		if (cma_is_on_our_device(conn->base.via, conn->id))
			resolve_route(conn);
		else
			verbs_conn_fail(&conn->base, DAT_CONNECTION_EVENT_UNREACHABLE,
					"our address has failed over to another device", ENODEV);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
		if (may_retry(conn, event->status, DAPL_SET_CM_ARP_RETRY_COUNT))
			resolve_address(conn, false);
		else
			unreachable(conn, "address resolution", -event->status);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		route_found(conn);
		break;
	case RDMA_CM_EVENT_ROUTE_ERROR:
		if (may_retry(conn, event->status, DAPL_SET_CM_ROUTE_RETRY_COUNT))
			resolve_route(conn);
		else
			unreachable(conn, "route resolution", -event->status);
		break;
	default:
		break;
	}
}

int cma_connect(struct verbs_conn *base)
{
	struct cma_conn *conn = cma_conn_of(base);
	uint8_t tos = (uint8_t)base->via->ia->settings[DAPL_SET_CM_TOS];

	conn->handler.handle = cma_conn_event;
	conn->retries = 0;
	base->state = VERBS_RESOLVING;
	if (rdma_create_id(cma_ia_of(base->via)->channel, &conn->id, &conn->handler,
			   base->dat->datagram ? RDMA_PS_UDP : RDMA_PS_TCP) ||
	    (tos &&
	     rdma_set_option(conn->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos))))
		return errno;
	resolve_address(conn, true);
	return 0;
}
