/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing a TCP connection without losing output.
 *
 * Once a socket is closed, any input resets the connection and discards what the peer has not
 * acknowledged. So the socket stays open, and is read, while the peer goes on taking messages.
 */
#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "dapl/soft/core/exit.h"
#include "dapl/soft/iwarp/socket.h"
#include "dapl/util/os.h"

static struct dapl_ia *ia_of(const struct tcp_conn *tcp)
{
	return tcp->host->engine->ia;
}

int tcp_unacknowledged(const struct tcp_conn *tcp)
{
	int bytes = 0;

	ioctl(tcp->socket.fd, SIOCOUTQ, &bytes);
	return bytes + (int)(tcp->output_end - tcp->output_start + tcp_socket_unsent(tcp));
}

/* The kernel counts our FIN as a byte. */
static int undelivered(const struct tcp_conn *tcp)
{
	int bytes = tcp_unacknowledged(tcp);

	return bytes && tcp->output_ended ? bytes - 1 : bytes;
}

enum rdmap_uptake tcp_gauge_peer(struct rdmap_stream *stream)
{
	struct tcp_conn *tcp = tcp_of(stream);
	int bytes = undelivered(tcp);
	bool takes = tcp->peer_took || bytes < tcp->undelivered_when_gauged;

	tcp->peer_took = false;
	tcp->undelivered_when_gauged = bytes;
	if (takes)
		return RDMAP_PEER_TAKES;
	return bytes ? RDMAP_PEER_LACKS_OUTPUT : RDMAP_PEER_HAS_ALL;
}

static void warn_of_undelivered_output(const struct tcp_conn *tcp)
{
	union dapl_address peer = { 0 };
	socklen_t size = sizeof(peer);

	if (!tcp->stream.datagram && !getpeername(tcp->socket.fd, &peer.any, &size))
		dapl_log(DAPL_LOG_WARN,
			 "%s has taken nothing for %u ms (DAPL_SOFT_LINGER_MS): "
			 "the last %d bytes for it may be lost",
			 DAPL_ADDRESS_TEXT(&peer), ia_of(tcp)->settings[DAPL_SET_SOFT_LINGER_MS],
			 undelivered(tcp));
}

static void free_wire(struct tcp_conn *tcp)
{
	dapl_list_remove(&tcp->host_link);
	tcp_socket_close(tcp);
	dapl_unmap(tcp->buffers, sizeof(*tcp->buffers));
	free(tcp);
}

static void stop_lingering(struct tcp_conn *tcp)
{
	dapl_timer_stop(&ia_of(tcp)->reactor, &tcp->linger);
	tcp->host->lingering--;
	free_wire(tcp);
}

/* False once a close can lose nothing. */
static bool linger(struct tcp_conn *tcp)
{
	if (!tcp->input_ended && !tcp_discard_input(tcp))
		return false;
	tcp->full = false;
	tcp_end_output(tcp);
	/* A peer that reports its progress runs on Linux, which keeps input through a reset. */
	if (tcp->output_failed ||
	    (tcp->output_ended &&
	     (tcp->input_ended || (tcp->peer_took && !tcp_unacknowledged(tcp)))))
		return false;
	return !dapl_watch_set(&ia_of(tcp)->reactor, &tcp->socket,
			       (tcp->input_ended ? 0 : EPOLLIN) |
				       (tcp->output_ended ? 0 : EPOLLOUT));
}

static void on_lingering_socket(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	struct tcp_conn *tcp = container_of(watch, struct tcp_conn, socket);

	if (!linger(tcp))
		stop_lingering(tcp);
}

static uint64_t linger_ns(const struct tcp_conn *tcp)
{
	return dapl_setting_ns(ia_of(tcp), DAPL_SET_SOFT_LINGER_MS);
}

static void on_linger_timer(struct dapl_timer *timer)
{
	struct tcp_conn *tcp = container_of(timer, struct tcp_conn, linger);
	struct dapl_ia *ia = ia_of(tcp);

	if (undelivered(tcp)) {
		if (tcp_gauge_peer(&tcp->stream) == RDMAP_PEER_TAKES) {
			dapl_timer_start(&ia->reactor, timer, linger_ns(tcp));
			return;
		}
		warn_of_undelivered_output(tcp);
	}
	dapl_ia_unlock(ia);
	stop_lingering(tcp);
	dapl_ia_lock(ia);
}

void tcp_release(struct soft_conn *conn)
{
	struct tcp_conn *tcp = conn->wire;
	struct dapl_ia *ia = ia_of(tcp);

	if (tcp->stage == TCP_ANSWERED)
		dapl_reactor_quiesce(&ia->progress);
	rdmap_release(&tcp->stream);
	tcp->socket.ready = on_lingering_socket;
	if (tcp->stage != TCP_ANSWERED || !linger(tcp)) {
		free_wire(tcp);
		return;
	}
	tcp->host->lingering++;
	tcp->linger.expired = on_linger_timer;
	tcp_gauge_peer(&tcp->stream);
	dapl_timer_start(&ia->reactor, &tcp->linger, linger_ns(tcp));
}

/* After the peer's FIN no input can draw a reset, and the kernel finishes the job alone. */
static bool needs_process(const struct tcp_conn *tcp)
{
	return !tcp->output_failed && !tcp->failure && !tcp->input_ended && undelivered(tcp);
}

/* Data lock. True while the exit has to wait. */
static bool exit_unreleased(struct tcp_conn *tcp)
{
	uint64_t now = dapl_now_ns();

	if (!tcp->exit_deadline_ns) {
		tcp->exit_deadline_ns = now + linger_ns(tcp);
		if (rdmap_is_open(&tcp->stream))
			rdmap_exit(&tcp->stream);
	}
	/* The stream's output is closed, so nothing else sends what is still in the buffer. */
	tcp->full = false;
	tcp_end_output(tcp);
	if (!needs_process(tcp))
		return false;
	if (tcp_gauge_peer(&tcp->stream) == RDMAP_PEER_TAKES)
		tcp->exit_deadline_ns = now + linger_ns(tcp);
	if (now < tcp->exit_deadline_ns)
		return true;
	warn_of_undelivered_output(tcp);
	tcp->output_failed = true;
	return false;
}

/* Only the exiting thread can hold a lock for good, and it holds no more than one group's. */
static bool lock_for_exit(struct tcp_host *host, struct dapl_group *group)
{
	if (group == host->stuck_at_exit)
		return false;
	if (dapl_lock_within(&group->lock, SOFT_EXIT_LOCK_PATIENCE_NS))
		return true;
	host->stuck_at_exit = group;
	dapl_log(DAPL_LOG_WARN,
		 "exit was called during a DAT call, so some completed sends may not arrive");
	return false;
}

bool tcp_exit(void *opened)
{
	struct tcp_host *host = opened;
	bool waits = false;

	dapl_list_for_each (link, &host->answered) {
		struct tcp_conn *tcp = container_of(link, struct tcp_conn, host_link);
		struct soft_conn *conn = tcp->stream.conn;

		if (!conn) {
			waits |= dapl_timer_is_pending(&ia_of(tcp)->reactor, &tcp->linger) &&
				 needs_process(tcp);
			continue;
		}
		if (!lock_for_exit(host, soft_group_of(conn)))
			continue;
		waits |= exit_unreleased(tcp);
		soft_conn_unlock(conn);
	}
	return waits;
}
