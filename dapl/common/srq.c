/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared receive queues. */
#include <stdlib.h>

#include "dapl/common/post.h"

static DAT_RETURN check_create(const struct dapl_ia *ia, const DAT_SRQ_ATTR *attr,
			       const DAT_SRQ_HANDLE *handle)
{
	if (!ia->attr.max_srqs)
		return DAPL_NOT_SUPPORTED;
	if (!attr || attr->max_recv_dtos < 1 || attr->max_recv_dtos > ia->attr.max_recv_per_srq ||
	    attr->max_recv_iov < 0 || attr->max_recv_iov > ia->attr.max_iov_segments_per_dto ||
	    attr->low_watermark < 0 || attr->low_watermark > attr->max_recv_dtos)
		return dapl_bad_argument(3);
	return handle ? DAT_SUCCESS : dapl_bad_argument(4);
}

static void release(struct dapl_srq *srq)
{
	dapl_pool_orphan(srq->object.group, srq->pool);
	dapl_group_leave(&srq->object);
	free(srq);
}

static DAT_RETURN create(struct dapl_pz *pz, const DAT_SRQ_ATTR *attr, DAT_SRQ_HANDLE *handle)
{
	struct dapl_srq *srq = dapl_allocate_apart(sizeof(*srq));
	struct dapl_ia *ia = pz->object.ia;
	DAT_RETURN result;

	if (!srq || !dapl_group_enter(ia, &srq->object, NULL)) {
		free(srq);
		return DAPL_NO_MEMORY;
	}
	srq->pz = pz;
	dapl_list_init(&srq->starved);
	srq->max_segments = attr->max_recv_iov ? attr->max_recv_iov : 1;
	/* A new SRQ is empty, so the watermark is first checked when a message takes a receive. */
	srq->low_watermark = attr->low_watermark;
	srq->watermark_armed = true;
	srq->pool = dapl_pool_create(dapl_work_size(srq->max_segments),
				     (uint32_t)attr->max_recv_dtos, true);
	result = srq->pool ? dapl_ops.srq_create(srq, attr->max_recv_dtos) : DAPL_NO_MEMORY;
	if (!result) {
		result = dapl_object_publish(ia, &srq->object, DAPL_SRQ);
		if (result)
			dapl_ops.srq_destroy(srq);
	}
	if (result) {
		release(srq);
		return result;
	}
	dapl_pz_add_users(pz, 1);
	*handle = srq->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN dapl_srq_create(DAT_IA_HANDLE ia_handle, DAT_PZ_HANDLE pz_handle, DAT_SRQ_ATTR *attr,
			   DAT_SRQ_HANDLE *handle)
{
	struct dapl_ia *ia = dapl_control_begin(ia_handle, DAPL_IA);
	struct dapl_pz *pz;
	DAT_RETURN result;

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	pz = dapl_lookup(ia, pz_handle, DAPL_PZ);
	if (!pz)
		return dapl_control_end(ia, dapl_bad_handle(DAPL_PZ));
	result = check_create(ia, attr, handle);
	return dapl_control_end(ia, result ? result : create(pz, attr, handle));
}

DAT_RETURN dapl_srq_query(DAT_SRQ_HANDLE handle, DAT_SRQ_PARAM_MASK mask, DAT_SRQ_PARAM *param)
{
	struct dapl_srq *srq = dapl_data_begin(handle, DAPL_SRQ);
	DAT_RETURN result;

	if (!srq)
		return dapl_bad_handle(DAPL_SRQ);
	result = dapl_check_query(mask, DAT_SRQ_FIELD_ALL, param);
	if (!result)
		*param = (DAT_SRQ_PARAM){
			.ia_handle = dapl_consumer_ia_handle(srq->object.ia),
			.srq_state = DAT_SRQ_STATE_OPERATIONAL,
			.pz_handle = srq->pz->object.handle,
			.max_recv_dtos = (DAT_COUNT)srq->pool->limit,
			.max_recv_iov = srq->max_segments,
			.low_watermark = srq->low_watermark,
			.available_dto_count = srq->available,
			.outstanding_dto_count = (DAT_COUNT)srq->pool->used,
		};
	return dapl_data_end(srq->object.group, result);
}

static DAT_RETURN resize(struct dapl_srq *srq, DAT_COUNT depth)
{
	struct dapl_ia *ia = srq->object.ia;
	DAT_RETURN result = DAT_SUCCESS;

	if (depth < 1 || depth > ia->attr.max_recv_per_srq)
		return dapl_bad_argument(2);
	dapl_group_lock(srq->object.group);
	if ((uint32_t)depth < srq->pool->used || depth < srq->low_watermark)
		result = DAPL_BAD_STATE(DAT_INVALID_STATE_SRQ_IN_USE);
	dapl_group_unlock(srq->object.group);
	if (!result)
		result = dapl_ops.srq_resize(srq, depth);
	if (!result && !dapl_pool_set_limit(srq->object.group, srq->pool, (uint32_t)depth))
		result = DAPL_NO_MEMORY;
	return result;
}

DAT_RETURN dapl_srq_resize(DAT_SRQ_HANDLE handle, DAT_COUNT depth)
{
	struct dapl_srq *srq = dapl_control_begin(handle, DAPL_SRQ);

	if (!srq)
		return dapl_bad_handle(DAPL_SRQ);
	return dapl_control_end(srq->object.ia, resize(srq, depth));
}

DAT_RETURN dapl_srq_set_lw(DAT_SRQ_HANDLE handle, DAT_COUNT watermark)
{
	struct dapl_srq *srq = dapl_data_begin(handle, DAPL_SRQ);

	if (!srq)
		return dapl_bad_handle(DAPL_SRQ);
	if ((uint32_t)watermark > srq->pool->limit)
		return dapl_data_end(srq->object.group, dapl_bad_argument(2));
	srq->low_watermark = watermark;
	srq->watermark_armed = true;
	dapl_srq_check_watermark(srq);
	return dapl_data_end(srq->object.group, DAT_SUCCESS);
}

DAT_RETURN dapl_srq_take_newest(DAT_SRQ_HANDLE handle)
{
	struct dapl_srq *srq = dapl_data_begin(handle, DAPL_SRQ);

	if (!srq)
		return dapl_bad_handle(DAPL_SRQ);
	srq->takes_newest = true;
	return dapl_data_end(srq->object.group, DAT_SUCCESS);
}

void dapl_srq_destroy(struct dapl_object *object)
{
	struct dapl_srq *srq = (struct dapl_srq *)object;

	dapl_object_withdraw(object);
	dapl_ops.srq_destroy(srq);
	dapl_pz_add_users(srq->pz, -1);
	release(srq);
}

DAT_RETURN dapl_srq_free(DAT_SRQ_HANDLE handle)
{
	struct dapl_srq *srq = dapl_control_begin(handle, DAPL_SRQ);
	struct dapl_ia *ia;

	if (!srq)
		return dapl_bad_handle(DAPL_SRQ);
	ia = srq->object.ia;
	if (srq->users)
		return dapl_control_end(ia, DAPL_BAD_STATE(DAT_INVALID_STATE_SRQ_IN_USE));
	dapl_srq_destroy(&srq->object);
	return dapl_control_end(ia, DAT_SUCCESS);
}
