/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps that every post shares. Data lock. */
#ifndef DAPL_COMMON_POST_H
#define DAPL_COMMON_POST_H

#include "dapl/common/internal.h"
#include "dapl/common/keys.h"
#include "dapl/common/trace.h"
#include "dat/provider_hooks.h"

#define DAPL_QUEUE_IS_FULL DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_CREDITS)

/* A consumer's local buffer. */
struct dapl_iov {
	const DAT_LMR_TRIPLET *triplets;
	DAT_COUNT count;
};

static inline size_t dapl_work_size(DAT_COUNT segments)
{
	return sizeof(struct dapl_work) + (size_t)segments * sizeof(struct dapl_segment);
}

DAPL_COLD DAPL_PURE DAT_RETURN dapl_segment_error(const struct dapl_lmr *lmr,
						  const struct dapl_pz *pz, bool written);

/* What a post has been asked for, apart from the remote side. */
struct dapl_post {
	enum dapl_op op;
	struct dapl_iov iov;
	DAT_DTO_COOKIE cookie;
	DAT_COMPLETION_FLAGS flags;
	DAT_COUNT max_segments;
	uint32_t max_length;
	/*
	 * A compile-time constant. A quick post handles only the common case, with no function
	 * call, and fails on anything else. The caller then repeats it with quick false.
	 */
	bool quick;
};

DAPL_INLINE bool dapl_op_writes_local_memory(enum dapl_op op)
{
	return op == DAPL_OP_READ || op == DAPL_OP_FETCH_ADD || op == DAPL_OP_COMPARE_SWAP ||
	       op >= DAPL_OP_RECV;
}

/* Local read access is not checked: consumers send from memory with only local write access. */
DAPL_INLINE bool dapl_lmr_serves(const struct dapl_lmr *lmr, const struct dapl_pz *pz, bool written)
{
	return lmr && lmr->pz == pz &&
	       (!written || (lmr->region.rights & DAT_MEM_PRIV_LOCAL_WRITE_FLAG));
}

/* Checks the triplets against their LMRs, and makes all but the empty ones the work's segments. */
DAPL_INLINE DAT_RETURN dapl_work_set_segments(struct dapl_group *group, struct dapl_work *work,
					      const struct dapl_pz *pz,
					      const struct dapl_post *post)
{
	bool written = dapl_op_writes_local_memory(post->op);
	uint64_t length = 0;
	uint8_t count = 0;

	for (DAT_COUNT i = 0; i < post->iov.count; i++) {
		const DAT_LMR_TRIPLET *triplet = &post->iov.triplets[i];
		const struct dapl_lmr *lmr;

		if (unlikely(!triplet->segment_length)) {
			if (post->quick)
				return DAPL_LENGTH_ERROR;
			continue;
		}
		lmr = post->quick ? dapl_group_cached_lmr(group, triplet->lmr_context)
				  : dapl_group_find_lmr(group, triplet->lmr_context);
		if (unlikely(!dapl_lmr_serves(lmr, pz, written) ||
			     !dapl_range_holds(lmr->region.base, lmr->region.length,
					       triplet->virtual_address, triplet->segment_length)))
			return DAT_CLASS_ERROR | dapl_segment_error(lmr, pz, written);
		work->segments[count++] =
			(struct dapl_segment){ triplet->virtual_address + lmr->local_offset,
					       triplet->segment_length, lmr->local_key };
		length += triplet->segment_length;
	}
	if (unlikely(length > post->max_length))
		return DAPL_LENGTH_ERROR;
	work->length = (uint32_t)length;
	work->segment_count = count;
	work->lmr_epoch = group->lmr_epoch;
	return DAT_SUCCESS;
}

DAPL_INLINE bool dapl_op_allows_flags(enum dapl_op op, DAT_COMPLETION_FLAGS flags)
{
	return !(flags & ~DAPL_ALL_COMPLETION_FLAGS &
		 ~(op == DAPL_OP_WRITE ? DAT_DAPL_COMPLETION_DELIVERED_FLAG : 0) &
		 ~(op == DAPL_OP_READ ? DAT_DAPL_COMPLETION_DIRECT_FLAG : 0));
}

DAPL_INLINE void dapl_work_begin(struct dapl_work *work, enum dapl_op op, DAT_DTO_COOKIE cookie,
				 DAT_COMPLETION_FLAGS flags)
{
	work->cookie.as_64 = cookie.as_64;
	work->op = (uint8_t)op;
	work->flags = (uint8_t)flags;
	work->status = DAT_DTO_SUCCESS;
	work->done = false;
}

/* Takes a work from the pool and fills it in. After a later error, dapl_pool_give returns it. */
DAPL_INLINE DAT_RETURN dapl_work_prepare(struct dapl_group *group, struct dapl_pool *pool,
					 const struct dapl_pz *pz, const struct dapl_post *post,
					 struct dapl_work **prepared)
{
	struct dapl_work *work;
	DAT_RETURN result;

	/* A quick post has one segment, which is within every queue's limit. */
	if (!post->quick && unlikely((uint32_t)post->iov.count > (uint32_t)post->max_segments))
		return dapl_bad_argument(2);
	if (unlikely(post->iov.count && !post->iov.triplets))
		return dapl_bad_argument(3);
	if (unlikely(!dapl_op_allows_flags(post->op, post->flags)))
		return DAPL_ERROR(DAT_INVALID_PARAMETER, DAT_NO_SUBTYPE);
	work = dapl_work_of(dapl_pool_peek(pool, !post->quick));
	if (unlikely(!work))
		return DAPL_QUEUE_IS_FULL;
	result = dapl_work_set_segments(group, work, pz, post);
	if (unlikely(result))
		return result;
	dapl_pool_take_free(pool);
	dapl_work_begin(work, post->op, post->cookie, post->flags);
	*prepared = work;
	return DAT_SUCCESS;
}

/* Has the transport report what has become of the endpoint's requests. */
static inline void dapl_ep_poll(struct dapl_ep *ep)
{
	if (!dapl_list_empty(&ep->conns))
		dapl_ops.poll(ep->object.group);
}

DAPL_INLINE DAT_RETURN dapl_request_prepare(struct dapl_ep *ep, const struct dapl_post *post,
					    struct dapl_work **work)
{
	DAT_RETURN result;

	/* The queue is full: reap the unsignalled completions. */
	if (!post->quick && unlikely(ep->request_pool->used >= ep->request_pool->limit))
		dapl_ep_poll(ep);
	if (unlikely(ep->state != DAT_EP_STATE_CONNECTED && ep->state != DAT_EP_STATE_DISCONNECTED))
		return dapl_ep_state_error(ep);
	/* ep->conn is set only on a reliable endpoint that has not been disconnected. */
	if (post->quick ? unlikely(!ep->conn)
			: unlikely(ep->datagram != (post->op == DAPL_OP_SEND_DATAGRAM)))
		return DAPL_NOT_SUPPORTED;
	result = dapl_work_prepare(ep->object.group, ep->request_pool, ep->pz, post, work);
	if (likely(!result))
		(*work)->owner = ep->object.handle;
	return result;
}

DAPL_INLINE void dapl_request_enqueue(struct dapl_ep *ep, struct dapl_work *work)
{
	DAPL_TRACE(post, ep->object.handle, work->op, work->length, work->cookie.as_64);
	dapl_queue_push(&ep->requests, &work->node);
}

/* conn is NULL if the endpoint is disconnected. */
DAPL_INLINE void dapl_request_submit(struct dapl_ep *ep, struct dapl_conn *conn,
				     struct dapl_work *work)
{
	dapl_request_enqueue(ep, work);
	if (likely(conn))
		dapl_ops.post_request(conn, work);
	else
		dapl_ep_flush(ep);
}

/* calls is a DCNT_EP_* that is followed by its count of bytes. */
DAPL_INLINE void dapl_ep_count(struct dapl_ep *ep, DAT_EP_COUNTERS calls, uint32_t bytes)
{
	ep->record->ep.counters[calls]++;
	ep->record->ep.counters[calls + 1] += bytes;
}

DAPL_INLINE void dapl_work_aim(struct dapl_work *work, const DAT_RMR_TRIPLET *remote)
{
	work->remote_address = remote->virtual_address;
	work->remote_key = remote->rmr_context;
}

DAPL_INLINE void dapl_recv_enqueue(struct dapl_ep *ep, struct dapl_work *work)
{
	DAPL_TRACE(post, ep->object.handle, work->op, work->length, work->cookie.as_64);
	dapl_ep_count(ep, DCNT_EP_POST_RECV, work->length);
	dapl_queue_push(&ep->posted_recvs, &work->node);
	ep->recv_count++;
}

/* Prepares an RDMA write, with or without immediate data. */
DAT_RETURN dapl_write_prepare(struct dapl_ep *ep, struct dapl_post *post,
			      const DAT_RMR_TRIPLET *remote, struct dapl_work **work);

/* Shortens the work's segments to this many bytes, which they hold. */
void dapl_work_trim(struct dapl_work *work, uint32_t length);

#endif
