/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The locks of an IA.
 *
 * Endpoints, EVDs, SRQs and CNOs that are linked by sharing form a group, and each group has a
 * data lock of its own. So threads that share no queue of transfers share no lock. Groups merge
 * when an object links them, and never split. A connection EVD links nothing: if it serves several
 * groups it is in the root group, whose lock each of them can add to its own.
 *
 * The IA's own lock is the data lock of its root group. It guards what belongs to the IA as a
 * whole: the lists of objects, the tables of keys, zones and LMRs, and the asynchronous EVD. With a
 * transport that does not split its locks, every object is in the root group.
 *
 * The order is: control lock, the progress thread's turn lock, a group's lock, the IA's lock. Only
 * the holder of the control lock takes two groups' locks. docs/architecture.md has the whole table.
 */
#ifndef DAPL_COMMON_GROUP_H
#define DAPL_COMMON_GROUP_H

#include <pthread.h>

#include "dapl/util/list.h"
#include "dapl/util/lock.h"
#include "dapl/util/timer.h"

#define DAPL_CACHED_KEYS 64

/*
 * Its memory is never freed, so a thread may lock a group first and find out afterwards whether its
 * object is still a member. Its own lock guards it, unless a member says otherwise.
 */
struct dapl_group {
	/* Processors fetch cache lines in pairs. */
	_Alignas(2 * DAPL_CACHE_LINE) struct dapl_lock lock;
	unsigned int empty_polls;
	bool has_sleeper;	  /* a hint: a waiter has gone to sleep, and none has woken since */
	bool moved_data;	  /* set by a transport's poll that may have taken long */
	bool should_yield;	  /* a poll has found that a peer is waiting for this core */
	struct dapl_locks *locks; /* fixed */
	void *impl;		  /* the transport's; changes under the control lock too */
	/* Advances whenever an LMR that the group may have used is freed. */
	uint64_t lmr_epoch;

	struct dapl_timer_heap timers;
	uint64_t alarm_ns;	 /* when the alarm is due, or 0 */
	struct dapl_timer alarm; /* stands for all the timers on the progress thread */

	/* Recent entries of the IA's tables, which spare the data path the IA's lock. */
	struct dapl_lmr *lmrs[DAPL_CACHED_KEYS];
	struct dapl_region *regions[DAPL_CACHED_KEYS];

	/* No lock. The thread that last earned a lease here, while the group is in that list. */
	_Atomic pthread_t lease_holder;
	struct dapl_group *next_leased; /* the IA's lock: in ia->leased_groups */
	struct dapl_timer lease_return; /* on the progress thread */

	struct dapl_group *next; /* fixed: in locks->groups */
	/* Control lock. */
	struct dapl_list members;
	unsigned int member_count;
	struct dapl_group *next_spare;
};

/* Never freed either: when an IA is closed, a later one inherits them. */
struct dapl_locks {
	struct dapl_group root;
	_Atomic(struct dapl_group *) groups; /* every other group, whether in use or spare */
	_Atomic uint64_t lmr_epoch;	     /* the latest of any group */

	_Alignas(DAPL_CACHE_LINE) pthread_mutex_t control; /* guards the rest */
	struct dapl_ia *ia;
	struct dapl_group *spare_groups;
	int cancel_state; /* of the holder, to restore */
};

DAPL_INLINE void dapl_group_lock(struct dapl_group *group)
{
	dapl_lock(&group->lock);
}

DAPL_INLINE void dapl_group_unlock(struct dapl_group *group)
{
	dapl_unlock(&group->lock);
}

/* Locks the group that a pointer names, where a merge may change the pointer meanwhile. */
DAPL_INLINE struct dapl_group *dapl_group_lock_current(_Atomic(struct dapl_group *) *pointer)
{
	for (;;) {
		struct dapl_group *group = atomic_load_explicit(pointer, memory_order_acquire);

		dapl_group_lock(group);
		if (likely(group == atomic_load_explicit(pointer, memory_order_relaxed)))
			return group;
		dapl_group_unlock(group);
	}
}

#define dapl_assert_group_locked(group) dapl_assert_locked(&(group)->lock)

/* Adds the IA's lock to the group's, unless they are the same. */
static inline void dapl_ia_lock_within(struct dapl_group *group)
{
	dapl_assert_group_locked(group);
	if (group != &group->locks->root)
		dapl_group_lock(&group->locks->root);
}

static inline void dapl_ia_unlock_within(struct dapl_group *group)
{
	if (group != &group->locks->root)
		dapl_group_unlock(&group->locks->root);
}

/*
 * A timer of the data path, under the group's lock. The progress thread calls expired with that
 * lock, which expired must not release. When groups merge, their running timers go along.
 */
void dapl_group_timer_start(struct dapl_group *group, struct dapl_timer *timer, uint64_t delay_ns);

static inline void dapl_group_timer_stop(struct dapl_group *group, struct dapl_timer *timer)
{
	dapl_assert_group_locked(group);
	dapl_timer_heap_remove(&group->timers, timer);
}

/*
 * Under the group's lock. The transport has begun to rely on this thread's polls. If the thread
 * goes to sleep in the root group, as on a shared connection EVD, its end_lease is called soon.
 */
void dapl_group_note_lease(struct dapl_group *group);

#endif
