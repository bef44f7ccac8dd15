/* SPDX-License-Identifier: BSD-2-Clause */
/* The transport's operations on registered memory. */
#ifndef DAPL_SOFT_CORE_MEMORY_H
#define DAPL_SOFT_CORE_MEMORY_H

#include "dapl/soft/core/engine.h"

DAT_RETURN soft_lmr_register(struct dapl_lmr *lmr);
DAT_RETURN soft_region_grant(struct dapl_region *region);

/* The local link defines the rest, as its peers reach a zone's memory without any message. */
DAT_RETURN soft_zone_create(struct dapl_pz *pz);
void soft_zone_destroy(struct dapl_pz *pz);
void soft_zone_publish(const struct dapl_region *region);
void soft_zone_revoke(struct dapl_region *region);
bool soft_stop_copies(struct dapl_object *object);
/* No lock. The memory of an LMR that owns it; where that cannot be shared, private memory. */
DAT_RETURN soft_zone_allocate(struct dapl_lmr *lmr);
void soft_zone_free(struct dapl_lmr *lmr);

#endif
