/* SPDX-License-Identifier: BSD-2-Clause */
/* Seeing completed sends on their way when the process calls exit with IAs still open. */
#include "dapl/soft/core/exit.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "dapl/soft/core/ending.h"

#define FIRST_PAUSE_NS (50 * DAPL_NS_PER_US)
#define LONGEST_PAUSE_NS (20 * DAPL_NS_PER_MS)

static struct {
	/* Guards the list. Only an exit takes other locks under it, and with a time limit. */
	struct dapl_lock lock;
	struct dapl_list list;
	_Atomic pid_t owner; /* a child of vfork or clone has the list, but runs no fork handler */
} engines = { .list = { &engines.list, &engines.list } };

static void forget_engines_in_child(void)
{
	engines.lock = (struct dapl_lock){ 0 };
	dapl_list_init(&engines.list);
}

__attribute__((constructor)) static void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, forget_engines_in_child);
}

void soft_exit_add(struct soft_engine *engine)
{
	dapl_lock(&engines.lock);
	engines.owner = getpid();
	dapl_list_append(&engines.list, &engine->exit_link);
	dapl_unlock(&engines.lock);
}

void soft_exit_await_close(struct soft_engine *engine)
{
	dapl_lock(&engines.lock);
	engine->is_closing = true;
	engine->closer = pthread_self();
	dapl_unlock(&engines.lock);
}

void soft_exit_remove(struct soft_engine *engine)
{
	dapl_lock(&engines.lock);
	dapl_list_remove(&engine->exit_link);
	dapl_unlock(&engines.lock);
}

static bool take_control(struct dapl_ia *ia)
{
	struct timespec limit;
	uint64_t nanoseconds;

	clock_gettime(CLOCK_REALTIME, &limit);
	nanoseconds = (uint64_t)limit.tv_nsec + SOFT_EXIT_LOCK_PATIENCE_NS;
	limit.tv_sec += (time_t)(nanoseconds / DAPL_NS_PER_S);
	limit.tv_nsec = (long)(nanoseconds % DAPL_NS_PER_S);
	return !pthread_mutex_timedlock(&ia->locks->control, &limit);
}

/* Only the exiting thread can hold a lock for good, and it holds no more than one group's. */
static bool lock_for_exit(struct soft_engine *engine, struct dapl_group *group)
{
	if (group == engine->stuck_at_exit)
		return false;
	if (dapl_lock_within(&group->lock, SOFT_EXIT_LOCK_PATIENCE_NS))
		return true;
	engine->stuck_at_exit = group;
	dapl_log(DAPL_LOG_WARN,
		 "exit was called during a DAT call, so some completed sends may not arrive");
	return false;
}

/* Taking the lock also lets another thread acknowledge what it has just placed. */
static bool conn_needs_process(struct soft_conn *conn, uint64_t waited_ns)
{
	bool waits;

	if (!conn->lane || !conn->wire || !lock_for_exit(conn->engine, soft_group_of(conn)))
		return false;
	if (!conn->engine->is_exiting && conn->link->exit_conn)
		conn->link->exit_conn(conn);
	waits = soft_must_linger(conn->link->peer_state(conn), waited_ns);
	soft_conn_unlock(conn);
	return waits;
}

/* True while some link still needs this process. */
static bool step_towards_exit(struct soft_engine *engine, uint64_t waited_ns)
{
	bool waits = false;

	if (engine->is_closing)
		return !pthread_equal(engine->closer, pthread_self());
	if (!take_control(engine->ia))
		return false;
	dapl_list_for_each (link, &engine->conns)
		waits |= conn_needs_process(container_of(link, struct soft_conn, engine_link),
					    waited_ns);
	engine->is_exiting = true;
	for (unsigned int i = 0; i < engine->link_count; i++)
		if (engine->links[i]->exit)
			waits |= engine->links[i]->exit(engine->hosts[i], waited_ns);
	pthread_mutex_unlock(&engine->ia->locks->control);
	return waits;
}

/* The IAs' own threads go on serving their sockets meanwhile. */
static void wait_for_links(int status DAPL_UNUSED, void *argument DAPL_UNUSED)
{
	struct timespec pause = { .tv_nsec = FIRST_PAUSE_NS };
	uint64_t start_ns = dapl_now_ns();

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	while (dapl_lock_within(&engines.lock, SOFT_EXIT_LOCK_PATIENCE_NS)) {
		bool waits = false;

		dapl_list_for_each (link, &engines.list)
			waits |=
				step_towards_exit(container_of(link, struct soft_engine, exit_link),
						  dapl_now_ns() - start_ns);
		dapl_unlock(&engines.lock);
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
__attribute__((destructor)) static void wait_for_links_last(void)
{
	if (engines.owner == getpid() && on_exit(wait_for_links, NULL))
		wait_for_links(0, NULL);
}
