/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Waiting on a CQ or a counter. A waiter polls for a moment, and then leaves the progress to the
 * domain's thread and sleeps until that, or another caller, has written a completion.
 */
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libfabric/internal.h"

#define SPIN_US 50

bool datfi_can_wait_on(enum fi_wait_obj kind)
{
	if (kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD ||
	    kind == FI_WAIT_YIELD)
		return true;
	datfi_warn(FI_LOG_CORE, "only a file descriptor can be a wait object\n");
	return false;
}

int datfi_waitable_init(struct datfi_waitable *wait, struct datfi_domain *domain,
			enum fi_wait_obj kind)
{
	if (!datfi_can_wait_on(kind))
		return -FI_ENOSYS;
	*wait = (struct datfi_waitable){ .domain = domain,
					 .kind = kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind,
					 .event_fd = -1 };
	datfi_lock(domain);
	/* Whatever the threading model, another thread may call to wake a sleeper. */
	if (kind != FI_WAIT_NONE)
		datfi_lock_expect_many_callers(&domain->lock);
	domain->users++;
	datfi_unlock(domain);
	return 0;
}

/* Raw calls, as those of the C library are cancellation points and the lock is held. */
static void set_readable(const struct datfi_waitable *wait, bool is_readable)
{
	uint64_t count = 1;

	if (wait->event_fd >= 0)
		syscall(is_readable ? SYS_write : SYS_read, wait->event_fd, &count, sizeof(count));
}

void datfi_wake_sleepers(struct datfi_waitable *wait)
{
	wait->is_awaited = false;
	wait->wakeups++;
	syscall(SYS_futex, &wait->wakeups, FUTEX_WAKE_PRIVATE, INT_MAX);
	set_readable(wait, true);
}

static int open_descriptor(struct datfi_waitable *wait)
{
	if (wait->kind != FI_WAIT_FD)
		return -FI_ENODATA;
	if (wait->event_fd >= 0)
		return 0;
	wait->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	wait->is_awaited = true;
	return wait->event_fd < 0 ? -errno : 0;
}

int datfi_waitable_control(struct datfi_waitable *wait, int command, void *argument)
{
	int result;

	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)argument = wait->kind;
		return 0;
	}
	if (command != FI_GETWAIT)
		return -FI_ENOSYS;
	datfi_lock(wait->domain);
	result = open_descriptor(wait);
	if (!result)
		*(int *)argument = wait->event_fd;
	datfi_unlock(wait->domain);
	return result;
}

int datfi_waitable_arm(struct datfi_waitable *wait)
{
	int result = wait->kind == FI_WAIT_FD ? open_descriptor(wait) : -FI_EINVAL;

	if (result)
		return result;
	datfi_handle_events(wait->domain);
	set_readable(wait, false);
	wait->is_awaited = true;
	datfi_thread_watch(wait->domain);
	return 0;
}

int datfi_waitable_close(struct datfi_waitable *wait)
{
	int result = datfi_domain_release(wait->domain, &wait->users);

	if (!result && wait->event_fd >= 0)
		close(wait->event_fd);
	return result;
}

/* With a time-out, which the futex call always has here, any signal handler interrupts it. */
static int sleep_once(struct datfi_waitable *wait, int timeout_ms)
{
	const struct timespec timeout = { timeout_ms / 1000, timeout_ms % 1000 * 1000000L };
	unsigned int wakeups = wait->wakeups;
	bool was_interrupted;

	wait->is_awaited = true;
	datfi_thread_watch(wait->domain);
	datfi_unlock(wait->domain);
	was_interrupted =
		syscall(SYS_futex, &wait->wakeups, FUTEX_WAIT_PRIVATE, wakeups, &timeout) &&
		errno == EINTR;
	datfi_lock(wait->domain);
	return was_interrupted ? -FI_EINTR : 0;
}

int datfi_wait(struct datfi_waitable *wait, bool (*is_over)(const void *), const void *argument,
	       int timeout_ms)
{
	int64_t last_event = datfi_now_us(), deadline = last_event + (int64_t)timeout_ms * 1000;
	struct datfi_domain *domain = wait->domain;
	int result = 0;

	datfi_assert_owner(&domain->lock);
	while (!is_over(argument)) {
		int events = datfi_progress(domain);
		int64_t now;

		if (is_over(argument))
			break;
		now = datfi_now_us();
		if (result || (timeout_ms >= 0 && now >= deadline))
			return result ? result : -FI_ETIMEDOUT;
		if (events)
			last_event = now;
		if (now - last_event > SPIN_US && wait->kind != FI_WAIT_YIELD) {
			result = sleep_once(wait,
					    timeout_ms < 0 ? INT_MAX : datfi_ms_until(deadline));
			continue;
		}
		datfi_unlock(domain);
		if (!events)
			sched_yield();
		datfi_lock(domain);
	}
	return 0;
}
