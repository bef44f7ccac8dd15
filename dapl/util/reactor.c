/* SPDX-License-Identifier: BSD-2-Clause */
/* The progress thread. */
#include "dapl/util/reactor.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "dapl/util/os.h"

#define EVENTS_PER_TURN 64
#define SHORTEST_SLICE_NS 100000

/* The first version of sched_setattr's argument, which older C libraries do not declare. */
struct scheduling {
	uint32_t size, policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime_ns, deadline_ns, period_ns;
};

static void set_clock(struct dapl_reactor *reactor, uint64_t deadline_ns)
{
	const struct itimerspec when = { .it_value = { (time_t)(deadline_ns / DAPL_NS_PER_S),
						       (long)(deadline_ns % DAPL_NS_PER_S) } };

	reactor->clock_deadline_ns = deadline_ns;
	timerfd_settime(reactor->clock.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void dapl_timer_start(struct dapl_reactor *reactor, struct dapl_timer *timer, uint64_t delay_ns)
{
	uint64_t deadline_ns = dapl_now_ns() + delay_ns;

	dapl_assert_locked(&reactor->locks->data);
	dapl_timer_heap_add(&reactor->timers, timer, deadline_ns);
	if (!reactor->clock_deadline_ns || deadline_ns < reactor->clock_deadline_ns)
		set_clock(reactor, deadline_ns);
}

/* The clock is left running: one idle wake-up is cheaper than a system call for every stop. */
void dapl_timer_stop(struct dapl_reactor *reactor, struct dapl_timer *timer)
{
	dapl_assert_locked(&reactor->locks->data);
	dapl_timer_heap_remove(&reactor->timers, timer);
}

static void run_timers(struct dapl_watch *clock, uint32_t events DAPL_UNUSED)
{
	struct dapl_reactor *reactor = container_of(clock, struct dapl_reactor, clock);
	uint64_t now = dapl_now_ns();
	struct dapl_timer *timer;

	dapl_lock(&reactor->locks->data);
	while ((timer = reactor->timers.earliest) && timer->deadline_ns <= now) {
		dapl_timer_heap_remove(&reactor->timers, timer);
		timer->expired(timer);
	}
	/* Setting a timerfd also clears its readiness. */
	set_clock(reactor, timer ? timer->deadline_ns : 0);
	dapl_unlock(&reactor->locks->data);
}

int dapl_watch_set(struct dapl_reactor *reactor, struct dapl_watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (epoll_ctl(reactor->epoll_fd, watch->added ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch->fd,
		      &event))
		return errno;
	if (!watch->added)
		watch->added = true;
	return 0;
}

void dapl_watch_remove(struct dapl_reactor *reactor, struct dapl_watch *watch)
{
	if (!watch->added)
		return;
	epoll_ctl(reactor->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	watch->added = false;
	reactor->removals++;
}

void dapl_watch_close(struct dapl_reactor *reactor, struct dapl_watch *watch)
{
	dapl_watch_remove(reactor, watch);
	dapl_close_fd(&watch->fd);
}

bool dapl_reactor_turn(struct dapl_reactor *reactor)
{
	pthread_mutex_t *control = &reactor->locks->control;
	struct epoll_event events[EVENTS_PER_TURN];
	uint64_t removals;
	bool stopping;
	int count;

	pthread_mutex_lock(control);
	removals = reactor->removals;
	stopping = reactor->stopping;
	pthread_mutex_unlock(control);
	if (stopping)
		return false;
	count = epoll_wait(reactor->epoll_fd, events, EVENTS_PER_TURN, -1);

	/* After a removal the batch may name a freed watch. What is still ready is reported again.
	 */
	pthread_mutex_lock(control);
	if (removals != reactor->removals) {
		removals = reactor->removals;
		count = epoll_wait(reactor->epoll_fd, events, EVENTS_PER_TURN, 0);
	}
	for (int i = 0; i < count && removals == reactor->removals; i++) {
		struct dapl_watch *watch = events[i].data.ptr;

		watch->ready(watch, events[i].events);
	}
	pthread_mutex_unlock(control);
	return true;
}

/* Since Linux 6.12 a thread with a short slice preempts, when woken, one that spins on its core. */
static void ask_for_short_slices(void)
{
	struct scheduling scheduling = { .size = sizeof(scheduling) };

	if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0) ||
	    scheduling.policy != SCHED_OTHER)
		return;
	scheduling.runtime_ns = SHORTEST_SLICE_NS;
	syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

static void *run(void *reactor)
{
	pthread_setname_np(pthread_self(), "dapl-progress");
	ask_for_short_slices();
	while (dapl_reactor_turn(reactor))
		;
	return NULL;
}

/* The application's signals are for the application's threads. */
static int start_thread(struct dapl_reactor *reactor)
{
	sigset_t all, previous;
	int error;

	sigfillset(&all);
	sigdelset(&all, SIGSEGV);
	sigdelset(&all, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	error = pthread_create(&reactor->thread, NULL, run, reactor);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	return error;
}

int dapl_reactor_start(struct dapl_reactor *reactor, struct dapl_locks *locks)
{
	int error;

	*reactor = (struct dapl_reactor){ .locks = locks, .clock.ready = run_timers };
	reactor->epoll_fd = DAPL_OWN_FD(epoll_create1(EPOLL_CLOEXEC));
	if (reactor->epoll_fd < 0)
		return errno;
	reactor->clock.fd =
		DAPL_OWN_FD(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	error = reactor->clock.fd < 0 ? errno : dapl_watch_set(reactor, &reactor->clock, EPOLLIN);
	if (!error)
		error = start_thread(reactor);
	if (error)
		dapl_reactor_destroy(reactor);
	return error;
}

void dapl_reactor_stop(struct dapl_reactor *reactor)
{
	pthread_mutex_lock(&reactor->locks->control);
	reactor->stopping = true;
	dapl_lock(&reactor->locks->data);
	set_clock(reactor, 1);
	dapl_unlock(&reactor->locks->data);
	pthread_mutex_unlock(&reactor->locks->control);
	pthread_join(reactor->thread, NULL);
	reactor->stopping = false;
}

void dapl_reactor_destroy(struct dapl_reactor *reactor)
{
	dapl_close_fd(&reactor->clock.fd);
	dapl_close_fd(&reactor->epoll_fd);
}

bool dapl_reactor_is_this_thread(const struct dapl_reactor *reactor)
{
	return pthread_equal(reactor->thread, pthread_self());
}
