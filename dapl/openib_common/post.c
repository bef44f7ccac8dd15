/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Hands posted work to the device, at once if its queue has room and otherwise as room appears.
 *
 * Every request is signalled, suppressed or not. So the common layer always knows what is
 * outstanding, and neither a disconnect nor a full queue waits for a completion that never comes.
 */
#include "dapl/openib_common/conn.h"

#include <stdlib.h>

static_assert(sizeof(struct dapl_segment) == sizeof(struct ibv_sge) &&
		      offsetof(struct dapl_segment, length) == offsetof(struct ibv_sge, length) &&
		      offsetof(struct dapl_segment, key) == offsetof(struct ibv_sge, lkey),
	      "segments go to the device as they are");

#define SOLICITED DAT_COMPLETION_SOLICITED_WAIT_FLAG
#define FENCED DAT_COMPLETION_BARRIER_FENCE_FLAG

DAPL_INLINE unsigned int send_flags(const struct dapl_work *work)
{
	static const uint8_t flags[] = {
		[0] = IBV_SEND_SIGNALED,
		[SOLICITED] = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED,
		[FENCED] = IBV_SEND_SIGNALED | IBV_SEND_FENCE,
		[SOLICITED | FENCED] = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_FENCE,
	};

	return flags[work->flags & (SOLICITED | FENCED)];
}

/* Before rdma-core 44, irdma copies the first segment, whether there are more or none. */
DAPL_INLINE bool fits_inline(const struct verbs_qp *qp, const struct dapl_work *work)
{
	return work->length < qp->inline_bound && work->segment_count == 1;
}

/* Fills in a send or a write. It sets only the members in use: clearing all doubles the cost. */
DAPL_INLINE void describe(struct ibv_send_wr *wr, struct dapl_work *work, enum ibv_wr_opcode opcode,
			  unsigned int flags, bool copy_inline)
{
	wr->wr_id = (uintptr_t)work | VERBS_REQUEST;
	wr->next = NULL;
	wr->sg_list = (struct ibv_sge *)work->segments;
	wr->num_sge = work->segment_count;
	wr->opcode = opcode;
	wr->send_flags = copy_inline ? flags | IBV_SEND_INLINE : flags;
	if (opcode != IBV_WR_SEND) {
		wr->wr.rdma.remote_addr = work->remote_address;
		wr->wr.rdma.rkey = work->remote_key;
	}
}

/* siw takes no receive or read without a segment. A work always has room for one. */
DAPL_INLINE int pad_segments(const struct verbs_ia *via, struct dapl_work *work)
{
	work->segments[0] = (struct dapl_segment){ 0 };
	return via->iwarp;
}

static void describe_atomic(struct ibv_send_wr *wr, const struct dapl_work *work)
{
	wr->opcode = work->op == DAPL_OP_FETCH_ADD ? IBV_WR_ATOMIC_FETCH_AND_ADD
						   : IBV_WR_ATOMIC_CMP_AND_SWP;
	wr->wr.atomic.remote_addr = work->remote_address;
	wr->wr.atomic.rkey = work->remote_key;
	wr->wr.atomic.compare_add = work->atomic.compare_or_add;
	wr->wr.atomic.swap = work->atomic.swap;
}

static void describe_datagram(struct ibv_send_wr *wr, const struct verbs_conn *path)
{
	wr->opcode = IBV_WR_SEND;
	wr->wr.ud.ah = path->ah;
	wr->wr.ud.remote_qpn = path->peer_qp_num;
	wr->wr.ud.remote_qkey = verbs_cm.datagram_qkey;
}

static bool needs_response(const struct dapl_work *work)
{
	return work->op == DAPL_OP_READ || work->op == DAPL_OP_FETCH_ADD ||
	       work->op == DAPL_OP_COMPARE_SWAP;
}

static DAPL_COLD void refuse_request(struct verbs_qp *qp, struct dapl_work *work, const char *cause)
{
	dapl_log(DAPL_LOG_ERROR, "%s: cannot post a request: %s", qp->via->ia->attr.adapter_name,
		 cause);
	verbs_qp_break(qp);
	verbs_request_failed(qp, work, DAT_DTO_ERR_LOCAL_EP);
}

/* Returns 0 or an errno value of either sign. */
static int post_any(struct verbs_qp *qp, struct dapl_work *work, bool copy_inline)
{
	struct ibv_send_wr wr = { 0 }, *bad;

	describe(&wr, work, work->op == DAPL_OP_SEND ? IBV_WR_SEND : IBV_WR_RDMA_WRITE,
		 send_flags(work), copy_inline && !needs_response(work));
	switch (work->op) {
	case DAPL_OP_SEND_INVALIDATE:
		wr.opcode = IBV_WR_SEND_WITH_INV;
		wr.invalidate_rkey = work->remote_key;
		break;
	case DAPL_OP_SEND_DATAGRAM:
		describe_datagram(&wr, work->path->impl);
		break;
	case DAPL_OP_WRITE_IMMEDIATE:
		wr.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
		/* In host order, as the reference provider sends it. */
		wr.imm_data = work->immediate;
		break;
	case DAPL_OP_READ:
		wr.opcode = IBV_WR_RDMA_READ;
		if (!wr.num_sge)
			wr.num_sge = pad_segments(qp->via, work);
		/* must_wait has held the read until all before it completed. */
		if (qp->via->iwarp)
			wr.send_flags &= ~IBV_SEND_FENCE;
		break;
	case DAPL_OP_FETCH_ADD:
	case DAPL_OP_COMPARE_SWAP:
		describe_atomic(&wr, work);
		break;
	case DAPL_OP_BIND:
		return verbs_issue_bind(qp, work, send_flags(work));
	default:
		break;
	}
	return qp->post_send(qp->qp, &wr, &bad);
}

static void issue(struct verbs_qp *qp, struct dapl_work *work, bool copy_inline)
{
	int error;

	if (needs_response(work) && !qp->read_depth) {
		refuse_request(qp, work, "the connection was made with a read depth of 0");
		return;
	}
	qp->sends.room--;
	qp->reads_out += work->op == DAPL_OP_READ;
	work->issuer = qp;
	error = post_any(qp, work, copy_inline);
	if (error)
		refuse_request(qp, work, dapl_errno_text(abs(error)));
}

/*
 * While siw holds a request back for earlier reads, it answers none of the peer's. If both ends do
 * that, neither goes on, so such a request is held back here.
 */
static bool awaits_reads(const struct verbs_qp *qp, const struct dapl_work *work)
{
	return qp->via->iwarp && qp->reads_out &&
	       ((work->flags & FENCED) ||
		(work->op == DAPL_OP_READ && qp->reads_out >= qp->read_depth));
}

/*
 * Binds, and on iWARP some reads, are issued only on an empty send queue. A bind may need two
 * slots. siw refuses a fence on a read, and answers an empty read that has had to queue with the
 * bytes of the response before it.
 */
static bool must_wait(const struct verbs_qp *qp, const struct dapl_work *work)
{
	bool alone = work->op == DAPL_OP_BIND || (work->op == DAPL_OP_READ && qp->via->iwarp &&
						  ((work->flags & FENCED) || !work->length));

	return qp->sends.room < (alone ? qp->sends.depth : 1) || awaits_reads(qp, work);
}

/* An empty write needs no remote key. */
void verbs_post_probe(struct verbs_qp *qp)
{
	struct ibv_send_wr *bad, wr = { .wr_id = (uintptr_t)qp | VERBS_AUXILIARY,
					.opcode = IBV_WR_RDMA_WRITE,
					.send_flags = IBV_SEND_SIGNALED };

	dapl_assert_group_locked(qp->ep->object.group);
	if (qp->sends.room == qp->sends.depth && !qp->post_send(qp->qp, &wr, &bad))
		qp->sends.room--;
}

/* Never inline: the work's LMR may have been freed since the post, and its memory unmapped. */
void verbs_issue_backlog(struct verbs_qp *qp)
{
	struct dapl_work *work;

	while ((work = qp->backlog) && !must_wait(qp, work)) {
		/* A datagram whose path has gone is done without being issued. */
		do
			qp->backlog = dapl_work_of(qp->backlog->node.next);
		while (qp->backlog && qp->backlog->done);
		issue(qp, work, false);
	}
	verbs_set_backlogged(qp->via, &qp->sends, qp->backlog);
}

static DAPL_NOINLINE void post_with_care(struct dapl_conn *dat, struct dapl_work *work)
{
	const struct verbs_conn *conn = dat->impl;
	struct verbs_qp *qp = dat->ep->impl;

	if (dat->datagram && (conn->closed || !qp)) {
		dapl_request_done(dat->ep, work, DAT_DTO_ERR_FLUSHED);
		return;
	}
	if (qp && work->op == DAPL_OP_BIND)
		verbs_bind_posted(qp, work);
	/* Without a QP the connection is about to end, which flushes the work. */
	if (!qp || qp->backlog)
		return;
	if (must_wait(qp, work)) {
		qp->backlog = work;
		verbs_set_backlogged(qp->via, &qp->sends, true);
		return;
	}
	issue(qp, work, fits_inline(qp, work));
}

DAPL_INLINE void issue_plain(struct verbs_qp *qp, struct dapl_work *work, enum ibv_wr_opcode opcode)
{
	struct ibv_send_wr wr, *bad;
	int error;

	qp->sends.room--;
	work->issuer = qp;
	describe(&wr, work, opcode, IBV_SEND_SIGNALED, fits_inline(qp, work));
	error = qp->post_send(qp->qp, &wr, &bad);
	if (unlikely(error))
		refuse_request(work->issuer, work, dapl_errno_text(abs(error)));
}

void verbs_post_request(struct dapl_conn *dat, struct dapl_work *work)
{
	struct verbs_qp *qp = dat->ep->impl;
	bool plain = likely(qp) && likely(!qp->backlog) && likely(qp->sends.room > 0) &&
		     likely(!(work->flags & (SOLICITED | FENCED)));

	dapl_assert_group_locked(dat->object.group);
	if (plain && work->op == DAPL_OP_WRITE)
		issue_plain(qp, work, IBV_WR_RDMA_WRITE);
	else if (plain && likely(work->op == DAPL_OP_SEND))
		issue_plain(qp, work, IBV_WR_SEND);
	else
		post_with_care(dat, work);
}

DAPL_INLINE struct ibv_recv_wr recv_wr(const struct verbs_ia *via, struct dapl_work *work,
				       enum verbs_tag tag)
{
	return (struct ibv_recv_wr){
		.wr_id = (uintptr_t)work | tag,
		.sg_list = (struct ibv_sge *)work->segments,
		.num_sge =
			likely(work->segment_count) ? work->segment_count : pad_segments(via, work),
	};
}

/* The work stays taken, and is flushed with the rest. */
static DAPL_COLD void refuse_recv(struct verbs_qp *qp, int error)
{
	dapl_log(DAPL_LOG_ERROR, "%s: cannot post a receive: %s", qp->via->ia->attr.adapter_name,
		 dapl_errno_text(abs(error)));
	verbs_qp_break(qp);
}

DAPL_INLINE void issue_recv(struct verbs_qp *qp, struct dapl_work *work)
{
	struct ibv_recv_wr wr = recv_wr(qp->via, work, VERBS_RECV), *bad;
	int error;

	qp->recvs.room--;
	work->issuer = qp;
	error = ibv_post_recv(qp->qp, &wr, &bad);
	if (unlikely(error))
		refuse_recv(qp, error);
}

void verbs_issue_recvs(struct verbs_qp *qp)
{
	struct dapl_ep *ep = qp->ep;

	while (ep->posted_recvs.head && qp->recvs.room > 0)
		issue_recv(qp, dapl_recv_take_own(ep));
	verbs_set_backlogged(qp->via, &qp->recvs, ep->posted_recvs.head);
}

/* If the queue has room, no earlier receive is waiting, so this one can be issued at once. */
void verbs_post_recv(struct dapl_ep *ep)
{
	struct verbs_qp *qp = ep->impl;

	dapl_assert_group_locked(ep->object.group);
	/* There is no QP between two attempts to connect, or just before the end. */
	if (unlikely(!qp))
		return;
	if (likely(qp->recvs.room > 0))
		issue_recv(qp, dapl_recv_take_own(ep));
	else
		verbs_set_backlogged(qp->via, &qp->recvs, true);
}

void verbs_post_srq_recv(struct dapl_srq *owner)
{
	struct verbs_srq *srq = owner->impl;

	dapl_assert_group_locked(owner->object.group);
	while (owner->posted.head && srq->recvs.room > 0) {
		struct dapl_work *work = dapl_srq_take(owner);
		struct ibv_recv_wr wr = recv_wr(srq->via, work, VERBS_SRQ_RECV), *bad;

		srq->recvs.room--;
		work->issuer = srq;
		if (unlikely(ibv_post_srq_recv(srq->srq, &wr, &bad)))
			verbs_srq_fail(srq);
	}
	verbs_set_backlogged(srq->via, &srq->recvs, owner->posted.head);
}
