/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection from its establishment to its end. */
#include "dapl/openib_cma/link.h"

#include <errno.h>
#include <stdlib.h>

/*
 * A peer may disconnect as soon as it has a message, and its request can overtake the
 * acknowledgement. Outstanding work gets this long to complete before it is flushed.
 */
#define ACK_GRACE_NS (100 * DAPL_NS_PER_MS)
#define ACK_CHECK_NS DAPL_NS_PER_MS

void verbs_link_start_timer(struct verbs_link *link, uint64_t delay_ns)
{
	struct dapl_ia *ia = link->via->ia;

	dapl_ia_lock(ia);
	dapl_timer_start(&ia->reactor, &link->timer, delay_ns);
	dapl_ia_unlock(ia);
}

void verbs_link_establish(struct verbs_link *link, const void *private_data, size_t size)
{
	struct dapl_conn *conn = link->conn;

	link->state = VERBS_CONNECTED;
	dapl_log(DAPL_LOG_CM, "connected to %s", DAPL_ADDRESS_TEXT(&conn->peer));
	dapl_ia_lock(link->via->ia);
	if (conn->active)
		dapl_address_copy(&conn->local, rdma_get_local_addr(link->id));
	if (conn->active || conn->datagram) {
		dapl_conn_describe(conn, "verbs", "");
		dapl_conn_established(conn, private_data, size);
	} else {
		verbs_qp_announce(conn->ep->impl);
	}
	dapl_ia_unlock(link->via->ia);
}

/* Destroying an identifier withdraws its request, or refuses the peer's. */
static void drop_ids(struct verbs_link *link)
{
	if (link->id)
		rdma_destroy_id(link->id);
	if (link->request_id)
		rdma_destroy_id(link->request_id);
	link->id = NULL;
	link->request_id = NULL;
}

void verbs_link_stop(struct verbs_link *link)
{
	struct dapl_ia *ia = link->via->ia;

	dapl_ia_lock(ia);
	dapl_timer_stop(&ia->reactor, &link->timer);
	dapl_ia_unlock(ia);
	if (link->conn->datagram) {
		verbs_datagram_stop(link);
	} else {
		/* This is also the reply to the peer's request. */
		if (link->state == VERBS_CONNECTED || link->state == VERBS_PEER_LEAVING)
			rdma_disconnect(link->id);
		if (link->state == VERBS_CONNECTING && link->via->iwarp &&
		    verbs_abandon(link->conn->ep, link->id))
			link->id = NULL;
		verbs_qp_destroy(link->conn->ep);
	}
	drop_ids(link);
	link->state = VERBS_ENDED;
}

static void report_end(const struct verbs_link *link, DAT_EVENT_NUMBER why)
{
	dapl_ia_lock(link->via->ia);
	dapl_conn_ended(link->conn, why);
	dapl_ia_unlock(link->via->ia);
}

void verbs_link_end(struct verbs_link *link, DAT_EVENT_NUMBER why)
{
	verbs_link_stop(link);
	report_end(link, why);
}

void verbs_link_fail(struct verbs_link *link, DAT_EVENT_NUMBER why, const char *stage, int error)
{
	dapl_log(DAPL_LOG_WARN, "cannot connect with %s: %s: %s",
		 DAPL_ADDRESS_TEXT(&link->conn->peer), stage, dapl_errno_text(error));
	verbs_link_end(link, why);
}

/* A datagram path stays on the list after its end, until its address handle is freed. */
static struct verbs_link *first_live_link(struct dapl_ep *ep)
{
	struct verbs_link *link = NULL;

	dapl_ia_lock(ep->object.ia);
	dapl_list_for_each (entry, &ep->conns) {
		const struct dapl_conn *conn = container_of(entry, struct dapl_conn, link);

		if (conn->state != DAPL_CONN_ENDED) {
			link = conn->impl;
			break;
		}
	}
	dapl_ia_unlock(ep->object.ia);
	return link;
}

void verbs_end_links(struct dapl_ep *ep, DAT_EVENT_NUMBER why)
{
	struct verbs_link *link;

	while ((link = first_live_link(ep)))
		verbs_link_end(link, why);
}

static void let_peer_leave(struct verbs_link *link)
{
	struct dapl_ep *ep = link->conn->ep;
	bool failed = verbs_qp_has_failed(ep->impl);
	bool outstanding;

	dapl_ia_lock(link->via->ia);
	outstanding = ep->requests.head;
	dapl_ia_unlock(link->via->ia);
	if (outstanding && !failed && !link->via->iwarp && dapl_now_ns() < link->give_up_ns)
		verbs_link_start_timer(link, ACK_CHECK_NS);
	else
		verbs_link_end(link, failed ? DAT_CONNECTION_EVENT_BROKEN
					    : DAT_CONNECTION_EVENT_DISCONNECTED);
}

static void disconnected(struct verbs_link *link)
{
	/* The device may have told why first. If it has failed altogether, that ends the link. */
	verbs_async_ready(&link->via->async_watch, 0);
	if (link->state == VERBS_ENDED)
		return;
	if (link->state == VERBS_DISCONNECTING) {
		verbs_link_end(link, DAT_CONNECTION_EVENT_DISCONNECTED);
		return;
	}
	link->state = VERBS_PEER_LEAVING;
	link->give_up_ns = dapl_now_ns() + ACK_GRACE_NS;
	let_peer_leave(link);
}

static void accept_event(struct verbs_link *link, const struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		verbs_link_establish(link, NULL, 0);
	else if (event->event == RDMA_CM_EVENT_DISCONNECTED)
		disconnected(link);
	else
		verbs_link_fail(link, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, "accepting",
				event->status < 0 ? -event->status : ECONNRESET);
}

static void handle_event(struct verbs_cm_handler *handler, const struct rdma_cm_event *event)
{
	struct verbs_link *link = container_of(handler, struct verbs_link, handler);

	dapl_log(DAPL_LOG_CM, "%s: %s, status %d", DAPL_ADDRESS_TEXT(&link->conn->peer),
		 rdma_event_str(event->event), event->status);
	if (event->event == RDMA_CM_EVENT_ADDR_CHANGE ||
	    event->event == RDMA_CM_EVENT_TIMEWAIT_EXIT)
		return;
	switch (link->state) {
	case VERBS_RESOLVING_ADDRESS:
	case VERBS_RESOLVING_ROUTE:
	case VERBS_CONNECTING:
		verbs_connect_event(link, event);
		break;
	case VERBS_REQUESTED:
		link->state = VERBS_ENDED;
		report_end(link, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
		break;
	case VERBS_ACCEPTING:
		accept_event(link, event);
		break;
	case VERBS_CONNECTED:
	case VERBS_DISCONNECTING:
		/* A reject this late means that the peer gave up before our last word reached it.
		 */
		if (event->event == RDMA_CM_EVENT_DISCONNECTED)
			disconnected(link);
		else if (event->event == RDMA_CM_EVENT_REJECTED)
			verbs_link_end(link, DAT_CONNECTION_EVENT_BROKEN);
		break;
	default:
		break;
	}
}

static void timer_expired(struct dapl_timer *timer)
{
	struct verbs_link *link = container_of(timer, struct verbs_link, timer);
	struct dapl_ia *ia = link->via->ia;

	dapl_ia_unlock(ia);
	if (link->state == VERBS_PAUSED)
		verbs_connect_again(link);
	else
		let_peer_leave(link);
	dapl_ia_lock(ia);
}

struct verbs_link *verbs_link_create(struct verbs_ia *via, enum verbs_link_state state)
{
	struct verbs_link *link = calloc(1, sizeof(*link));

	if (!link)
		return NULL;
	link->handler.handle = handle_event;
	link->timer.expired = timer_expired;
	link->via = via;
	link->state = state;
	return link;
}

void verbs_link_free(struct verbs_link *link)
{
	drop_ids(link);
	free(link);
}

/* The QP goes on acknowledging until the peer has replied. */
void verbs_shutdown(struct dapl_conn *conn)
{
	struct verbs_link *link = conn->impl;

	if (link->state == VERBS_PEER_LEAVING)
		return;
	link->state = VERBS_DISCONNECTING;
	if (rdma_disconnect(link->id))
		verbs_link_end(link, DAT_CONNECTION_EVENT_DISCONNECTED);
}

void verbs_abort(struct dapl_conn *conn)
{
	verbs_link_stop(conn->impl);
	dapl_ia_lock(conn->object.ia);
	dapl_conn_aborted(conn);
	dapl_ia_unlock(conn->object.ia);
}

void verbs_conn_destroy(struct dapl_conn *conn)
{
	verbs_link_free(conn->impl);
}
