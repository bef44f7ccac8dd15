/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes, starts and destroys queue pairs. */
#include "dapl/openib_common/conn.h"

#include <errno.h>
#include <stdlib.h>

static void end_timer_expired(struct dapl_timer *timer)
{
	struct verbs_qp *qp = container_of(timer, struct verbs_qp, end_timer);
	struct dapl_ia *ia = qp->via->ia;

	dapl_ia_unlock(ia);
	verbs_end_conns(qp->ep, DAT_CONNECTION_EVENT_BROKEN);
	dapl_ia_lock(ia);
}

static void close_queues(struct verbs_qp *qp)
{
	qp->broken = true;
	verbs_queue_close(&qp->sends);
	verbs_queue_close(&qp->recvs);
}

void verbs_qp_break(struct verbs_qp *qp)
{
	if (qp->broken)
		return;
	close_queues(qp);
	dapl_timer_start(&qp->via->ia->reactor, &qp->end_timer, 0);
}

void verbs_qp_report_established(struct verbs_qp *qp)
{
	if (!qp->accepting)
		return;
	qp->accepting = false;
	dapl_conn_established(qp->ep->conn, NULL, 0);
}

int verbs_qp_advance(struct verbs_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	const uint32_t *settings = qp->via->ia->settings;

	/* Set all the timers: the mask selects those that this transition uses. */
	if (settings[DAPL_SET_ACK_TIMER])
		attr->timeout = (uint8_t)dapl_max(settings[DAPL_SET_ACK_TIMER],
						  qp->via->device.local_ca_ack_delay);
	attr->retry_cnt = (uint8_t)settings[DAPL_SET_ACK_RETRY];
	attr->min_rnr_timer = (uint8_t)settings[DAPL_SET_RNR_TIMER];
	attr->rnr_retry = (uint8_t)settings[DAPL_SET_RNR_RETRY];
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
		qp->read_depth = attr->max_rd_atomic;
	return ibv_modify_qp(qp->qp, attr, mask);
}

static int initialise(struct verbs_ia *via, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	int mask, error = verbs_cm.initial_qp_attr(via, &attr, &mask);

	if (error)
		return error;
	if (qp->qp_type == IBV_QPT_UD) {
		attr.qkey = verbs_cm.datagram_qkey;
		mask = (mask & ~IBV_QP_ACCESS_FLAGS) | IBV_QP_QKEY;
	}
	return ibv_modify_qp(qp, &attr, mask);
}

int verbs_start_datagram_qp(struct verbs_ia *via, struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	int error = initialise(via, qp);

	if (!error)
		error = ibv_modify_qp(qp, &attr, IBV_QP_STATE);
	attr.qp_state = IBV_QPS_RTS;
	return error ? error : ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static struct verbs_queue queue_for(const struct verbs_ia *via, DAT_COUNT wanted, int least)
{
	int depth = (int)dapl_max(dapl_min(wanted, via->max_depth), least);

	return (struct verbs_queue){ .depth = depth, .room = depth };
}

static int build(struct verbs_qp *qp)
{
	int error;

	qp->sends = queue_for(qp->via, qp->ep->attr.max_request_dtos, VERBS_LEAST_SENDS);
	qp->send_cq = verbs_cq_reserve(qp->via, qp->sends.depth);
	if (!qp->send_cq)
		return errno;
	if (!qp->srq) {
		qp->recvs = queue_for(qp->via, qp->ep->attr.max_recv_dtos, 1);
		qp->recv_cq = verbs_cq_reserve(qp->via, qp->recvs.depth);
		if (!qp->recv_cq)
			return errno;
	}
	error = verbs_qp_create_on_device(qp);
	if (error)
		return error;
	qp->number = qp->qp->qp_num;
	return (qp->ep->datagram ? verbs_start_datagram_qp : initialise)(qp->via, qp->qp);
}

static void release(struct verbs_qp *qp)
{
	verbs_cq_release(qp->via, qp->send_cq, qp->sends.depth);
	verbs_cq_release(qp->via, qp->recv_cq, qp->recvs.depth);
	free(qp);
}

int verbs_qp_create(struct dapl_ep *ep)
{
	struct dapl_ia *ia = ep->object.ia;
	struct verbs_qp *qp;
	int error;

	if (ep->impl)
		return 0;
	qp = calloc(1, sizeof(*qp));
	if (!qp)
		return ENOMEM;
	qp->ep = ep;
	qp->via = ia->impl;
	qp->post_send = verbs_post_send_of(qp->via);
	qp->srq = ep->srq ? ep->srq->impl : NULL;
	qp->recv_op = ep->datagram ? DAPL_OP_RECV_DATAGRAM : DAPL_OP_RECV;
	qp->end_timer.expired = end_timer_expired;
	dapl_list_init(&qp->windows);
	error = build(qp);
	if (error) {
		dapl_log(DAPL_LOG_ERROR,
			 "%s: cannot create a QP of %d requests and %d receives: %s",
			 ia->attr.adapter_name, qp->sends.depth, qp->recvs.depth,
			 dapl_errno_text(error));
		if (qp->qp)
			ibv_destroy_qp(qp->qp);
		release(qp);
		return error;
	}
	dapl_ia_lock(ia);
	ep->impl = qp;
	if (qp->srq)
		*verbs_srq_slot(qp->srq, qp->number) = qp;
	else
		verbs_issue_recvs(qp);
	dapl_ia_unlock(ia);
	return 0;
}

bool verbs_qp_has_failed(struct verbs_qp *qp)
{
	struct verbs_ia *via = qp->via;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	bool broken;

	dapl_ia_lock(via->ia);
	verbs_drain(via);
	broken = qp->broken;
	dapl_ia_unlock(via->ia);
	/* An iWARP QP is in the error state after an orderly close too. */
	return broken || (!via->iwarp && !ibv_query_qp(qp->qp, &attr, IBV_QP_STATE, &init) &&
			  attr.qp_state == IBV_QPS_ERR);
}

/* Some drivers drop a QP's completions when it is destroyed, so they are reported first. */
static void halt(struct verbs_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };
	struct dapl_ia *ia = qp->via->ia;

	dapl_ia_lock(ia);
	close_queues(qp);
	dapl_timer_stop(&ia->reactor, &qp->end_timer);
	dapl_ia_unlock(ia);
	ibv_modify_qp(qp->qp, &attr, IBV_QP_STATE);
	dapl_ia_lock(ia);
	verbs_drain(qp->via);
	dapl_ia_unlock(ia);
}

/* Data. */
static void detach_from_ep(struct verbs_qp *qp)
{
	verbs_set_backlogged(qp->via, &qp->sends, false);
	verbs_set_backlogged(qp->via, &qp->recvs, false);
	if (qp->srq)
		*verbs_srq_slot(qp->srq, qp->number) = qp->next_in_bucket;
	else
		dapl_recvs_put_back(qp->ep);
	qp->ep->impl = NULL;
	qp->ep = NULL;
}

void verbs_qp_destroy(struct dapl_ep *ep)
{
	struct verbs_qp *qp = ep->impl;

	if (!qp)
		return;
	halt(qp);
	verbs_release_windows(qp);
	ibv_destroy_qp(qp->qp);
	/* Some drivers flush work until the QP is destroyed, so drain the CQs again. */
	dapl_ia_lock(ep->object.ia);
	verbs_drain(qp->via);
	detach_from_ep(qp);
	dapl_ia_unlock(ep->object.ia);
	release(qp);
}

static bool is_flushed(const struct verbs_queue *queue)
{
	return queue->room == VERBS_CLOSED + queue->depth;
}

struct verbs_qp *verbs_qp_detach(struct dapl_ep *ep)
{
	struct verbs_qp *qp = ep->impl;
	bool flushed;

	halt(qp);
	dapl_ia_lock(ep->object.ia);
	flushed = is_flushed(&qp->sends) && is_flushed(&qp->recvs);
	if (flushed)
		detach_from_ep(qp);
	dapl_ia_unlock(ep->object.ia);
	return flushed ? qp : NULL;
}

void verbs_qp_free(struct verbs_qp *qp)
{
	ibv_destroy_qp(qp->qp);
	release(qp);
}
