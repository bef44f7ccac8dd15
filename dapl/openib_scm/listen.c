/* SPDX-License-Identifier: BSD-2-Clause */
/* A service point's socket, and the accepted sockets that have not sent their request yet. */
#include "dapl/openib_scm/scm.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>

#include "dapl/util/os.h"

#define BACKLOG 65535 /* the kernel lowers it to net.core.somaxconn */
#define ACCEPTS_PER_TURN 16
#define PAUSE_NS (10 * DAPL_NS_PER_MS)

/*
 * The kernel holds a socket back until it has data or this long has passed, so a peer's request is
 * nearly always whole on arrival. One that is not gets as long again, and only so many may wait.
 */
#define HANDSHAKE_S 10
#define MAX_HANDSHAKES 64

struct listening_socket {
	struct dapl_watch watch; /* its descriptor is -1 if the socket is not open */
	struct scm_listener *listener;
};

/* A service point's impl. Control lock, apart from the timer. */
struct scm_listener {
	struct dapl_sp *sp;
	struct listening_socket sockets[2]; /* at the IA's address, and at the reference's */
	struct dapl_list handshakes;	    /* oldest first */
	unsigned int handshake_count;
	struct dapl_timer timer; /* ends a pause in accepting, and drops late handshakes */
	bool warned;
};

static struct scm_conn *oldest_handshake(const struct scm_listener *listener)
{
	return container_of(listener->handshakes.next, struct scm_conn, listener_link);
}

static void end_handshake(struct scm_conn *conn)
{
	dapl_list_remove(&conn->listener_link);
	conn->listener->handshake_count--;
	conn->listener = NULL;
}

static void drop_handshake(struct scm_conn *conn)
{
	end_handshake(conn);
	verbs_conn_free(&conn->base);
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
	struct dapl_sp *sp = conn->listener->sp;

	end_handshake(conn);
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
	socklen_t size = sizeof(peer);

	if (error == EAGAIN)
		return;
	if (getpeername(watch->fd, &peer.any, &size) && !error)
		error = errno;
	if (!error && cm_op_of(&conn->input) == CM_REQUEST) {
		offer(conn, &peer);
		return;
	}
	if (!error || error == EPROTO || error == EPROTONOSUPPORT)
		dapl_log(DAPL_LOG_WARN, "listener at %s: dropped %s, which %s",
			 DAPL_ADDRESS_TEXT(&conn->listener->sp->address), DAPL_ADDRESS_TEXT(&peer),
			 error == EPROTONOSUPPORT ? "runs a socket CM older than DAPL 2.1"
						  : "sent no request of the socket CM");
	drop_handshake(conn);
}

/* Returns 0, or an errno value: EAGAIN if no socket waits. */
static int accept_one(struct scm_listener *listener, int fd)
{
	struct verbs_conn *base =
		verbs_conn_create(verbs_ia_of(&listener->sp->object), VERBS_REQUESTED);
	struct scm_conn *conn;
	int error;

	if (!base)
		return ENOMEM;
	conn = scm_conn_of(base);
	conn->socket.fd = DAPL_OWN_FD(accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
	error = conn->socket.fd < 0 ? errno : scm_watch(conn, request_ready, EPOLLIN);
	if (error) {
		verbs_conn_free(base);
		return error == ECONNABORTED ? 0 : error;
	}
	conn->listener = listener;
	conn->arrival_ns = dapl_now_ns();
	dapl_list_append(&listener->handshakes, &conn->listener_link);
	listener->handshake_count++;
	request_ready(&conn->socket, 0);
	if (listener->handshake_count > MAX_HANDSHAKES)
		drop_handshake(oldest_handshake(listener));
	return 0;
}

/* Without descriptors or memory the listener pauses, and new sockets wait in the backlog. */
static void listener_ready(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct scm_listener *listener =
		container_of(watch, struct listening_socket, watch)->listener;
	struct dapl_ia *ia = listener->sp->object.ia;
	int error = 0;
	bool pause;

	for (int i = 0; i < ACCEPTS_PER_TURN && !error; i++)
		error = accept_one(listener, watch->fd);
	pause = error && error != EAGAIN;
	if (pause && !listener->warned)
		dapl_log(DAPL_LOG_WARN, "listener at %s: connections have to wait: %s",
			 DAPL_ADDRESS_TEXT(&listener->sp->address), dapl_errno_text(error));
	listener->warned = pause;
	if (pause)
		dapl_watch_set(&ia->reactor, watch, 0);
	dapl_ia_lock(ia);
	if (pause || (listener->handshake_count && !dapl_timer_is_running(&listener->timer)))
		dapl_timer_start(&ia->reactor, &listener->timer, pause ? PAUSE_NS : DAPL_NS_PER_S);
	dapl_ia_unlock(ia);
}

static void timer_expired(struct dapl_timer *timer)
{
	struct scm_listener *listener = container_of(timer, struct scm_listener, timer);
	struct dapl_ia *ia = listener->sp->object.ia;

	dapl_ia_unlock(ia);
	while (listener->handshake_count &&
	       dapl_now_ns() - oldest_handshake(listener)->arrival_ns > HANDSHAKE_S * DAPL_NS_PER_S)
		drop_handshake(oldest_handshake(listener));
	for (size_t i = 0; i < ARRAY_SIZE(listener->sockets); i++)
		if (listener->sockets[i].watch.fd >= 0)
			dapl_watch_set(&ia->reactor, &listener->sockets[i].watch, EPOLLIN);
	dapl_ia_lock(ia);
	if (listener->handshake_count)
		dapl_timer_start(&ia->reactor, timer, DAPL_NS_PER_S);
}

/* Returns 0 or an errno value, and fills in a port of 0. */
static int open_socket(struct listening_socket *socket, union dapl_address *address)
{
	static const int defer_s = HANDSHAKE_S;
	socklen_t size = dapl_address_size(address);
	int *fd = &socket->watch.fd;
	int error = scm_open_socket(address, fd);

	if (!error && (setsockopt(*fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &defer_s, sizeof(defer_s)) ||
		       bind(*fd, &address->any, size) || listen(*fd, BACKLOG) ||
		       getsockname(*fd, &address->any, &size)))
		error = errno;
	if (!error)
		error = dapl_watch_set(&socket->listener->sp->object.ia->reactor, &socket->watch,
				       EPOLLIN);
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
	error = open_socket(&listener->sockets[1], &address);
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
	const struct listening_socket closed = { { .ready = listener_ready, .fd = -1 }, listener };
	int error;

	if (!listener)
		return DAPL_NO_MEMORY;
	*listener = (struct scm_listener){ .sp = sp,
					   .sockets = { closed, closed },
					   .timer.expired = timer_expired };
	dapl_list_init(&listener->handshakes);
	error = open_socket(&listener->sockets[0], &address);
	if (!error) {
		if (!dapl_address_port(&sp->address))
			dapl_address_set_port(&sp->address, (uint16_t)(dapl_address_port(&address) -
								       SCM_PORT_OFFSET));
		listen_at_reference_address(listener, dapl_address_port(&address));
		sp->impl = listener;
		return DAT_SUCCESS;
	}
	free(listener);
	if (error != EADDRINUSE)
		dapl_log(DAPL_LOG_WARN, "cannot listen at %s: %s", DAPL_ADDRESS_TEXT(&address),
			 dapl_errno_text(error));
	return dapl_return_of_errno(error);
}

void scm_unlisten(struct dapl_sp *sp)
{
	struct scm_listener *listener = sp->impl;
	struct dapl_ia *ia = sp->object.ia;

	dapl_ia_lock(ia);
	dapl_timer_stop(&ia->reactor, &listener->timer);
	dapl_ia_unlock(ia);
	for (size_t i = 0; i < ARRAY_SIZE(listener->sockets); i++)
		dapl_watch_close(&ia->reactor, &listener->sockets[i].watch);
	while (listener->handshake_count)
		drop_handshake(oldest_handshake(listener));
	free(listener);
}
