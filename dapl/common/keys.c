/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An IA's table from keys to regions, and the groups' caches of it.
 *
 * A group that looks up an LMR is noted on it. Freeing the LMR takes it out of the table, and then
 * takes the lock of each such group in turn, which waits out a copy that is under way there.
 */
#include "dapl/common/keys.h"

#include "dapl/common/internal.h"

/* One page of them. */
#define FIRST_BUCKETS 512

void dapl_group_recheck_work(struct dapl_group *group)
{
	group->lmr_epoch = ++group->locks->lmr_epoch;
}

void dapl_group_forget_region(struct dapl_group *group, const struct dapl_region *region)
{
	if (group->regions[dapl_key_slot(region->key)] == region)
		group->regions[dapl_key_slot(region->key)] = NULL;
}

static void evict_from(struct dapl_group *group, const struct dapl_lmr *lmr)
{
	dapl_group_lock(group);
	if (group->lmrs[dapl_key_slot(lmr->context)] == lmr)
		group->lmrs[dapl_key_slot(lmr->context)] = NULL;
	dapl_group_forget_region(group, &lmr->region);
	dapl_group_recheck_work(group);
	dapl_group_unlock(group);
}

/*
 * A listed group may since have been merged into another. That one needs no visit unless it is
 * listed too, as the merge made it look up its LMRs again.
 */
void dapl_lmr_evict(const struct dapl_lmr *lmr)
{
	struct dapl_locks *locks = lmr->object.ia->locks;

	if (lmr->user_count <= DAPL_LISTED_LMR_USERS) {
		for (unsigned int i = 0; i < lmr->user_count; i++)
			evict_from(lmr->users[i], lmr);
		return;
	}
	evict_from(&locks->root, lmr);
	for (struct dapl_group *group = locks->groups; group; group = group->next)
		evict_from(group, lmr);
}

/* The IA's lock. */
static void note_user(struct dapl_lmr *lmr, struct dapl_group *group)
{
	if (lmr->user_count > DAPL_LISTED_LMR_USERS)
		return;
	for (unsigned int i = 0; i < lmr->user_count; i++)
		if (lmr->users[i] == group)
			return;
	if (lmr->user_count < DAPL_LISTED_LMR_USERS)
		lmr->users[lmr->user_count] = group;
	lmr->user_count++;
}

struct dapl_lmr *dapl_group_fetch_lmr(struct dapl_group *group, DAT_LMR_CONTEXT context)
{
	struct dapl_lmr *lmr;

	dapl_ia_lock_within(group);
	lmr = dapl_lmr_find(group->locks->ia, context);
	if (lmr) {
		note_user(lmr, group);
		group->lmrs[dapl_key_slot(context)] = lmr;
		/* Work records the group's epoch, which must be no earlier than its LMRs'. */
		group->lmr_epoch = dapl_max(group->lmr_epoch, lmr->epoch);
	}
	dapl_ia_unlock_within(group);
	return lmr;
}

bool dapl_work_recheck_memory(struct dapl_group *group, struct dapl_work *work)
{
	for (unsigned int i = 0; i < work->segment_count; i++) {
		const struct dapl_lmr *lmr = dapl_group_find_lmr(group, work->segments[i].key);

		/* A context is reused in the end. An LMR made after the post is not the work's. */
		if (!lmr || lmr->epoch > work->lmr_epoch)
			return false;
	}
	work->lmr_epoch = group->lmr_epoch;
	return true;
}

/* The greatest power of two that is at most count. */
static uint32_t whole_level(uint32_t count)
{
	return UINT32_C(1) << (31 - __builtin_clz(count));
}

/* A bucket that has been split uses one more bit of the hash than one that has not. */
static struct dapl_region **bucket_of(struct dapl_ia *ia, uint32_t key)
{
	/* A device's keys differ in few bits, which the multiplication spreads. */
	uint32_t hash = (uint32_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> 32);
	uint32_t count = FIRST_BUCKETS + ia->keys->added_buckets, level = whole_level(count);
	uint32_t index = hash & (2 * level - 1);

	return &ia->keys->regions[index < count ? index : index - level];
}

static void add_to_bucket(struct dapl_ia *ia, struct dapl_region *region)
{
	struct dapl_region **bucket = bucket_of(ia, region->key);

	region->next_in_bucket = *bucket;
	*bucket = region;
}

/* With two buckets for each region, a search seldom has to look at another region. */
static bool is_crowded(const struct dapl_keys *keys)
{
	return FIRST_BUCKETS + keys->added_buckets <
	       dapl_min(2 * (uint64_t)keys->region_count, DAPL_REGION_BUCKETS);
}

static void split_bucket(struct dapl_ia *ia)
{
	struct dapl_keys *keys = ia->keys;
	uint32_t count = FIRST_BUCKETS + keys->added_buckets;
	struct dapl_region **split = &keys->regions[count - whole_level(count)], *region, *next;

	region = *split;
	*split = NULL;
	keys->added_buckets++;
	for (; region; region = next) {
		next = region->next_in_bucket;
		add_to_bucket(ia, region);
	}
}

struct dapl_region *dapl_region_find(struct dapl_ia *ia, uint32_t key)
{
	struct dapl_region *region = *bucket_of(ia, key);

	while (region && region->key != key)
		region = region->next_in_bucket;
	return region;
}

const struct dapl_region *dapl_group_fetch_region(struct dapl_group *group, uint32_t key)
{
	/*
	 * Returned for an RMR of another group, whose lock we do not hold. It is in another zone
	 * too, so a region with no zone gives the same answer: a foreign key.
	 */
	static const struct dapl_region foreign;
	struct dapl_region *region;
	bool is_foreign;

	dapl_ia_lock_within(group);
	region = dapl_region_find(group->locks->ia, key);
	is_foreign =
		region && region->rmr && dapl_group_of_handle(region->rmr->object.handle) != group;
	if (region && !is_foreign) {
		if (!region->rmr)
			note_user(region->lmr, group);
		group->regions[dapl_key_slot(key)] = region;
	}
	dapl_ia_unlock_within(group);
	return is_foreign ? &foreign : region;
}

/*
 * Two keys in one slot of a group's cache would evict each other at every use. Avoiding the
 * occupied slots only while they are fewer than half costs a random key at most one of its 32 bits.
 */
bool dapl_key_is_available(struct dapl_ia *ia, uint32_t key)
{
	const struct dapl_keys *keys = ia->keys;

	if (keys->occupied_slots < DAPL_CACHED_KEYS / 2 && keys->keys_in_slot[dapl_key_slot(key)])
		return false;
	return key && !dapl_region_find(ia, key);
}

DAT_RETURN dapl_region_open(struct dapl_ia *ia, struct dapl_region *region)
{
	DAT_RETURN result = dapl_ops.region_grant(region);

	if (result)
		return result;
	region->pz = region->lmr->pz;
	add_to_bucket(ia, region);
	ia->keys->region_count++;
	if (!ia->keys->keys_in_slot[dapl_key_slot(region->key)]++)
		ia->keys->occupied_slots++;
	while (is_crowded(ia->keys))
		split_bucket(ia);
	return DAT_SUCCESS;
}

void dapl_region_close(struct dapl_ia *ia, struct dapl_region *region)
{
	struct dapl_region **place = bucket_of(ia, region->key);

	while (*place != region)
		place = &(*place)->next_in_bucket;
	*place = region->next_in_bucket;
	ia->keys->region_count--;
	if (!--ia->keys->keys_in_slot[dapl_key_slot(region->key)])
		ia->keys->occupied_slots--;
	dapl_ops.region_revoke(region);
}
