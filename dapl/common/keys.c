/* SPDX-License-Identifier: BSD-2-Clause */
/* An IA's tables from local contexts to LMRs, and from remote keys to regions. */
#include "dapl/common/keys.h"

void dapl_lmr_assign_context(struct dapl_ia *ia, struct dapl_lmr *lmr)
{
	struct dapl_keys *keys = ia->keys;
	uint32_t index = keys->first_free ? keys->first_free : ++keys->indexes_used;
	struct dapl_lmr_entry *entry = &keys->lmrs[index];

	keys->first_free = entry->next_free;
	entry->context = (entry->context | index) + (1U << DAPL_LMR_INDEX_BITS);
	entry->lmr = lmr;
	lmr->context = entry->context;
	lmr->epoch = ia->lmr_epoch;
}

void dapl_lmr_retire_context(struct dapl_ia *ia, struct dapl_lmr *lmr)
{
	uint32_t index = lmr->context & DAPL_MAX_LMRS;
	struct dapl_lmr_entry *entry = &ia->keys->lmrs[index];

	entry->lmr = NULL;
	entry->next_free = ia->keys->first_free;
	ia->keys->first_free = index;
	ia->lmr_epoch++;
}

bool dapl_work_recheck_memory(struct dapl_ia *ia, struct dapl_work *work)
{
	for (unsigned int i = 0; i < work->segment_count; i++) {
		const struct dapl_lmr *lmr = dapl_lmr_find(ia, work->segments[i].key);

		/* Contexts repeat in the end, but an heir is always younger than the post. */
		if (!lmr || lmr->epoch > work->lmr_epoch)
			return false;
	}
	work->lmr_epoch = ia->lmr_epoch;
	return true;
}

static struct dapl_region **bucket_of(struct dapl_ia *ia, uint32_t key)
{
	return &ia->keys->regions[(key ^ key >> 16) % DAPL_REGION_BUCKETS];
}

struct dapl_region *dapl_region_find(struct dapl_ia *ia, uint32_t key)
{
	struct dapl_region *region = *bucket_of(ia, key);

	while (region && region->key != key)
		region = region->next_in_bucket;
	return region;
}

DAT_RETURN dapl_region_open(struct dapl_ia *ia, struct dapl_region *region)
{
	DAT_RETURN result = dapl_transport.region_grant(region);

	if (result)
		return result;
	region->next_in_bucket = *bucket_of(ia, region->key);
	*bucket_of(ia, region->key) = region;
	return DAT_SUCCESS;
}

void dapl_region_close(struct dapl_ia *ia, struct dapl_region *region)
{
	struct dapl_region **place = bucket_of(ia, region->key);

	while (*place != region)
		place = &(*place)->next_in_bucket;
	*place = region->next_in_bucket;
	if (dapl_transport.region_revoke)
		dapl_transport.region_revoke(region);
}
