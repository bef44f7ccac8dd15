/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How a connection ends, on every link. A link reports the state of its peer, and the policy is:
 *
 * - Work that has succeeded is waited for, for as long as the peer lives.
 * - Work that has not succeeded is flushed. A graceful disconnect first lets it finish, unless the
 *   peer has no receive for it.
 */
#include "dapl/soft/core/engine.h"

/* A receiver that reposts as it goes runs out for a moment, which is no reason to flush sends. */
#define DRAIN_CHECK_NS (100 * DAPL_NS_PER_MS)
/* With nothing at stake, the end of a connection gets this long to reach the peer cleanly. */
#define CLEAN_END_NS (500 * DAPL_NS_PER_MS)

static void check_drain(struct dapl_timer *timer)
{
	struct soft_conn *conn = container_of(timer, struct soft_conn, drain_check);
	struct soft_peer_state before = conn->last_peer_state, peer;

	if (conn->dat->state != DAPL_CONN_DRAINING)
		return;
	peer = conn->last_peer_state = conn->link->peer_state(conn);
	if (before.lacks_receive && peer.lacks_receive &&
	    peer.requests_completed == before.requests_completed)
		dapl_conn_drained(conn->dat);
	else
		dapl_group_timer_start(soft_group_of(conn), timer, DRAIN_CHECK_NS);
}

void soft_drain(struct dapl_conn *dat)
{
	struct soft_conn *conn = dat->impl;

	conn->last_peer_state = conn->link->peer_state(conn);
	conn->drain_check.expired = check_drain;
	dapl_group_timer_start(soft_group_of(conn), &conn->drain_check, DRAIN_CHECK_NS);
	conn->link->transmit(conn);
}

void soft_shutdown(struct dapl_conn *dat)
{
	struct soft_conn *conn = dat->impl;

	soft_conn_lock(conn);
	conn->last_peer_state = conn->link->peer_state(conn);
	conn->link->shutdown(conn);
	soft_conn_unlock(conn);
}

/* The peer's successes count as ours do, so the time-out also waits while its data arrives. */
DAT_EVENT_NUMBER soft_shutdown_expired(struct dapl_conn *dat)
{
	struct soft_conn *conn = dat->impl;
	uint32_t input_before = conn->last_peer_state.input;
	struct soft_peer_state peer = conn->last_peer_state = conn->link->peer_state(conn);

	return peer.lacks_successes || peer.lacks_end || peer.must_reply ||
			       peer.input != input_before
		       ? 0
		       : DAT_CONNECTION_EVENT_DISCONNECTED;
}

bool soft_must_linger(struct soft_peer_state peer, uint64_t waited_ns)
{
	return peer.lacks_successes || (peer.lacks_end && waited_ns < CLEAN_END_NS);
}

/* Only the exiting thread can hold a lock for good, and it holds no more than one group's. */
static bool lock_for_exit(struct soft_engine *engine, struct dapl_group *group)
{
	if (group == engine->stuck_at_exit)
		return false;
	if (dapl_lock_within(&group->lock, DAPL_EXIT_LOCK_PATIENCE_NS))
		return true;
	engine->stuck_at_exit = group;
	dapl_log(DAPL_LOG_WARN,
		 "exit was called during a DAT call, so some completed sends may not arrive");
	return false;
}

bool soft_exit(struct dapl_ia *ia, uint64_t waited_ns)
{
	struct soft_engine *engine = soft_engine_of(ia);
	bool waits = false;

	dapl_list_for_each (link, &engine->conns) {
		struct soft_conn *conn = container_of(link, struct soft_conn, engine_link);

		/* Taking the lock also lets another thread acknowledge what it has just placed. */
		if (!conn->lane || !conn->wire || !lock_for_exit(engine, soft_group_of(conn)))
			continue;
		if (!ia->exit.has_begun && conn->link->exit_conn)
			conn->link->exit_conn(conn);
		waits |= soft_must_linger(conn->link->peer_state(conn), waited_ns);
		soft_conn_unlock(conn);
	}
	return engine->links[SOFT_NETWORK]->exit(engine->hosts[SOFT_NETWORK], waited_ns) || waits;
}
