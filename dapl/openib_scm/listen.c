/* SPDX-License-Identifier: BSD-2-Clause */
/* A service point's socket, and the accepted sockets that have not sent their request yet. */
#include "dapl/openib_scm/scm.h"

#include <stdlib.h>
#include <string.h>

/*
 * The kernel holds a socket back until it has data or this long has passed, so a peer's request is
 * nearly always whole on arrival. One that is not gets as long again, and only so many may wait.
 */
#define HANDSHAKE_S 10
#define MAX_HANDSHAKES 64

/* A service point's impl. Its sockets are at the IA's address and the reference's. Control lock. */
struct scm_listener {
	struct dapl_listener base;
	struct dapl_sp *sp;
};

static struct dapl_sp *sp_of(struct dapl_listener *base)
{
	return container_of(base, struct scm_listener, base)->sp;
}

/* A peer sends nothing after its request, so extra bytes mean that it has SCM_REDIAL_PADDING. */
static void skip_redial_padding(struct scm_conn *conn)
{
	size_t size = cm_private_data_size(&conn->input);
	uint8_t bytes[CM_PRIVATE_DATA + SCM_REDIAL_PADDING];

	memcpy(bytes, conn->input.private_data, size);
	if (recv(conn->socket.fd, bytes + size, SCM_REDIAL_PADDING, 0) == SCM_REDIAL_PADDING)
		memcpy(conn->input.private_data, bytes + SCM_REDIAL_PADDING, size);
}

static void requester_closed(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	verbs_conn_end(&container_of(watch, struct scm_conn, socket)->base,
		       DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
}

static void offer(struct scm_conn *conn, const union dapl_address *peer)
{
	const struct dapl_conn_request request = {
		.impl = &conn->base,
		.peer = *peer,
		.datagram = cm_is_for_datagrams(&conn->input),
		.private_data = conn->input.private_data,
		.private_data_size = cm_private_data_size(&conn->input),
	};
	struct dapl_sp *sp = sp_of(conn->handshake.listener);

	dapl_handshake_end(&conn->handshake);
	skip_redial_padding(conn);
	conn->socket.ready = requester_closed;
	conn->base.dat = dapl_conn_requested(sp, &request);
	if (conn->base.dat)
		return;
	scm_reject(&conn->base, NULL, 0);
	verbs_conn_free(&conn->base);
}

static void request_ready(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct scm_conn *conn = container_of(watch, struct scm_conn, socket);
	int error = scm_receive_message(conn);
	union dapl_address peer = { 0 };

	if (error == EAGAIN)
		return;
	if (dapl_socket_peer(watch->fd, &peer) && !error)
		error = errno;
	if (!error && cm_op_of(&conn->input) == CM_REQUEST) {
		offer(conn, &peer);
		return;
	}
	if (!error || error == EPROTO || error == EPROTONOSUPPORT)
		dapl_log(DAPL_LOG_WARN, "listener at %s: dropped %s, which %s",
			 DAPL_ADDRESS_TEXT(conn->handshake.listener->address),
			 DAPL_ADDRESS_TEXT(&peer),
			 error == EPROTONOSUPPORT ? "runs a socket CM older than DAPL 2.1"
						  : "sent no request of the socket CM");
	dapl_handshake_drop(&conn->handshake);
}

static struct dapl_handshake *create_conn(struct dapl_listener *base)
{
	struct verbs_conn *conn =
		verbs_conn_create(verbs_ia_of(&sp_of(base)->object), VERBS_REQUESTED);

	if (!conn)
		return NULL;
	scm_conn_of(conn)->socket.fd = -1;
	return &scm_conn_of(conn)->handshake;
}

static void await_request(struct dapl_handshake *handshake, unsigned int socket DAPL_UNUSED)
{
	struct scm_conn *conn = container_of(handshake, struct scm_conn, handshake);
	int error;

	conn->socket.fd = handshake->fd;
	error = scm_watch(conn, request_ready, EPOLLIN);
	if (!error) {
		request_ready(&conn->socket, 0);
		return;
	}
	dapl_log(DAPL_LOG_WARN, "listener at %s: cannot watch a connection: %s",
		 DAPL_ADDRESS_TEXT(handshake->listener->address), dapl_errno_text(error));
	dapl_handshake_drop(handshake);
}

static void destroy_conn(struct dapl_handshake *handshake)
{
	verbs_conn_free(&container_of(handshake, struct scm_conn, handshake)->base);
}

static const struct dapl_listener_ops listener_ops = { create_conn, await_request, destroy_conn };

/* Returns 0 or an errno value, and fills in a port of 0. */
static int open_socket(int *fd, union dapl_address *address)
{
	int error = scm_open_socket(address, fd);

	if (!error)
		error = dapl_socket_set(*fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, HANDSHAKE_S);
	if (!error)
		error = dapl_socket_bind(*fd, address);
	/* With SO_REUSEADDR, only this may show that the port is taken. */
	if (!error && listen(*fd, DAPL_BACKLOG))
		error = errno;
	if (error)
		dapl_close_fd(fd);
	return error;
}

/*
 * IAs on different ports share the reference's address, and may use the same qualifier. So this
 * socket goes to the first of them, and the others listen at their own addresses alone.
 */
static void listen_at_reference_address(struct scm_listener *listener, uint16_t port)
{
	const struct dapl_sp *sp = listener->sp;
	union dapl_address address = scm_ia_of(verbs_ia_of(&sp->object))->reference_address;
	int error;

	if (!address.any.sa_family || dapl_address_same_host(&address, &sp->address))
		return;
	dapl_address_set_port(&address, port);
	error = open_socket(&listener->base.sockets[1].watch.fd, &address);
	if (error)
		dapl_log(error == EADDRINUSE ? DAPL_LOG_CM : DAPL_LOG_WARN,
			 "listener at %s: cannot also listen at %s: %s",
			 DAPL_ADDRESS_TEXT(&sp->address), DAPL_ADDRESS_TEXT(&address),
			 dapl_errno_text(error));
}

DAT_RETURN scm_listen(struct dapl_sp *sp)
{
	struct scm_listener *listener = malloc(sizeof(*listener));
	union dapl_address address =
		dapl_address_port(&sp->address) ? scm_socket_address(&sp->address) : sp->address;
	int error;

	if (!listener)
		return DAPL_NO_MEMORY;
	*listener = (struct scm_listener){
		.base = { .ops = &listener_ops,
			  .reactor = &sp->object.ia->reactor,
			  .address = &sp->address,
			  .max_handshakes = MAX_HANDSHAKES + 1,
			  .timeout_ns = HANDSHAKE_S * DAPL_NS_PER_S },
		.sp = sp,
	};
	dapl_listener_init(&listener->base);
	sp->impl = listener;
	error = open_socket(&listener->base.sockets[0].watch.fd, &address);
	if (!error) {
		if (!dapl_address_port(&sp->address))
			dapl_address_set_port(&sp->address, (uint16_t)(dapl_address_port(&address) -
								       SCM_PORT_OFFSET));
		listen_at_reference_address(listener, dapl_address_port(&address));
		error = dapl_listener_start(&listener->base);
	}
	if (!error)
		return DAT_SUCCESS;
	scm_unlisten(sp);
	if (error != EADDRINUSE)
		dapl_log(DAPL_LOG_WARN, "cannot listen at %s: %s", DAPL_ADDRESS_TEXT(&address),
			 dapl_errno_text(error));
	return dapl_return_of_errno(error);
}

void scm_unlisten(struct dapl_sp *sp)
{
	struct scm_listener *listener = sp->impl;

	dapl_listener_stop(&listener->base);
	free(listener);
}
