/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared receive queues. */
#include "dapl/openib_common/conn.h"

#include <errno.h>
#include <stdlib.h>

/* Few devices can resize an SRQ, so it starts with room to grow. */
#define LEAST_DEPTH 1024

DAT_RETURN verbs_srq_create(struct dapl_srq *owner, DAT_COUNT depth)
{
	struct verbs_ia *via = verbs_ia_of(&owner->object);
	struct ibv_srq_init_attr init = { .attr.max_sge = dapl_max(owner->max_segments, 1) };
	struct verbs_srq *srq;
	int error;

	if (!via->device.max_srq)
		return DAPL_ERROR(DAT_MODEL_NOT_SUPPORTED, DAT_NO_SUBTYPE);
	if (owner->max_segments > via->device.max_srq_sge) {
		dapl_log(DAPL_LOG_ERROR, "an SRQ on %s takes at most %d segments, not %d",
			 via->ia->attr.adapter_name, via->device.max_srq_sge, owner->max_segments);
		return DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG3);
	}
	srq = calloc(1, sizeof(*srq));
	if (!srq)
		return DAPL_NO_MEMORY;
	depth = (int)dapl_min(dapl_max(depth, LEAST_DEPTH),
			      dapl_min(via->max_depth, via->device.max_srq_wr));
	srq->via = via;
	srq->owner = owner;
	srq->recvs = (struct verbs_queue){ .depth = depth, .room = depth };
	init.srq_context = srq;
	init.attr.max_wr = depth;
	srq->cq = verbs_cq_reserve(via, depth);
	if (srq->cq)
		srq->srq = ibv_create_srq(owner->pz->impl, &init);
	if (srq->srq) {
		owner->impl = srq;
		return DAT_SUCCESS;
	}
	error = errno;
	dapl_log(DAPL_LOG_ERROR, "%s: cannot create an SRQ of %d receives: %s",
		 via->ia->attr.adapter_name, depth, dapl_errno_text(error));
	verbs_cq_release(via, srq->cq, depth);
	free(srq);
	return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_SRQ);
}

void verbs_srq_destroy(struct dapl_srq *owner)
{
	struct verbs_srq *srq = owner->impl;

	dapl_ia_lock(srq->via->ia);
	verbs_set_backlogged(srq->via, &srq->recvs, false);
	dapl_ia_unlock(srq->via->ia);
	if (verbs_cm.stop_using)
		verbs_cm.stop_using(srq->via, srq->srq);
	ibv_destroy_srq(srq->srq);
	verbs_cq_release(srq->via, srq->cq, srq->recvs.depth);
	free(srq);
}

void verbs_srq_fail(struct verbs_srq *srq)
{
	struct dapl_ia *ia = srq->via->ia;

	if (srq->recvs.room < 0)
		return;
	verbs_queue_close(&srq->recvs);
	dapl_log(DAPL_LOG_ERROR, "%s: a shared receive queue has failed", ia->attr.adapter_name);
	dapl_async_event(ia, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, srq->owner->object.handle,
			 DAT_SRQ_OTHER_ERROR);
}

struct verbs_qp **verbs_srq_slot(struct verbs_srq *srq, uint32_t qp_num)
{
	struct verbs_qp **slot = &srq->qps[qp_num % VERBS_SRQ_BUCKETS];

	while (*slot && (*slot)->number != qp_num)
		slot = &(*slot)->next_in_bucket;
	return slot;
}
