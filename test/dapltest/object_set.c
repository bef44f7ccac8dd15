/* SPDX-License-Identifier: BSD-2-Clause */
/* One of each DAT object that a transfer needs, for the limit and functional tests. */
#include "test/dapltest/object_set.h"

#include <string.h>

DAT_RETURN set_create_evd(const struct object_set *set, DAT_EVD_FLAGS flags, DAT_EVD_HANDLE *evd)
{
	return dat_evd_create(set->adapter.ia, SET_EVD_LENGTH, DAT_HANDLE_NULL, flags, evd);
}

DAT_RETURN set_create_ep(const struct object_set *set, DAT_PZ_HANDLE pz, DAT_EP_HANDLE *ep)
{
	return dat_ep_create(set->adapter.ia, pz, set->dto_evd, set->dto_evd, set->connection_evd,
			     NULL, ep);
}

DAT_RETURN set_create_lmr(const struct object_set *set, DAT_PZ_HANDLE pz, void *memory, size_t size,
			  DAT_LMR_HANDLE *lmr, DAT_LMR_CONTEXT *context)
{
	DAT_LMR_CONTEXT unused;
	DAT_RMR_CONTEXT rmr_context;
	DAT_VADDR registered_address;
	DAT_VLEN registered_size;

	return dat_lmr_create(
		set->adapter.ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){ .for_va = memory },
		size, pz, DAT_MEM_PRIV_ALL_FLAG, DAT_VA_TYPE_VA, lmr, context ? context : &unused,
		&rmr_context, &registered_size, &registered_address);
}

DAT_RETURN set_post_receive(struct object_set *set, DAT_EP_HANDLE ep)
{
	return dat_ep_post_recv(ep, 1, &set->triplet, (DAT_DTO_COOKIE){ .as_64 = 0 },
				DAT_COMPLETION_DEFAULT_FLAG);
}

bool object_set_open(struct object_set *set, const char *ia_name)
{
	memset(set, 0, sizeof(*set));
	set->triplet.virtual_address = (uintptr_t)set->buffer;
	set->triplet.segment_length = sizeof(set->buffer);
	return adapter_open(&set->adapter, ia_name, DAT_QOS_BEST_EFFORT) &&
	       DAT_CALL(dat_pz_create, set->adapter.ia, &set->pz) &&
	       dat_ok(set_create_evd(set, DAT_EVD_DTO_FLAG, &set->dto_evd), "dat_evd_create") &&
	       dat_ok(set_create_evd(set, DAT_EVD_CONNECTION_FLAG, &set->connection_evd),
		      "dat_evd_create") &&
	       dat_ok(set_create_evd(set, DAT_EVD_CR_FLAG, &set->request_evd), "dat_evd_create") &&
	       dat_ok(set_create_ep(set, set->pz, &set->ep), "dat_ep_create") &&
	       dat_ok(set_create_lmr(set, set->pz, set->buffer, sizeof(set->buffer), &set->lmr,
				     &set->triplet.lmr_context),
		      "dat_lmr_create");
}

bool object_set_close(struct object_set *set)
{
	DAT_IA_HANDLE ia = set->adapter.ia;

	set->adapter.ia = DAT_HANDLE_NULL;
	return !ia || DAT_CALL(dat_ia_close, ia, DAT_CLOSE_ABRUPT_FLAG);
}

bool is_unsupported(DAT_RETURN status)
{
	return DAT_GET_TYPE(status) == DAT_GET_TYPE(DAT_NOT_IMPLEMENTED) ||
	       DAT_GET_TYPE(status) == DAT_MODEL_NOT_SUPPORTED;
}
