/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Finds the size of a QP that the device will create.
 *
 * A device's limits do not all hold at once. On mlx5, max_qp_wr counts blocks of 64 bytes, of which
 * a request takes more as it has more segments or inline data; and no attribute tells how much a
 * device takes inline. So a QP that is refused is made smaller until it fits. Work that finds no
 * room in a shortened queue is issued later.
 */
#include "dapl/openib_common/verbs.h"

#include <errno.h>

/* Returns 0 with qp->qp set, or an errno value. */
static int create(struct verbs_qp *qp, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr init = {
		.qp_context = qp,
		.send_cq = qp->send_cq->cq,
		.recv_cq = qp->srq ? qp->srq->cq->cq : qp->recv_cq->cq,
		.srq = qp->srq ? qp->srq->srq : NULL,
		.cap = cap,
		.qp_type = qp->ep->datagram ? IBV_QPT_UD : IBV_QPT_RC,
	};

	/* Some drivers refuse a size without setting errno. */
	errno = EINVAL;
	qp->qp = verbs_driver_create_qp(qp->ep->pz->impl, &init);
	return qp->qp ? 0 : errno;
}

static bool means_too_large(int error)
{
	return error == EINVAL || error == ENOMEM || error == E2BIG;
}

/* As create, with other depths, and without keeping the QP. */
static int probe(struct verbs_qp *qp, struct ibv_qp_cap cap, uint32_t sends, uint32_t recvs)
{
	int error;

	cap.max_send_wr = sends;
	cap.max_recv_wr = recvs;
	error = create(qp, cap);
	if (!error)
		ibv_destroy_qp(qp->qp);
	qp->qp = NULL;
	return error;
}

static bool halve(uint32_t *value, uint32_t least)
{
	if (*value <= least)
		return false;
	*value = (uint32_t)dapl_max(*value / 2, least);
	return true;
}

/* Halves the inline size first, and then the segments, but not below what a send needs. */
static int fit_request(struct verbs_qp *qp, struct ibv_qp_cap *cap)
{
	uint32_t inline_size = cap->max_inline_data;
	int error;

	while (means_too_large(error = probe(qp, *cap, VERBS_LEAST_SENDS, !qp->srq))) {
		if (halve(&cap->max_inline_data, 0))
			continue;
		if (!halve(&cap->max_send_sge, qp->ep->attr.max_request_iov))
			break;
		cap->max_inline_data = inline_size;
	}
	return error;
}

/* Each size is found with the later ones at their least, so only the one at fault shrinks. */
static int create_smaller(struct verbs_qp *qp, struct ibv_qp_cap *cap)
{
	int error = fit_request(qp, cap);

	if (error)
		return error;
	while (means_too_large(probe(qp, *cap, VERBS_LEAST_SENDS, cap->max_recv_wr)) &&
	       halve(&cap->max_recv_wr, 1))
		;
	while (means_too_large(error = create(qp, *cap)) &&
	       halve(&cap->max_send_wr, VERBS_LEAST_SENDS))
		;
	return error;
}

static void shorten(struct verbs_qp *qp, struct verbs_queue *queue, struct verbs_cq *cq, int depth)
{
	verbs_cq_release(qp->via, cq, queue->depth - depth);
	queue->depth = queue->room = depth;
}

/* So that a post with more segments is refused, and does not break the connection. */
static void limit_segments(struct dapl_ep *ep, DAT_COUNT segments)
{
	dapl_ia_lock(ep->object.ia);
	ep->max_request_segments = segments;
	ep->attr.max_rdma_read_iov = (DAT_COUNT)dapl_min(ep->attr.max_rdma_read_iov, segments);
	ep->attr.max_rdma_write_iov = (DAT_COUNT)dapl_min(ep->attr.max_rdma_write_iov, segments);
	dapl_ia_unlock(ep->object.ia);
}

int verbs_qp_create_on_device(struct verbs_qp *qp)
{
	struct dapl_ep *ep = qp->ep;
	struct ibv_qp_cap cap = { .max_send_wr = qp->sends.depth,
				  .max_recv_wr = qp->recvs.depth,
				  .max_send_sge = ep->max_request_segments,
				  .max_recv_sge = qp->srq ? 0 : ep->attr.max_recv_iov,
				  .max_inline_data = qp->via->ia->settings[DAPL_SET_MAX_INLINE] };
	int error = create(qp, cap);

	if (means_too_large(error) && !(error = create_smaller(qp, &cap))) {
		dapl_log(
			DAPL_LOG_EP,
			"EP %p: the device takes %u receives, and %u requests of %u segments or %u "
			"bytes inline",
			ep->object.handle, cap.max_recv_wr, cap.max_send_wr, cap.max_send_sge,
			cap.max_inline_data);
		shorten(qp, &qp->sends, qp->send_cq, (int)cap.max_send_wr);
		shorten(qp, &qp->recvs, qp->recv_cq, (int)cap.max_recv_wr);
		limit_segments(ep, (DAT_COUNT)cap.max_send_sge);
	}
	qp->inline_bound = cap.max_inline_data ? cap.max_inline_data + 1 : 0;
	return error;
}
