/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An IA's two locks and its progress thread, which sleeps in epoll and serves descriptors and
 * timers.
 *
 * The control lock guards the making and unmaking of objects: whoever holds it keeps every object
 * but an LMR alive, and may allocate, free and block. The data lock guards queues, states and keys.
 * dat_lmr_free takes it and may be called from the application's free, so its holder never
 * allocates or frees. Control is taken before data.
 */
#ifndef DAPL_UTIL_REACTOR_H
#define DAPL_UTIL_REACTOR_H

#include <pthread.h>
#include <sys/epoll.h>

#include "dapl/util/lock.h"
#include "dapl/util/timer.h"

struct dapl_locks {
	_Alignas(DAPL_CACHE_LINE) struct dapl_lock data;
	_Alignas(DAPL_CACHE_LINE) pthread_mutex_t control;
};

/* Guarded by the control lock. ready is called with that lock alone. Level triggered. */
struct dapl_watch {
	void (*ready)(struct dapl_watch *watch, uint32_t events);
	int fd;
	bool added;
};

struct dapl_reactor {
	struct dapl_locks *locks;
	int epoll_fd;
	struct dapl_watch clock; /* a timerfd */
	pthread_t thread;

	/* Control lock. */
	uint64_t removals;
	bool stopping;

	/* Data lock. */
	struct dapl_timer_heap timers;
	uint64_t clock_deadline_ns; /* 0 while the timerfd is idle */
};

/* Returns 0 or an errno value. */
int dapl_reactor_start(struct dapl_reactor *reactor, struct dapl_locks *locks);

/* Ends the thread. Until dapl_reactor_destroy, the caller can take its place with turns. No lock.
 */
void dapl_reactor_stop(struct dapl_reactor *reactor);

/* Waits for something to do and does it. False once the reactor is stopping. No lock. */
bool dapl_reactor_turn(struct dapl_reactor *reactor);

void dapl_reactor_destroy(struct dapl_reactor *reactor);

bool dapl_reactor_is_this_thread(const struct dapl_reactor *reactor);

/*
 * Starts watching, or changes the events. Returns 0 or an errno value. Control lock; to change the
 * events of a watch that is known to stay added, the data lock will do.
 */
int dapl_watch_set(struct dapl_reactor *reactor, struct dapl_watch *watch, uint32_t events);

/* After this, ready is not called again. Harmless if the watch was not added. Control lock. */
void dapl_watch_remove(struct dapl_reactor *reactor, struct dapl_watch *watch);

/* Removes the watch and closes its descriptor, unless that is -1. Control lock. */
void dapl_watch_close(struct dapl_reactor *reactor, struct dapl_watch *watch);

/*
 * Starts or restarts a timer; with no delay, that hands work from the data path to the thread.
 * expired is called with both locks, and may release them as long as it takes them again. Data
 * lock.
 */
void dapl_timer_start(struct dapl_reactor *reactor, struct dapl_timer *timer, uint64_t delay_ns);

/* Data lock. */
void dapl_timer_stop(struct dapl_reactor *reactor, struct dapl_timer *timer);

#endif
