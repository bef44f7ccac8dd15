/* SPDX-License-Identifier: BSD-2-Clause */
/* The DAT 1.2 calls that carry segments or events. None allocates. */
#include <stdbool.h>
#include <string.h>

#include "dat/dat12/translate.h"

#define TOO_LONG DAT12_ERROR(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE)

/* The segments of a post, in their 2.0 form. */
struct post {
	DAT_LMR_TRIPLET *local; /* NULL if the program's was, for the provider to judge */
	const DAT_RMR_TRIPLET *remote;
	DAT_RMR_TRIPLET remote_storage;
	DAT_LMR_TRIPLET local_storage[DAT12_SEGMENTS_MAX];
};

static bool translate_local(const struct dat12_lmr_triplet *from, DAT_LMR_TRIPLET *to)
{
	to->virtual_address = from->virtual_address;
	to->segment_length = (DAT_SEG_LENGTH)from->segment_length;
	to->lmr_context = from->lmr_context;
	return to->segment_length == from->segment_length;
}

static DAT_RETURN translate_post(struct post *post, DAT_COUNT count,
				 const struct dat12_lmr_triplet *local,
				 const struct dat12_rmr_triplet *remote)
{
	post->local = local ? post->local_storage : NULL;
	post->remote = remote ? &post->remote_storage : NULL;
	if (count < 0 || count > DAT12_SEGMENTS_MAX)
		return DAT12_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	for (DAT_COUNT i = 0; local && i < count; i++)
		if (!translate_local(&local[i], &post->local_storage[i]))
			return TOO_LONG;
	if (!remote)
		return DAT_SUCCESS;

	post->remote_storage.virtual_address = remote->target_address;
	post->remote_storage.segment_length = (DAT_SEG_LENGTH)remote->segment_length;
	post->remote_storage.rmr_context = remote->rmr_context;
	return remote->segment_length > UINT32_MAX ? TOO_LONG : DAT_SUCCESS;
}

DAT12_CALL(ep_post_send, DAT_EP_HANDLE ep, DAT_COUNT count, struct dat12_lmr_triplet *segments,
	   DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
	struct post post;
	DAT_RETURN status = translate_post(&post, count, segments, NULL);

	return status ? status : CALL_20(ep_post_send, ep, count, post.local, cookie, flags);
}

DAT12_CALL(ep_post_recv, DAT_EP_HANDLE ep, DAT_COUNT count, struct dat12_lmr_triplet *segments,
	   DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
	struct post post;
	DAT_RETURN status = translate_post(&post, count, segments, NULL);

	return status ? status : CALL_20(ep_post_recv, ep, count, post.local, cookie, flags);
}

DAT12_CALL(srq_post_recv, DAT_SRQ_HANDLE srq, DAT_COUNT count, struct dat12_lmr_triplet *segments,
	   DAT_DTO_COOKIE cookie)
{
	struct post post;
	DAT_RETURN status = translate_post(&post, count, segments, NULL);

	return status ? status : CALL_20(srq_post_recv, srq, count, post.local, cookie);
}

DAT12_CALL(ep_post_rdma_read, DAT_EP_HANDLE ep, DAT_COUNT count, struct dat12_lmr_triplet *segments,
	   DAT_DTO_COOKIE cookie, const struct dat12_rmr_triplet *remote,
	   DAT_COMPLETION_FLAGS flags)
{
	struct post post;
	DAT_RETURN status = translate_post(&post, count, segments, remote);

	return status ? status
		      : CALL_20(ep_post_rdma_read, ep, count, post.local, cookie, post.remote,
				flags);
}

DAT12_CALL(ep_post_rdma_write, DAT_EP_HANDLE ep, DAT_COUNT count,
	   struct dat12_lmr_triplet *segments, DAT_DTO_COOKIE cookie,
	   const struct dat12_rmr_triplet *remote, DAT_COMPLETION_FLAGS flags)
{
	struct post post;
	DAT_RETURN status = translate_post(&post, count, segments, remote);

	return status ? status
		      : CALL_20(ep_post_rdma_write, ep, count, post.local, cookie, post.remote,
				flags);
}

/* A 1.2 program names the LMR only by the context in the triplet. */
DAT12_CALL(rmr_bind, DAT_RMR_HANDLE rmr, const struct dat12_lmr_triplet *window,
	   DAT_MEM_PRIV_FLAGS privileges, DAT_EP_HANDLE ep, DAT_RMR_COOKIE cookie,
	   DAT_COMPLETION_FLAGS flags, DAT_RMR_CONTEXT *rmr_context)
{
	DAT_LMR_TRIPLET translated;

	if (!window)
		return DAT12_ERROR(DAT_INVALID_PARAMETER, DAT_INVALID_ARG2);
	if (!translate_local(window, &translated))
		return TOO_LONG;
	return CALL_20(rmr_bind, rmr, DAT_HANDLE_NULL, &translated, privileges, DAT_VA_TYPE_VA, ep,
		       cookie, flags, rmr_context);
}

static DAT_RETURN synchronise(DAT_LMR_SYNC_RDMA_READ_FUNC call, DAT_IA_HANDLE ia,
			      const struct dat12_lmr_triplet *segments, DAT_VLEN count)
{
	DAT_RETURN status = DAT_SUCCESS;

	if (!segments || count == 0)
		return dat12_status(call(ia, NULL, count));
	for (DAT_VLEN i = 0; i < count && status == DAT_SUCCESS; i++) {
		DAT_LMR_TRIPLET segment;

		status = translate_local(&segments[i], &segment)
				 ? dat12_status(call(ia, &segment, 1))
				 : TOO_LONG;
	}
	return status;
}

DAT12_CALL(lmr_sync_rdma_read, DAT_IA_HANDLE ia, const struct dat12_lmr_triplet *segments,
	   DAT_VLEN count)
{
	return synchronise(dats_calls.forward.lmr_sync_rdma_read_func, ia, segments, count);
}

DAT12_CALL(lmr_sync_rdma_write, DAT_IA_HANDLE ia, const struct dat12_lmr_triplet *segments,
	   DAT_VLEN count)
{
	return synchronise(dats_calls.forward.lmr_sync_rdma_write_func, ia, segments, count);
}

/* In every member of the union but the completion's length, 1.2 is a prefix of 2.0. */
static DAT_RETURN deliver(DAT_RETURN status, const DAT_EVENT *from, struct dat12_event *to)
{
	if (status != DAT_SUCCESS || !to)
		return status;
	to->event_number = from->event_number;
	to->evd_handle = from->evd_handle;
	memcpy(&to->event_data, &from->event_data, sizeof(to->event_data));
	if (from->event_number == DAT_DTO_COMPLETION_EVENT)
		to->event_data.dto_completion_event_data.transfered_length =
			from->event_data.dto_completion_event_data.transfered_length;
	return status;
}

DAT12_CALL(evd_dequeue, DAT_EVD_HANDLE evd, struct dat12_event *event)
{
	DAT_EVENT taken;

	return deliver(CALL_20(evd_dequeue, evd, event ? &taken : NULL), &taken, event);
}

DAT12_CALL(evd_wait, DAT_EVD_HANDLE evd, DAT_TIMEOUT timeout, DAT_COUNT threshold,
	   struct dat12_event *event, DAT_COUNT *remaining)
{
	DAT_EVENT taken;

	return deliver(CALL_20(evd_wait, evd, timeout, threshold, event ? &taken : NULL, remaining),
		       &taken, event);
}

DAT12_CALL(evd_post_se, DAT_EVD_HANDLE evd, const struct dat12_event *event)
{
	if (!event)
		return CALL_20(evd_post_se, evd, NULL);

	DAT_EVENT translated = {
		.event_number = event->event_number,
		.evd_handle = event->evd_handle,
		.event_data.software_event_data = event->event_data.software_event_data,
	};

	return CALL_20(evd_post_se, evd, &translated);
}
