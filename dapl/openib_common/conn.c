/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection from its first attempt to its end, whatever the connection manager. */
#include "dapl/openib_common/conn.h"

#include <errno.h>
#include <stdlib.h>

/*
 * A peer may disconnect as soon as it has a message, and its request can overtake the
 * acknowledgement. Outstanding work gets this long to complete before it is flushed.
 */
#define ACK_GRACE_NS (100 * DAPL_NS_PER_MS)
#define ACK_CHECK_NS DAPL_NS_PER_MS

static void start_timer(struct verbs_conn *conn, uint64_t delay_ns)
{
	struct dapl_ia *ia = conn->via->ia;

	dapl_ia_lock(ia);
	dapl_timer_start(&ia->reactor, &conn->timer, delay_ns);
	dapl_ia_unlock(ia);
}

void verbs_conn_accepting(struct verbs_conn *conn)
{
	struct verbs_qp *qp = conn->dat->ep->impl;

	conn->state = VERBS_ACCEPTING;
	dapl_ia_lock(conn->via->ia);
	dapl_conn_describe(conn->dat, "verbs", "");
	qp->accepting = !conn->dat->datagram;
	dapl_ia_unlock(conn->via->ia);
}

void verbs_conn_establish(struct verbs_conn *conn, const struct sockaddr *local,
			  const void *private_data, size_t size)
{
	struct dapl_conn *dat = conn->dat;

	conn->state = VERBS_CONNECTED;
	dapl_log(DAPL_LOG_CM, "connected to %s", DAPL_ADDRESS_TEXT(&dat->peer));
	dapl_ia_lock(conn->via->ia);
	dat->peer_qp_num = conn->peer_qp_num;
	if (local)
		dapl_address_copy(&dat->local, local);
	if (dat->active || dat->datagram) {
		dapl_conn_describe(dat, "verbs", "");
		dapl_conn_established(dat, private_data, size);
	} else {
		verbs_qp_report_established(dat->ep->impl);
	}
	dapl_ia_unlock(conn->via->ia);
}

static void stop(struct verbs_conn *conn)
{
	struct dapl_ia *ia = conn->via->ia;

	dapl_ia_lock(ia);
	dapl_timer_stop(&ia->reactor, &conn->timer);
	dapl_ia_unlock(ia);
	/* An unanswered request has no endpoint. */
	if (conn->dat->ep && conn->dat->datagram) {
		verbs_datagram_stop(conn);
	} else if (conn->dat->ep) {
		/* If the peer has asked to disconnect, this is the reply. */
		if (conn->state == VERBS_CONNECTED || conn->state == VERBS_PEER_DISCONNECTING)
			verbs_cm.disconnect(conn);
		if (conn->state == VERBS_CONNECTING && verbs_cm.cancel)
			verbs_cm.cancel(conn);
		verbs_qp_destroy(conn->dat->ep);
	}
	verbs_cm.release(conn);
	conn->state = VERBS_ENDED;
}

void verbs_conn_end(struct verbs_conn *conn, DAT_EVENT_NUMBER why)
{
	stop(conn);
	dapl_ia_lock(conn->via->ia);
	dapl_conn_ended(conn->dat, why);
	dapl_ia_unlock(conn->via->ia);
}

void verbs_conn_fail(struct verbs_conn *conn, DAT_EVENT_NUMBER why, const char *stage, int error)
{
	dapl_log(DAPL_LOG_WARN, "cannot connect with %s: %s: %s",
		 DAPL_ADDRESS_TEXT(&conn->dat->peer), stage, dapl_errno_text(error));
	verbs_conn_end(conn, why);
}

/* A datagram path stays on the list after its end, until its address handle is freed. */
static struct verbs_conn *first_live_conn(struct dapl_ep *ep)
{
	struct verbs_conn *conn = NULL;

	dapl_ia_lock(ep->object.ia);
	dapl_list_for_each (entry, &ep->conns) {
		const struct dapl_conn *dat = container_of(entry, struct dapl_conn, link);

		if (dat->state != DAPL_CONN_ENDED) {
			conn = dat->impl;
			break;
		}
	}
	dapl_ia_unlock(ep->object.ia);
	return conn;
}

void verbs_end_conns(struct dapl_ep *ep, DAT_EVENT_NUMBER why)
{
	struct verbs_conn *conn;

	while ((conn = first_live_conn(ep)))
		verbs_conn_end(conn, why);
}

static void finish_peer_disconnect(struct verbs_conn *conn)
{
	struct dapl_ep *ep = conn->dat->ep;
	bool failed = verbs_qp_has_failed(ep->impl);
	bool outstanding;

	dapl_ia_lock(conn->via->ia);
	outstanding = ep->requests.head;
	dapl_ia_unlock(conn->via->ia);
	if (outstanding && !failed && !conn->via->iwarp && dapl_now_ns() < conn->give_up_ns)
		start_timer(conn, ACK_CHECK_NS);
	else
		verbs_conn_end(conn, failed ? DAT_CONNECTION_EVENT_BROKEN
					    : DAT_CONNECTION_EVENT_DISCONNECTED);
}

void verbs_conn_disconnected(struct verbs_conn *conn)
{
	/* An asynchronous event may name the real cause. A device's failure ends the connection. */
	verbs_async_ready(&conn->via->async_watch, 0);
	if (conn->state == VERBS_ENDED)
		return;
	if (conn->state == VERBS_DISCONNECTING) {
		verbs_conn_end(conn, DAT_CONNECTION_EVENT_DISCONNECTED);
		return;
	}
	conn->state = VERBS_PEER_DISCONNECTING;
	conn->give_up_ns = dapl_now_ns() + ACK_GRACE_NS;
	finish_peer_disconnect(conn);
}

/* An iWARP QP serves for one attempt only. */
void verbs_conn_found_no_listener(struct verbs_conn *conn, const char *stage, int error)
{
	uint64_t pause_ns = dapl_retry_refused(
		&conn->retry, dapl_setting_ns(conn->via->ia, DAPL_SET_CM_CONNECT_RETRY_MS));

	if (!pause_ns) {
		verbs_conn_fail(conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED, stage, error);
		return;
	}
	if (conn->via->iwarp)
		verbs_qp_destroy(conn->dat->ep);
	verbs_cm.release(conn);
	conn->state = VERBS_PAUSED;
	start_timer(conn, pause_ns);
}

void verbs_conn_connect_failed(struct verbs_conn *conn, const char *stage, int error)
{
	/* On iWARP, rdma_cm may have picked a local port that TCP has in use. */
	if (error == ECONNREFUSED || error == EADDRINUSE || error == EADDRNOTAVAIL)
		verbs_conn_found_no_listener(conn, stage, error);
	else if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH)
		verbs_conn_fail(conn, DAT_CONNECTION_EVENT_UNREACHABLE, stage, error);
	else
		verbs_conn_fail(conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED, stage, error);
}

void verbs_conn_rejected(struct verbs_conn *conn, const void *private_data, size_t size)
{
	stop(conn);
	dapl_ia_lock(conn->via->ia);
	dapl_conn_rejected(conn->dat, private_data, size);
	dapl_ia_unlock(conn->via->ia);
}

/* 0 or an errno value. */
static int attempt(struct verbs_conn *conn)
{
	int error = conn->via->failed ? ENODEV : verbs_qp_create(conn->dat->ep);

	conn->state = VERBS_RESOLVING;
	return error ? error : verbs_cm.connect(conn);
}

static void connect_again(struct verbs_conn *conn)
{
	int error = attempt(conn);

	if (error)
		verbs_conn_fail(conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED, "connecting", error);
}

static void timer_expired(struct dapl_timer *timer)
{
	struct verbs_conn *conn = container_of(timer, struct verbs_conn, timer);
	struct dapl_ia *ia = conn->via->ia;

	dapl_ia_unlock(ia);
	if (conn->state == VERBS_PAUSED)
		connect_again(conn);
	else
		finish_peer_disconnect(conn);
	dapl_ia_lock(ia);
}

struct verbs_conn *verbs_conn_create(struct verbs_ia *via, enum verbs_conn_state state)
{
	struct verbs_conn *conn = calloc(1, verbs_cm.conn_size);

	if (!conn)
		return NULL;
	conn->timer.expired = timer_expired;
	conn->via = via;
	conn->state = state;
	return conn;
}

void verbs_conn_free(struct verbs_conn *conn)
{
	verbs_cm.release(conn);
	free(conn);
}

static void set_impl(struct dapl_conn *dat, struct verbs_conn *conn)
{
	dapl_ia_lock(dat->object.ia);
	dat->impl = conn;
	dapl_ia_unlock(dat->object.ia);
}

DAT_RETURN verbs_connect(struct dapl_conn *dat)
{
	struct verbs_conn *conn = verbs_conn_create(verbs_ia_of(&dat->object), VERBS_RESOLVING);
	bool had_qp = dat->ep->impl;
	int error;

	if (!conn)
		return DAPL_NO_MEMORY;
	conn->dat = dat;
	set_impl(dat, conn);
	error = attempt(conn);
	if (!error)
		return DAT_SUCCESS;
	if (!had_qp)
		verbs_qp_destroy(dat->ep);
	set_impl(dat, NULL);
	verbs_conn_free(conn);
	return dapl_return_of_errno(error);
}

DAT_RETURN verbs_accept(struct dapl_conn *dat, const void *private_data, size_t size)
{
	struct verbs_conn *conn = dat->impl;
	int error;

	if (conn->via->failed) {
		verbs_conn_fail(conn, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, "accepting",
				ENODEV);
		return DAT_SUCCESS;
	}
	error = verbs_qp_create(dat->ep);
	if (!error)
		verbs_cm.accept(conn, private_data, size);
	return dapl_return_of_errno(error);
}

void verbs_reject(struct dapl_conn *dat, const void *private_data, size_t size)
{
	struct verbs_conn *conn = dat->impl;

	verbs_cm.reject(conn, private_data, size);
	conn->state = VERBS_ENDED;
}

/* The QP goes on acknowledging until the peer has replied. */
void verbs_shutdown(struct dapl_conn *dat)
{
	struct verbs_conn *conn = dat->impl;

	if (conn->state == VERBS_PEER_DISCONNECTING)
		return;
	conn->state = VERBS_DISCONNECTING;
	if (!verbs_cm.disconnect(conn))
		verbs_conn_end(conn, DAT_CONNECTION_EVENT_DISCONNECTED);
}

void verbs_abort(struct dapl_conn *dat)
{
	stop(dat->impl);
	dapl_ia_lock(dat->object.ia);
	dapl_conn_aborted(dat);
	dapl_ia_unlock(dat->object.ia);
}

void verbs_conn_destroy(struct dapl_conn *dat)
{
	verbs_conn_free(dat->impl);
}
