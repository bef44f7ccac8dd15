/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells a stopped peer from a dead one. RoCE's ACKs come from the peer's process, so both are
 * silent.
 *
 * Each IA listens on a TCP port, with which its GUID ends, and closes whatever it accepts. A kernel
 * completes connections for a stopped process too. So a connection to that port that stays open,
 * with TCP's keepalives answered, shows that the process exists and is not running. No data is
 * sent.
 */
#include "dapl/soft/roce/host.h"

/* A host that dies while its process is stopped is noticed within half of the peer time-out. */
#define KEEPALIVES_PER_PEER_TIMEOUT 8
#define UNANSWERED_KEEPALIVES 3

static void on_event(struct dapl_watch *watch, uint32_t events)
{
	struct roce_path *path = container_of(watch, struct roce_path, liveness);
	struct dapl_ia *ia = path->host->ia;
	bool is_open = events == EPOLLOUT && !dapl_watch_set(&ia->reactor, watch, EPOLLRDHUP);

	if (!is_open)
		dapl_watch_close(&ia->reactor, watch);
	dapl_ia_lock(ia);
	path->peer_is_stopped = is_open;
	dapl_ia_unlock(ia);
}

static bool start_connecting(struct roce_path *path)
{
	struct dapl_ia *ia = path->host->ia;
	struct dapl_watch *watch = &path->liveness;
	int seconds = (int)dapl_max(dapl_setting_ns(ia, DAPL_SET_SOFT_PEER_TIMEOUT_MS) /
					    KEEPALIVES_PER_PEER_TIMEOUT / DAPL_NS_PER_S,
				    1);
	union dapl_address source, peer = path->peer;

	dapl_address_set_port(&peer, (uint16_t)path->key.process);
	watch->ready = on_event;
	return !roce_open_socket(path->host, SOCK_STREAM, &watch->fd, &source) &&
	       !dapl_socket_keep_alive(watch->fd, seconds, seconds, UNANSWERED_KEEPALIVES) &&
	       !dapl_socket_connect(watch->fd, &peer) &&
	       !dapl_watch_set(&ia->reactor, watch, EPOLLOUT | EPOLLRDHUP);
}

/* After a failure the peer's silence goes on counting, and its next time-out tries again. */
static void on_start(struct dapl_timer *timer)
{
	struct roce_path *path = container_of(timer, struct roce_path, liveness_start);
	struct dapl_ia *ia = path->host->ia;

	dapl_ia_unlock(ia);
	if (path->liveness.fd < 0 && !start_connecting(path))
		dapl_close_fd(&path->liveness.fd);
	dapl_ia_lock(ia);
}

/* Only the control thread may open a descriptor. */
void roce_liveness_check(struct roce_path *path)
{
	if (!path->key.peer_is_ours || path->peer_is_stopped)
		return;
	path->liveness_start.expired = on_start;
	dapl_timer_start(&path->host->ia->reactor, &path->liveness_start, 0);
}
