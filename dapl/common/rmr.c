/* SPDX-License-Identifier: BSD-2-Clause */
/* Remote memory regions: windows onto an LMR, each under a key of its own. */
#include <stdlib.h>

#include "dapl/common/post.h"

struct dapl_group *dapl_zone_group(const struct dapl_pz *pz)
{
	if (!pz || dapl_list_empty(&pz->rmrs))
		return NULL;
	return container_of(pz->rmrs.next, struct dapl_rmr, zone_link)->object.group;
}

/* NULL if the zone has neither RMRs nor endpoints. */
static struct dapl_group *unite_zone(const struct dapl_pz *pz)
{
	struct dapl_group *group = dapl_zone_group(pz);

	if (group)
		return group;
	dapl_list_for_each (link, &pz->object.ia->objects[DAPL_EP]) {
		const struct dapl_ep *ep = container_of(link, struct dapl_ep, object.link);

		if (ep->pz == pz)
			group = dapl_group_merge(group, ep->object.group);
	}
	return group;
}

static DAT_RETURN create(struct dapl_pz *pz, DAT_RMR_SCOPE scope, DAT_RMR_HANDLE *handle)
{
	unsigned int feature =
		scope == DAT_RMR_SCOPE_EP ? DAPL_CAN_BIND_FOR_EP : DAPL_CAN_BIND_FOR_ZONE;
	struct dapl_ia *ia = pz->object.ia;
	struct dapl_rmr *rmr;
	DAT_RETURN result;

	if (!handle)
		return dapl_bad_argument(2);
	if (!(ia->features & feature))
		return DAPL_NOT_SUPPORTED;
	rmr = malloc(sizeof(*rmr));
	if (!rmr)
		return DAPL_NO_MEMORY;
	*rmr = (struct dapl_rmr){ .object.ia = ia, .pz = pz, .scope = scope, .region.rmr = rmr };
	if (!dapl_group_enter(ia, &rmr->object, unite_zone(pz))) {
		free(rmr);
		return DAPL_NO_MEMORY;
	}
	result = dapl_ops.rmr_create(rmr);
	if (!result) {
		result = dapl_object_publish(ia, &rmr->object, DAPL_RMR);
		if (result)
			dapl_ops.rmr_destroy(rmr);
	}
	if (result) {
		dapl_group_leave(&rmr->object);
		free(rmr);
		return result;
	}
	dapl_list_append(&pz->rmrs, &rmr->zone_link);
	dapl_pz_add_users(pz, 1);
	*handle = rmr->object.handle;
	return DAT_SUCCESS;
}

static DAT_RETURN create_in_zone(DAT_PZ_HANDLE pz_handle, DAT_RMR_SCOPE scope,
				 DAT_RMR_HANDLE *handle)
{
	struct dapl_pz *pz = dapl_control_begin(pz_handle, DAPL_PZ);

	if (!pz)
		return dapl_bad_handle(DAPL_PZ);
	return dapl_control_end(pz->object.ia, create(pz, scope, handle));
}

DAT_RETURN dapl_rmr_create(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *handle)
{
	return create_in_zone(pz, DAT_RMR_SCOPE_PZ, handle);
}

DAT_RETURN dapl_rmr_create_for_ep(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *handle)
{
	return create_in_zone(pz, DAT_RMR_SCOPE_EP, handle);
}

DAT_RETURN dapl_rmr_query(DAT_RMR_HANDLE handle, DAT_RMR_PARAM_MASK mask, DAT_RMR_PARAM *param)
{
	struct dapl_rmr *rmr = dapl_data_begin(handle, DAPL_RMR);
	DAT_RETURN result;

	if (!rmr)
		return dapl_bad_handle(DAPL_RMR);
	result = dapl_check_query(mask, DAT_RMR_FIELD_ALL, param);
	if (!result)
		*param = (DAT_RMR_PARAM){
			.ia_handle = dapl_consumer_ia_handle(rmr->object.ia),
			.pz_handle = rmr->pz->object.handle,
			.lmr_triplet = rmr->triplet,
			.mem_priv = rmr->region.rights,
			.rmr_context = rmr->region.key,
			.rmr_scope = rmr->scope,
			.va_type = rmr->va_type,
		};
	return dapl_data_end(rmr->object.group, result);
}

/* The data lock and the IA's lock. */
static void unbind(struct dapl_rmr *rmr)
{
	if (!rmr->region.lmr)
		return;
	dapl_region_close(rmr->object.ia, &rmr->region);
	dapl_group_forget_region(rmr->object.group, &rmr->region);
	rmr->region.lmr->bound_rmrs--;
	rmr->region = (struct dapl_region){ .rmr = rmr };
	rmr->triplet = (DAT_LMR_TRIPLET){ 0 };
}

void dapl_rmr_unbind(struct dapl_rmr *rmr)
{
	dapl_ia_lock_within(rmr->object.group);
	unbind(rmr);
	dapl_ia_unlock_within(rmr->object.group);
}

bool dapl_key_invalidate(struct dapl_ep *ep, uint32_t key)
{
	const struct dapl_region *region = dapl_group_find_region(ep->object.group, key);

	if (dapl_check_key(region, ep) || !region->rmr)
		return false;
	dapl_rmr_unbind(region->rmr);
	return true;
}

struct binding {
	struct dapl_lmr *lmr; /* NULL to unbind */
	DAT_LMR_TRIPLET triplet;
	unsigned int rights;
	DAT_VA_TYPE va_type;
};

static DAT_RETURN check_binding(const struct dapl_rmr *rmr, DAT_LMR_HANDLE lmr_handle,
				struct binding *binding)
{
	const unsigned int changes = DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
	const struct dapl_ia *ia = rmr->object.ia;

	if (binding->rights & ~(unsigned int)DAPL_ALL_RIGHTS)
		return dapl_bad_argument(4);
	if (binding->va_type != DAT_VA_TYPE_VA && binding->va_type != DAT_VA_TYPE_ZB)
		return dapl_bad_argument(5);
	if (binding->va_type == DAT_VA_TYPE_ZB && !(ia->features & DAPL_CAN_ZERO_BASE_ANYTHING) &&
	    !(ia->attr.zb_supported && rmr->scope == DAT_RMR_SCOPE_EP))
		return DAPL_NOT_SUPPORTED;
	if (!binding->triplet.segment_length)
		return DAT_SUCCESS;
	/* DAT 1.2 names the LMR by its context alone. */
	if (lmr_handle && !dapl_is_of_ia(ia, lmr_handle, DAPL_LMR))
		return dapl_bad_handle(DAPL_LMR);
	binding->lmr = dapl_group_find_lmr(rmr->object.group, binding->triplet.lmr_context);
	if (!binding->lmr || (lmr_handle && lmr_handle != binding->lmr->issued_handle))
		return dapl_bad_argument(3);
	if ((binding->rights & changes) &&
	    !(binding->lmr->region.rights & DAT_MEM_PRIV_LOCAL_WRITE_FLAG))
		return DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
	return DAT_SUCCESS;
}

/* The data lock and the IA's lock. */
static DAT_RETURN rebind(struct dapl_rmr *rmr, const struct dapl_ep *ep,
			 const struct binding *binding)
{
	struct dapl_lmr *lmr = binding->lmr;
	DAT_RETURN result;

	/* An LMR with no handle is being freed, and is only still in this group's cache. */
	if (lmr && !lmr->object.handle)
		return dapl_bad_argument(3);
	unbind(rmr);
	if (!lmr)
		return DAT_SUCCESS;
	rmr->va_type = binding->va_type;
	rmr->region = (struct dapl_region){
		.rights = binding->rights,
		.base = binding->va_type == DAT_VA_TYPE_ZB ? 0 : binding->triplet.virtual_address,
		.length = binding->triplet.segment_length,
		.memory =
			lmr->region.memory + (binding->triplet.virtual_address - lmr->region.base),
		.lmr = lmr,
		.rmr = rmr,
		.only_ep = rmr->scope == DAT_RMR_SCOPE_EP ? ep->object.handle : DAT_HANDLE_NULL,
	};
	result = dapl_region_open(rmr->object.ia, &rmr->region);
	if (result) {
		rmr->region = (struct dapl_region){ .rmr = rmr };
		return result;
	}
	rmr->triplet = binding->triplet;
	lmr->bound_rmrs++;
	return DAT_SUCCESS;
}

static DAT_RETURN post_bind(struct dapl_rmr *rmr, struct dapl_ep *ep, const struct binding *binding,
			    struct dapl_post *post, DAT_RMR_CONTEXT *key)
{
	struct dapl_work *work;
	DAT_RETURN result;

	if (!ep || ep->pz != rmr->pz)
		return DAPL_ERROR(DAT_PROTECTION_VIOLATION, DAT_NO_SUBTYPE);
	post->iov = (struct dapl_iov){ &binding->triplet, 1 };
	result = dapl_request_prepare(ep, post, &work);
	if (result)
		return result;
	dapl_ia_lock_within(rmr->object.group);
	result = ep->conn ? rebind(rmr, ep, binding) : DAT_SUCCESS;
	dapl_ia_unlock_within(rmr->object.group);
	if (result) {
		dapl_pool_give(&work->node);
		return result;
	}
	work->owner = rmr->object.handle;
	work->remote_key = ep->conn ? rmr->region.key : 0;
	work->bind.lmr = binding->lmr ? binding->lmr->issued_handle : DAT_HANDLE_NULL;
	work->bind.rights = binding->rights;
	work->bind.va_type = binding->va_type;
	if (key)
		*key = work->remote_key;
	dapl_request_submit(ep, ep->conn, work);
	return DAT_SUCCESS;
}

DAT_RETURN dapl_rmr_bind(DAT_RMR_HANDLE handle, DAT_LMR_HANDLE lmr, const DAT_LMR_TRIPLET *triplet,
			 DAT_MEM_PRIV_FLAGS rights, DAT_VA_TYPE va_type, DAT_EP_HANDLE ep_handle,
			 DAT_RMR_COOKIE cookie, DAT_COMPLETION_FLAGS flags, DAT_RMR_CONTEXT *key)
{
	struct dapl_post post = { .op = DAPL_OP_BIND,
				  .cookie = cookie,
				  .flags = flags,
				  .max_segments = 1,
				  .max_length = UINT32_MAX };
	struct binding binding = { .rights = rights, .va_type = va_type };
	struct dapl_rmr *rmr = dapl_data_begin(handle, DAPL_RMR);
	struct dapl_ep *ep;
	DAT_RETURN result;

	if (!rmr)
		return dapl_bad_handle(DAPL_RMR);
	if (!dapl_is_of_ia(rmr->object.ia, ep_handle, DAPL_EP))
		return dapl_data_end(rmr->object.group, dapl_bad_handle(DAPL_EP));
	if (!triplet)
		return dapl_data_end(rmr->object.group, dapl_bad_argument(3));
	/* A zone with RMRs has all its endpoints in one group, so any other is in another zone. */
	ep = dapl_group_lookup(rmr->object.group, ep_handle, DAPL_EP);
	binding.triplet = *triplet;
	result = check_binding(rmr, lmr, &binding);
	return dapl_data_end(rmr->object.group,
			     result ? result : post_bind(rmr, ep, &binding, &post, key));
}

void dapl_rmr_destroy(struct dapl_object *object)
{
	struct dapl_rmr *rmr = (struct dapl_rmr *)object;

	dapl_group_lock(object->group);
	dapl_rmr_unbind(rmr);
	dapl_object_remove_within(object);
	dapl_group_unlock(object->group);
	dapl_ops.rmr_destroy(rmr);
	dapl_list_remove(&rmr->zone_link);
	dapl_group_leave(object);
	dapl_pz_add_users(rmr->pz, -1);
	free(rmr);
}

DAT_RETURN dapl_rmr_free(DAT_RMR_HANDLE handle)
{
	return dapl_free_object(handle, DAPL_RMR, dapl_rmr_destroy);
}
