/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The domain's thread, which makes progress for a caller who has stopped polling.
 *
 * The thread is in one of two states:
 * - Watching. The EVD is attached to a CNO, on which the thread sleeps, and every event wakes it.
 *   A caller who polls steadily ends this, as the CNO would slow each poll.
 * - Resting. The CNO is detached, and a timer has the thread check, without the lock, that the
 *   caller is still polling. A caller who is about to sleep does not wait for that check.
 *
 * The same timer paces the work that peers have deferred. With none, a watching thread never wakes.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "libfabric/internal.h"

/* Checks grow rarer while the polling lasts, as each may take the caller's core for a moment. */
#define FIRST_CHECK_US 1000
#define LONGEST_CHECK_US 4000
/* The polls within FIRST_CHECK_US that start a rest, and those between checks that prolong it. */
#define POLLS_TO_REST 8
#define POLLS_TO_KEEP_RESTING 4
#define DEFERRAL_US 50000
/* The thread lets go of the lock after this many batches of events. */
#define BATCHES_PER_TURN 4

static void set_timer(const struct datfi_thread *thread, long delay_us)
{
	const struct itimerspec once = { .it_value.tv_nsec = delay_us * 1000 };

	timerfd_settime(thread->timer_fd, 0, &once, NULL);
}

void datfi_thread_schedule(struct datfi_domain *domain)
{
	struct datfi_thread *thread = &domain->thread;

	if (thread->is_watching && !thread->is_scheduled && !LIST_EMPTY(&domain->deferred)) {
		thread->is_scheduled = true;
		set_timer(thread, DEFERRAL_US);
	}
}

void datfi_thread_watch(struct datfi_domain *domain)
{
	struct datfi_thread *thread = &domain->thread;

	if (thread->is_watching)
		return;
	thread->is_watching = true;
	thread->is_scheduled = false;
	thread->streak = 0;
	dat_evd_modify_cno(domain->evd, thread->cno);
}

static void rest(struct datfi_domain *domain)
{
	struct datfi_thread *thread = &domain->thread;

	dat_evd_modify_cno(domain->evd, DAT_HANDLE_NULL);
	thread->polls_at_check = thread->polls;
	thread->check_us = FIRST_CHECK_US;
	thread->is_watching = false;
	set_timer(thread, FIRST_CHECK_US);
	datfi_lock_favour_caller(&domain->lock);
}

static void run_deferred_if_due(struct datfi_domain *domain)
{
	if (atomic_exchange(&domain->thread.deferred_is_due, false))
		datfi_run_deferred(domain);
}

void datfi_thread_note_poll(struct datfi_domain *domain)
{
	struct datfi_thread *thread = &domain->thread;
	int64_t now;

	run_deferred_if_due(domain);
	if (!thread->is_watching) {
		/* Another thread's call may have ended the bias. */
		datfi_lock_favour_caller(&domain->lock);
		return;
	}
	now = datfi_now_us();
	if (!thread->streak || now - thread->streak_start_us > FIRST_CHECK_US) {
		thread->streak = 0;
		thread->streak_start_us = now;
	}
	if (++thread->streak == POLLS_TO_REST)
		rest(domain);
}

/* No lock. */
static bool keeps_resting(struct datfi_domain *domain)
{
	struct datfi_thread *thread = &domain->thread;
	unsigned int polls = thread->polls;

	if (thread->is_watching || thread->is_stopping ||
	    polls - atomic_exchange(&thread->polls_at_check, polls) < POLLS_TO_KEEP_RESTING)
		return false;
	thread->check_us = (unsigned int)datfi_min(2 * (size_t)thread->check_us, LONGEST_CHECK_US);
	set_timer(thread, thread->check_us);
	return true;
}

/* Returns whether the timer has expired. No lock. */
static bool await_work(struct datfi_thread *thread)
{
	struct pollfd fds[] = { { .fd = thread->timer_fd, .events = POLLIN },
				{ .fd = thread->cno_fd, .events = POLLIN } };
	uint64_t expiries;
	int64_t now;

	if (poll(fds, 2, -1) <= 0 || !fds[0].revents ||
	    read(thread->timer_fd, &expiries, sizeof(expiries)) < 0)
		return false;
	now = datfi_now_us();
	if (now - thread->deferred_at_us >= DEFERRAL_US) {
		thread->deferred_at_us = now;
		thread->deferred_is_due = true;
	}
	return true;
}

static void take_turn(struct datfi_domain *domain, bool has_expired)
{
	struct datfi_thread *thread = &domain->thread;

	if (has_expired)
		thread->is_scheduled = false;
	datfi_thread_watch(domain);
	for (int i = 0; i < BATCHES_PER_TURN && datfi_handle_events(domain); i++)
		;
	run_deferred_if_due(domain);
	datfi_thread_schedule(domain);
}

static void *run(void *argument)
{
	struct datfi_domain *domain = argument;
	struct datfi_thread *thread = &domain->thread;

	while (!thread->is_stopping) {
		bool has_expired = await_work(thread);

		if (has_expired ? keeps_resting(domain) : !thread->is_watching)
			continue;
		datfi_lock_by_mutex(&domain->lock);
		/* The caller may have resumed polling while the thread waited for the lock. */
		if (has_expired || thread->is_watching)
			take_turn(domain, has_expired);
		datfi_unlock_mutex(&domain->lock, !thread->is_watching);
	}
	return NULL;
}

int datfi_thread_start(struct datfi_domain *domain)
{
	struct datfi_thread *thread = &domain->thread;
	DAT_RETURN result = dat_cno_fd_create(domain->ia, &thread->cno_fd, &thread->cno);
	sigset_t all, former;
	int error;

	if (result)
		return datfi_dat_failure("dat_cno_fd_create", result);
	thread->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (thread->timer_fd < 0)
		return -errno;
	datfi_thread_watch(domain);
	/* The application's signals must go to its own threads. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &former);
	error = pthread_create(&thread->id, NULL, run, domain);
	pthread_sigmask(SIG_SETMASK, &former, NULL);
	if (error)
		close(thread->timer_fd);
	else
		pthread_setname_np(thread->id, "dat-fi-progress");
	return -error;
}

/* If the thread sets the timer again after this, it checks is_stopping before it sleeps. */
void datfi_thread_stop(struct datfi_domain *domain)
{
	struct datfi_thread *thread = &domain->thread;

	thread->is_stopping = true;
	set_timer(thread, 1);
	pthread_join(thread->id, NULL);
	close(thread->timer_fd);
}
