/* SPDX-License-Identifier: BSD-2-Clause */
/* Protection zones, and the registration of memory. */
#include "dapl/openib_common/conn.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* Inline sends need real addresses, so a zero-based LMR has a second registration for its peers. */
struct verbs_lmr {
	struct ibv_mr *local, *zero_based;
};

DAT_RETURN verbs_pz_create(struct dapl_pz *pz)
{
	pz->impl = ibv_alloc_pd(verbs_ia_of(&pz->object)->context);
	if (pz->impl)
		return DAT_SUCCESS;
	dapl_log(DAPL_LOG_ERROR, "%s: cannot create a protection domain: %s",
		 pz->object.ia->attr.adapter_name, dapl_errno_text(errno));
	return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_PROTECTION_DOMAIN);
}

void verbs_pz_destroy(struct dapl_pz *pz)
{
	if (verbs_cm.stop_using)
		verbs_cm.stop_using(verbs_ia_of(&pz->object), pz->impl);
	ibv_dealloc_pd(pz->impl);
}

unsigned int verbs_remote_access(const struct verbs_ia *via, unsigned int rights)
{
	bool atomic =
		(rights & DAT_IB_MEM_PRIV_REMOTE_ATOMIC) && (via->ia->features & DAPL_CAN_ATOMICS);

	return (rights & DAT_MEM_PRIV_REMOTE_READ_FLAG ? IBV_ACCESS_REMOTE_READ : 0) |
	       (rights & DAT_MEM_PRIV_REMOTE_WRITE_FLAG ? IBV_ACCESS_REMOTE_WRITE : 0) |
	       (atomic ? IBV_ACCESS_REMOTE_ATOMIC : 0);
}

struct ibv_mr *verbs_local_mr(const struct dapl_lmr *lmr)
{
	return ((const struct verbs_lmr *)lmr->impl)->local;
}

static DAT_RETURN registration_failure(const struct dapl_region *region, int error)
{
	char limit_text[sizeof("18446744073709551615 bytes")] = "unlimited";
	struct rlimit limit;

	if (!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur != RLIM_INFINITY)
		(void)snprintf(limit_text, sizeof(limit_text), "%" PRIu64 " bytes",
			       (uint64_t)limit.rlim_cur);
	dapl_log(DAPL_LOG_ERROR,
		 "cannot register %" PRIu64 " bytes: %s; the locked-memory limit (ulimit -l) is %s",
		 region->length,
		 error == EFAULT ? "not all of them are mapped with the rights asked for"
				 : dapl_errno_text(error),
		 limit_text);
	if (error == EFAULT || error == EINVAL)
		return DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION);
}

static struct ibv_mr *register_at(const struct dapl_lmr *lmr, uint64_t base, unsigned int access)
{
	/* Verbs requires local write access for remote writes and atomics. */
	if ((lmr->region.rights & DAT_MEM_PRIV_LOCAL_WRITE_FLAG) ||
	    (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)))
		access |= IBV_ACCESS_LOCAL_WRITE;
	return ibv_reg_mr_iova2(lmr->pz->impl, lmr->region.memory, lmr->region.length, base,
				access);
}

/* The right to bind windows makes the kernel pin for writing, which read-only memory refuses. */
static struct ibv_mr *register_local(const struct dapl_lmr *lmr, unsigned int access)
{
	uint64_t base = (uintptr_t)lmr->region.memory;

	if (lmr->pz->object.ia->features & (DAPL_CAN_BIND_FOR_ZONE | DAPL_CAN_BIND_FOR_EP)) {
		struct ibv_mr *mr = register_at(lmr, base, access | IBV_ACCESS_MW_BIND);

		if (mr || errno != EFAULT)
			return mr;
	}
	return register_at(lmr, base, access);
}

static void release(struct verbs_lmr *mrs)
{
	if (mrs->zero_based)
		ibv_dereg_mr(mrs->zero_based);
	if (mrs->local && ibv_dereg_mr(mrs->local) && errno != EIO)
		dapl_log(DAPL_LOG_ERROR,
			 "an LMR stays registered: it was freed before the unbinding "
			 "of its RMR had completed");
	free(mrs);
}

DAT_RETURN verbs_lmr_register(struct dapl_lmr *lmr)
{
	struct dapl_region *region = &lmr->region;
	unsigned int access = verbs_remote_access(verbs_ia_of(&lmr->pz->object), region->rights);
	bool zero_based = lmr->va_type == DAT_VA_TYPE_ZB;
	bool twice = zero_based && access;
	struct verbs_lmr *mrs;

	if (twice && (uintptr_t)region->memory % (unsigned int)getpagesize()) {
		dapl_log(DAPL_LOG_ERROR, "a zero-based LMR with remote rights must start a page");
		return DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	}
	mrs = calloc(1, sizeof(*mrs));
	if (!mrs)
		return DAPL_NO_MEMORY;
	mrs->local = register_local(lmr, zero_based ? 0 : access);
	if (mrs->local && twice)
		mrs->zero_based = register_at(lmr, 0, access);
	if (!mrs->local || (twice && !mrs->zero_based)) {
		DAT_RETURN result = registration_failure(region, errno);

		release(mrs);
		return result;
	}
	lmr->impl = mrs;
	lmr->local_key = mrs->local->lkey;
	lmr->local_offset = zero_based ? (uintptr_t)region->memory : 0;
	/* Every region needs a unique key. An MR without remote rights may have only an lkey. */
	if (twice)
		region->key = mrs->zero_based->rkey;
	else
		region->key = access ? mrs->local->rkey : mrs->local->lkey;
	return DAT_SUCCESS;
}

/* Some drivers copy a small message at the poll, so drain the CQs before the memory is given back.
 */
void verbs_lmr_deregister(struct dapl_lmr *lmr)
{
	struct dapl_ia *ia = lmr->pz->object.ia;

	release(lmr->impl);
	dapl_ia_lock(ia);
	verbs_drain(ia->impl);
	dapl_ia_unlock(ia);
}
