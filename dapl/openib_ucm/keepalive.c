/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Notices peers that have died. No socket closes when one does, and an idle QP does not fail, so
 * each idle connection gets an empty RDMA write now and then. The peer's device acknowledges that
 * with no help from its process, which may be stopped or run the reference.
 */
#include "dapl/openib_ucm/ucm.h"

void ucm_keepalive_start(struct ucm_ia *ucm)
{
	struct dapl_ia *ia = ucm->via->ia;
	uint64_t interval_ns = dapl_setting_ns(ia, DAPL_SET_UCM_KEEPALIVE_MS);

	if (interval_ns && !dapl_timer_is_pending(&ia->reactor, &ucm->keepalive))
		dapl_timer_start(&ia->reactor, &ucm->keepalive, interval_ns);
}

/* One timer serves all connections, so that the control thread wakes once in an interval. */
void ucm_keepalive_expired(struct dapl_timer *timer)
{
	struct ucm_ia *ucm = container_of(timer, struct ucm_ia, keepalive);
	struct dapl_ia *ia = ucm->via->ia;
	bool any = false;

	dapl_ia_unlock(ia);
	dapl_list_for_each (link, &ucm->open_sessions) {
		const struct ucm_session *session = container_of(link, struct ucm_session, link);

		if (session->state != UCM_ESTABLISHED || session->conn->base.dat->datagram)
			continue;
		any = true;
		dapl_ia_lock(ia);
		verbs_post_probe(session->conn->base.dat->ep->impl);
		dapl_ia_unlock(ia);
	}
	if (any)
		ucm_keepalive_start(ucm);
	dapl_ia_lock(ia);
}
