/* SPDX-License-Identifier: BSD-2-Clause */
/* Completing and flushing posted work, and the watermarks that receives move. */
#include <dat2/dat_dapl_extensions.h>

#include "dapl/common/evd.h"
#include "dapl/common/post.h"

static DAPL_COLD void log_failure(const struct dapl_ep *ep, struct dapl_work *work)
{
	dapl_log(DAPL_LOG_DTO_ERROR, "EP %p: operation %u with cookie %#llx ends with %s",
		 ep->object.handle, work->op, (unsigned long long)work->cookie.as_64,
		 dat_dapl_status_name(work->status));
	work->length = 0;
}

static DAPL_COLD void fail_bind(struct dapl_group *group, const struct dapl_work *work)
{
	struct dapl_rmr *rmr = dapl_group_lookup(group, work->owner, DAPL_RMR);

	if (rmr && rmr->region.key == work->remote_key)
		dapl_rmr_unbind(rmr);
}

DAPL_INLINE void report_request(struct dapl_ep *ep, struct dapl_work *work)
{
	bool quiet =
		work->flags & ep->attr.request_completion_flags & DAT_COMPLETION_UNSIGNALLED_FLAG;

	DAPL_TRACE(complete, ep->object.handle, work->op, work->length, work->cookie.as_64,
		   work->status);
	if (unlikely(work->status)) {
		if (work->op == DAPL_OP_BIND)
			fail_bind(ep->object.group, work);
		log_failure(ep, work);
		dapl_evd_push(ep->request_evd, &work->node, true);
	} else if (work->flags & DAT_COMPLETION_SUPPRESS_FLAG) {
		dapl_pool_give(&work->node);
	} else {
		dapl_evd_push(ep->request_evd, &work->node, !quiet);
	}
}

/* On a connection nothing succeeds after a failure, even if it has finished out of turn. */
static DAPL_COLD void fail_request(const struct dapl_ep *ep, struct dapl_work *work,
				   DAT_DTO_COMPLETION_STATUS status)
{
	work->status = (uint8_t)status;
	while (!ep->datagram && (work = dapl_work_of(work->node.next)) && !work->status)
		work->status = DAT_DTO_ERR_FLUSHED;
}

static DAPL_NOINLINE void report_in_order(struct dapl_ep *ep, struct dapl_work *work,
					  DAT_DTO_COMPLETION_STATUS status)
{
	if (unlikely(status))
		fail_request(ep, work, status);
	work->done = true;
	while ((work = dapl_work_of(ep->requests.head)) && work->done) {
		ep->requests.head = work->node.next;
		report_request(ep, work);
	}
	if (unlikely(ep->state == DAT_EP_STATE_DISCONNECT_PENDING) && !work)
		dapl_conn_drained(ep->conn);
}

void dapl_request_done(struct dapl_ep *ep, struct dapl_work *work, DAT_DTO_COMPLETION_STATUS status)
{
	const struct dapl_work *next = dapl_work_of(work->node.next);

	/* Nearly always it has succeeded in its turn, and nothing waits for it. */
	if (unlikely(status | work->status) || unlikely(ep->requests.head != &work->node) ||
	    unlikely(next ? next->done : ep->state == DAT_EP_STATE_DISCONNECT_PENDING)) {
		report_in_order(ep, work, status);
		return;
	}
	dapl_queue_pop(&ep->requests);
	report_request(ep, work);
}

void dapl_srq_check_watermark(struct dapl_srq *srq)
{
	if (!srq->watermark_armed || srq->available >= srq->low_watermark)
		return;
	srq->watermark_armed = false;
	dapl_log(DAPL_LOG_SRQ, "SRQ %p: below its watermark of %d", srq->object.handle,
		 srq->low_watermark);
	dapl_async_event_about(&srq->object, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR,
			       DAT_SRQ_LOW_WATERMARK_EVENT);
}

static bool exceeds(DAT_COUNT count, DAT_COUNT watermark)
{
	return watermark != DAT_WATERMARK_INFINITE && count > watermark;
}

void dapl_ep_check_watermarks(struct dapl_ep *ep)
{
	if (exceeds(ep->recv_count, ep->soft_watermark)) {
		ep->soft_watermark = DAT_WATERMARK_INFINITE;
		dapl_async_event_about(&ep->object, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR,
				       DAT_SRQ_SOFT_HIGH_WATERMARK_EVENT);
	}
	if (exceeds(ep->recv_count, ep->hard_watermark) && ep->state == DAT_EP_STATE_CONNECTED &&
	    ep->conn && !ep->conn->abort_event) {
		dapl_log(DAPL_LOG_WARN, "EP %p: holds more receives than its hard watermark of %d",
			 ep->object.handle, ep->hard_watermark);
		dapl_conn_break(ep->conn);
	}
}

struct dapl_work *dapl_srq_take(struct dapl_srq *srq)
{
	return dapl_work_of(dapl_queue_pop(&srq->posted));
}

/* The endpoint has taken a receive from its SRQ. */
DAPL_INLINE void count_srq_recv(struct dapl_ep *ep)
{
	ep->recv_count++;
	if (unlikely(--ep->srq->available < ep->srq->low_watermark))
		dapl_srq_check_watermark(ep->srq);
	if (unlikely(ep->has_watermark))
		dapl_ep_check_watermarks(ep);
}

void dapl_srq_adopt(struct dapl_ep *ep, struct dapl_work *work)
{
	dapl_queue_push(&ep->taken_recvs, &work->node);
	count_srq_recv(ep);
}

struct dapl_work *dapl_recv_take(struct dapl_ep *ep)
{
	struct dapl_work *work = NULL;

	if (likely(ep->posted_recvs.head))
		return dapl_recv_take_own(ep);
	if (ep->srq && (work = dapl_srq_take(ep->srq)))
		dapl_srq_adopt(ep, work);
	return work;
}

void dapl_recvs_put_back(struct dapl_ep *ep)
{
	struct dapl_node *node;

	while ((node = dapl_queue_pop(&ep->posted_recvs)))
		dapl_queue_push(&ep->taken_recvs, node);
	ep->posted_recvs = ep->taken_recvs;
	ep->taken_recvs = (struct dapl_queue){ 0 };
}

DAPL_INLINE DAT_EP_COUNTERS counter_of_recv(enum dapl_op op)
{
	if (op == DAPL_OP_RECV_IMMEDIATE)
		return DCNT_EP_RECV_RDMA_IMM;
	return op == DAPL_OP_RECV_DATAGRAM ? DCNT_EP_RECV_UD : DCNT_EP_RECV;
}

DAPL_INLINE void report_recv(struct dapl_ep *ep, struct dapl_work *work, enum dapl_op op,
			     DAT_DTO_COMPLETION_STATUS status, bool solicited)
{
	unsigned int mode = ep->attr.recv_completion_flags;
	bool quiet = (work->flags & mode & DAT_COMPLETION_UNSIGNALLED_FLAG) ||
		     ((mode & DAT_COMPLETION_SOLICITED_WAIT_FLAG) && !solicited);

	ep->recv_count--;
	work->owner = ep->object.handle;
	work->status = (uint8_t)status;
	DAPL_TRACE(complete, ep->object.handle, work->op, work->length, work->cookie.as_64,
		   work->status);
	if (likely(!status))
		dapl_ep_count(ep, counter_of_recv(op), work->length);
	else
		log_failure(ep, work);
	dapl_evd_push(ep->recv_evd, &work->node, !quiet || status);
}

void dapl_recv_done(struct dapl_ep *ep, struct dapl_work *work, DAT_DTO_COMPLETION_STATUS status,
		    bool solicited)
{
	dapl_queue_remove(&ep->taken_recvs, &work->node);
	report_recv(ep, work, work->op, status, solicited);
}

void dapl_recv_filled(struct dapl_ep *ep, uint32_t length)
{
	struct dapl_work *work =
		dapl_work_of(dapl_queue_pop(ep->srq ? &ep->srq->posted : &ep->posted_recvs));

	if (ep->srq)
		count_srq_recv(ep);
	work->length = length;
	report_recv(ep, work, DAPL_OP_RECV, DAT_DTO_SUCCESS, false);
}

void dapl_ep_flush_taken_recvs(struct dapl_ep *ep)
{
	while (ep->taken_recvs.head)
		dapl_recv_done(ep, dapl_work_of(ep->taken_recvs.head), DAT_DTO_ERR_FLUSHED, true);
}

void dapl_ep_flush(struct dapl_ep *ep)
{
	struct dapl_node *node;

	while ((node = dapl_queue_pop(&ep->requests))) {
		struct dapl_work *work = dapl_work_of(node);

		/* Nothing succeeds after a failure, even if it had finished out of turn. */
		if (!work->status)
			work->status = DAT_DTO_ERR_FLUSHED;
		report_request(ep, work);
	}
	while ((node = dapl_queue_pop(&ep->posted_recvs)))
		dapl_queue_push(&ep->taken_recvs, node);
	dapl_ep_flush_taken_recvs(ep);
}
