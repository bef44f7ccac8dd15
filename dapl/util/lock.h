/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The lock of the data path.
 *
 * A pthread mutex does not serve here. Its release is a full fence, which stalls a post until the
 * peer has given up the ring's cache line, and it lets a polling thread starve the others.
 *
 * Each change of hands moves all that the lock guards to another cache. So a waiter first lets a
 * thread that keeps retaking the lock carry on for a short time, and only then demands its turn.
 */
#ifndef DAPL_UTIL_LOCK_H
#define DAPL_UTIL_LOCK_H

#include <pthread.h>

#include "dapl/util/base.h"

enum {
	DAPL_LOCK_HELD = 1,
	/* Set by a waiter, and overwritten by the next lock or unlock, which thereby shows. */
	DAPL_LOCK_UNCHANGED = 2,
};

/* All zeros is an unlocked lock. */
struct dapl_lock {
	atomic_uint state;
	atomic_uint demands;  /* waiters that a new arrival must not overtake */
	atomic_uint sleepers; /* those of them that are asleep */
	atomic_uint waiters;  /* all of them, whether or not they demand it yet */
	atomic_int last_cpu;  /* where the last thread that had to wait for it ran */
#ifndef NDEBUG
	_Atomic pthread_t owner;
#endif
};

void dapl_lock_contended(struct dapl_lock *lock);
/* False if the lock could not be had in this time. */
bool dapl_lock_within(struct dapl_lock *lock, uint64_t limit_ns);
void dapl_lock_wake(struct dapl_lock *lock);
/* Unlocks, and gives a waiter the time to take it. For a holder that has nothing urgent to do. */
void dapl_lock_hand_over(struct dapl_lock *lock);

#ifdef NDEBUG
#define dapl_lock_set_owner(lock, thread) ((void)0)
#else
#define dapl_lock_set_owner(lock, thread) \
	atomic_store_explicit(&(lock)->owner, (thread), memory_order_relaxed)
#endif

/* Asserts that the calling thread is the one that holds the lock. */
#define dapl_assert_locked(lock)                                                         \
	assert(pthread_equal(atomic_load_explicit(&(lock)->owner, memory_order_relaxed), \
			     pthread_self()))

DAPL_INLINE bool dapl_lock_is_wanted(struct dapl_lock *lock)
{
	return atomic_load_explicit(&lock->waiters, memory_order_relaxed) != 0;
}

/* Takes the lock if it is free, even ahead of a waiter that has demanded it. */
DAPL_INLINE bool dapl_lock_take(struct dapl_lock *lock)
{
	if (unlikely(atomic_exchange_explicit(&lock->state, DAPL_LOCK_HELD, memory_order_acquire) &
		     DAPL_LOCK_HELD))
		return false;
	dapl_lock_set_owner(lock, pthread_self());
	return true;
}

DAPL_INLINE bool dapl_try_lock(struct dapl_lock *lock)
{
	return likely(!atomic_load_explicit(&lock->demands, memory_order_relaxed)) &&
	       dapl_lock_take(lock);
}

DAPL_INLINE void dapl_lock(struct dapl_lock *lock)
{
	if (!dapl_try_lock(lock))
		dapl_lock_contended(lock);
}

/* Wakes nobody, so it is for a thread that is about to take the lock again. */
DAPL_INLINE void dapl_unlock_quietly(struct dapl_lock *lock)
{
	dapl_assert_locked(lock);
	dapl_lock_set_owner(lock, 0);
	atomic_store_explicit(&lock->state, 0, memory_order_release);
}

DAPL_INLINE void dapl_unlock(struct dapl_lock *lock)
{
	dapl_unlock_quietly(lock);
	if (unlikely(atomic_load_explicit(&lock->sleepers, memory_order_relaxed)))
		dapl_lock_wake(lock);
}

#endif
