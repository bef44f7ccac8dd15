/* SPDX-License-Identifier: BSD-2-Clause */
/* Lets transports finish with their peers when the process calls exit with IAs still open. */
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "dapl/common/internal.h"

#define FIRST_PAUSE_NS (50 * DAPL_NS_PER_US)
#define LONGEST_PAUSE_NS (20 * DAPL_NS_PER_MS)

static struct {
	/* Guards the list. Only an exit takes other locks under it, and with a time limit. */
	struct dapl_lock lock;
	struct dapl_list list;
	_Atomic pid_t owner; /* a child of vfork or clone has the list, but runs no fork handler */
} ias = { .list = { &ias.list, &ias.list } };

static void forget_ias_in_child(void)
{
	ias.lock = (struct dapl_lock){ 0 };
	dapl_list_init(&ias.list);
}

__attribute__((constructor)) static void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, forget_ias_in_child);
}

void dapl_ia_at_exit(struct dapl_ia *ia, bool (*step)(struct dapl_ia *ia, uint64_t waited_ns))
{
	dapl_lock(&ias.lock);
	ias.owner = getpid();
	ia->exit.step = step;
	dapl_list_append(&ias.list, &ia->exit.link);
	dapl_unlock(&ias.lock);
}

void dapl_ia_close_transport(struct dapl_ia *ia)
{
	dapl_lock(&ias.lock);
	ia->exit.is_closing = true;
	ia->exit.closer = pthread_self();
	dapl_unlock(&ias.lock);
	dapl_ops.close(ia);
	dapl_lock(&ias.lock);
	if (ia->exit.step)
		dapl_list_remove(&ia->exit.link);
	dapl_unlock(&ias.lock);
}

static bool take_control(struct dapl_ia *ia)
{
	struct timespec limit;
	uint64_t nanoseconds;

	clock_gettime(CLOCK_REALTIME, &limit);
	nanoseconds = (uint64_t)limit.tv_nsec + DAPL_EXIT_LOCK_PATIENCE_NS;
	limit.tv_sec += (time_t)(nanoseconds / DAPL_NS_PER_S);
	limit.tv_nsec = (long)(nanoseconds % DAPL_NS_PER_S);
	return !pthread_mutex_timedlock(&ia->locks->control, &limit);
}

/* True while the IA still needs this process. */
static bool step_towards_exit(struct dapl_ia *ia, uint64_t waited_ns)
{
	bool waits;

	if (ia->exit.is_closing)
		return !pthread_equal(ia->exit.closer, pthread_self());
	if (!take_control(ia))
		return false;
	waits = ia->exit.step(ia, waited_ns);
	ia->exit.has_begun = true;
	pthread_mutex_unlock(&ia->locks->control);
	return waits;
}

/* The IAs' own threads go on serving their sockets meanwhile. */
static void wait_for_ias(int status DAPL_UNUSED, void *argument DAPL_UNUSED)
{
	struct timespec pause = { .tv_nsec = FIRST_PAUSE_NS };
	uint64_t start_ns = dapl_now_ns();

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	while (dapl_lock_within(&ias.lock, DAPL_EXIT_LOCK_PATIENCE_NS)) {
		bool waits = false;

		dapl_list_for_each (link, &ias.list)
			waits |= step_towards_exit(container_of(link, struct dapl_ia, exit.link),
						   dapl_now_ns() - start_ns);
		dapl_unlock(&ias.lock);
		if (!waits)
			return;
		nanosleep(&pause, NULL);
		pause.tv_nsec = (long)dapl_min(2 * (uint64_t)pause.tv_nsec, LONGEST_PAUSE_NS);
	}
}

/*
 * The library is never unloaded, so this runs only at exit. Another library's destructor may still
 * use its connections, and a function that is registered now is called after all of those.
 */
__attribute__((destructor)) static void wait_for_ias_last(void)
{
	if (ias.owner == getpid() && on_exit(wait_for_ias, NULL))
		wait_for_ias(0, NULL);
}
