/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who moves a connection's data: a caller who polls, or else the progress thread.
 *
 * The connections of a group form a lane, which a poll of any of the group's EVDs serves. When two
 * groups that both have connections merge, their lanes stay apart under the one lock, so that a
 * merge cannot fail and no link has to know of it. Data lock, unless it says otherwise.
 */
#ifndef DAPL_SOFT_CORE_PROGRESS_H
#define DAPL_SOFT_CORE_PROGRESS_H

#include "dapl/soft/core/engine.h"
#include "dapl/soft/core/requests.h"

/* One link's connections in a lane. It is the first member of a structure of the link's. */
struct soft_poller {
	void (*poll)(struct soft_poller *poller);
	unsigned int idle_polls; /* the link zeroes it whenever it has traffic */
	/* The core sets the rest. */
	struct soft_lane *lane;
	const struct soft_link *link;
	unsigned int conn_count; /* control lock */
};

/* What ends a streak of polls, besides a pause or the post of an RDMA write. */
enum soft_backoff {
	SOFT_NO_BACKOFF,
	SOFT_BACKOFF_WRITES,	/* waiting for a write's completion */
	SOFT_BACKOFF_ALL_POSTS, /* that, and any post */
};

/* A group's impl is the first of a ring of these. */
struct soft_lane {
	/* Both locks. */
	struct dapl_group *group;
	struct soft_poller *pollers[SOFT_MAX_LINKS]; /* as the engine's links; NULL if unused */
	struct dapl_list ring;

	struct soft_lane *polled_last; /* of the first lane: which other one had the last turn */
	bool others_are_armed;	       /* of the first lane: none has polled or held a post since */

	/* While a caller holds the lease, the links do not wake the progress thread. */
	bool leased;
	uint32_t polls, polls_at_tick, polls_at_lease;
	uint32_t streak; /* polls in close succession; soft_note_post says which posts end it */
	uint64_t last_poll_ns, tick_ns;
	struct dapl_timer tick;

	/* After a lease that the caller left soon, the next is harder to earn for a while. */
	enum soft_backoff backoff;
	uint64_t backoff_end_ns;
	struct dapl_list writers; /* meanwhile: connections whose write has yet to complete */

	/* Connections whose link holds posts back, to send them together. */
	struct dapl_list bursting;
	struct dapl_timer burst_backstop;
	uint64_t backstop_growth_ns; /* since it last expired */
	uint64_t last_backstop_ns;   /* when it was last started */
};

/* Control. Puts a connection that has a link and an endpoint in a lane. 0 or an errno value. */
int soft_join_lane(struct soft_conn *conn);
/* Control. Harmless if it is in none. */
void soft_leave_lane(struct soft_conn *conn);

/* The transport's operations. */
void soft_poll(struct dapl_group *group);
void soft_end_leases(struct dapl_group *group);
void soft_merge_groups(struct dapl_group *from, struct dapl_group *to);

#define SOFT_IDLE_POLLS_TO_SKIP 256
#define SOFT_POLLS_PER_IDLE_READ 16

/*
 * What has been idle for many polls is seldom read, so that it does not slow what is busy. The
 * first polls after each tick read everything, as a caller who computes between polls makes only
 * those.
 */
DAPL_INLINE bool soft_poll_is_due(const struct soft_lane *lane, unsigned int idle_polls)
{
	return idle_polls <= SOFT_IDLE_POLLS_TO_SKIP ||
	       idle_polls % SOFT_POLLS_PER_IDLE_READ == 0 ||
	       lane->polls - lane->polls_at_tick <= SOFT_POLLS_PER_IDLE_READ;
}

/*
 * A program that posts writes is likely to watch its memory for the answer, so its few polls
 * between posts must not add up to a lease. One that posts sends waits by polling, though only once
 * or twice a message if its peer shares its core.
 */
DAPL_INLINE void soft_note_post(struct soft_conn *conn, const struct dapl_work *work)
{
	struct soft_lane *lane = conn->lane;
	bool is_write = work->op == DAPL_OP_WRITE;

	if (likely(lane->leased))
		return;
	if (is_write || lane->backoff == SOFT_BACKOFF_ALL_POSTS)
		lane->streak = 0;
	if (is_write && lane->backoff && soft_is_reported(work) &&
	    dapl_list_empty(&conn->writer_link))
		dapl_list_append(&lane->writers, &conn->writer_link);
}

/*
 * Has the link's transmit called at the next poll or arm, or by a timer. A later post for which
 * soft_hold_burst returns false cancels that, as it transmits anyway.
 */
void soft_defer_transmit(struct soft_conn *conn);
/* The same for credits and acknowledgements. Like input, they need no timer under the lease. */
void soft_defer_status(struct soft_conn *conn);
/* Calls it now instead. */
void soft_transmit_now(struct soft_conn *conn);

/* After a burst of this length another is likely, and under the lease it is held from the start. */
#define SOFT_LONG_BURST 16
/* So many posts share a system call at most. */
#define SOFT_LONGEST_HOLD 64

/*
 * For a link whose posts gain from sharing a system call. Counts a post, and returns true if it is
 * far enough into a burst to be held back. Then the link's transmit is called at the next poll, or
 * soon after. soft_end_post follows any post that has made a system call.
 */
bool soft_hold_burst(struct soft_conn *conn, bool may_hold);

/* The same with no call, for a post that joins held ones. After false nothing has happened. */
DAPL_INLINE bool soft_extend_hold(struct soft_conn *conn)
{
	struct soft_burst *burst = &conn->burst;

	if (!burst->is_held || unlikely((burst->length + 1) % SOFT_LONGEST_HOLD == 0))
		return false;
	burst->length++;
	return true;
}

DAPL_INLINE void soft_end_post(struct soft_conn *conn)
{
	conn->burst.last_post_ns = dapl_now_ns();
}

/* For a link: this turn has copied so much that a waiter should check its time-out. */
DAPL_INLINE void soft_note_long_turn(const struct soft_conn *conn)
{
	conn->lane->group->moved_data = true;
}

#endif
