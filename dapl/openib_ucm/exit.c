/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The last messages of an IA that is closed, or whose process exits. No socket closes to tell its
 * peers, so a disconnect request that is lost now would leave them connected for ever.
 */
#include "dapl/openib_ucm/ucm.h"

/* A close repeats its requests this many times faster than usual, as a dead peer holds it up. */
#define LINGER_SPEED_UP 4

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

/* Only the sessions end: other threads may be using the endpoints until the process is gone. */
bool ucm_exit(struct dapl_ia *ia, uint64_t waited_ns DAPL_UNUSED)
{
	struct ucm_ia *ucm = ucm_ia_of(ia->impl);

	if (ia->exit.has_begun)
		return false;
	dapl_list_for_each (link, &ucm->open_sessions) {
		struct ucm_session *session = container_of(link, struct ucm_session, link);

		if (session->state == UCM_ESTABLISHED || session->state == UCM_REPLY_SENT ||
		    session->state == UCM_DISCONNECT_RECEIVED) {
			ucm_session_detach(session);
			ucm_end_session(session);
		}
	}
	ucm_linger(ucm);
	return false;
}
