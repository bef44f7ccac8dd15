/* SPDX-License-Identifier: BSD-2-Clause */
/* Protection zones. */
#include <stdlib.h>

#include "dapl/common/internal.h"

static DAT_RETURN create(struct dapl_ia *ia, DAT_PZ_HANDLE *handle)
{
	struct dapl_pz *pz;
	DAT_RETURN result;

	if (!handle)
		return dapl_bad_argument(2);
	pz = calloc(1, sizeof(*pz));
	if (!pz)
		return DAPL_NO_MEMORY;
	pz->object.ia = ia;
	dapl_list_init(&pz->rmrs);
	result = dapl_ops.pz_create(pz);
	if (!result) {
		result = dapl_object_publish(ia, &pz->object, DAPL_PZ);
		if (result)
			dapl_ops.pz_destroy(pz);
	}
	if (result)
		free(pz);
	else
		*handle = pz->object.handle;
	return result;
}

DAT_RETURN dapl_pz_create(DAT_IA_HANDLE ia_handle, DAT_PZ_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(ia_handle, DAPL_IA);

	return ia ? dapl_control_end(ia, create(ia, handle)) : dapl_bad_handle(DAPL_IA);
}

void dapl_pz_add_users(struct dapl_pz *pz, int count)
{
	dapl_ia_lock(pz->object.ia);
	pz->users += (unsigned int)count;
	dapl_ia_unlock(pz->object.ia);
}

DAT_RETURN dapl_pz_query(DAT_PZ_HANDLE handle, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM *param)
{
	struct dapl_pz *pz = dapl_data_begin(handle, DAPL_PZ);
	DAT_RETURN result;

	if (!pz)
		return dapl_bad_handle(DAPL_PZ);
	result = dapl_check_query(mask, DAT_PZ_FIELD_ALL, param);
	if (!result)
		param->ia_handle = dapl_consumer_ia_handle(pz->object.ia);
	return dapl_data_end(pz->object.group, result);
}

static void release(struct dapl_pz *pz)
{
	dapl_ops.pz_destroy(pz);
	free(pz);
}

void dapl_pz_destroy(struct dapl_object *object)
{
	dapl_object_withdraw(object);
	release((struct dapl_pz *)object);
}

DAT_RETURN dapl_pz_free(DAT_PZ_HANDLE handle)
{
	struct dapl_pz *pz = dapl_control_begin(handle, DAPL_PZ);
	struct dapl_ia *ia;
	bool in_use;

	if (!pz)
		return dapl_bad_handle(DAPL_PZ);
	ia = pz->object.ia;
	/* Check and removal share one hold of the lock, as dat_lmr_create takes no control lock. */
	dapl_ia_lock(ia);
	in_use = pz->users > 0;
	if (!in_use)
		dapl_object_remove(&pz->object);
	dapl_ia_unlock(ia);
	if (in_use)
		return dapl_control_end(ia, DAPL_BAD_STATE(DAT_INVALID_STATE_PZ_IN_USE));
	release(pz);
	return dapl_control_end(ia, DAT_SUCCESS);
}
