/* SPDX-License-Identifier: BSD-2-Clause */
/* An IA's tables from local contexts to LMRs, and from remote keys to regions. Data lock. */
#ifndef DAPL_COMMON_KEYS_H
#define DAPL_COMMON_KEYS_H

#include "dapl/common/transport.h"

#define DAPL_REGION_BUCKETS (1 << 16)

/* A context is an index into lmrs, under a count of that index's uses. Index 0 is never used. */
struct dapl_keys {
	uint32_t indexes_used, first_free;
	struct dapl_lmr_entry {
		struct dapl_lmr *lmr;
		DAT_LMR_CONTEXT context;
		uint32_t next_free;
	} lmrs[DAPL_MAX_LMRS + 1];
	struct dapl_region *regions[DAPL_REGION_BUCKETS];
};

DAPL_INLINE struct dapl_lmr *dapl_lmr_find(const struct dapl_ia *ia, DAT_LMR_CONTEXT context)
{
	const struct dapl_lmr_entry *entry = &ia->keys->lmrs[context & DAPL_MAX_LMRS];

	return entry->context == context ? entry->lmr : NULL;
}

/* The caller has seen to it that the IA is within its limit of LMRs. */
void dapl_lmr_assign_context(struct dapl_ia *ia, struct dapl_lmr *lmr);
void dapl_lmr_retire_context(struct dapl_ia *ia, struct dapl_lmr *lmr);

/* Opens a filled-in region to peers, under a key from the transport. */
DAT_RETURN dapl_region_open(struct dapl_ia *ia, struct dapl_region *region);
void dapl_region_close(struct dapl_ia *ia, struct dapl_region *region);

#endif
