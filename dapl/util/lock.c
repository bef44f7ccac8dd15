/* SPDX-License-Identifier: BSD-2-Clause */
/* The contended paths of the data path's lock. */
#include "dapl/util/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

/* How long a waiter lets a busy thread keep retaking the lock. */
#define TIME_SLICE_NS (50 * DAPL_NS_PER_US)
/* Time in long holds, which are system calls, is not counted, up to this total. */
#define LONGEST_SLICE_NS (500 * DAPL_NS_PER_US)
/* A hold longer than this is a large copy, or its thread has been preempted. */
#define LONGEST_HOLD_NS (100 * DAPL_NS_PER_US)
/* Meanwhile it checks on the lock at growing intervals, as each check costs the holder a cache
 * miss. */
#define FIRST_CHECK_NS 250
#define LONGEST_CHECK_NS (2 * DAPL_NS_PER_US)
/* A thread that is running has acted within this time. After it, others get the processor. */
#define SPIN_NS (LONGEST_CHECK_NS + DAPL_NS_PER_US)

/* The release has no fence, so it can miss a thread that is just falling asleep. */
static const struct timespec missed_wake_backstop = { .tv_nsec = 1000000 };

static bool is_held(struct dapl_lock *lock)
{
	return atomic_load_explicit(&lock->state, memory_order_relaxed) & DAPL_LOCK_HELD;
}

static bool take_if_free(struct dapl_lock *lock)
{
	return !is_held(lock) && dapl_lock_take(lock);
}

/* One turn of a spin loop. False once the deadline has passed. */
static bool spin_until(uint64_t deadline_ns)
{
	dapl_cpu_relax();
	return dapl_now_ns() < deadline_ns;
}

/* Waits for one of those counted to take the free lock. False if none did, as none was running. */
static bool let_waiter_in(struct dapl_lock *lock, const atomic_uint *count)
{
	uint64_t deadline_ns = dapl_now_ns() + SPIN_NS;

	while (atomic_load_explicit(count, memory_order_relaxed) && !is_held(lock)) {
		if (!spin_until(deadline_ns)) {
			sched_yield();
			return false;
		}
	}
	return true;
}

/* False if this hold of the lock goes on for too long. */
static bool wait_for_release(struct dapl_lock *lock)
{
	uint64_t deadline_ns = dapl_now_ns() + LONGEST_HOLD_NS;

	while (atomic_load_explicit(&lock->state, memory_order_relaxed) ==
	       (DAPL_LOCK_HELD | DAPL_LOCK_UNCHANGED))
		if (!spin_until(deadline_ns))
			return false;
	return true;
}

/* Returns when the lock has stayed free between two checks, or the holder's slice is over. */
static void wait_while_busy(struct dapl_lock *lock)
{
	uint64_t start_ns = dapl_now_ns(), pause_ns = FIRST_CHECK_NS, paused_ns = 0;

	for (uint64_t now = start_ns;
	     paused_ns < TIME_SLICE_NS && now - start_ns < LONGEST_SLICE_NS; now = dapl_now_ns()) {
		unsigned int state = atomic_fetch_or(&lock->state, DAPL_LOCK_UNCHANGED);

		if (state == DAPL_LOCK_UNCHANGED)
			return;
		if (state & DAPL_LOCK_UNCHANGED) {
			if (!wait_for_release(lock))
				return;
			pause_ns = FIRST_CHECK_NS;
			continue;
		}
		while (spin_until(now + pause_ns))
			;
		paused_ns += pause_ns;
		pause_ns = dapl_min(2 * pause_ns, LONGEST_CHECK_NS);
	}
}

static void demand(struct dapl_lock *lock)
{
	uint64_t deadline_ns = dapl_now_ns() + SPIN_NS;

	atomic_fetch_add(&lock->demands, 1);
	while (!take_if_free(lock)) {
		if (spin_until(deadline_ns))
			continue;
		atomic_fetch_add(&lock->sleepers, 1);
		syscall(SYS_futex, &lock->state, FUTEX_WAIT_PRIVATE,
			atomic_load(&lock->state) | DAPL_LOCK_HELD, &missed_wake_backstop);
		atomic_fetch_sub(&lock->sleepers, 1);
	}
	atomic_fetch_sub(&lock->demands, 1);
}

/*
 * Waiting out a slice pays only while the lock moves between processors. Otherwise its holder may
 * well be a thread that this one has preempted.
 */
void dapl_lock_contended(struct dapl_lock *lock)
{
	int saved_errno = errno;
	bool others_run = let_waiter_in(lock, &lock->demands);
	int cpu = sched_getcpu();

	atomic_fetch_add(&lock->waiters, 1);
	if (others_run && cpu != atomic_load_explicit(&lock->last_cpu, memory_order_relaxed))
		wait_while_busy(lock);
	demand(lock);
	atomic_store_explicit(&lock->last_cpu, cpu, memory_order_relaxed);
	atomic_fetch_sub(&lock->waiters, 1);
	errno = saved_errno;
}

void dapl_lock_hand_over(struct dapl_lock *lock)
{
	dapl_unlock(lock);
	atomic_fetch_or(&lock->state, DAPL_LOCK_UNCHANGED);
	let_waiter_in(lock, &lock->waiters);
}

bool dapl_lock_within(struct dapl_lock *lock, uint64_t limit_ns)
{
	uint64_t deadline_ns = dapl_now_ns() + limit_ns;
	bool locked;

	atomic_fetch_add(&lock->waiters, 1);
	atomic_fetch_add(&lock->demands, 1);
	while (!(locked = take_if_free(lock)) && dapl_now_ns() < deadline_ns)
		sched_yield();
	atomic_fetch_sub(&lock->demands, 1);
	atomic_fetch_sub(&lock->waiters, 1);
	return locked;
}

void dapl_lock_wake(struct dapl_lock *lock)
{
	syscall(SYS_futex, &lock->state, FUTEX_WAKE_PRIVATE, 1);
}
