/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads the device's asynchronous events. */
#include "dapl/openib_common/conn.h"

#include <errno.h>

void verbs_ia_fail(struct verbs_ia *via, const char *cause)
{
	struct dapl_ia *ia = via->ia;

	if (via->failed)
		return;
	via->failed = true;
	dapl_log(DAPL_LOG_ERROR, "%s: %s; the IA can only be closed", ia->attr.adapter_name, cause);
	/* Once the device has gone these are readable for ever. */
	dapl_watch_remove(&ia->reactor, &via->async_watch);
	dapl_watch_remove(&ia->progress, &via->completion_watch);
	dapl_ia_lock(ia);
	dapl_async_event(ia, DAT_ASYNC_ERROR_IA_CATASTROPHIC, ia->object.handle,
			 DAT_IA_CATASTROPHIC_ERROR);
	dapl_ia_unlock(ia);
	/* Endpoints come and go only under the control lock. */
	dapl_list_for_each (entry, &ia->objects[DAPL_EP]) {
		struct dapl_ep *ep = container_of(entry, struct dapl_ep, object.link);

		verbs_end_conns(ep, DAT_CONNECTION_EVENT_BROKEN);
	}
}

void verbs_removal_timer_expired(struct dapl_timer *timer)
{
	struct verbs_ia *via = container_of(timer, struct verbs_ia, removal_timer);

	dapl_ia_unlock(via->ia);
	verbs_ia_fail(via, "the device was removed");
	dapl_ia_lock(via->ia);
}

static void qp_failed(struct verbs_qp *qp, enum ibv_event_type type)
{
	dapl_log(DAPL_LOG_WARN, "%s: QP %u: %s", qp->via->ia->attr.adapter_name, qp->qp->qp_num,
		 ibv_event_type_str(type));
	dapl_ia_lock(qp->via->ia);
	verbs_qp_break(qp);
	dapl_ia_unlock(qp->via->ia);
}

/* A message has overtaken the last step of the handshake, which may have been lost. */
static void first_message_arrived(const struct verbs_qp *qp)
{
	struct dapl_conn *dat = qp->ep->conn;
	struct verbs_conn *conn = dat ? dat->impl : NULL;

	if (conn && conn->state == VERBS_ACCEPTING && verbs_cm.first_message)
		verbs_cm.first_message(conn);
}

static void srq_failed(struct verbs_srq *srq)
{
	dapl_ia_lock(srq->via->ia);
	verbs_srq_fail(srq);
	dapl_ia_unlock(srq->via->ia);
}

static void handle_async_event(struct verbs_ia *via, const struct ibv_async_event *event)
{
	const char *name = via->ia->attr.adapter_name;

	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		/* A QP with no context is the connection manager's own. */
		if (event->element.qp->qp_context)
			qp_failed(event->element.qp->qp_context, event->event_type);
		else
			verbs_ia_fail(via, "the QP of the connection manager has failed");
		break;
	case IBV_EVENT_COMM_EST:
		if (event->element.qp->qp_context)
			first_message_arrived(event->element.qp->qp_context);
		break;
	case IBV_EVENT_SRQ_ERR:
		srq_failed(event->element.srq->srq_context);
		break;
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_DEVICE_FATAL:
		verbs_ia_fail(via, ibv_event_type_str(event->event_type));
		break;
	case IBV_EVENT_PORT_ERR:
		/* Connections outlive a short outage, and break by themselves in a long one. */
		if (event->element.port_num == via->port)
			dapl_log(DAPL_LOG_WARN, "%s: port %u is down", name, via->port);
		verbs_name_port_state(via);
		break;
	case IBV_EVENT_PORT_ACTIVE:
		dapl_log(DAPL_LOG_UTIL, "%s: port %d is active", name, event->element.port_num);
		verbs_name_port_state(via);
		break;
	default:
		dapl_log(DAPL_LOG_UTIL, "%s: %s", name, ibv_event_type_str(event->event_type));
	}
}

void verbs_async_ready(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct verbs_ia *via = container_of(watch, struct verbs_ia, async_watch);
	struct ibv_async_event event;

	while (!via->failed) {
		if (ibv_get_async_event(via->context, &event)) {
			if (errno == EIO)
				verbs_ia_fail(via, "the device was removed");
			return;
		}
		/* The control lock keeps the event's object alive. */
		ibv_ack_async_event(&event);
		handle_async_event(via, &event);
	}
}
