/* SPDX-License-Identifier: BSD-2-Clause */
/* Registration, and remote keys. */
#include "dapl/soft/core/engine.h"
#include "dapl/soft/core/maps.h"
#include "dapl/util/os.h"

#define WRITE_RIGHTS (DAT_MEM_PRIV_WRITE_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)

static DAT_RETURN refuse_memory(const struct dapl_region *region, enum soft_access access)
{
	static const char *const causes[] = {
		[SOFT_UNMAPPED] = "not all of it is mapped",
		[SOFT_NO_ACCESS] = "not all of it can be read",
		[SOFT_READ_ONLY] = "write rights on read-only memory",
		[SOFT_UNBACKED] =
			"it goes past the end of its file, or the system has no page for it",
	};

	/* The others are no errors by default: MPI libraries try constant data, and then copy. */
	dapl_log(access == SOFT_UNBACKED ? DAPL_LOG_ERROR : DAPL_LOG_UTIL,
		 "cannot register %llu bytes at %p: %s", (unsigned long long)region->length,
		 (void *)region->memory, causes[access]);
	if (access == SOFT_READ_ONLY)
		return DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_WRITE);
	return DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
}

static DAT_RETURN check_memory(struct dapl_lmr *lmr)
{
	const struct dapl_region *region = &lmr->region;
	bool to_write = region->rights & WRITE_RIGHTS;
	struct soft_memory_facts facts =
		soft_examine_memory(region->memory, region->length, to_write);

	if (facts.access != (to_write ? SOFT_WRITABLE : SOFT_READ_ONLY))
		return refuse_memory(region, facts.access);
	lmr->kernel_reaches = facts.kernel_reaches;
	return DAT_SUCCESS;
}

DAT_RETURN soft_lmr_register(struct dapl_lmr *lmr)
{
	DAT_RETURN result = DAT_SUCCESS;

	if (lmr->owns_memory)
		result = soft_zone_allocate(lmr);
	else if (!lmr->vouched)
		result = check_memory(lmr);
	lmr->local_offset = (uintptr_t)lmr->region.memory - lmr->region.base;
	return result;
}

DAT_RETURN soft_region_grant(struct dapl_region *region)
{
	struct dapl_ia *ia = region->lmr->object.ia;
	struct soft_engine *engine = soft_engine_of(ia);

	do {
		if (!engine->random_keys_left) {
			if (!dapl_random_bytes(engine->random_keys, sizeof(engine->random_keys)))
				return DAPL_ERROR(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE);
			engine->random_keys_left = ARRAY_SIZE(engine->random_keys);
		}
		region->key = engine->random_keys[--engine->random_keys_left];
	} while (!dapl_key_is_available(ia, region->key));
	soft_zone_publish(region);
	return DAT_SUCCESS;
}
