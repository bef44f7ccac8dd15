/* SPDX-License-Identifier: BSD-2-Clause */
/* A connection's posted requests, which start and complete in order. Data lock. */
#ifndef DAPL_SOFT_CORE_REQUESTS_H
#define DAPL_SOFT_CORE_REQUESTS_H

#include "dapl/common/transport.h"

#define SOFT_FENCES (DAT_COMPLETION_BARRIER_FENCE_FLAG | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG)

/* The requests are linked through next_issued. All zeros is an empty queue. */
struct soft_requests {
	struct dapl_work *oldest; /* not completed */
	struct dapl_work *unsent; /* the first that the link has not sent in full */
	struct dapl_work *newest;
	uint32_t completed;
	/* Read and atomic requests on the wire, as the link counts them, and the peer's limit. */
	uint32_t reads_out, max_reads;
};

DAPL_INLINE bool soft_expects_response(const struct dapl_work *work)
{
	return work->op >= DAPL_OP_READ && work->op <= DAPL_OP_COMPARE_SWAP;
}

/* Whether the application is told of its success. */
DAPL_INLINE bool soft_is_reported(const struct dapl_work *work)
{
	return !(work->flags & DAT_COMPLETION_SUPPRESS_FLAG);
}

DAPL_INLINE void soft_requests_push(struct soft_requests *requests, struct dapl_work *work)
{
	work->next_issued = NULL;
	if (requests->oldest)
		requests->newest->next_issued = work;
	else
		requests->oldest = work;
	requests->newest = work;
	if (!requests->unsent)
		requests->unsent = work;
}

/* The first unsent request has gone. */
DAPL_INLINE void soft_requests_advance(struct soft_requests *requests)
{
	requests->unsent = requests->unsent->next_issued;
}

/* The oldest request that has been sent in full, or NULL. */
DAPL_INLINE struct dapl_work *soft_requests_oldest_sent(const struct soft_requests *requests)
{
	return requests->oldest == requests->unsent ? NULL : requests->oldest;
}

/* Completes the oldest request, whether or not it has been sent. */
DAPL_INLINE void soft_requests_complete(struct soft_requests *requests, struct dapl_ep *ep,
					DAT_DTO_COMPLETION_STATUS status)
{
	struct dapl_work *work = requests->oldest;

	requests->oldest = work->next_issued;
	if (unlikely(requests->unsent == work))
		requests->unsent = work->next_issued;
	requests->completed++;
	dapl_request_done(ep, work, status);
}

/* Whether a request that has not begun has to wait for the responses to earlier ones. */
DAPL_INLINE bool soft_is_fenced(const struct soft_requests *requests, const struct dapl_work *work)
{
	return unlikely(work->flags & SOFT_FENCES) && requests->reads_out;
}

/*
 * The status with which a request has to fail, or DAT_DTO_SUCCESS. A link checks before each use of
 * its memory, and fails it only once it is the oldest, so that those before it can succeed.
 */
DAPL_INLINE DAT_DTO_COMPLETION_STATUS soft_check_request(const struct soft_requests *requests,
							 const struct dapl_ep *ep,
							 struct dapl_work *work)
{
	if (unlikely(!dapl_work_has_memory(ep, work)))
		return DAT_DTO_ERR_LOCAL_PROTECTION;
	return likely(requests->max_reads) || !soft_expects_response(work)
		       ? DAT_DTO_SUCCESS
		       : DAT_DTO_ERR_REMOTE_RESPONDER;
}

/* For a failure that soft_check_request has found. "It" is the peer. */
static inline const char *soft_request_failure_text(DAT_DTO_COMPLETION_STATUS status)
{
	return status == DAT_DTO_ERR_LOCAL_PROTECTION
		       ? "an LMR was freed while posted work still used it"
		       : "it takes no RDMA reads or atomics: its max_rdma_read_in is 0";
}

#endif
