/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a protection zone shares with peers on this host: its table of keys, and its mappable
 * memory.
 */
#ifndef DAPL_SOFT_SHM_ZONE_H
#define DAPL_SOFT_SHM_ZONE_H

#include "dapl/soft/shm/layout.h"

/* Control. */
DAT_RETURN shm_zone_create(struct dapl_pz *pz);
void shm_zone_destroy(struct dapl_pz *pz);

/* Control. The descriptors for a peer, which stay the zone's; returns how many there are. */
size_t shm_zone_share(struct dapl_pz *pz, int fds[SHM_MAX_FDS]);

/* Data. */
void shm_zone_publish(const struct dapl_region *region);
void shm_zone_revoke(struct dapl_region *region);
bool shm_zone_stop_copies(struct dapl_object *object);

/*
 * No lock. Provides the memory of an LMR that owns it; where that cannot be shared, private memory.
 */
DAT_RETURN shm_zone_allocate(struct dapl_lmr *lmr);
void shm_zone_free(struct dapl_lmr *lmr);

#endif
