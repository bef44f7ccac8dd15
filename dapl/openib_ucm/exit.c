/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The last messages of an IA that is closed, or whose process exits. No socket closes to tell its
 * peers, so a disconnect request that is lost now would leave them connected for ever.
 */
#include "dapl/openib_ucm/ucm.h"

#include <stdlib.h>
#include <unistd.h>

/* A close repeats its requests this many times faster than usual, as a dead peer holds it up. */
#define LINGER_SPEED_UP 4
/* An exit does not wait longer than this for a lock, which the exiting thread may hold itself. */
#define LOCK_LIMIT_S 1

static struct {
	struct dapl_lock lock; /* guards the list; only an exit takes control locks under it */
	struct dapl_list list;
	_Atomic pid_t owner; /* a child process must not end its parent's connections */
} open_ias = { .list = { &open_ias.list, &open_ias.list } };

static bool has_unfinished_messages(const struct ucm_ia *ucm)
{
	dapl_list_for_each (link, &ucm->open_sessions)
		if (container_of(link, struct ucm_session, link)->state == UCM_DISCONNECT_SENT)
			return true;
	return ucm_channel_is_sending(ucm->channel);
}

/* A round in which some peer replied does not count, so that many connections get more time. */
void ucm_linger(struct ucm_ia *ucm)
{
	uint32_t unanswered = UINT32_MAX, idle_rounds = 0;

	while (idle_rounds <= ucm->via->ia->settings[DAPL_SET_UCM_DREQ_RETRY]) {
		uint64_t deadline_ns = dapl_now_ns() + ucm->limits.disconnect_ns / LINGER_SPEED_UP;
		uint32_t before = unanswered;

		do {
			if (ucm->via->failed || !has_unfinished_messages(ucm))
				return;
			ucm_channel_serve(ucm->channel, deadline_ns);
		} while (dapl_now_ns() < deadline_ns);
		unanswered = ucm_repeat_disconnects(ucm);
		idle_rounds += unanswered >= before;
	}
}

void ucm_exit_add(struct ucm_ia *ucm)
{
	dapl_lock(&open_ias.lock);
	open_ias.owner = getpid();
	dapl_list_append(&open_ias.list, &ucm->exit_link);
	dapl_unlock(&open_ias.lock);
}

void ucm_exit_remove(struct ucm_ia *ucm)
{
	dapl_lock(&open_ias.lock);
	dapl_list_remove(&ucm->exit_link);
	dapl_unlock(&open_ias.lock);
}

/* Only the sessions end: other threads may be using the endpoints until the process is gone. */
static void disconnect_all(struct ucm_ia *ucm)
{
	pthread_mutex_t *control = &ucm->via->ia->locks->control;
	struct timespec limit;

	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec += LOCK_LIMIT_S;
	if (pthread_mutex_timedlock(control, &limit))
		return;
	dapl_list_for_each (link, &ucm->open_sessions) {
		struct ucm_session *session = container_of(link, struct ucm_session, link);

		if (session->state == UCM_ESTABLISHED || session->state == UCM_REPLY_SENT ||
		    session->state == UCM_DISCONNECT_RECEIVED) {
			ucm_session_detach(session);
			ucm_end_session(session);
		}
	}
	ucm_linger(ucm);
	pthread_mutex_unlock(control);
}

static void disconnect_at_exit(int status DAPL_UNUSED, void *argument DAPL_UNUSED)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
	if (!dapl_lock_within(&open_ias.lock, LOCK_LIMIT_S * DAPL_NS_PER_S))
		return;
	dapl_list_for_each (link, &open_ias.list)
		disconnect_all(container_of(link, struct ucm_ia, exit_link));
	dapl_unlock(&open_ias.lock);
}

static void forget_ias_in_child(void)
{
	open_ias.lock = (struct dapl_lock){ 0 };
	dapl_list_init(&open_ias.list);
}

__attribute__((constructor)) static void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, forget_ias_in_child);
}

/* Other destructors may still use connections, and a function registered now runs after them all.
 */
__attribute__((destructor)) static void disconnect_after_destructors(void)
{
	if (open_ias.owner == getpid() && on_exit(disconnect_at_exit, NULL))
		disconnect_at_exit(0, NULL);
}
