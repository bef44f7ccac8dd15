/* SPDX-License-Identifier: BSD-2-Clause */
/* The answer to a request, and what a connection's socket carries after that. */
#include "dapl/openib_scm/scm.h"

#include <errno.h>

static void accept_failed(struct scm_conn *conn, const char *stage, int error)
{
	verbs_conn_fail(&conn->base, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, stage, error);
}

static bool is_ready_to_use(const struct scm_conn *conn)
{
	return cm_op_of(&conn->input) == CM_READY;
}

/* A process that exits closes its socket with no message, which counts as a disconnect. */
static void end_ready(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct scm_conn *conn = container_of(watch, struct scm_conn, socket);
	int error = scm_receive_preamble(conn);

	/* An RTU can arrive here if data overtook it and the consumer has already disconnected. */
	if (error == EAGAIN || (!error && is_ready_to_use(conn)))
		return;
	dapl_watch_remove(&conn->base.via->ia->reactor, watch);
	verbs_conn_disconnected(&conn->base);
}

void scm_await_end(struct scm_conn *conn)
{
	if (conn->base.dat->datagram)
		scm_release(&conn->base);
	else
		conn->socket.ready = end_ready;
}

static void confirmation_ready(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct scm_conn *conn = container_of(watch, struct scm_conn, socket);
	int error = scm_receive_preamble(conn);

	if (error == EAGAIN)
		return;
	if (!error && !is_ready_to_use(conn))
		error = EPROTO;
	if (error) {
		accept_failed(conn, "waiting for the peer to confirm",
			      error == EPIPE ? ECONNRESET : error);
		return;
	}
	verbs_conn_establish(&conn->base, NULL, NULL, 0);
	scm_await_end(conn);
}

void scm_accept(struct verbs_conn *base, const void *private_data, size_t size)
{
	struct scm_conn *conn = scm_conn_of(base);
	int error;

	verbs_conn_accepting(base);
	error = verbs_path_connect(&conn->base, &conn->input);
	if (error) {
		scm_reject(base, NULL, 0);
		accept_failed(conn, "addressing the peer's QP", error);
		return;
	}
	conn->socket.ready = confirmation_ready;
	error = scm_send_qp(conn, CM_REPLY, verbs_path_mtu(base->via, &conn->input), private_data,
			    size);
	if (error)
		accept_failed(conn, "accepting", error);
}

/* The reference chooses the event that it reports by the type of QP that a reject names. */
void scm_reject(struct verbs_conn *base, const void *private_data, size_t size)
{
	struct scm_conn *conn = scm_conn_of(base);
	struct cm_message reject = { .source.qp_type = conn->input.source.qp_type };

	verbs_fill_reject(&reject, private_data, size);
	scm_send_message(conn, &reject);
}

bool scm_disconnect(struct verbs_conn *base)
{
	struct scm_conn *conn = scm_conn_of(base);

	conn->socket.ready = end_ready;
	return !scm_send_preamble(conn, 0, SCM_DISCONNECT);
}

/* A new connection is zeroed, so its descriptor is valid only once ready has been set. */
void scm_release(struct verbs_conn *base)
{
	struct scm_conn *conn = scm_conn_of(base);

	if (conn->socket.ready)
		dapl_watch_close(&base->via->ia->reactor, &conn->socket);
}
