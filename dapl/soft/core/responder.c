/* SPDX-License-Identifier: BSD-2-Clause */
/* Executes a peer's requests, on every link. */
#include "dapl/soft/core/responder.h"

static enum soft_verdict finish_recv(struct soft_responder *responder, struct dapl_ep *ep,
				     bool solicited)
{
	dapl_recv_done(ep, responder->recv, DAT_DTO_SUCCESS, solicited);
	responder->recv = NULL;
	responder->receives_filled++;
	return SOFT_EXECUTED;
}

static DAPL_COLD enum soft_verdict fail_recv(struct soft_responder *responder, struct dapl_ep *ep,
					     DAT_DTO_COMPLETION_STATUS status)
{
	dapl_recv_done(ep, responder->recv, status, true);
	responder->recv = NULL;
	if (status == DAT_DTO_ERR_LOCAL_LENGTH)
		return SOFT_RECV_TOO_SHORT;
	return status == DAT_DTO_ERR_LOCAL_PROTECTION ? SOFT_RECV_FREED : SOFT_CANNOT_INVALIDATE;
}

enum soft_verdict soft_execute_send(struct soft_responder *responder, struct dapl_ep *ep,
				    const struct soft_send_part *part)
{
	DAT_DTO_COMPLETION_STATUS status;
	struct dapl_work *work;

	if (unlikely(!soft_claim_recv(responder, ep)))
		return SOFT_NEEDS_RECV;
	work = responder->recv;
	status = soft_check_recv(ep, work, part->offset, part->length);
	if (unlikely(status))
		return fail_recv(responder, ep, status);
	if (unlikely(part->invalidates) && part->last) {
		if (!dapl_key_invalidate(ep, part->key))
			return fail_recv(responder, ep, DAT_DTO_ERR_LOCAL_MM_ERROR);
		work->op = DAPL_OP_RECV_INVALIDATE;
		work->remote_key = part->key;
	}
	soft_cursor_scatter(soft_cursor_at(work->segments, part->offset), part->payload,
			    part->length, part->last);
	if (!part->last)
		return SOFT_EXECUTED;
	work->length = part->offset + part->length;
	return finish_recv(responder, ep, part->solicited);
}

enum soft_verdict soft_execute_immediate(struct soft_responder *responder, struct dapl_ep *ep,
					 uint32_t immediate, uint32_t write_length, bool solicited)
{
	if (!soft_claim_recv(responder, ep))
		return SOFT_NEEDS_RECV;
	responder->recv->op = DAPL_OP_RECV_IMMEDIATE;
	responder->recv->immediate = immediate;
	responder->recv->length = write_length;
	return finish_recv(responder, ep, solicited);
}

bool soft_receive_datagram(struct dapl_ep *ep, const void *payload, uint32_t length, bool solicited)
{
	struct dapl_work *work = dapl_recv_take(ep);
	DAT_DTO_COMPLETION_STATUS status;

	if (!work)
		return false;
	status = soft_check_recv(ep, work, DAPL_DATAGRAM_HEADROOM, length);
	if (!status)
		soft_cursor_scatter(soft_cursor_at(work->segments, DAPL_DATAGRAM_HEADROOM), payload,
				    length, true);
	work->op = DAPL_OP_RECV_DATAGRAM;
	work->length = DAPL_DATAGRAM_HEADROOM + length;
	dapl_recv_done(ep, work, status, solicited);
	return true;
}

static uint64_t atomic_result(const struct soft_atomic *atomic, uint64_t original)
{
	uint64_t operand = atomic->operand, mask = atomic->operand_mask;

	/* A set bit of an addition's mask marks the top of a field, whose carry is discarded. */
	if (atomic->adds)
		return ((original & ~mask) + (operand & ~mask)) ^ ((original ^ operand) & mask);
	if ((original ^ atomic->compare) & atomic->compare_mask)
		return original;
	return (original & ~mask) | (operand & mask);
}

uint64_t soft_atomic_apply(const struct soft_atomic *atomic, void *word)
{
	uint64_t *target = word;
	uint64_t original = __atomic_load_n(target, __ATOMIC_RELAXED);

	while (!__atomic_compare_exchange_n(target, &original, atomic_result(atomic, original),
					    true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
		;
	return original;
}

enum soft_verdict soft_execute_atomic(const struct dapl_ep *ep, uint32_t key, uint64_t address,
				      const struct soft_atomic *atomic, uint64_t *original)
{
	char *memory;
	enum soft_verdict verdict = soft_check_access(ep, key, DAT_IB_MEM_PRIV_REMOTE_ATOMIC,
						      address, sizeof(*original), &memory);

	if (!memory)
		return verdict;
	if ((uintptr_t)memory % sizeof(*original))
		return SOFT_MISALIGNED;
	DAPL_ONE_SIDED(*original = soft_atomic_apply(atomic, memory));
	return SOFT_EXECUTED;
}

const char *soft_verdict_text(enum soft_verdict verdict)
{
	static const char *const causes[] = {
		[SOFT_UNKNOWN_KEY] = "a request used an unknown remote key",
		[SOFT_FOREIGN_KEY] = "a request used the key of another zone or endpoint",
		[SOFT_NO_RIGHT] = "the region does not grant that access",
		[SOFT_OUT_OF_BOUNDS] = "a request went outside the region of its key",
		[SOFT_MISALIGNED] = "an atomic operation is not aligned",
		[SOFT_RECV_TOO_SHORT] = "a send is longer than its receive",
		[SOFT_RECV_FREED] = "the LMR of the receive for a send has been freed",
		[SOFT_CANNOT_INVALIDATE] =
			"the key to invalidate is not that of an RMR of the endpoint",
	};

	return causes[verdict];
}
