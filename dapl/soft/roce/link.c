/* SPDX-License-Identifier: BSD-2-Clause */
/* The operations that the core calls. A connection's wire is its struct roce_id. */
#include "dapl/soft/roce/cm.h"

/* A longer message fills batches by itself. */
#define LONGEST_HELD_POST (16 << 10)

/* Listening */

/*
 * A TCP socket reserves the number, so that the kernel frees it at death, and so that a listener
 * on iWARP cannot have the same name in shared memory. SO_REUSEADDR is set only for the moment that
 * it takes to get past connections that have ended.
 */
static int bind_listener(struct soft_acceptor *acceptor, union dapl_address *address)
{
	int fd = dapl_socket_open(address->any.sa_family, SOCK_STREAM, 0);
	struct roce_listener *listener;

	if (fd < 0 ||
	    (dapl_socket_bind(fd, address) &&
	     (errno != EADDRINUSE || dapl_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
	      dapl_socket_bind(fd, address) || dapl_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 0)))) {
		dapl_close_fd(&fd);
		return errno;
	}
	listener = &roce_host_of(acceptor->engine)->listeners[dapl_address_port(address)];
	*listener = (struct roce_listener){ acceptor, fd };
	acceptor->impl = listener;
	return 0;
}

static int start_listener(struct soft_acceptor *acceptor)
{
	const struct roce_port *port = &roce_host_of(acceptor->engine)->port;

	port->directory->slot_of_listener[dapl_address_port(&acceptor->sp->address)] = port->slot;
	return 0;
}

static void unbind_listener(struct soft_acceptor *acceptor)
{
	struct roce_directory *directory = roce_host_of(acceptor->engine)->port.directory;
	struct roce_listener *listener = acceptor->impl;

	if (!listener)
		return;
	directory->slot_of_listener[dapl_address_port(&acceptor->sp->address)] = 0;
	listener->acceptor = NULL;
	dapl_close_fd(&listener->fd);
}

/* Connections */

static struct roce_qp *qp_of(const struct soft_conn *conn)
{
	dapl_assert_group_locked(soft_group_of(conn));
	return ((struct roce_id *)conn->wire)->qp;
}

/* Work succeeds only once it is acknowledged, so the peer never lacks any. */
static struct soft_peer_state peer_state(struct soft_conn *conn)
{
	const struct roce_qp *qp = qp_of(conn);

	if (!qp)
		return (struct soft_peer_state){ 0 };
	return (struct soft_peer_state){ .lacks_receive = qp->requester.rnr_naks > 0,
					 .requests_completed = qp->requester.queue.completed };
}

/* The peer is told when the wire is released. */
static void abort_conn(struct soft_conn *conn)
{
	if (qp_of(conn))
		roce_qp_stop(qp_of(conn));
}

/* The peer's datagrams come to the endpoint's QP, and need no path. */
static void free_address(struct soft_conn *conn)
{
	dapl_assert_group_locked(soft_group_of(conn));
	dapl_conn_ended(conn->dat, DAT_CONNECTION_EVENT_DISCONNECTED);
}

/* Data */

static void post(struct soft_conn *conn, struct dapl_work *work)
{
	struct roce_qp *qp = qp_of(conn);

	if (unlikely(!qp)) {
		roce_datagram_send(conn->wire, conn->dat->ep, work);
		return;
	}
	soft_requests_push(&qp->requester.queue, work);
	qp->replies_at_once = qp->request_poll == qp->host->polls;
	if (soft_hold_burst(conn, work->length <= LONGEST_HELD_POST))
		return;
	roce_qp_transmit(qp);
	soft_end_post(conn);
}

static void transmit(struct soft_conn *conn)
{
	roce_qp_transmit(qp_of(conn));
}

static void resume(struct soft_conn *conn)
{
	roce_responder_resume(qp_of(conn));
	transmit(conn);
}

static int add_conn(void *host, struct soft_poller **poller)
{
	*poller = &((struct roce_host *)host)->poller;
	(*poller)->poll = roce_poll;
	return 0;
}

static void lease_changed(struct soft_poller *poller)
{
	roce_set_lease(container_of(poller, struct roce_host, poller), poller->lane->leased);
}

/* UD QPs outlast their connections, so the progress thread goes on watching the socket. */
static void destroy_poller(struct soft_poller *poller)
{
	struct roce_host *host = container_of(poller, struct roce_host, poller);

	dapl_ia_lock(host->ia);
	roce_set_lease(host, false);
	dapl_ia_unlock(host->ia);
}

const struct soft_link roce_link = {
	.name = "roce",
	.title = "RoCE",
	.selector = "roce",
	.needs_one_lock = true,
	.open = roce_host_open,
	.close = roce_host_close,
	.exit = roce_host_must_linger,
	/* Without a DREQ, a peer of another make might retry for ever. */
	.exit_conn = roce_cm_disconnect,
	.release_ep = roce_datagram_release,
	.bind = bind_listener,
	.listen = start_listener,
	.unbind = unbind_listener,
	.add_conn = add_conn,
	.destroy_poller = destroy_poller,
	.lease_changed = lease_changed,
	.dial = roce_cm_dial,
	.accept = roce_cm_accept,
	.reject = roce_cm_reject,
	.release = roce_id_release,
	.post = post,
	.transmit = transmit,
	.resume = resume,
	.peer_state = peer_state,
	.shutdown = roce_cm_disconnect,
	.abort = abort_conn,
	.free_address = free_address,
};
