/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The peers that hold a key table of ours, and how their copies are stopped.
 *
 * All here is guarded by the IA's data lock, and none of it waits.
 */
#ifndef DAPL_SOFT_SHM_GRANT_H
#define DAPL_SOFT_SHM_GRANT_H

#include "dapl/soft/shm/layout.h"

/* One peer's leave to copy through the kernel. It outlives its connection while a copy may run. */
struct shm_grant {
	struct shm_grant *next;
	struct shm_channel *channel;
	struct shm_end *theirs;
	struct shm_ia_page *peer;
	pid_t pid;
	uint64_t nonce, nonce_address; /* a word that only the peer's program has there */
	uint32_t doorbell;
	DAT_EP_HANDLE ep;

	struct dapl_list orphan_link;
};

/* An IA's grants. */
struct shm_grants {
	struct dapl_ia *ia;
	struct shm_ia_page *page;
	struct dapl_list orphans; /* whose connection is gone */
	struct dapl_timer sweep;
	unsigned int copier_words; /* no grant has had a bit in a later one */
	struct shm_grant *by_doorbell[SHM_DOORBELLS];
};

/* No lock. The structure starts as zeros. */
void shm_grants_init(struct shm_grants *grants, struct dapl_ia *ia, struct shm_ia_page *page);
/* No lock. */
void shm_grants_destroy(struct shm_grants *grants);

/* Takes over a filled-in grant from malloc, before the peer gets the keys. */
void shm_grant_add(struct shm_grants *grants, struct shm_grant *grant);
/* Control lock alone. Frees the grant, and unmaps its channel and peer, now or when it is safe. */
void shm_grant_end(struct shm_grants *grants, struct shm_grant *grant);

/*
 * Stops the copies under a key that is no longer published, or through an endpoint that is sealed;
 * with neither, all copies. True unless it is certain that none is running in the kernel.
 */
bool shm_stop_copies(struct shm_grants *grants, uint32_t key, DAT_EP_HANDLE ep);

/* No lock. Whether /proc shows what a peer's thread is doing. Without that no keys are shared. */
bool shm_can_see_threads(void);

#endif
