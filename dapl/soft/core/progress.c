/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The hand-over between a caller who polls and the progress thread.
 *
 * Steady polling earns a lease, under which the links wake nobody. A timer, the tick, takes the
 * lease back from a caller who has stopped polling, and a caller about to sleep gives it back.
 */
#include "dapl/soft/core/progress.h"

#include <errno.h>
#include <stdlib.h>

#define STREAK_FOR_LEASE 16
/* The longest gap between polls that still counts as busy polling. It allows for a yield. */
#define STREAK_GAP_NS (50 * DAPL_NS_PER_US)
/* Ticks grow rarer while the polling lasts, as each takes the core from the caller for a moment. */
#define FIRST_TICK_NS DAPL_NS_PER_MS
#define LONGEST_TICK_NS (4 * DAPL_NS_PER_MS)
/*
 * A caller who stops polling to watch its memory waits up to two ticks for a peer's write. So that
 * this does not happen in every round of a loop, a lease that ends at once starts a backoff.
 */
#define BACKOFF_NS (100 * DAPL_NS_PER_MS)

/*
 * The first posts of a burst go at once. Later ones wait for the poll that ends it, or for the
 * backstop; so a caller who is not known to poll has to show a longer burst first.
 */
#define BURST_GAP_NS (2 * DAPL_NS_PER_US)
#define BURST_START_WITH_LEASE 3
#define BURST_START_WITHOUT_LEASE 6
/*
 * The backstop wakes the progress thread even if it was not needed, which takes a core from a
 * caller. So it grows with each burst that did without it, by a fraction of the time since the
 * burst before. A caller who comes to need it then loses at most that fraction of its time.
 */
#define SHORTEST_BACKSTOP_NS (200 * DAPL_NS_PER_US)
#define LONGEST_BACKSTOP_NS (2 * DAPL_NS_PER_MS)
#define BACKSTOP_GROWTH_DIVISOR 16

static struct soft_lane *next_lane(const struct soft_lane *lane)
{
	return container_of(lane->ring.next, struct soft_lane, ring);
}

static struct soft_lane *first_lane(const struct dapl_group *group)
{
	return group->impl;
}

static void set_lease(struct soft_lane *lane, bool leased)
{
	lane->leased = leased;
	lane->streak = 0;
	for (size_t i = 0; i < SOFT_MAX_LINKS; i++)
		if (lane->pollers[i])
			lane->pollers[i]->link->lease_changed(lane->pollers[i]);
}

static void start_tick(struct soft_lane *lane, uint64_t delay_ns)
{
	lane->tick_ns = dapl_min(delay_ns, LONGEST_TICK_NS);
	lane->polls_at_tick = lane->polls;
	dapl_group_timer_start(lane->group, &lane->tick, lane->tick_ns);
}

static void end_bursts(struct soft_lane *lane)
{
	struct dapl_list *link;

	dapl_group_timer_stop(lane->group, &lane->burst_backstop);
	while ((link = dapl_list_pop(&lane->bursting))) {
		struct soft_conn *conn = container_of(link, struct soft_conn, burst.link);

		conn->burst.is_held = false;
		conn->link->transmit(conn);
	}
}

static void end_lease(struct soft_lane *lane)
{
	dapl_group_timer_stop(lane->group, &lane->tick);
	set_lease(lane, false);
	end_bursts(lane);
}

static void on_tick(struct dapl_timer *tick)
{
	struct soft_lane *lane = container_of(tick, struct soft_lane, tick);

	if (lane->polls != lane->polls_at_tick) {
		start_tick(lane, 2 * lane->tick_ns);
		return;
	}
	if (lane->tick_ns < LONGEST_TICK_NS) {
		bool was_used = lane->polls - lane->polls_at_lease >= STREAK_FOR_LEASE;

		lane->backoff = was_used ? SOFT_BACKOFF_WRITES : SOFT_BACKOFF_ALL_POSTS;
		lane->backoff_end_ns = dapl_now_ns() + BACKOFF_NS;
	}
	end_lease(lane);
}

static void on_burst_backstop(struct dapl_timer *backstop)
{
	struct soft_lane *lane = container_of(backstop, struct soft_lane, burst_backstop);

	lane->backstop_growth_ns = 0;
	end_bursts(lane);
}

/* While posts are held, the backstop bounds their delay, so they need not read the clock. */
static bool burst_has_paused(const struct soft_burst *burst)
{
	return !burst->is_held && dapl_now_ns() - burst->last_post_ns > BURST_GAP_NS;
}

/* A post that goes at once takes the held ones with it, so they need no backstop. */
static void stop_holding(struct soft_conn *conn)
{
	struct soft_lane *lane = conn->lane;

	if (dapl_list_empty(&conn->burst.link))
		return;
	conn->burst.is_held = false;
	dapl_list_remove(&conn->burst.link);
	if (dapl_list_empty(&lane->bursting))
		dapl_group_timer_stop(lane->group, &lane->burst_backstop);
}

void soft_transmit_now(struct soft_conn *conn)
{
	stop_holding(conn);
	conn->link->transmit(conn);
}

static void await_poll(struct soft_conn *conn)
{
	first_lane(conn->lane->group)->others_are_armed = false;
	if (dapl_list_empty(&conn->burst.link))
		dapl_list_append(&conn->lane->bursting, &conn->burst.link);
}

static void start_backstop(struct soft_lane *lane)
{
	uint64_t now = dapl_now_ns();
	uint64_t delay_ns = SHORTEST_BACKSTOP_NS + lane->backstop_growth_ns;

	dapl_group_timer_start(lane->group, &lane->burst_backstop,
			       dapl_min(delay_ns, LONGEST_BACKSTOP_NS));
	lane->backstop_growth_ns += dapl_min(now - lane->last_backstop_ns, LONGEST_BACKSTOP_NS) /
				    BACKSTOP_GROWTH_DIVISOR;
	lane->last_backstop_ns = now;
}

void soft_defer_transmit(struct soft_conn *conn)
{
	if (!dapl_timer_is_running(&conn->lane->burst_backstop))
		start_backstop(conn->lane);
	await_poll(conn);
}

void soft_defer_status(struct soft_conn *conn)
{
	if (conn->lane->leased)
		await_poll(conn);
	else
		soft_defer_transmit(conn);
}

bool soft_hold_burst(struct soft_conn *conn, bool may_hold)
{
	struct soft_burst *burst = &conn->burst;
	struct soft_lane *lane = conn->lane;

	if (burst->polls != lane->polls || burst_has_paused(burst)) {
		burst->first_held = !lane->leased		      ? BURST_START_WITHOUT_LEASE
				    : burst->length < SOFT_LONG_BURST ? BURST_START_WITH_LEASE
								      : 1;
		burst->length = 0;
	}
	burst->polls = lane->polls;
	if (++burst->length < burst->first_held || burst->length % SOFT_LONGEST_HOLD == 0 ||
	    !may_hold) {
		stop_holding(conn);
		return false;
	}
	if (!burst->is_held)
		soft_defer_transmit(conn);
	burst->is_held = true;
	return true;
}

/* While a link has traffic, an idle one after it is seldom polled. */
DAPL_INLINE void poll_links(struct soft_lane *lane)
{
	bool is_busy = false;

#pragma GCC unroll 2
	for (size_t i = 0; i < SOFT_MAX_LINKS; i++) {
		struct soft_poller *poller = lane->pollers[i];

		if (!poller || (!soft_poll_is_due(lane, ++poller->idle_polls) && is_busy))
			continue;
		poller->poll(poller);
		is_busy = !poller->idle_polls;
	}
}

static bool awaits_write(struct soft_lane *lane)
{
	dapl_list_for_each (link, &lane->writers) {
		if (container_of(link, struct soft_conn, writer_link)->dat->ep->requests.head)
			return true;
		dapl_list_remove(link);
	}
	return false;
}

static DAPL_NOINLINE void poll_without_lease(struct soft_lane *lane)
{
	if (dapl_now_ns() - lane->last_poll_ns > STREAK_GAP_NS ||
	    (lane->backoff && awaits_write(lane)))
		lane->streak = 0;
	if (++lane->streak == STREAK_FOR_LEASE) {
		lane->polls_at_lease = lane->polls;
		dapl_group_note_lease(lane->group);
		set_lease(lane, true);
		start_tick(lane, FIRST_TICK_NS);
	}
	poll_links(lane);
	lane->last_poll_ns = dapl_now_ns();
	if (lane->last_poll_ns > lane->backoff_end_ns)
		lane->backoff = SOFT_NO_BACKOFF;
}

DAPL_INLINE void poll_lane(struct soft_lane *lane)
{
	lane->polls++;
	if (unlikely(!dapl_list_empty(&lane->bursting)))
		end_bursts(lane);
	if (likely(lane->leased))
		poll_links(lane);
	else
		poll_without_lease(lane);
}

/* The other lanes take turns, so that a poll costs no more with many of them than with two. */
static DAPL_NOINLINE void poll_another_lane(struct soft_lane *first)
{
	struct soft_lane *lane = next_lane(first->polled_last ? first->polled_last : first);

	first->polled_last = lane == first ? next_lane(lane) : lane;
	first->others_are_armed = false;
	poll_lane(first->polled_last);
}

void soft_poll(struct dapl_group *group)
{
	struct soft_lane *lane = first_lane(group);

	dapl_assert_group_locked(group);
	if (unlikely(!lane))
		return;
	if (unlikely(!dapl_list_empty(&lane->ring)))
		poll_another_lane(lane);
	poll_lane(lane);
}

static void arm_lane(struct soft_lane *lane)
{
	lane->streak = 0;
	end_bursts(lane);
	if (lane->leased)
		end_lease(lane);
}

/* The other lanes are visited only if one of them has been used since the last call. */
void soft_end_leases(struct dapl_group *group)
{
	struct soft_lane *first = first_lane(group);

	dapl_assert_group_locked(group);
	if (!first)
		return;
	arm_lane(first);
	if (first->others_are_armed)
		return;
	first->others_are_armed = true;
	for (struct soft_lane *lane = next_lane(first); lane != first; lane = next_lane(lane))
		arm_lane(lane);
}

/* Data lock. */
static void remove_lane(struct soft_lane *lane)
{
	struct dapl_group *group = lane->group;

	if (group->impl == lane)
		group->impl = dapl_list_empty(&lane->ring) ? NULL : next_lane(lane);
	dapl_list_remove(&lane->ring);
	if (group->impl) {
		first_lane(group)->polled_last = NULL;
		first_lane(group)->others_are_armed = false;
	}
}

/* Data lock. */
static void add_lane(struct dapl_group *group, struct soft_lane *lane)
{
	lane->group = group;
	if (group->impl)
		dapl_list_append(&first_lane(group)->ring, &lane->ring);
	else
		group->impl = lane;
	first_lane(group)->others_are_armed = false;
}

void soft_merge_groups(struct dapl_group *from, struct dapl_group *to)
{
	struct soft_lane *lane;

	while ((lane = from->impl)) {
		remove_lane(lane);
		add_lane(to, lane);
	}
}

static struct soft_lane *create_lane(struct dapl_group *group)
{
	struct soft_lane *lane = dapl_allocate_apart(sizeof(*lane));

	if (!lane)
		return NULL;
	lane->tick.expired = on_tick;
	lane->burst_backstop.expired = on_burst_backstop;
	dapl_list_init(&lane->writers);
	dapl_list_init(&lane->bursting);
	dapl_list_init(&lane->ring);
	dapl_group_lock(group);
	add_lane(group, lane);
	dapl_group_unlock(group);
	return lane;
}

static void destroy_lane_if_unused(struct soft_lane *lane)
{
	struct dapl_group *group = lane->group;

	for (size_t i = 0; i < SOFT_MAX_LINKS; i++)
		if (lane->pollers[i])
			return;
	dapl_group_lock(group);
	dapl_group_timer_stop(group, &lane->tick);
	dapl_group_timer_stop(group, &lane->burst_backstop);
	remove_lane(lane);
	dapl_group_unlock(group);
	free(lane);
}

int soft_join_lane(struct soft_conn *conn)
{
	unsigned int index = soft_reach_of(conn->link);
	struct dapl_group *group = soft_group_of(conn);
	struct soft_lane *lane = group->impl ? group->impl : create_lane(group);
	struct soft_poller *poller;
	int error;

	if (!lane)
		return ENOMEM;
	poller = lane->pollers[index];
	error = conn->link->add_conn(conn->engine->hosts[index], &poller);
	if (error) {
		destroy_lane_if_unused(lane);
		return error;
	}
	if (!poller->conn_count++) {
		poller->lane = lane;
		poller->link = conn->link;
		dapl_group_lock(lane->group);
		lane->pollers[index] = poller;
		conn->link->lease_changed(poller);
		dapl_group_unlock(lane->group);
	}
	conn->lane = lane;
	conn->poller = poller;
	return 0;
}

void soft_leave_lane(struct soft_conn *conn)
{
	struct soft_poller *poller = conn->poller;
	struct soft_lane *lane = conn->lane;

	conn->poller = NULL;
	conn->lane = NULL;
	if (!poller || --poller->conn_count)
		return;
	dapl_group_lock(lane->group);
	lane->pollers[soft_reach_of(conn->link)] = NULL;
	dapl_group_unlock(lane->group);
	conn->link->destroy_poller(poller);
	destroy_lane_if_unused(lane);
}
