/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An IA's table from keys to regions. An LMR's local context is the key of its own region, because
 * some programs give the context to their peers, as verbs devices whose lkey equals the rkey allow.
 */
#ifndef DAPL_COMMON_KEYS_H
#define DAPL_COMMON_KEYS_H

#include "dapl/common/transport.h"

/* The most buckets: a power of two, and about twice the most regions. */
#define DAPL_REGION_BUCKETS (2 * (DAPL_MAX_LMRS + 1))

/* The IA's lock. */
struct dapl_keys {
	/* How many live keys map to each slot of a group's cache, and how many slots have any. */
	uint32_t keys_in_slot[DAPL_CACHED_KEYS], occupied_slots;
	/*
	 * Linear hashing: the buckets in use grow by one at a time, so no call rehashes them all.
	 */
	uint32_t region_count, added_buckets;
	struct dapl_region *regions[DAPL_REGION_BUCKETS];
};

/* The IA's lock. */
static inline struct dapl_lmr *dapl_lmr_find(struct dapl_ia *ia, DAT_LMR_CONTEXT context)
{
	const struct dapl_region *region = dapl_region_find(ia, context);

	return region && !region->rmr ? region->lmr : NULL;
}

/* Data lock. Has all posted work of the group look up its LMRs again before it uses them. */
void dapl_group_recheck_work(struct dapl_group *group);

/* No lock. Call it after closing the LMR's region. Removes both from every group's cache. */
void dapl_lmr_evict(const struct dapl_lmr *lmr);

/* The IA's lock. Opens a filled-in region to peers, under a key from the transport. */
DAT_RETURN dapl_region_open(struct dapl_ia *ia, struct dapl_region *region);
/* The IA's lock. A group that has cached the region can use it until it is evicted there. */
void dapl_region_close(struct dapl_ia *ia, struct dapl_region *region);
/* Data lock. */
void dapl_group_forget_region(struct dapl_group *group, const struct dapl_region *region);

#endif
