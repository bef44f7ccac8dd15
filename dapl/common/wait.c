/* SPDX-License-Identifier: BSD-2-Clause */
/* Polling, yielding and sleeping on behalf of a waiting thread. */
#include "dapl/common/wait.h"

#include <sched.h>

#define POLLS_PER_CLOCK_READ 16
/* An answer from a peer with a core of its own is here by then. One that shares ours needs it. */
#define YIELD_AFTER_NS (2 * DAPL_NS_PER_US)
/* A yield this long went to a thread that keeps the core. A sleeper gets it back sooner. */
#define LONG_YIELD_NS DAPL_NS_PER_MS
/* So many times as long as it took, there are no more yields. */
#define NO_YIELD_FACTOR 25
#define LONGEST_NO_YIELD_NS DAPL_NS_PER_S

#define TIMED_OUT DAPL_ERROR(DAT_TIMEOUT_EXPIRED, DAT_NO_SUBTYPE)

static _Atomic uint64_t no_yield_until_ns;

static struct dapl_ia *ia_of(const struct dapl_waiter *waiter)
{
	return ((const struct dapl_object *)waiter->target)->ia;
}

void dapl_waiter_finish(struct dapl_waiter *waiter, DAT_RETURN result)
{
	if (waiter->done)
		return;
	waiter->done = true;
	waiter->result = result;
	if (waiter->asleep) {
		dapl_timer_stop(&ia_of(waiter)->reactor, &waiter->timeout);
		sem_post(&waiter->wake);
	}
}

void dapl_waiter_abort(struct dapl_waiter *waiter)
{
	dapl_waiter_finish(waiter, DAT_SUCCESS);
	waiter->result = DAPL_ERROR(DAT_ABORT, DAT_NO_SUBTYPE);
	waiter->target = NULL;
}

static void time_out(struct dapl_timer *timeout)
{
	dapl_waiter_finish(container_of(timeout, struct dapl_waiter, timeout), TIMED_OUT);
}

/* False if it is better to sleep. */
static bool yield(struct dapl_waiter *waiter, uint64_t now)
{
	uint64_t then;

	if (now < atomic_load_explicit(&no_yield_until_ns, memory_order_relaxed))
		return false;
	dapl_unlock(&waiter->locks->data);
	sched_yield();
	then = dapl_now_ns();
	if (then - now > LONG_YIELD_NS)
		no_yield_until_ns =
			then + dapl_min((then - now) * NO_YIELD_FACTOR, LONGEST_NO_YIELD_NS);
	dapl_lock(&waiter->locks->data);
	return true;
}

static void poll_a_while(struct dapl_waiter *waiter, int polls)
{
	struct dapl_lock *lock = &waiter->locks->data;

	while (polls-- > 0 && !waiter->done) {
		waiter->ops->poll(waiter->target);
		if (unlikely(dapl_lock_is_wanted(lock))) {
			dapl_unlock(lock);
			dapl_lock(lock);
		}
	}
}

/* Returns the time that it took. */
static uint64_t spin(struct dapl_waiter *waiter, uint64_t limit_ns)
{
	uint64_t start, now;

	poll_a_while(waiter, POLLS_PER_CLOCK_READ);
	if (waiter->done)
		return 0;
	start = dapl_now_ns();
	for (now = start; !waiter->done && now - start < limit_ns; now = dapl_now_ns()) {
		bool yielding = now - start >= YIELD_AFTER_NS;

		if (yielding && !yield(waiter, now))
			break;
		poll_a_while(waiter, yielding ? 2 : POLLS_PER_CLOCK_READ);
		if (waiter->done)
			break;
	}
	return now - start;
}

static void wake_up(struct dapl_waiter *waiter)
{
	dapl_lock(&waiter->locks->data);
	dapl_waiter_finish(waiter, DAPL_ERROR(DAT_INTERRUPTED_CALL, DAT_NO_SUBTYPE));
	waiter->asleep = false;
	sem_destroy(&waiter->wake);
}

static void cancelled(void *argument)
{
	struct dapl_waiter *waiter = argument;

	wake_up(waiter);
	if (waiter->target)
		waiter->ops->abandon(waiter);
	dapl_unlock(&waiter->locks->data);
}

/* The sleep has no time-out of its own, so the kernel resumes it after an SA_RESTART handler. */
static DAPL_NOINLINE void sleep_until_done(struct dapl_waiter *waiter)
{
	sem_init(&waiter->wake, 0, 0);
	waiter->asleep = true;
	dapl_unlock(&waiter->locks->data);
	pthread_cleanup_push(cancelled, waiter);
	sem_wait(&waiter->wake);
	pthread_cleanup_pop(0);
	wake_up(waiter);
}

void dapl_wait(struct dapl_waiter *waiter, DAT_TIMEOUT timeout_us)
{
	struct dapl_ia *ia = ia_of(waiter);
	uint64_t timeout_ns = timeout_us * DAPL_NS_PER_US, spent_ns = 0;
	uint64_t spin_ns = ia->settings[DAPL_SET_WAIT_SPIN_US] * DAPL_NS_PER_US;

	if (waiter->ops->poll(waiter->target) && timeout_us && spin_ns)
		spent_ns = spin(waiter, dapl_min(spin_ns, timeout_ns));
	if (likely(waiter->done))
		return;
	/* Nobody would be left to wake a CNO's agent, which runs on the progress thread. */
	if (spent_ns >= timeout_ns || dapl_reactor_is_this_thread(&ia->reactor)) {
		dapl_waiter_finish(waiter, TIMED_OUT);
		return;
	}
	waiter->ops->arm(waiter->target);
	if (waiter->done)
		return;
	waiter->timeout = (struct dapl_timer){ .expired = time_out };
	if (timeout_us != DAT_TIMEOUT_INFINITE)
		dapl_timer_start(&ia->reactor, &waiter->timeout, timeout_ns - spent_ns);
	sleep_until_done(waiter);
}
