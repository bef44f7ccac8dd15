/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Executes a peer's requests, on every link. Each check comes before the copy. A link decodes the
 * request, keeps its parts in order, and turns a refusal into its own error code. Data lock.
 */
#ifndef DAPL_SOFT_CORE_RESPONDER_H
#define DAPL_SOFT_CORE_RESPONDER_H

#include "dapl/soft/core/placement.h"
#include "dapl/util/tsan.h"

enum soft_verdict {
	SOFT_EXECUTED = DAPL_ACCESS_ALLOWED,
	SOFT_UNKNOWN_KEY = DAPL_ACCESS_UNKNOWN_KEY,
	SOFT_FOREIGN_KEY = DAPL_ACCESS_FOREIGN_KEY,
	SOFT_NO_RIGHT = DAPL_ACCESS_NO_RIGHT,
	SOFT_OUT_OF_BOUNDS = DAPL_ACCESS_OUT_OF_BOUNDS,
	SOFT_MISALIGNED,
	/* With these three the receive has completed as a failure. */
	SOFT_RECV_TOO_SHORT,
	SOFT_RECV_FREED,
	SOFT_CANNOT_INVALIDATE,
	SOFT_NEEDS_RECV, /* nothing has happened, and the link offers the request again later */
};

/* One for each connection. All zeros is the start. */
struct soft_responder {
	struct dapl_work *recv; /* taken for the message that is arriving */
	uint32_t receives_filled;
};

/* A part of a send. At least SOFT_TAIL_SIZE bytes follow, unless it is the last. */
struct soft_send_part {
	const char *payload;
	uint32_t offset, length;
	bool last, solicited, invalidates;
	uint32_t key; /* that it invalidates */
};

/* With the masks of RFC 7306 section 5.1. */
struct soft_atomic {
	bool adds;
	uint64_t operand, operand_mask; /* what is added, or swapped in */
	uint64_t compare, compare_mask;
};

DAPL_INLINE struct soft_atomic soft_plain_atomic(bool adds, uint64_t compare_or_add, uint64_t swap)
{
	return (struct soft_atomic){ .adds = adds,
				     .operand = adds ? compare_or_add : swap,
				     .operand_mask = adds ? 0 : UINT64_MAX,
				     .compare = adds ? 0 : compare_or_add,
				     .compare_mask = UINT64_MAX };
}

/* Takes a receive for the message that is arriving, unless it has one. False if there is none. */
DAPL_INLINE bool soft_claim_recv(struct soft_responder *responder, struct dapl_ep *ep)
{
	if (!responder->recv)
		responder->recv = dapl_recv_take(ep);
	return responder->recv;
}

/* Whether length more bytes may be placed in a receive that holds offset bytes already. */
DAPL_INLINE DAT_DTO_COMPLETION_STATUS soft_check_recv(const struct dapl_ep *ep,
						      struct dapl_work *work, uint32_t offset,
						      uint32_t length)
{
	if (unlikely((uint64_t)offset + length > work->length))
		return DAT_DTO_ERR_LOCAL_LENGTH;
	return likely(dapl_work_has_memory(ep, work)) ? DAT_DTO_SUCCESS
						      : DAT_DTO_ERR_LOCAL_PROTECTION;
}

enum soft_verdict soft_execute_send(struct soft_responder *responder, struct dapl_ep *ep,
				    const struct soft_send_part *part);

/*
 * The same with no call, for a whole unsolicited send that fits the first segment of the next
 * receive. After false nothing has happened, and soft_execute_send gives the verdict.
 */
DAPL_INLINE bool soft_execute_whole_send(struct soft_responder *responder, struct dapl_ep *ep,
					 const char *payload, uint32_t length)
{
	const struct dapl_work *work = dapl_recv_peek(ep);

	if (unlikely(responder->recv) || unlikely(!work) || unlikely(!work->segment_count) ||
	    unlikely(length > work->segments[0].length) ||
	    unlikely(work->lmr_epoch != ep->object.group->lmr_epoch))
		return false;
	soft_place_whole(dapl_pointer(work->segments[0].address), payload, length);
	responder->receives_filled++;
	dapl_recv_filled(ep, length);
	return true;
}

/* Completes a receive with the immediate data that follows a write of this length. */
enum soft_verdict soft_execute_immediate(struct soft_responder *responder, struct dapl_ep *ep,
					 uint32_t immediate, uint32_t write_length, bool solicited);

/*
 * False if there is no receive. One that is too short or has lost its memory fails, and the
 * endpoint goes on.
 */
bool soft_receive_datagram(struct dapl_ep *ep, const void *payload, uint32_t length,
			   bool solicited);

/* Sets *memory. An empty access touches nothing, so it needs no key (RFC 5041 section 5.2). */
DAPL_INLINE enum soft_verdict soft_check_access(const struct dapl_ep *ep, uint32_t key,
						unsigned int right, uint64_t address,
						uint32_t length, char **memory)
{
	*memory = NULL;
	return unlikely(!length) ? SOFT_EXECUTED
				 : (enum soft_verdict)dapl_check_access(ep, key, right, address,
									length, memory);
}

/* Places a part of a write. At least SOFT_TAIL_SIZE bytes follow, unless it is the last. */
DAPL_INLINE void soft_place_write(char *memory, const char *payload, uint32_t length, bool last)
{
	if (last)
		DAPL_ONE_SIDED(soft_place_whole(memory, payload, length));
	else
		DAPL_ONE_SIDED(soft_place(memory, payload, length, SOFT_TAIL_SIZE));
}

/* Checks such a part on its own, and places it. */
DAPL_INLINE enum soft_verdict soft_execute_write(const struct dapl_ep *ep, uint32_t key,
						 uint64_t address, const char *payload,
						 uint32_t length, bool last)
{
	char *memory;
	enum soft_verdict verdict = soft_check_access(ep, key, DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
						      address, length, &memory);

	if (likely(memory))
		soft_place_write(memory, payload, length, last);
	return verdict;
}

/*
 * Returns the original value of the word, which is aligned. The processor's own atomics make the
 * change whole to other IAs and to the application's threads too.
 */
uint64_t soft_atomic_apply(const struct soft_atomic *atomic, void *word);

enum soft_verdict soft_execute_atomic(const struct dapl_ep *ep, uint32_t key, uint64_t address,
				      const struct soft_atomic *atomic, uint64_t *original);

/* Why a request was refused, for either side's log. Not for SOFT_NEEDS_RECV. */
const char *soft_verdict_text(enum soft_verdict verdict);

#endif
