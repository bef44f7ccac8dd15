/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Local memory regions.
 *
 * Consumers register and free memory from inside their own allocator, so these calls never take the
 * control lock. While one works with no lock at all, a pin keeps its IA and zone from going away.
 */
#include <stdlib.h>

#include <dat2/dat_dapl_extensions.h>

#include "dapl/common/internal.h"
#include "dapl/common/keys.h"
#include "dapl/util/os.h"

struct lmr_results {
	DAT_LMR_HANDLE *handle;
	DAT_LMR_CONTEXT *lmr_context;
	DAT_RMR_CONTEXT *rmr_context;
	DAT_VLEN *size;
	DAT_VADDR *address;
	DAT_PVOID *memory;
};

static void unpin(struct dapl_ia *ia)
{
	if (!--ia->pins && ia->unpinned)
		sem_post(ia->unpinned);
}

static bool maps_own_memory(const struct dapl_lmr *lmr)
{
	return lmr->owns_memory && !(lmr->object.ia->features & DAPL_CAN_MAP_MEMORY);
}

static DAT_RETURN register_memory(struct dapl_lmr *lmr)
{
	DAT_RETURN result;

	if (maps_own_memory(lmr)) {
		lmr->region.memory = dapl_map_private(lmr->region.length);
		lmr->region.base = (uintptr_t)lmr->region.memory;
		if (!lmr->region.memory)
			return DAPL_NO_MEMORY;
	}
	result = dapl_ops.lmr_register(lmr);
	if (result && maps_own_memory(lmr))
		dapl_unmap(lmr->region.memory, lmr->region.length);
	return result;
}

static void deregister_memory(struct dapl_lmr *lmr)
{
	dapl_ops.lmr_deregister(lmr);
	if (maps_own_memory(lmr))
		dapl_unmap(lmr->region.memory, lmr->region.length);
}

/* Data lock. */
static DAT_RETURN publish(struct dapl_ia *ia, struct dapl_lmr *lmr, const struct lmr_results *out)
{
	DAT_RETURN result = dapl_object_add(ia, &lmr->object, DAPL_LMR);

	if (result)
		return result;
	result = dapl_region_open(ia, &lmr->region);
	if (result) {
		dapl_object_remove(&lmr->object);
		return result;
	}
	lmr->context = lmr->region.key;
	lmr->epoch = ia->locks->lmr_epoch;
	lmr->issued_handle = lmr->object.handle;
	if (!lmr->local_key)
		lmr->local_key = lmr->context;
	lmr->record = dapl_record_take(&ia->records, DAPL_RECORD_LMR);
	if (lmr->record) {
		lmr->record->lmr.length = lmr->region.length;
		lmr->record->lmr.rights = lmr->region.rights;
	}
	*out->handle = lmr->object.handle;
	if (out->lmr_context)
		*out->lmr_context = lmr->context;
	if (out->rmr_context)
		*out->rmr_context = lmr->region.key;
	if (out->size)
		*out->size = lmr->region.length;
	if (out->address)
		*out->address = lmr->region.base;
	if (out->memory) {
		lmr->description.for_va = lmr->region.memory;
		*out->memory = lmr->region.memory;
	}
	return DAT_SUCCESS;
}

/* Data lock, which is released meanwhile. */
static DAT_RETURN create(const struct dapl_lmr *pattern, const struct lmr_results *out)
{
	struct dapl_ia *ia = pattern->object.ia;
	DAT_RETURN result = DAPL_NO_MEMORY;
	struct dapl_lmr *lmr;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	ia->pins++;
	pattern->pz->users++;
	dapl_ia_unlock(ia);
	lmr = malloc(sizeof(*lmr));
	if (lmr) {
		*lmr = *pattern;
		lmr->region.lmr = lmr;
		result = register_memory(lmr);
	}
	if (!result) {
		dapl_ia_lock(ia);
		result = publish(ia, lmr, out);
		dapl_ia_unlock(ia);
		if (result)
			deregister_memory(lmr);
	}
	if (result)
		free(lmr);
	dapl_ia_lock(ia);
	if (result)
		pattern->pz->users--;
	unpin(ia);
	pthread_setcancelstate(cancel_state, NULL);
	return result;
}

static DAT_RETURN locate_memory(struct dapl_lmr *pattern)
{
	const struct dapl_lmr *original;

	switch (pattern->type) {
	case DAT_MEM_TYPE_VIRTUAL:
		pattern->region.memory = pattern->description.for_va;
		break;
	case DAT_MEM_TYPE_SHARED_VIRTUAL:
		if (!pattern->description.for_shared_memory.shared_memory_id)
			return dapl_bad_argument(3);
		pattern->region.memory = pattern->description.for_shared_memory.virtual_address;
		break;
	case DAT_MEM_TYPE_LMR:
		original = dapl_lookup(pattern->object.ia, pattern->description.for_lmr_handle,
				       DAPL_LMR);
		if (!original)
			return dapl_bad_handle(DAPL_LMR);
		pattern->region.memory = original->region.memory;
		pattern->region.length = original->region.length;
		break;
	default:
		return dapl_bad_argument(2);
	}
	if (!pattern->region.length)
		return DAPL_LENGTH_ERROR;
	if (!pattern->region.memory)
		return dapl_bad_argument(3);
	if (pattern->region.length > UINTPTR_MAX - (uintptr_t)pattern->region.memory)
		return dapl_bad_argument(4);
	if (pattern->va_type == DAT_VA_TYPE_VA)
		pattern->region.base = (uintptr_t)pattern->region.memory;
	return DAT_SUCCESS;
}

static DAT_RETURN check_create(struct dapl_lmr *pattern, const struct lmr_results *out)
{
	if (!pattern->pz)
		return dapl_bad_handle(DAPL_PZ);
	if (pattern->region.rights & ~(unsigned int)DAPL_ALL_RIGHTS)
		return dapl_bad_argument(6);
	if (pattern->va_type != DAT_VA_TYPE_VA && pattern->va_type != DAT_VA_TYPE_ZB)
		return dapl_bad_argument(7);
	if (pattern->va_type == DAT_VA_TYPE_ZB && !pattern->object.ia->attr.zb_supported)
		return DAPL_NOT_SUPPORTED;
	if (!out->handle)
		return dapl_bad_argument(8);
	return locate_memory(pattern);
}

DAT_RETURN dapl_lmr_create(DAT_IA_HANDLE ia_handle, DAT_MEM_TYPE type,
			   DAT_REGION_DESCRIPTION description, DAT_VLEN length, DAT_PZ_HANDLE pz,
			   DAT_MEM_PRIV_FLAGS rights, DAT_VA_TYPE va_type, DAT_LMR_HANDLE *handle,
			   DAT_LMR_CONTEXT *lmr_context, DAT_RMR_CONTEXT *rmr_context,
			   DAT_VLEN *registered_size, DAT_VADDR *registered_address)
{
	const unsigned int promises =
		DAT_DAPL_MEM_PRIV_VOUCHED_FLAG | DAT_DAPL_MEM_PRIV_CONSTANT_FLAG;
	const struct lmr_results out = { handle,	  lmr_context,	      rmr_context,
					 registered_size, registered_address, NULL };
	struct dapl_ia *ia = dapl_data_begin(ia_handle, DAPL_IA);
	struct dapl_lmr pattern;
	DAT_RETURN result;

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	pattern = (struct dapl_lmr){
		.object.ia = ia,
		.pz = dapl_lookup(ia, pz, DAPL_PZ),
		.region = { .rights = rights & ~promises, .length = length },
		.vouched = rights & DAT_DAPL_MEM_PRIV_VOUCHED_FLAG,
		.is_constant = rights & DAT_DAPL_MEM_PRIV_CONSTANT_FLAG,
		.type = type,
		.description = description,
		.va_type = va_type,
	};
	result = check_create(&pattern, &out);
	return dapl_data_end(ia->object.group, result ? result : create(&pattern, &out));
}

DAT_RETURN dapl_lmr_alloc(DAT_PZ_HANDLE pz_handle, va_list arguments)
{
	struct dapl_pz *pz = dapl_data_begin(pz_handle, DAPL_PZ);
	struct dapl_lmr pattern = { .pz = pz, .owns_memory = true };
	struct lmr_results out = { 0 };
	struct dapl_ia *ia;

	if (!pz)
		return dapl_bad_handle(DAPL_PZ);
	ia = pz->object.ia;
	pattern.object.ia = ia;
	pattern.region.length = va_arg(arguments, DAT_VLEN);
	pattern.region.rights = va_arg(arguments, unsigned int);
	out.memory = va_arg(arguments, DAT_PVOID *);
	out.handle = va_arg(arguments, DAT_LMR_HANDLE *);
	out.lmr_context = va_arg(arguments, DAT_LMR_CONTEXT *);
	out.rmr_context = va_arg(arguments, DAT_RMR_CONTEXT *);
	if (ia->closing)
		return dapl_data_end(ia->object.group, dapl_bad_handle(DAPL_PZ));
	if (!pattern.region.length)
		return dapl_data_end(ia->object.group, DAPL_LENGTH_ERROR);
	if (pattern.region.length > PTRDIFF_MAX)
		return dapl_data_end(ia->object.group, DAPL_NO_MEMORY);
	if (pattern.region.rights & ~(unsigned int)DAPL_ALL_RIGHTS)
		return dapl_data_end(ia->object.group, dapl_bad_argument(3));
	if (!out.memory || !out.handle)
		return dapl_data_end(ia->object.group, dapl_bad_argument(out.memory ? 5 : 4));
	return dapl_data_end(ia->object.group, create(&pattern, &out));
}

DAT_RETURN dapl_lmr_query(DAT_LMR_HANDLE handle, DAT_LMR_PARAM_MASK mask, DAT_LMR_PARAM *param)
{
	struct dapl_lmr *lmr = dapl_data_begin(handle, DAPL_LMR);
	DAT_RETURN result;

	if (!lmr)
		return dapl_bad_handle(DAPL_LMR);
	result = dapl_check_query(mask, DAT_LMR_FIELD_ALL, param);
	if (!result)
		*param = (DAT_LMR_PARAM){
			.ia_handle = dapl_consumer_ia_handle(lmr->object.ia),
			.mem_type = lmr->type,
			.region_desc = lmr->description,
			.length = lmr->region.length,
			.pz_handle = lmr->pz->object.handle,
			.mem_priv = lmr->region.rights,
			.va_type = lmr->va_type,
			.lmr_context = lmr->context,
			.rmr_context = lmr->region.key,
			.registered_size = lmr->region.length,
			.registered_address = lmr->region.base,
		};
	return dapl_data_end(lmr->object.group, result);
}

/* Data lock, which is released meanwhile. */
static void destroy(struct dapl_lmr *lmr)
{
	struct dapl_ia *ia = lmr->object.ia;
	struct dapl_pz *pz = lmr->pz;
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	dapl_object_remove(&lmr->object);
	dapl_region_close(ia, &lmr->region);
	dapl_record_give(&ia->records, lmr->record);
	ia->pins++;
	dapl_ia_unlock(ia);
	dapl_lmr_evict(lmr);
	deregister_memory(lmr);
	free(lmr);
	dapl_ia_lock(ia);
	pz->users--;
	unpin(ia);
	pthread_setcancelstate(cancel_state, NULL);
}

DAT_RETURN dapl_lmr_free(DAT_LMR_HANDLE handle)
{
	DAT_RETURN result = DAT_SUCCESS;
	struct dapl_lmr *lmr;
	struct dapl_ia *ia;

	if (unlikely(dapl_handles_are_parents()))
		return dapl_bad_handle(DAPL_LMR);
	lmr = dapl_revocation_begin(handle, DAPL_LMR, &result);
	if (!lmr)
		return result;
	ia = lmr->object.ia;
	if (lmr->bound_rmrs)
		return dapl_data_end(ia->object.group,
				     DAPL_BAD_STATE(DAT_INVALID_STATE_LMR_IN_USE));
	destroy(lmr);
	return dapl_data_end(ia->object.group, DAT_SUCCESS);
}

void dapl_lmr_destroy_all(struct dapl_ia *ia)
{
	struct dapl_list *link;
	sem_t unpinned;

	sem_init(&unpinned, 0, 0);
	dapl_ia_lock(ia);
	while ((link = dapl_list_pop(&ia->objects[DAPL_LMR])))
		destroy(container_of(link, struct dapl_lmr, object.link));
	ia->unpinned = &unpinned;
	while (ia->pins) {
		dapl_ia_unlock(ia);
		sem_wait(&unpinned);
		dapl_ia_lock(ia);
	}
	ia->unpinned = NULL;
	dapl_ia_unlock(ia);
	sem_destroy(&unpinned);
}

/* Memory is coherent with every transport, so a sync only validates its arguments. */
static DAT_RETURN sync_segments(DAT_IA_HANDLE ia_handle, const DAT_LMR_TRIPLET *triplets,
				DAT_VLEN count)
{
	struct dapl_ia *ia = dapl_data_begin(ia_handle, DAPL_IA);

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	for (DAT_VLEN i = 0; i < count; i++) {
		const struct dapl_lmr *lmr =
			triplets ? dapl_lmr_find(ia, triplets[i].lmr_context) : NULL;

		if (!lmr ||
		    !dapl_range_holds(lmr->region.base, lmr->region.length,
				      triplets[i].virtual_address, triplets[i].segment_length))
			return dapl_data_end(ia->object.group, dapl_bad_argument(2));
	}
	return dapl_data_end(ia->object.group, DAT_SUCCESS);
}

DAT_RETURN dapl_lmr_sync_rdma_read(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *triplets,
				   DAT_VLEN count)
{
	return sync_segments(ia, triplets, count);
}

DAT_RETURN dapl_lmr_sync_rdma_write(DAT_IA_HANDLE ia, const DAT_LMR_TRIPLET *triplets,
				    DAT_VLEN count)
{
	return sync_segments(ia, triplets, count);
}
