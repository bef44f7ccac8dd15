/* SPDX-License-Identifier: BSD-2-Clause */
#include "dapl/soft/shm/resend.h"

#include <errno.h>

/* Half of what a listener allows a handshake, so that the cause is known when one fails. */
static bool is_hopeless(const struct shm_resends *resends)
{
	return dapl_now_ns() - resends->last_success_ns >
	       dapl_setting_ns(resends->ia, DAPL_SET_SOFT_HANDSHAKE_MS) / 2;
}

static void note_success(struct shm_resends *resends)
{
	resends->last_success_ns = dapl_now_ns();
	resends->backoff = (struct dapl_retry){ 0 };
}

static void send_waiting(struct shm_resends *resends)
{
	while (!dapl_list_empty(&resends->waiting)) {
		struct shm_resend *oldest =
			container_of(resends->waiting.next, struct shm_resend, link);
		int error = oldest->send(oldest);

		if (error == ETOOMANYREFS && !is_hopeless(resends))
			return;
		if (!error)
			note_success(resends);
		dapl_list_remove(&oldest->link);
		oldest->finish(oldest, error);
	}
}

static void on_retry(struct dapl_timer *retry)
{
	struct shm_resends *resends = container_of(retry, struct shm_resends, retry);

	dapl_ia_unlock(resends->ia);
	send_waiting(resends);
	dapl_ia_lock(resends->ia);
	if (!dapl_list_empty(&resends->waiting))
		dapl_timer_start(&resends->ia->reactor, retry,
				 dapl_retry_pause_ns(&resends->backoff));
}

int shm_send_patiently(struct shm_resends *resends, struct shm_resend *resend)
{
	int error = resend->send(resend);

	if (error != ETOOMANYREFS)
		return error;
	if (dapl_list_empty(&resends->waiting)) {
		note_success(resends);
		dapl_timer_start(&resends->ia->reactor, &resends->retry,
				 dapl_retry_pause_ns(&resends->backoff));
	}
	dapl_list_append(&resends->waiting, &resend->link);
	return EINPROGRESS;
}

void shm_resends_init(struct shm_resends *resends, struct dapl_ia *ia)
{
	*resends = (struct shm_resends){ .ia = ia, .retry.expired = on_retry };
	dapl_list_init(&resends->waiting);
}

void shm_resends_destroy(struct shm_resends *resends)
{
	dapl_timer_stop(&resends->ia->reactor, &resends->retry);
}
