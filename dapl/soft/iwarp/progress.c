/* SPDX-License-Identifier: BSD-2-Clause */
/* Polling a lane's sockets: by the caller under the lease, and otherwise by the progress thread. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/soft/iwarp/tcp.h"
#include "dapl/tls/tls.h"
#include "dapl/util/socket.h"

#define EVENTS_PER_POLL 32
/*
 * Changing the busiest socket costs two epoll_ctl calls, so another must be ready this often in a
 * row.
 */
#define TURNS_TO_BECOME_BUSIEST 8

static uint32_t wanted_events(const struct tcp_conn *tcp)
{
	uint32_t events = tcp->full && !tcp->output_failed ? EPOLLOUT : 0;

	if (!rdmap_is_stalled(&tcp->stream))
		events |= EPOLLIN;
	/*
	 * A hang-up cannot be masked, so a socket that has had one leaves the set while it is idle.
	 */
	if (!tcp->hung_up)
		events |= EPOLLRDHUP;
	return events;
}

static struct dapl_reactor *progress_of(const struct soft_poller *base)
{
	return &base->lane->group->locks->ia->progress;
}

/* Returns 0 or an errno value. */
static inline int set_interest(struct tcp_conn *tcp, uint32_t events)
{
	struct tcp_poller *poller = tcp_poller_of(tcp);
	int change = events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL, error = 0;

	if (likely(events == tcp->interest))
		return 0;
	if (poller->sockets.fd < 0 && events)
		error = dapl_watch_set(progress_of(&poller->base), &tcp->sole_socket, events);
	else if (poller->sockets.fd < 0)
		dapl_watch_suspend(progress_of(&poller->base), &tcp->sole_socket);
	else if (epoll_ctl(poller->sockets.fd, tcp->interest ? change : EPOLL_CTL_ADD,
			   tcp->socket.fd,
			   &(struct epoll_event){ .events = events, .data.ptr = tcp }))
		error = errno;
	if (!error)
		tcp->interest = events;
	return error;
}

void tcp_update(struct tcp_conn *tcp)
{
	struct tcp_poller *poller = tcp_poller_of(tcp);
	struct soft_conn *conn = tcp->stream.conn;
	int error;

	if (unlikely(!rdmap_is_open(&tcp->stream)))
		return;
	if (unlikely(rdmap_is_stalled(&tcp->stream)) && poller->busiest == tcp)
		poller->busiest = NULL;
	if (unlikely(!dapl_timer_is_running(&tcp->checkup)) &&
	    (tcp->was_active || rdmap_is_stalled(&tcp->stream)))
		tcp_schedule_checkup(tcp);
	error = set_interest(tcp, poller->busiest == tcp ? 0 : wanted_events(tcp));
	if (unlikely(error)) {
		dapl_log(DAPL_LOG_ERROR, "cannot watch the connection with %s: %s",
			 DAPL_ADDRESS_TEXT(&conn->dat->peer), dapl_errno_text(error));
		rdmap_end(&tcp->stream, DAT_CONNECTION_EVENT_BROKEN);
	}
}

static void set_busiest(struct tcp_poller *poller, struct tcp_conn *tcp)
{
	struct tcp_conn *former = poller->busiest;

	poller->busiest = tcp;
	poller->candidate = NULL;
	if (former)
		tcp_update(former);
	if (tcp)
		tcp_update(tcp);
}

static void consider_as_busiest(struct tcp_poller *poller, struct tcp_conn *tcp)
{
	if (poller->candidate != tcp) {
		poller->candidate = tcp;
		poller->candidate_turns = 0;
	}
	if (!poller->busiest || ++poller->candidate_turns == TURNS_TO_BECOME_BUSIEST)
		set_busiest(poller, tcp);
}

static DAPL_COLD void note_hang_up(struct tcp_conn *tcp)
{
	int error = dapl_socket_take_error(tcp->socket.fd);

	tcp->hung_up = true;
	if (error)
		tcp_socket_failed(tcp, error);
	else
		rdmap_peer_leaves(&tcp->stream);
}

static void serve(struct tcp_conn *tcp, uint32_t events)
{
	if (events & (EPOLLOUT | EPOLLERR | EPOLLHUP) && tcp->full) {
		tcp->full = false;
		if (unlikely(tcp->output_is_ending))
			tcp_end_output(tcp);
		rdmap_output_has_room(&tcp->stream);
	}
	if (unlikely(events & (EPOLLRDHUP | EPOLLERR | EPOLLHUP)))
		note_hang_up(tcp);
	rdmap_service(&tcp->stream, false);
}

static void serve_ready_sockets(struct tcp_poller *poller)
{
	struct epoll_event events[EVENTS_PER_POLL];
	long count =
		syscall(SYS_epoll_pwait, poller->sockets.fd, events, EVENTS_PER_POLL, 0, NULL, 0);

	for (long i = 0; i < count; i++) {
		struct tcp_conn *tcp = events[i].data.ptr;

		if (rdmap_is_open(&tcp->stream))
			serve(tcp, events[i].events);
		if (poller->base.lane->leased && rdmap_is_open(&tcp->stream) &&
		    !rdmap_is_stalled(&tcp->stream))
			consider_as_busiest(poller, tcp);
		poller->base.idle_polls = 0;
		poller->quiet_polls = 0;
	}
}

/*
 * When the socket was full, wait for POLLOUT: retrying the send would move only a few bytes at a
 * time.
 */
static void serve_directly(struct tcp_conn *tcp)
{
	struct pollfd ready = { .fd = tcp->socket.fd, .events = POLLIN | POLLOUT };
	struct timespec no_time = { 0 };
	struct tcp_poller *poller = tcp_poller_of(tcp);

	if (likely(!tcp->full))
		rdmap_service(&tcp->stream, false);
	else if (syscall(SYS_ppoll, &ready, 1UL, &no_time, NULL, 0UL) > 0)
		serve(tcp, (uint32_t)ready.revents);
	if (!poller->base.idle_polls)
		poller->candidate = NULL;
}

/* A stalled socket is left to the progress thread, which hears of its end. */
static void serve_sole(struct tcp_poller *poller)
{
	struct tcp_conn *tcp = poller->sole;

	if (rdmap_is_stalled(&tcp->stream))
		return;
	if (unlikely(!poller->busiest) && poller->base.lane->leased)
		set_busiest(poller, tcp);
	if (rdmap_is_open(&tcp->stream))
		serve_directly(tcp);
}

static struct tcp_poller *poller_of(struct soft_poller *base)
{
	return container_of(base, struct tcp_poller, base);
}

/* While only the busiest socket has had traffic of late, the set is seldom asked. */
static void poll_sockets(struct soft_poller *base)
{
	struct tcp_poller *poller = poller_of(base);

	dapl_assert_group_locked(base->lane->group);
	if (!poller->open_count)
		return;
	if (poller->sole) {
		serve_sole(poller);
		return;
	}
	if (poller->busiest) {
		serve_directly(poller->busiest);
		if (poller->open_count == 1 ||
		    (!soft_poll_is_due(base->lane, ++poller->quiet_polls) &&
		     base->idle_polls <= SOFT_IDLE_POLLS_TO_SKIP))
			return;
	}
	serve_ready_sockets(poller);
}

static int watch_set(struct tcp_poller *poller)
{
	return dapl_watch_set(progress_of(&poller->base), &poller->sockets,
			      poller->base.lane->leased ? 0 : EPOLLIN);
}

void tcp_lease_changed(struct soft_poller *base)
{
	struct tcp_poller *poller = poller_of(base);

	dapl_assert_group_locked(base->lane->group);
	set_busiest(poller, NULL);
	if (poller->sockets.fd >= 0)
		watch_set(poller);
}

static void on_sole_socket(struct dapl_watch *watch, uint32_t events)
{
	struct tcp_conn *tcp = container_of(watch, struct tcp_conn, sole_socket);

	soft_conn_lock(tcp->stream.conn);
	if (rdmap_is_open(&tcp->stream))
		serve(tcp, events);
	soft_conn_unlock(tcp->stream.conn);
}

void tcp_start_polling(struct tcp_conn *tcp)
{
	struct tcp_poller *poller = tcp_poller_of(tcp);

	poller->open_count++;
	if (poller->sockets.fd < 0)
		poller->sole = tcp;
	tcp->sole_socket = (struct dapl_watch){ .ready = on_sole_socket, .fd = tcp->socket.fd };
	tcp->checkup.expired = tcp_checkup;
	/*
	 * Start the checkup: keepalive does not run while the handshake's last frame is
	 * unacknowledged.
	 */
	tcp->was_active = true;
	rdmap_service(&tcp->stream, false);
}

void tcp_stop_polling(struct tcp_conn *tcp)
{
	struct tcp_poller *poller = tcp_poller_of(tcp);

	poller->open_count--;
	poller->sole = NULL;
	if (poller->busiest == tcp)
		poller->busiest = NULL;
	poller->candidate = NULL;
	set_interest(tcp, 0);
	dapl_group_timer_stop(poller->base.lane->group, &tcp->checkup);
}

static void on_sockets(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct tcp_poller *poller = container_of(watch, struct tcp_poller, sockets);

	dapl_group_lock(poller->base.lane->group);
	serve_ready_sockets(poller);
	dapl_group_unlock(poller->base.lane->group);
}

/* Control. An IA starts with one set in reserve, which is all that most programs need. */
static int take_set(struct tcp_host *host)
{
	int fd = host->spare_set;

	host->spare_set = -1;
	return fd >= 0 ? fd : DAPL_OWN_FD(epoll_create1(EPOLL_CLOEXEC));
}

/* Control. The set is empty, or -1. */
static void return_set(struct tcp_host *host, int fd)
{
	if (host->spare_set < 0)
		host->spare_set = fd;
	else
		dapl_close_fd(&fd);
}

/* Control. */
static int make_set(struct tcp_poller *poller)
{
	struct dapl_group *group = poller->base.lane->group;
	int fd = take_set(poller->host);
	struct tcp_conn *sole;
	int error;

	if (fd < 0)
		return errno;
	dapl_group_lock(group);
	sole = poller->sole;
	if (sole)
		set_interest(sole, 0);
	poller->sockets.fd = fd;
	error = watch_set(poller);
	if (error)
		poller->sockets.fd = -1;
	else
		poller->sole = NULL;
	if (sole)
		tcp_update(sole);
	dapl_group_unlock(group);
	if (error)
		return_set(poller->host, fd);
	return error;
}

int tcp_add_conn(void *opened, struct soft_poller **made)
{
	struct tcp_poller *poller;

	if (*made)
		return poller_of(*made)->sockets.fd < 0 ? make_set(poller_of(*made)) : 0;
	poller = dapl_allocate_apart(sizeof(*poller));
	if (!poller)
		return ENOMEM;
	poller->host = opened;
	poller->base.poll = poll_sockets;
	poller->sockets = (struct dapl_watch){ .ready = on_sockets, .fd = -1 };
	*made = &poller->base;
	return 0;
}

void tcp_destroy_poller(struct soft_poller *base)
{
	struct tcp_poller *poller = poller_of(base);

	dapl_watch_remove(progress_of(base), &poller->sockets);
	return_set(poller->host, poller->sockets.fd);
	free(poller);
}

void *tcp_host_open(struct soft_engine *engine, char cause[DAPL_CAUSE_SIZE])
{
	const char *key_path = dapl_cluster_key_path();
	struct tls_context *tls = NULL;
	struct tcp_host *host;
	int error = key_path ? tls_context_open(key_path, &tls, cause, DAPL_CAUSE_SIZE) : 0;

	if (error) {
		errno = error;
		return NULL;
	}
	if (tls)
		engine->ia->features |= DAPL_CAN_ENCRYPT;
	host = malloc(sizeof(*host));
	if (host) {
		*host = (struct tcp_host){ .engine = engine, .tls = tls, .spare_set = -1 };
		dapl_list_init(&host->lingering);
		host->spare_set = take_set(host);
		if (host->spare_set >= 0)
			return host;
	}
	error = errno;
	(void)snprintf(cause, DAPL_CAUSE_SIZE, "cannot set up TCP: %s", dapl_errno_text(error));
	tls_context_close(tls);
	free(host);
	errno = error;
	return NULL;
}

void tcp_host_close(void *opened)
{
	struct tcp_host *host = opened;

	while (!dapl_list_empty(&host->lingering))
		dapl_reactor_turn(&host->engine->ia->reactor);
	dapl_close_fd(&host->spare_set);
	tls_context_close(host->tls);
	free(host);
}
