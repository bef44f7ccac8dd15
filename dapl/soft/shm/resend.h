/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Packets whose descriptors the kernel has refused for now, with ETOOMANYREFS.
 *
 * All processes of a user share one allowance of descriptors in flight, which the ranks of a job
 * use up when they connect at once. It returns as the receivers read. Control lock alone.
 */
#ifndef DAPL_SOFT_SHM_RESEND_H
#define DAPL_SOFT_SHM_RESEND_H

#include "dapl/common/transport.h"
#include "dapl/util/retry.h"

struct shm_resend {
	struct dapl_list link;
	/* Returns 0 or an errno value. */
	int (*send)(struct shm_resend *resend);
	/* Takes the final result of send, and may free the entry. */
	void (*finish)(struct shm_resend *resend, int error);
};

/* An IA's refused packets, oldest first. One timer serves them, so that retries stay few. */
struct shm_resends {
	struct dapl_ia *ia;
	struct dapl_list waiting;
	struct dapl_timer retry;
	struct dapl_retry backoff;
	uint64_t last_success_ns;
};

void shm_resends_init(struct shm_resends *resends, struct dapl_ia *ia);
/* No lock. */
void shm_resends_destroy(struct shm_resends *resends);

/* Sends now and returns the result, or returns EINPROGRESS and calls finish later. */
int shm_send_patiently(struct shm_resends *resends, struct shm_resend *resend);

#endif
