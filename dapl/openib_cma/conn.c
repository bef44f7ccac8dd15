/* SPDX-License-Identifier: BSD-2-Clause */
/* The events and the end of one connection through rdma_cm. */
#include "dapl/openib_cma/cma.h"

#include <errno.h>

/*
 * QPs belong to the IA's own device context, so rdma_cm knows them by number and cannot move them.
 */
static int advance(struct cma_conn *conn, enum ibv_qp_state state, int reads_in, int reads_out)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(conn->id, &attr, &mask))
		return errno;
	if (reads_in >= 0)
		attr.max_dest_rd_atomic = (uint8_t)reads_in;
	if (reads_out >= 0)
		attr.max_rd_atomic = (uint8_t)reads_out;
	return verbs_qp_advance(conn->base.dat->ep->impl, &attr, mask);
}

int cma_start_qp(struct cma_conn *conn, int reads_in, int reads_out)
{
	/* INIT again, since the access flags are known only now. */
	int error = advance(conn, IBV_QPS_INIT, reads_in, reads_out);

	if (!error)
		error = advance(conn, IBV_QPS_RTR, reads_in, reads_out);
	return error ? error : advance(conn, IBV_QPS_RTS, reads_in, reads_out);
}

static void accept_event(struct cma_conn *conn, const struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		verbs_conn_establish(&conn->base, NULL, NULL, 0);
	else if (event->event == RDMA_CM_EVENT_DISCONNECTED)
		verbs_conn_disconnected(&conn->base);
	else
		verbs_conn_fail(&conn->base, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
				"accepting", event->status < 0 ? -event->status : ECONNRESET);
}

void cma_conn_event(struct cma_handler *handler, const struct rdma_cm_event *event)
{
	struct cma_conn *conn = container_of(handler, struct cma_conn, handler);

	dapl_log(DAPL_LOG_CM, "%s: %s, status %d", DAPL_ADDRESS_TEXT(&conn->base.dat->peer),
		 rdma_event_str(event->event), event->status);
	if (event->event == RDMA_CM_EVENT_ADDR_CHANGE ||
	    event->event == RDMA_CM_EVENT_TIMEWAIT_EXIT)
		return;
	switch (conn->base.state) {
	case VERBS_RESOLVING:
	case VERBS_CONNECTING:
		cma_connect_event(conn, event);
		break;
	case VERBS_REQUESTED:
		verbs_conn_end(&conn->base, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
		break;
	case VERBS_ACCEPTING:
		accept_event(conn, event);
		break;
	case VERBS_CONNECTED:
	case VERBS_DISCONNECTING:
		/*
		 * A reject this late means that the peer gave up before our RTU reached it.
		 */
		if (event->event == RDMA_CM_EVENT_DISCONNECTED)
			verbs_conn_disconnected(&conn->base);
		else if (event->event == RDMA_CM_EVENT_REJECTED)
			verbs_conn_end(&conn->base, DAT_CONNECTION_EVENT_BROKEN);
		break;
	default:
		break;
	}
}

void cma_first_message(struct verbs_conn *base)
{
	rdma_notify(cma_conn_of(base)->id, IBV_EVENT_COMM_EST);
}

bool cma_disconnect(struct verbs_conn *base)
{
	return !rdma_disconnect(cma_conn_of(base)->id);
}

/* Destroying an identifier withdraws its request, or refuses the peer's. */
void cma_release(struct verbs_conn *base)
{
	struct cma_conn *conn = cma_conn_of(base);

	if (conn->id)
		rdma_destroy_id(conn->id);
	if (conn->request_id)
		rdma_destroy_id(conn->request_id);
	conn->id = NULL;
	conn->request_id = NULL;
}
