/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posting sends, receives, writes and reads.
 *
 * Each of the common calls has one body, which is compiled twice: as a quick post of one segment
 * under a free lock, and as the general one that also reports errors.
 */
#include "dapl/common/post.h"

DAT_RETURN dapl_segment_error(const struct dapl_lmr *lmr, const struct dapl_pz *pz, bool written)
{
	if (lmr && lmr->pz != pz)
		return DAPL_ERROR(DAT_PROTECTION_VIOLATION,
				  written ? DAT_PROTECTION_WRITE : DAT_PROTECTION_READ);
	if (!lmr || (written && !(lmr->region.rights & DAT_MEM_PRIV_LOCAL_WRITE_FLAG)))
		return DAPL_ERROR(DAT_PRIVILEGES_VIOLATION,
				  written ? DAT_PRIVILEGES_WRITE : DAT_PRIVILEGES_READ);
	return dapl_bad_argument(3);
}

void dapl_work_trim(struct dapl_work *work, uint32_t length)
{
	work->length = length;
	for (work->segment_count = 0; length; work->segment_count++) {
		struct dapl_segment *segment = &work->segments[work->segment_count];

		segment->length = (uint32_t)dapl_min(segment->length, length);
		length -= segment->length;
	}
}

/* Takes the data lock for a quick post, or returns NULL. */
DAPL_INLINE void *begin_quickly(DAT_HANDLE handle, enum dapl_kind kind, DAT_COUNT count)
{
	return likely(count == 1) ? dapl_data_try(handle, kind) : NULL;
}

/* Releases that lock after a failure, and returns the handle to repeat the post with. */
DAPL_INLINE DAT_HANDLE give_up_quickly(const struct dapl_object *object)
{
	DAT_HANDLE handle = object->handle;

	dapl_unlock_quietly(&object->group->lock);
	return handle;
}

DAPL_INLINE DAT_RETURN post_send(struct dapl_ep *ep, struct dapl_post *post, uint32_t key)
{
	const struct dapl_ia *ia = ep->object.ia;
	struct dapl_work *work;
	DAT_RETURN result;

	if (post->op == DAPL_OP_SEND_INVALIDATE && !(ia->features & DAPL_CAN_SEND_INVALIDATE))
		return DAPL_NOT_SUPPORTED;
	post->max_segments = ep->attr.max_request_iov;
	post->max_length = ia->attr.max_message_size;
	result = dapl_request_prepare(ep, post, &work);
	if (unlikely(result))
		return result;
	work->remote_key = key;
	dapl_ep_count(ep, DCNT_EP_POST_SEND, work->length);
	dapl_request_submit(ep, ep->conn, work);
	return DAT_SUCCESS;
}

/* The post that a call's arguments triplets, cookie and flags describe. */
#define POST(operation, segment_count, is_quick)                    \
	(&(struct dapl_post){ .op = (operation),                    \
			      .iov = { triplets, (segment_count) }, \
			      .cookie.as_64 = cookie.as_64,         \
			      .flags = flags,                       \
			      .quick = (is_quick) })

DAT_RETURN dapl_ep_post_send_with_invalidate(DAT_EP_HANDLE handle, DAT_COUNT count,
					     DAT_LMR_TRIPLET *triplets, DAT_DTO_COOKIE cookie,
					     DAT_COMPLETION_FLAGS flags, DAT_BOOLEAN invalidate,
					     DAT_RMR_CONTEXT key)
{
	enum dapl_op op = invalidate ? DAPL_OP_SEND_INVALIDATE : DAPL_OP_SEND;
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	return dapl_data_end(ep->object.group, post_send(ep, POST(op, count, false), key));
}

static DAPL_NOINLINE DAT_RETURN post_any_send(DAT_EP_HANDLE handle, DAT_COUNT count,
					      DAT_LMR_TRIPLET *triplets, DAT_DTO_COOKIE cookie,
					      DAT_COMPLETION_FLAGS flags)
{
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	return dapl_data_leave(ep->object.group, "dapl_ep_post_send",
			       post_send(ep, POST(DAPL_OP_SEND, count, false), 0));
}

DAT_RETURN dapl_ep_post_send(DAT_EP_HANDLE handle, DAT_COUNT count, DAT_LMR_TRIPLET *triplets,
			     DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
	struct dapl_ep *ep = begin_quickly(handle, DAPL_EP, count);

	if (unlikely(!ep))
		return post_any_send(handle, count, triplets, cookie, flags);
	if (unlikely(post_send(ep, POST(DAPL_OP_SEND, 1, true), 0)))
		return post_any_send(give_up_quickly(&ep->object), 1, triplets, cookie, flags);
	return dapl_data_end(ep->object.group, DAT_SUCCESS);
}

DAPL_INLINE DAT_RETURN post_recv(struct dapl_ep *ep, struct dapl_post *post)
{
	struct dapl_work *work;
	DAT_RETURN result;

	/* A connected endpoint has a zone. With an SRQ its pool is empty, so a quick post fails. */
	if (post->quick && unlikely(!ep->conn || ep->has_watermark))
		return DAPL_NOT_SUPPORTED;
	if (!post->quick && ep->srq)
		return DAPL_BAD_STATE(DAT_INVALID_STATE_SRQ_IN_USE);
	if (!post->quick && !ep->pz)
		return DAPL_BAD_STATE(DAT_INVALID_STATE_EP_PZ);
	post->max_segments = ep->attr.max_recv_iov;
	post->max_length = UINT32_MAX;
	result = dapl_work_prepare(ep->object.group, ep->recv_pool, ep->pz, post, &work);
	if (unlikely(result))
		return result;
	dapl_recv_enqueue(ep, work);
	if (!post->quick && ep->has_watermark)
		dapl_ep_check_watermarks(ep);
	if (likely(ep->recv_count < ep->recvs_for_notice))
		return DAT_SUCCESS;
	if (post->quick || !dapl_list_empty(&ep->conns))
		dapl_ops.post_recv(ep);
	else if (ep->state == DAT_EP_STATE_DISCONNECTED)
		dapl_ep_flush(ep);
	return DAT_SUCCESS;
}

static DAPL_NOINLINE DAT_RETURN post_any_recv(DAT_EP_HANDLE handle, DAT_COUNT count,
					      DAT_LMR_TRIPLET *triplets, DAT_DTO_COOKIE cookie,
					      DAT_COMPLETION_FLAGS flags)
{
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	return dapl_data_leave(ep->object.group, "dapl_ep_post_recv",
			       post_recv(ep, POST(DAPL_OP_RECV, count, false)));
}

DAT_RETURN dapl_ep_post_recv(DAT_EP_HANDLE handle, DAT_COUNT count, DAT_LMR_TRIPLET *triplets,
			     DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
	struct dapl_ep *ep = begin_quickly(handle, DAPL_EP, count);

	if (unlikely(!ep))
		return post_any_recv(handle, count, triplets, cookie, flags);
	if (unlikely(post_recv(ep, POST(DAPL_OP_RECV, 1, true))))
		return post_any_recv(give_up_quickly(&ep->object), 1, triplets, cookie, flags);
	return dapl_data_end(ep->object.group, DAT_SUCCESS);
}

DAPL_INLINE DAT_RETURN post_srq_recv(struct dapl_srq *srq, struct dapl_post *post)
{
	struct dapl_work *work;
	DAT_RETURN result;

	post->max_segments = srq->max_segments;
	post->max_length = UINT32_MAX;
	result = dapl_work_prepare(srq->object.group, srq->pool, srq->pz, post, &work);
	if (unlikely(result))
		return result;
	DAPL_TRACE(post, srq->object.handle, work->op, work->length, work->cookie.as_64);
	if (srq->takes_newest && srq->posted.head) {
		work->node.next = srq->posted.head;
		srq->posted.head = &work->node;
	} else {
		dapl_queue_push(&srq->posted, &work->node);
	}
	srq->available++;
	dapl_ops.post_srq_recv(srq);
	return DAT_SUCCESS;
}

static DAPL_NOINLINE DAT_RETURN post_any_srq_recv(DAT_SRQ_HANDLE handle, DAT_COUNT count,
						  DAT_LMR_TRIPLET *triplets, DAT_DTO_COOKIE cookie)
{
	const DAT_COMPLETION_FLAGS flags = DAT_COMPLETION_DEFAULT_FLAG;
	struct dapl_srq *srq = dapl_data_begin(handle, DAPL_SRQ);

	if (!srq)
		return dapl_bad_handle(DAPL_SRQ);
	return dapl_data_leave(srq->object.group, "dapl_srq_post_recv",
			       post_srq_recv(srq, POST(DAPL_OP_RECV, count, false)));
}

DAT_RETURN dapl_srq_post_recv(DAT_SRQ_HANDLE handle, DAT_COUNT count, DAT_LMR_TRIPLET *triplets,
			      DAT_DTO_COOKIE cookie)
{
	const DAT_COMPLETION_FLAGS flags = DAT_COMPLETION_DEFAULT_FLAG;
	struct dapl_srq *srq = begin_quickly(handle, DAPL_SRQ, count);

	if (unlikely(!srq))
		return post_any_srq_recv(handle, count, triplets, cookie);
	if (unlikely(post_srq_recv(srq, POST(DAPL_OP_RECV, 1, true))))
		return post_any_srq_recv(give_up_quickly(&srq->object), 1, triplets, cookie);
	return dapl_data_end(srq->object.group, DAT_SUCCESS);
}

DAPL_INLINE DAT_RETURN prepare_rdma(struct dapl_ep *ep, struct dapl_post *post,
				    DAT_COUNT max_segments, const DAT_RMR_TRIPLET *remote,
				    struct dapl_work **work)
{
	DAT_RETURN result;

	if (unlikely(!remote))
		return dapl_bad_argument(5);
	post->max_segments =
		(DAT_COUNT)dapl_min((uint64_t)ep->max_request_segments, (uint64_t)max_segments);
	result = dapl_request_prepare(ep, post, work);
	if (likely(!result))
		dapl_work_aim(*work, remote);
	return result;
}

DAPL_INLINE DAT_RETURN prepare_write(struct dapl_ep *ep, struct dapl_post *post,
				     const DAT_RMR_TRIPLET *remote, struct dapl_work **work)
{
	const DAT_IA_ATTR *limits = &ep->object.ia->attr;

	post->max_length =
		(uint32_t)dapl_min(limits->max_rdma_size, remote ? remote->segment_length : 0);
	return prepare_rdma(ep, post, limits->max_iov_segments_per_rdma_write, remote, work);
}

DAT_RETURN dapl_write_prepare(struct dapl_ep *ep, struct dapl_post *post,
			      const DAT_RMR_TRIPLET *remote, struct dapl_work **work)
{
	return prepare_write(ep, post, remote, work);
}

DAPL_INLINE DAT_RETURN post_write(struct dapl_ep *ep, struct dapl_post *post,
				  const DAT_RMR_TRIPLET *remote)
{
	struct dapl_work *work;
	DAT_RETURN result = prepare_write(ep, post, remote, &work);

	if (unlikely(result))
		return result;
	dapl_ep_count(ep, DCNT_EP_POST_WRITE, work->length);
	dapl_request_submit(ep, ep->conn, work);
	return DAT_SUCCESS;
}

static DAPL_NOINLINE DAT_RETURN post_any_write(DAT_EP_HANDLE handle, DAT_COUNT count,
					       DAT_LMR_TRIPLET *triplets, DAT_DTO_COOKIE cookie,
					       const DAT_RMR_TRIPLET *remote,
					       DAT_COMPLETION_FLAGS flags)
{
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	return dapl_data_leave(ep->object.group, "dapl_ep_post_rdma_write",
			       post_write(ep, POST(DAPL_OP_WRITE, count, false), remote));
}

DAT_RETURN dapl_ep_post_rdma_write(DAT_EP_HANDLE handle, DAT_COUNT count, DAT_LMR_TRIPLET *triplets,
				   DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
				   DAT_COMPLETION_FLAGS flags)
{
	struct dapl_ep *ep = begin_quickly(handle, DAPL_EP, count);

	if (unlikely(!ep))
		return post_any_write(handle, count, triplets, cookie, remote, flags);
	if (unlikely(post_write(ep, POST(DAPL_OP_WRITE, 1, true), remote)))
		return post_any_write(give_up_quickly(&ep->object), 1, triplets, cookie, remote,
				      flags);
	return dapl_data_end(ep->object.group, DAT_SUCCESS);
}

/*
 * DAT reads the whole remote triplet, and the reference fills the whole local buffer. Reading the
 * shorter of the two serves programs written for either.
 */
static DAT_RETURN post_read(struct dapl_ep *ep, struct dapl_iov iov, DAT_DTO_COOKIE cookie,
			    const DAT_RMR_TRIPLET *remote, DAT_COMPLETION_FLAGS flags)
{
	struct dapl_post post = { .op = DAPL_OP_READ,
				  .iov = iov,
				  .cookie = cookie,
				  .flags = flags,
				  .max_length = UINT32_MAX };
	const struct dapl_ia *ia = ep->object.ia;
	struct dapl_work *work;
	DAT_RETURN result;

	if (!(ia->features & DAPL_CAN_READ))
		return DAPL_NOT_SUPPORTED;
	result = prepare_rdma(ep, &post, ia->attr.max_iov_segments_per_rdma_read, remote, &work);
	if (result)
		return result;
	if (work->length > remote->segment_length)
		dapl_work_trim(work, remote->segment_length);
	if (work->length > ia->attr.max_rdma_size) {
		dapl_pool_give(&work->node);
		return DAPL_LENGTH_ERROR;
	}
	dapl_ep_count(ep, DCNT_EP_POST_READ, work->length);
	dapl_request_submit(ep, ep->conn, work);
	return DAT_SUCCESS;
}

DAT_RETURN dapl_ep_post_rdma_read(DAT_EP_HANDLE handle, DAT_COUNT count, DAT_LMR_TRIPLET *triplets,
				  DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
				  DAT_COMPLETION_FLAGS flags)
{
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	return dapl_data_end(ep->object.group, post_read(ep, (struct dapl_iov){ triplets, count },
							 cookie, remote, flags));
}

/* The part of an LMR that a local RMR triplet stands for. */
static DAT_RETURN resolve_sink(const struct dapl_ep *ep, const DAT_RMR_TRIPLET *sink,
			       DAT_LMR_TRIPLET *local)
{
	const struct dapl_region *region, *whole;
	enum dapl_access access;
	char *memory;

	if (!sink)
		return dapl_bad_argument(2);
	access = dapl_check_access(ep, sink->rmr_context, DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
				   sink->virtual_address, sink->segment_length, &memory);
	if (access == DAPL_ACCESS_FOREIGN_KEY)
		return DAPL_ERROR(DAT_PROTECTION_VIOLATION, DAT_PROTECTION_RDMA_WRITE);
	if (access == DAPL_ACCESS_OUT_OF_BOUNDS)
		return dapl_bad_argument(2);
	if (access)
		return DAPL_ERROR(DAT_PRIVILEGES_VIOLATION, DAT_PRIVILEGES_RDMA_WRITE);
	region = dapl_group_find_region(ep->object.group, sink->rmr_context);
	whole = &region->lmr->region;
	*local = (DAT_LMR_TRIPLET){
		.virtual_address = whole->base + (uint64_t)(memory - whole->memory),
		.segment_length = sink->segment_length,
		.lmr_context = region->lmr->context,
	};
	return DAT_SUCCESS;
}

DAT_RETURN dapl_ep_post_rdma_read_to_rmr(DAT_EP_HANDLE handle, const DAT_RMR_TRIPLET *sink,
					 DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
					 DAT_COMPLETION_FLAGS flags)
{
	struct dapl_ep *ep = dapl_data_begin(handle, DAPL_EP);
	DAT_LMR_TRIPLET local;
	DAT_RETURN result;

	if (!ep)
		return dapl_bad_handle(DAPL_EP);
	result = resolve_sink(ep, sink, &local);
	if (!result)
		result = post_read(ep, (struct dapl_iov){ &local, 1 }, cookie, remote, flags);
	return dapl_data_end(ep->object.group, result);
}
