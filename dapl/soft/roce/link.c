/* SPDX-License-Identifier: BSD-2-Clause */
/* The operations that the core calls. A connection's wire is its struct roce_id. */
#include <stdio.h>
#include <stdlib.h>

#include "dapl/soft/roce/cm.h"
#include "dapl/soft/roce/roce.h"
#include "dapl/util/os.h"

/* A longer message fills batches by itself. */
#define LONGEST_HELD_POST (16 << 10)

static struct roce_host *host_of(const struct soft_engine *engine)
{
	return soft_host_of(engine, &roce_link);
}

static void *open_host(struct soft_engine *engine, char cause[DAPL_CAUSE_SIZE])
{
	struct roce_host *host = NULL;
	int error = roce_host_open(engine, &host, cause);

	engine->ia->max_private_data = ROCE_PRIVATE_DATA;
	errno = error == EADDRINUSE || error == EUSERS || error == ETIMEDOUT ? EMFILE : error;
	return host;
}

static void close_host(void *host)
{
	roce_host_close(host);
}

static void release_ep(void *host, struct dapl_ep *ep)
{
	roce_datagram_release(host, ep);
}

static bool exit_host(void *host, uint64_t waited_ns)
{
	return roce_host_must_linger(host, waited_ns);
}

/* Without a DREQ, a peer of another make might retry for ever. */
static void exit_conn(struct soft_conn *conn)
{
	struct roce_id *id = conn->wire;

	if (id->qp && id->state != ROCE_ID_REQUESTING)
		roce_cm_disconnect(id);
}

/* Listening */

/*
 * A TCP socket reserves the number, so that the kernel frees it at death, and so that a listener
 * on iWARP cannot have the same name in shared memory. SO_REUSEADDR is set only for the moment that
 * it takes to get past connections that have ended.
 */
static int reserve_port(int fd, union dapl_address *address)
{
	socklen_t size = dapl_address_size(address);

	if (bind(fd, &address->any, size) &&
	    (errno != EADDRINUSE || roce_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
	     bind(fd, &address->any, size) || roce_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 0)))
		return errno;
	return getsockname(fd, &address->any, &size) ? errno : 0;
}

static int bind_listener(struct soft_acceptor *acceptor, union dapl_address *address)
{
	struct roce_listener *listener = calloc(1, sizeof(*listener));
	int error;

	if (!listener)
		return ENOMEM;
	acceptor->impl = listener;
	listener->acceptor = acceptor;
	dapl_list_init(&listener->link);
	listener->fd = DAPL_OWN_FD(socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
	error = listener->fd < 0 ? errno : reserve_port(listener->fd, address);
	listener->port = dapl_address_port(address);
	return error;
}

static int start_listener(struct soft_acceptor *acceptor)
{
	struct roce_host *host = host_of(acceptor->engine);
	struct roce_listener *listener = acceptor->impl;

	dapl_list_append(&host->listeners, &listener->link);
	host->port.directory->slot_of_listener[listener->port] = (uint16_t)host->port.slot;
	return 0;
}

static void unbind_listener(struct soft_acceptor *acceptor)
{
	struct roce_listener *listener = acceptor->impl;

	if (!listener)
		return;
	if (!dapl_list_empty(&listener->link))
		host_of(acceptor->engine)->port.directory->slot_of_listener[listener->port] = 0;
	dapl_list_remove(&listener->link);
	dapl_close_fd(&listener->fd);
	free(listener);
}

/* Connections */

void roce_link_attach(struct roce_id *id, struct soft_conn *conn)
{
	id->conn = conn;
	soft_conn_lock(conn);
	conn->wire = id;
	soft_conn_unlock(conn);
}

/*
 * For our own address the directory says whether anything listens. A listener that has appeared
 * since shared memory was tried should be reached that way, so that also counts as a refusal.
 */
static bool must_try_again(const struct roce_host *host, const struct soft_conn *conn)
{
	const union dapl_address *peer = &conn->dat->peer;

	return dapl_address_same_host(peer, &host->port.address) &&
	       (!host->port.directory->slot_of_listener[dapl_address_port(peer)] ||
		soft_dial_missed_listener(conn));
}

/* The request is repeated under one ID, so the core must not time the attempt and start another. */
static int dial(struct soft_conn *conn)
{
	struct roce_host *host = host_of(conn->engine);
	struct roce_id *id;

	if (must_try_again(host, conn))
		return ECONNREFUSED;
	id = roce_id_create(host, &conn->dat->peer, NULL);
	if (!id)
		return ENOMEM;
	roce_link_attach(id, conn);
	soft_dial_reached(conn);
	return roce_cm_connect(id, conn->dat);
}

static void accept_request(struct soft_conn *conn, const void *private_data, size_t size)
{
	int error = roce_cm_accept(conn->wire, conn->dat->ep, private_data, size);

	if (!error)
		return;
	dapl_log(DAPL_LOG_ERROR, "cannot accept %s: %s", DAPL_ADDRESS_TEXT(&conn->dat->peer),
		 dapl_errno_text(error));
	soft_request_failed(conn);
}

static void reject_request(struct soft_conn *conn, const void *private_data, size_t size)
{
	roce_cm_reject(conn->wire, private_data, size);
}

static void release(struct soft_conn *conn)
{
	struct roce_id *id = conn->wire;

	soft_conn_lock(conn);
	roce_cm_disconnect(id);
	conn->wire = NULL;
	soft_conn_unlock(conn);
	roce_id_orphan(id);
}

static void shut_down(struct soft_conn *conn)
{
	dapl_assert_group_locked(soft_group_of(conn));
	roce_cm_disconnect(conn->wire);
}

/* Work succeeds only once it is acknowledged, so the peer never lacks any. */
static struct soft_peer_state peer_state(struct soft_conn *conn)
{
	const struct roce_qp *qp = ((struct roce_id *)conn->wire)->qp;

	dapl_assert_group_locked(soft_group_of(conn));
	if (!qp)
		return (struct soft_peer_state){ 0 };
	return (struct soft_peer_state){ .lacks_receive = qp->requester.rnr_naks > 0,
					 .requests_completed = qp->requester.queue.completed };
}

/* The peer is told when the wire is released. */
static void abort_conn(struct soft_conn *conn)
{
	struct roce_id *id = conn->wire;

	dapl_assert_group_locked(soft_group_of(conn));
	if (id->qp)
		roce_qp_stop(id->qp);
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
	struct roce_id *id = conn->wire;
	struct roce_qp *qp = id->qp;

	dapl_assert_group_locked(soft_group_of(conn));
	if (unlikely(!qp)) {
		roce_datagram_send(id, conn->dat->ep, work);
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
	dapl_assert_group_locked(soft_group_of(conn));
	roce_qp_transmit(((struct roce_id *)conn->wire)->qp);
}

static void resume(struct soft_conn *conn)
{
	struct roce_qp *qp = ((struct roce_id *)conn->wire)->qp;

	dapl_assert_group_locked(soft_group_of(conn));
	roce_responder_resume(qp);
	roce_qp_transmit(qp);
}

static void poll_host(struct soft_poller *poller)
{
	dapl_assert_group_locked(poller->lane->group);
	if (roce_poll(container_of(poller, struct roce_host, poller)))
		poller->idle_polls = 0;
}

static int add_conn(void *host, struct soft_poller **poller)
{
	*poller = &((struct roce_host *)host)->poller;
	(*poller)->poll = poll_host;
	return 0;
}

static void set_lease(struct roce_host *host, bool leased)
{
	dapl_assert_group_locked(roce_group_of(host));
	if (host->leased == leased)
		return;
	host->leased = leased;
	dapl_watch_set(&host->ia->progress, &host->data_input, leased ? 0 : EPOLLIN);
	roce_serve_due(host);
}

static void lease_changed(struct soft_poller *poller)
{
	dapl_assert_group_locked(poller->lane->group);
	set_lease(container_of(poller, struct roce_host, poller), poller->lane->leased);
}

/* The socket also brings MADs, so the progress thread goes on watching it. */
static void destroy_poller(struct soft_poller *poller)
{
	struct roce_host *host = container_of(poller, struct roce_host, poller);

	dapl_ia_lock(host->ia);
	set_lease(host, false);
	dapl_ia_unlock(host->ia);
}

const struct soft_link roce_link = {
	.name = "roce",
	.title = "RoCE",
	.selector = "roce",
	.needs_one_lock = true,
	.open = open_host,
	.close = close_host,
	.exit = exit_host,
	.exit_conn = exit_conn,
	.release_ep = release_ep,
	.bind = bind_listener,
	.listen = start_listener,
	.unbind = unbind_listener,
	.add_conn = add_conn,
	.destroy_poller = destroy_poller,
	.lease_changed = lease_changed,
	.dial = dial,
	.accept = accept_request,
	.reject = reject_request,
	.release = release,
	.post = post,
	.transmit = transmit,
	.resume = resume,
	.peer_state = peer_state,
	.shutdown = shut_down,
	.abort = abort_conn,
	.free_address = free_address,
};
