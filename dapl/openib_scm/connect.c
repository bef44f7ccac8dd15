/* SPDX-License-Identifier: BSD-2-Clause */
/* The active side: dials the listener, sends the request and reads the answer. */
#include "dapl/openib_scm/scm.h"

#include <errno.h>
#include <stdio.h>

static void dial_failed(struct scm_conn *conn, int error)
{
	union dapl_address listener = scm_socket_address(&conn->base.dat->peer);
	char stage[sizeof("dialling TCP port 65535")];

	(void)snprintf(stage, sizeof(stage), "dialling TCP port %u", dapl_address_port(&listener));
	/* A reset means that the request was not read, so another try cannot repeat it. */
	if (error == ECONNRESET)
		verbs_conn_found_no_listener(&conn->base, stage, error);
	else
		verbs_conn_connect_failed(&conn->base, stage, error);
}

static void fail(struct scm_conn *conn, const char *stage, int error)
{
	verbs_conn_fail(&conn->base, DAT_CONNECTION_EVENT_NON_PEER_REJECTED, stage, error);
}

static void accepted(struct scm_conn *conn)
{
	union dapl_address local = { 0 };
	int error = verbs_path_connect(&conn->base, &conn->input);

	if (error) {
		fail(conn, "addressing the peer's QP", error);
		return;
	}
	error = dapl_socket_local(conn->socket.fd, &local);
	if (!error)
		error = scm_send_preamble(conn, CM_VERSION, CM_READY);
	if (error) {
		fail(conn, "confirming the reply", error);
		return;
	}
	verbs_conn_establish(&conn->base, &local.any, conn->input.private_data,
			     cm_private_data_size(&conn->input));
	scm_await_end(conn);
}

static void take_answer(struct scm_conn *conn)
{
	conn->base.state = VERBS_ANSWERED;
	switch (cm_op_of(&conn->input)) {
	case CM_REPLY:
		accepted(conn);
		break;
	case CM_REQUEST:
		/* With nothing listening on a port of this host, TCP can connect it to itself. */
		dial_failed(conn, ECONNREFUSED);
		break;
	default:
		verbs_report_reject(&conn->base, &conn->input);
	}
}

static void answer_ready(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct scm_conn *conn = container_of(watch, struct scm_conn, socket);
	int error = scm_receive_message(conn);

	if (!error)
		take_answer(conn);
	else if (error == ECONNRESET)
		dial_failed(conn, error);
	else if (error == EPIPE)
		fail(conn, "the peer closed its socket without an answer", ECONNABORTED);
	else if (error == EPROTO || error == EPROTONOSUPPORT)
		fail(conn, "the listener is not a socket CM of DAPL 2.1 or later", error);
	else if (error != EAGAIN)
		verbs_conn_connect_failed(&conn->base, "waiting for the reply", error);
}

static void dialled(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct scm_conn *conn = container_of(watch, struct scm_conn, socket);
	const struct dapl_conn *dat = conn->base.dat;
	int error = dapl_socket_take_error(watch->fd);

	if (!error)
		error = scm_send_qp(conn, CM_REQUEST, conn->base.via->path.mtu, dat->private_data,
				    dat->private_data_size);
	if (!error)
		error = scm_watch(conn, answer_ready, EPOLLIN);
	if (error)
		dial_failed(conn, error);
	else
		conn->base.state = VERBS_CONNECTING;
}

/* The socket is not bound: the route to the peer need not leave by the IA's own interface. */
int scm_connect(struct verbs_conn *base)
{
	struct scm_conn *conn = scm_conn_of(base);
	union dapl_address listener = scm_socket_address(&base->dat->peer);
	int error = scm_open_socket(&listener, &conn->socket.fd);

	conn->socket.ready = dialled;
	conn->input_size = 0;
	if (error)
		return error;
	if (listener.any.sa_family == AF_INET6 && !listener.v6.sin6_scope_id)
		listener.v6.sin6_scope_id = base->via->ia->address.v6.sin6_scope_id;
	error = dapl_socket_connect(conn->socket.fd, &listener);
	if (!error)
		return scm_watch(conn, dialled, EPOLLOUT);
	dial_failed(conn, error);
	return 0;
}
