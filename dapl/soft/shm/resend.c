/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Packets whose descriptors the kernel has refused for now, with ETOOMANYREFS.
 *
 * All processes of a user share one allowance of descriptors in flight, which the ranks of a job
 * use up when they connect at once. It returns as the receivers read. One timer serves all the
 * packets of an IA, so that retries stay few.
 */
#include <errno.h>

#include "dapl/soft/shm/shm.h"

/* Half of what a listener allows a handshake, so that the cause is known when one fails. */
static bool is_hopeless(const struct shm_host *host)
{
	return dapl_now_ns() - host->last_resend_ns >
	       dapl_setting_ns(host->engine->ia, DAPL_SET_SOFT_HANDSHAKE_MS) / 2;
}

static void note_success(struct shm_host *host)
{
	host->last_resend_ns = dapl_now_ns();
	host->resend_backoff = (struct dapl_retry){ 0 };
}

static void on_timer(struct dapl_timer *timer)
{
	struct shm_host *host = container_of(timer, struct shm_host, resend_timer);
	struct dapl_ia *ia = host->engine->ia;

	dapl_ia_unlock(ia);
	while (!dapl_list_empty(&host->resends)) {
		struct shm_conn *oldest =
			container_of(host->resends.next, struct shm_conn, resend_link);
		int error = shm_send_descriptors(oldest);

		if (error == ETOOMANYREFS && !is_hopeless(host)) {
			dapl_timer_start(&ia->reactor, timer,
					 dapl_retry_pause_ns(&host->resend_backoff));
			break;
		}
		if (!error)
			note_success(host);
		dapl_list_remove(&oldest->resend_link);
		shm_finish_resend(oldest, error);
	}
	dapl_ia_lock(ia);
}

int shm_send_patiently(struct shm_conn *shm)
{
	struct shm_host *host = shm->host;
	int error = shm_send_descriptors(shm);

	if (error != ETOOMANYREFS)
		return error;
	if (dapl_list_empty(&host->resends)) {
		note_success(host);
		host->resend_timer.expired = on_timer;
		dapl_timer_start(&host->engine->ia->reactor, &host->resend_timer,
				 dapl_retry_pause_ns(&host->resend_backoff));
	}
	dapl_list_append(&host->resends, &shm->resend_link);
	return EINPROGRESS;
}
