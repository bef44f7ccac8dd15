/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Polls the completion queues, and reports what they hold.
 *
 * Work that the device flushes is not reported: the common layer flushes it after the connection
 * event. A QP is destroyed and its completions drained before that, so the work that an entry names
 * is always alive.
 */
#include "dapl/openib_common/verbs.h"

#define POLL_BATCH 16

/* rxe reports an invalidation with the bit of IBV_WC_IP_CSUM_OK, which RC does not otherwise use.
 */
#define INVALIDATED (IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK)

static DAT_DTO_COMPLETION_STATUS status_of(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_LOC_LEN_ERR:
		return DAT_DTO_ERR_LOCAL_LENGTH;
	case IBV_WC_LOC_QP_OP_ERR:
		return DAT_DTO_ERR_LOCAL_EP;
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
		return DAT_DTO_ERR_LOCAL_PROTECTION;
	case IBV_WC_BAD_RESP_ERR:
		return DAT_DTO_ERR_BAD_RESPONSE;
	case IBV_WC_REM_ACCESS_ERR:
		return DAT_DTO_ERR_REMOTE_ACCESS;
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
		return DAT_DTO_ERR_REMOTE_RESPONDER;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return DAT_DTO_ERR_RECEIVER_NOT_READY;
	default:
		return DAT_DTO_ERR_TRANSPORT;
	}
}

/* Returns whether the work failed for a reason of its own, which is to be reported. */
static DAPL_COLD bool note_failure(struct verbs_qp *qp, const struct ibv_wc *wc)
{
	if (wc->status == IBV_WC_WR_FLUSH_ERR) {
		/* An orderly close flushes an iWARP QP too; rdma_cm reports both kinds of end. */
		if (!qp->via->iwarp)
			verbs_qp_break(qp);
		return false;
	}
	dapl_log(DAPL_LOG_DTO_ERROR, "%s: QP %u: %s (vendor code %#x)",
		 qp->via->ia->attr.adapter_name, wc->qp_num, ibv_wc_status_str(wc->status),
		 wc->vendor_err);
	/* A datagram that is too long for its receive does not break the QP. */
	if (!qp->ep->datagram || (wc->wr_id & VERBS_TAG_MASK) == VERBS_REQUEST)
		verbs_qp_break(qp);
	return true;
}

void verbs_request_failed(struct verbs_qp *qp, struct dapl_work *work,
			  DAT_DTO_COMPLETION_STATUS status)
{
	if (work->op == DAPL_OP_BIND) {
		verbs_bind_failed(qp, work);
		status = DAT_RMR_OPERATION_FAILED;
	}
	dapl_request_done(qp->ep, work, status);
}

DAPL_INLINE void complete_request(struct dapl_work *work, const struct ibv_wc *wc)
{
	struct verbs_qp *qp = work->issuer;

	if (unlikely(wc->status != IBV_WC_SUCCESS)) {
		if (note_failure(qp, wc))
			verbs_request_failed(qp, work, status_of(wc->status));
		return;
	}
	qp->sends.room++;
	qp->reads_out -= work->op == DAPL_OP_READ;
	dapl_request_done(qp->ep, work, DAT_DTO_SUCCESS);
	if (unlikely(qp->backlog))
		verbs_issue_backlog(qp);
}

static DAPL_NOINLINE void describe_unusual_recv(struct verbs_qp *qp, struct dapl_work *work,
						const struct ibv_wc *wc)
{
	if (qp->accepting)
		verbs_qp_report_established(qp);
	if ((wc->wc_flags & INVALIDATED) && !qp->ep->datagram) {
		work->op = DAPL_OP_RECV_INVALIDATE;
		work->remote_key = wc->invalidated_rkey;
		verbs_window_invalidated(qp, wc->invalidated_rkey);
	} else if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
		work->op = DAPL_OP_RECV_IMMEDIATE;
		work->immediate = wc->imm_data;
	}
}

/* A completion does not say whether the message was solicited, so report that it was. */
DAPL_INLINE void report_recv(struct verbs_qp *qp, struct dapl_work *work, const struct ibv_wc *wc)
{
	work->op = qp->recv_op;
	if (unlikely(wc->status != IBV_WC_SUCCESS)) {
		if (note_failure(qp, wc)) {
			work->length = 0;
			dapl_recv_done(qp->ep, work, status_of(wc->status), true);
		}
		return;
	}
	work->length = wc->byte_len;
	if (unlikely((wc->wc_flags & (IBV_WC_WITH_IMM | INVALIDATED)) || qp->accepting))
		describe_unusual_recv(qp, work, wc);
	dapl_recv_done(qp->ep, work, DAT_DTO_SUCCESS, true);
}

DAPL_INLINE void complete_recv(struct dapl_work *work, const struct ibv_wc *wc)
{
	struct verbs_qp *qp = work->issuer;

	qp->recvs.room++;
	report_recv(qp, work, wc);
	if (unlikely(qp->recvs.backlogged))
		verbs_issue_recvs(qp);
}

static DAPL_NOINLINE void complete_srq_recv(struct dapl_work *work, const struct ibv_wc *wc)
{
	struct verbs_srq *srq = work->issuer;
	struct verbs_qp *qp = *verbs_srq_slot(srq, wc->qp_num);

	srq->recvs.room++;
	if (likely(qp)) {
		dapl_srq_adopt(qp->ep, work);
		report_recv(qp, work, wc);
	} else {
		verbs_srq_fail(srq);
	}
	if (srq->recvs.backlogged)
		verbs_post_srq_recv(srq->owner);
}

static DAPL_NOINLINE void complete_auxiliary(struct verbs_qp *qp, const struct ibv_wc *wc)
{
	qp->sends.room++;
	if (wc->status != IBV_WC_SUCCESS)
		note_failure(qp, wc);
	else if (qp->backlog)
		verbs_issue_backlog(qp);
}

DAPL_INLINE void complete(const struct ibv_wc *wc, int count)
{
	for (const struct ibv_wc *end = wc + count; wc < end; wc++) {
		unsigned int tag = wc->wr_id & VERBS_TAG_MASK;
		void *subject = dapl_pointer(wc->wr_id - tag);

		if (tag == VERBS_REQUEST)
			complete_request(subject, wc);
		else if (tag == VERBS_RECV)
			complete_recv(subject, wc);
		else if (tag == VERBS_SRQ_RECV)
			complete_srq_recv(subject, wc);
		else
			complete_auxiliary(subject, wc);
	}
}

/* Returns whether there may be more. */
DAPL_INLINE bool poll_batch(struct verbs_cq *cq)
{
	struct ibv_wc batch[POLL_BATCH];
	int count = ibv_poll_cq(cq->cq, POLL_BATCH, batch);

	if (count <= 0)
		return false;
	complete(batch, count);
	return count == POLL_BATCH;
}

/* mlx4, mlx5 and cxgb4 print from inside the poll when they meet a failed completion. */
void verbs_drain(struct verbs_ia *via)
{
	int cancel_state;

	dapl_assert_group_locked(&via->ia->locks->root);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	for (struct verbs_cq *cq = via->cqs; cq; cq = cq->next)
		while (poll_batch(cq))
			;
	pthread_setcancelstate(cancel_state, NULL);
}

void verbs_poll(struct dapl_group *group)
{
	verbs_drain(group->locks->ia->impl);
}
