/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Closing a TCP connection without losing output.
 *
 * Once a socket is closed, any input resets the connection and discards what the peer has not
 * acknowledged. So the socket stays open, and is read, for as long as core/ending.c asks.
 */
#include <stdlib.h>

#include "dapl/soft/iwarp/socket.h"

/* No event reports an acknowledgement, so a timer checks for it, more rarely as time passes. */
#define SHORTEST_CHECK_NS DAPL_NS_PER_MS
#define LONGEST_CHECK_NS (100 * DAPL_NS_PER_MS)

static void free_wire(struct tcp_conn *tcp)
{
	dapl_timer_stop(&tcp_ia_of(tcp)->reactor, &tcp->linger);
	dapl_list_remove(&tcp->host_link);
	dapl_watch_close(&tcp_ia_of(tcp)->reactor, &tcp->socket);
	tls_session_destroy(tcp->tls);
	dapl_unmap(tcp->buffers, sizeof(*tcp->buffers));
	free(tcp);
}

static void linger_or_free(struct tcp_conn *tcp)
{
	struct dapl_reactor *reactor = &tcp_ia_of(tcp)->reactor;
	uint64_t waited_ns = dapl_now_ns() - tcp->released_ns;
	bool is_sound = tcp->input_ended || tcp_discard_input(tcp);
	uint32_t events;

	tcp->full = false;
	if (is_sound)
		tcp_end_output(tcp);
	if (!is_sound || !soft_must_linger(tcp_output_state(tcp), waited_ns)) {
		free_wire(tcp);
		return;
	}
	dapl_timer_start(reactor, &tcp->linger,
			 dapl_min(SHORTEST_CHECK_NS + waited_ns / 2, LONGEST_CHECK_NS));
	/* A socket that is shut both ways is always ready, so only the timer watches it. */
	events = (tcp->input_ended ? 0 : EPOLLIN) | (tcp->output_ended ? 0 : EPOLLOUT);
	if (!events || dapl_watch_set(reactor, &tcp->socket, events))
		dapl_watch_remove(reactor, &tcp->socket);
}

static void on_lingering_socket(struct dapl_watch *watch, uint32_t events DAPL_UNUSED)
{
	linger_or_free(container_of(watch, struct tcp_conn, socket));
}

static void on_linger_timer(struct dapl_timer *timer)
{
	struct tcp_conn *tcp = container_of(timer, struct tcp_conn, linger);
	struct dapl_ia *ia = tcp_ia_of(tcp);

	dapl_ia_unlock(ia);
	linger_or_free(tcp);
	dapl_ia_lock(ia);
}

void tcp_release(struct soft_conn *conn)
{
	struct tcp_conn *tcp = conn->wire;

	if (tcp->stage == TCP_ANSWERED)
		dapl_reactor_quiesce(&tcp_ia_of(tcp)->progress);
	rdmap_release(&tcp->stream);
	if (tcp->stage != TCP_ANSWERED) {
		free_wire(tcp);
		return;
	}
	tcp->socket.ready = on_lingering_socket;
	tcp->linger.expired = on_linger_timer;
	tcp->released_ns = dapl_now_ns();
	dapl_list_append(&tcp->host->lingering, &tcp->host_link);
	linger_or_free(tcp);
}

bool tcp_exit(void *opened, uint64_t waited_ns)
{
	struct tcp_host *host = opened;

	dapl_list_for_each (link, &host->lingering)
		if (soft_must_linger(
			    tcp_output_state(container_of(link, struct tcp_conn, host_link)),
			    waited_ns))
			return true;
	return false;
}
