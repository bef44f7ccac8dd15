/* SPDX-License-Identifier: BSD-2-Clause */
/* Polling, yielding and sleeping on behalf of a waiting thread. */
#include "dapl/common/wait.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "dapl/common/internal.h"

#define POLLS_PER_CLOCK_READ 16
/* A peer with a core of its own has answered by then. One that shares our core needs a yield. */
#define YIELD_AFTER_NS (2 * DAPL_NS_PER_US)
/* A yield this long went to a thread that keeps the core, which a sleeper gets back sooner. */
#define LONG_YIELD_NS DAPL_NS_PER_MS
/* After a long yield, waits do not yield again for this many times its length. */
#define NO_YIELD_FACTOR 25
#define LONGEST_NO_YIELD_NS DAPL_NS_PER_S

#define TIMED_OUT DAPL_ERROR(DAT_TIMEOUT_EXPIRED, DAT_NO_SUBTYPE)
#define INTERRUPTED DAPL_ERROR(DAT_INTERRUPTED_CALL, DAT_NO_SUBTYPE)

/* futex_waitv (Linux 5.16) and its arguments, which older headers lack. */
#define FUTEX_WAITV_CALL 449
#define FUTEX_WORD_OF_32_BITS 2
struct futex_vector {
	uint64_t value, address;
	uint32_t flags, reserved;
};

struct kernel_time {
	int64_t seconds, nanoseconds;
};

static _Atomic uint64_t no_yield_until_ns;
static atomic_bool lacks_futex_waitv;

static void unlock(struct dapl_waiter *waiter)
{
	dapl_group_unlock(waiter->group);
}

static void relock(struct dapl_waiter *waiter)
{
	dapl_group_lock_current(&waiter->group);
}

void dapl_waiter_finish(struct dapl_waiter *waiter, DAT_RETURN result)
{
	if (waiter->done)
		return;
	waiter->done = true;
	waiter->result = result;
	if (unlikely(dapl_timer_is_running(&waiter->timeout)))
		dapl_group_timer_stop(waiter->group, &waiter->timeout);
	if (atomic_load_explicit(&waiter->asleep, memory_order_relaxed)) {
		waiter->asleep = 0;
		syscall(SYS_futex, &waiter->asleep, FUTEX_WAKE_PRIVATE, 1);
	}
}

void dapl_waiter_abort(struct dapl_waiter *waiter)
{
	dapl_waiter_finish(waiter, DAT_SUCCESS);
	waiter->result = DAPL_ERROR(DAT_ABORT, DAT_NO_SUBTYPE);
	waiter->target = NULL;
}

/* False if it is better to sleep. */
static bool yield(struct dapl_waiter *waiter, uint64_t now)
{
	uint64_t then;

	if (now < atomic_load_explicit(&no_yield_until_ns, memory_order_relaxed))
		return false;
	unlock(waiter);
	sched_yield();
	then = dapl_now_ns();
	if (then - now > LONG_YIELD_NS)
		no_yield_until_ns =
			then + dapl_min((then - now) * NO_YIELD_FACTOR, LONGEST_NO_YIELD_NS);
	relock(waiter);
	return true;
}

/*
 * Polls up to this many times. One that has moved much data is the last, so that the caller checks
 * its time-out. The pause between polls keeps them from taking a cache line away from the peer that
 * is writing it.
 */
static void poll_a_while(struct dapl_waiter *waiter, int polls)
{
	while (polls-- > 0 && !waiter->done) {
		struct dapl_group *group =
			atomic_load_explicit(&waiter->group, memory_order_relaxed);

		group->moved_data = false;
		waiter->ops->poll(waiter->target);
		if (group->moved_data)
			polls = 0;
		else if (!waiter->done)
			dapl_cpu_relax();
		if (unlikely(dapl_lock_is_wanted(&group->lock))) {
			dapl_lock_hand_over(&group->lock);
			relock(waiter);
			polls = 0;
		}
	}
}

/* Returns the time that it took. */
static uint64_t spin(struct dapl_waiter *waiter, uint64_t limit_ns)
{
	uint64_t start, now;
	bool yielding = false;

	poll_a_while(waiter, POLLS_PER_CLOCK_READ);
	if (waiter->done)
		return 0;
	start = dapl_now_ns();
	for (now = start; !waiter->done && now - start < limit_ns; now = dapl_now_ns()) {
		yielding |= now - start >= YIELD_AFTER_NS || waiter->group->should_yield;
		waiter->group->should_yield = false;
		if (yielding && !yield(waiter, now))
			break;
		poll_a_while(waiter, yielding ? 2 : POLLS_PER_CLOCK_READ);
		if (waiter->done)
			break;
	}
	return now - start;
}

static void cancelled(void *argument)
{
	struct dapl_waiter *waiter = argument;

	relock(waiter);
	dapl_waiter_finish(waiter, INTERRUPTED);
	if (waiter->target)
		waiter->ops->abandon(waiter);
	unlock(waiter);
}

/* Returns 0 or an errno value. A deadline of 0 is none. This is a cancellation point. */
static int block(atomic_uint *asleep, uint64_t deadline_ns)
{
	const struct futex_vector vector = { .value = 1,
					     .address = (uintptr_t)asleep,
					     .flags = FUTEX_WORD_OF_32_BITS | FUTEX_PRIVATE_FLAG };
	const struct kernel_time deadline = { (int64_t)(deadline_ns / DAPL_NS_PER_S),
					      (int64_t)(deadline_ns % DAPL_NS_PER_S) };
	int error;

	/* NOLINTNEXTLINE(cert-pos47-c,concurrency-thread-canceltype-asynchronous): holds nothing */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
	if (deadline_ns)
		error = syscall(FUTEX_WAITV_CALL, &vector, 1, 0, &deadline, CLOCK_MONOTONIC) < 0;
	else
		error = syscall(SYS_futex, asleep, FUTEX_WAIT_PRIVATE, 1, NULL) < 0;
	error = error ? errno : 0;
	pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, NULL);
	return error;
}

static DAPL_NOINLINE int sleep_once(struct dapl_waiter *waiter, uint64_t deadline_ns)
{
	int error;

	waiter->asleep = 1;
	waiter->group->has_sleeper = true;
	unlock(waiter);
	pthread_cleanup_push(cancelled, waiter);
	error = block(&waiter->asleep, deadline_ns);
	pthread_cleanup_pop(0);
	relock(waiter);
	waiter->group->has_sleeper = false;
	waiter->asleep = 0;
	return error;
}

static void time_out(struct dapl_timer *timeout)
{
	dapl_waiter_finish(container_of(timeout, struct dapl_waiter, timeout), TIMED_OUT);
}

/*
 * A wait has to go on after a signal handler with SA_RESTART. Of the timed futex calls, the kernel
 * resumes only futex_waitv; without that, the progress thread keeps the time.
 */
static void sleep_until_done(struct dapl_waiter *waiter, uint64_t deadline_ns)
{
	while (!waiter->done) {
		int error;

		if (deadline_ns && (lacks_futex_waitv || !dapl_optional_syscalls_allowed())) {
			waiter->timeout.expired = time_out;
			dapl_group_timer_start(waiter->group, &waiter->timeout,
					       deadline_ns - dapl_min(deadline_ns, dapl_now_ns()));
			deadline_ns = 0;
		}
		error = sleep_once(waiter, deadline_ns);
		if (error == EINTR || error == ETIMEDOUT)
			dapl_waiter_finish(waiter, error == EINTR ? INTERRUPTED : TIMED_OUT);
		else if (error && error != EAGAIN)
			lacks_futex_waitv = true;
	}
}

static void return_lease(struct dapl_timer *timer)
{
	struct dapl_group *group = container_of(timer, struct dapl_group, lease_return);

	dapl_group_lock(group);
	dapl_ops.end_lease(group);
	dapl_group_unlock(group);
}

void dapl_group_note_lease(struct dapl_group *group)
{
	struct dapl_ia *ia = group->locks->ia;

	if (group == ia->object.group || atomic_exchange(&group->lease_holder, pthread_self()))
		return;
	dapl_ia_lock(ia);
	/* The progress thread may be reading it, so it is written only once. */
	if (!group->lease_return.expired)
		group->lease_return.expired = return_lease;
	group->next_leased = ia->leased_groups;
	ia->leased_groups = group;
	dapl_ia_unlock(ia);
}

/* The IA's lock, under which no other group's may be taken. So the progress thread does that. */
static void return_own_leases(struct dapl_ia *ia)
{
	for (struct dapl_group **place = &ia->leased_groups, *group; (group = *place);) {
		pthread_t self = pthread_self();

		if (group->lease_holder != self ||
		    !atomic_compare_exchange_strong(&group->lease_holder, &self, 0)) {
			place = &group->next_leased;
			continue;
		}
		*place = group->next_leased;
		dapl_timer_start(&ia->progress, &group->lease_return, 0);
	}
}

void dapl_wait(struct dapl_waiter *waiter, DAT_TIMEOUT timeout_us)
{
	struct dapl_ia *ia = ((const struct dapl_object *)waiter->target)->ia;
	uint64_t timeout_ns = timeout_us * DAPL_NS_PER_US, spent_ns = 0;
	uint64_t spin_ns = ia->settings[DAPL_SET_WAIT_SPIN_US] * DAPL_NS_PER_US;

	if (waiter->ops->poll(waiter->target) && timeout_us && spin_ns)
		spent_ns = spin(waiter, dapl_min(spin_ns, timeout_ns));
	if (likely(waiter->done))
		return;
	/* An agent that slept would hold up every other agent, and the close of its IA. */
	if (spent_ns >= timeout_ns || dapl_agents_is_this_thread(ia)) {
		dapl_waiter_finish(waiter, TIMED_OUT);
		return;
	}
	waiter->ops->arm(waiter->target);
	if (waiter->group == ia->object.group)
		return_own_leases(ia);
	sleep_until_done(waiter, timeout_us == DAT_TIMEOUT_INFINITE
					 ? 0
					 : dapl_now_ns() + timeout_ns - spent_ns);
}
