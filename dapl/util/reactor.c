/* SPDX-License-Identifier: BSD-2-Clause */
/* The control thread and the progress thread. */
#include "dapl/util/reactor.h"

#include <errno.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "dapl/util/os.h"
#include "dapl/util/settings.h"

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

void dapl_timer_start_at(struct dapl_reactor *reactor, struct dapl_timer *timer,
			 uint64_t deadline_ns)
{
	bool had_the_clock;

	dapl_lock(&reactor->timer_lock);
	had_the_clock =
		dapl_timer_is_running(timer) && timer->deadline_ns == reactor->clock_deadline_ns;
	dapl_timer_heap_add(&reactor->timers, timer, deadline_ns);
	if (had_the_clock || !reactor->clock_deadline_ns ||
	    deadline_ns < reactor->clock_deadline_ns)
		set_clock(reactor, reactor->timers.earliest->deadline_ns);
	dapl_unlock(&reactor->timer_lock);
}

void dapl_timer_start(struct dapl_reactor *reactor, struct dapl_timer *timer, uint64_t delay_ns)
{
	dapl_timer_start_at(reactor, timer, dapl_now_ns() + delay_ns);
}

/* The timerfd stays set: one needless wake-up is cheaper than a system call for every stop. */
void dapl_timer_stop(struct dapl_reactor *reactor, struct dapl_timer *timer)
{
	dapl_lock(&reactor->timer_lock);
	dapl_timer_heap_remove(&reactor->timers, timer);
	dapl_unlock(&reactor->timer_lock);
}

bool dapl_timer_is_pending(struct dapl_reactor *reactor, const struct dapl_timer *timer)
{
	bool pending;

	dapl_lock(&reactor->timer_lock);
	pending = dapl_timer_is_running(timer);
	dapl_unlock(&reactor->timer_lock);
	return pending;
}

/* Takes the next timer that is due off the heap. If there is none, sets the clock for the rest. */
static struct dapl_timer *take_due_timer(struct dapl_reactor *reactor, uint64_t now)
{
	struct dapl_timer *timer;

	dapl_lock(&reactor->timer_lock);
	timer = reactor->timers.earliest;
	if (timer && timer->deadline_ns <= now) {
		dapl_timer_heap_remove(&reactor->timers, timer);
	} else {
		/* Setting a timerfd also clears its readiness. */
		set_clock(reactor, timer ? timer->deadline_ns : 0);
		timer = NULL;
	}
	dapl_unlock(&reactor->timer_lock);
	return timer;
}

static void run_timers(struct dapl_watch *clock, uint32_t events DAPL_UNUSED)
{
	struct dapl_reactor *reactor = container_of(clock, struct dapl_reactor, clock);
	uint64_t now = dapl_now_ns();
	struct dapl_timer *timer;

	if (reactor->expiry_lock)
		dapl_lock(reactor->expiry_lock);
	while ((timer = take_due_timer(reactor, now)))
		timer->expired(timer);
	if (reactor->expiry_lock)
		dapl_unlock(reactor->expiry_lock);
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

void dapl_watch_suspend(struct dapl_reactor *reactor, struct dapl_watch *watch)
{
	if (watch->added)
		epoll_ctl(reactor->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	watch->added = false;
}

/* False if the caller holds the reactor's lock already. */
static bool wait_for_turn(struct dapl_reactor *reactor)
{
	if (reactor->control || pthread_equal(reactor->thread, pthread_self()))
		return false;
	dapl_lock(&reactor->turn);
	return true;
}

void dapl_reactor_quiesce(struct dapl_reactor *reactor)
{
	bool locked = wait_for_turn(reactor);

	reactor->removals++;
	if (locked)
		dapl_unlock(&reactor->turn);
}

void dapl_watch_remove(struct dapl_reactor *reactor, struct dapl_watch *watch)
{
	bool locked = wait_for_turn(reactor);

	reactor->removals += watch->added;
	dapl_watch_suspend(reactor, watch);
	if (locked)
		dapl_unlock(&reactor->turn);
}

void dapl_watch_close(struct dapl_reactor *reactor, struct dapl_watch *watch)
{
	dapl_watch_remove(reactor, watch);
	dapl_close_fd(&watch->fd);
}

static void lock_reactor(struct dapl_reactor *reactor)
{
	if (reactor->control)
		pthread_mutex_lock(reactor->control);
	else
		dapl_lock(&reactor->turn);
}

static void unlock_reactor(struct dapl_reactor *reactor)
{
	if (reactor->control)
		pthread_mutex_unlock(reactor->control);
	else
		dapl_unlock(&reactor->turn);
}

void dapl_reactor_turn(struct dapl_reactor *reactor)
{
	struct epoll_event events[EVENTS_PER_TURN];
	uint64_t removals;
	int count;

	lock_reactor(reactor);
	removals = reactor->removals;
	unlock_reactor(reactor);
	count = epoll_wait(reactor->epoll_fd, events, EVENTS_PER_TURN, -1);

	/* After a removal the batch may name a freed watch, so what is ready is fetched again. */
	lock_reactor(reactor);
	if (removals != reactor->removals) {
		removals = reactor->removals;
		count = epoll_wait(reactor->epoll_fd, events, EVENTS_PER_TURN, 0);
	}
	for (int i = 0; i < count && removals == reactor->removals; i++) {
		struct dapl_watch *watch = events[i].data.ptr;

		watch->ready(watch, events[i].events);
		if (dapl_lock_is_wanted(&reactor->turn)) {
			dapl_lock_hand_over(&reactor->turn);
			dapl_lock(&reactor->turn);
		}
	}
	unlock_reactor(reactor);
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

static bool is_stopping(struct dapl_reactor *reactor)
{
	bool stopping;

	dapl_lock(&reactor->timer_lock);
	stopping = reactor->stopping;
	dapl_unlock(&reactor->timer_lock);
	return stopping;
}

static void *run(void *argument)
{
	struct dapl_reactor *reactor = argument;

	pthread_setname_np(pthread_self(), reactor->control ? "dapl-control" : "dapl-progress");
	if (dapl_optional_syscalls_allowed())
		ask_for_short_slices();
	while (!is_stopping(reactor))
		dapl_reactor_turn(reactor);
	return NULL;
}

int dapl_reactor_start(struct dapl_reactor *reactor, pthread_mutex_t *control,
		       struct dapl_lock *expiry_lock)
{
	int error;

	*reactor = (struct dapl_reactor){ .control = control,
					  .expiry_lock = expiry_lock,
					  .clock.ready = run_timers };
	reactor->epoll_fd = DAPL_OWN_FD(epoll_create1(EPOLL_CLOEXEC));
	if (reactor->epoll_fd < 0)
		return errno;
	reactor->clock.fd =
		DAPL_OWN_FD(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	error = reactor->clock.fd < 0 ? errno : dapl_watch_set(reactor, &reactor->clock, EPOLLIN);
	if (!error)
		error = dapl_thread_start(&reactor->thread, run, reactor);
	if (error)
		dapl_reactor_destroy(reactor);
	return error;
}

void dapl_reactor_stop(struct dapl_reactor *reactor)
{
	dapl_lock(&reactor->timer_lock);
	reactor->stopping = true;
	set_clock(reactor, 1);
	dapl_unlock(&reactor->timer_lock);
	pthread_join(reactor->thread, NULL);
}

void dapl_reactor_destroy(struct dapl_reactor *reactor)
{
	dapl_close_fd(&reactor->clock.fd);
	dapl_close_fd(&reactor->epoll_fd);
}
