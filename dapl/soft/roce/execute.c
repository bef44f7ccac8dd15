/* SPDX-License-Identifier: BSD-2-Clause */
/* Decodes a peer's requests for the core's responder. */
#include "dapl/soft/roce/cm.h"

#define MESSAGE_KINDS (ROCE_IS_SEND | ROCE_IS_WRITE)

static DAPL_COLD bool refuse(struct roce_qp *qp, enum roce_syndrome syndrome, const char *cause)
{
	qp->responder.refusal = (uint8_t)syndrome;
	qp->responder.refusal_cause = cause;
	return false;
}

/* Takes a verdict other than SOFT_EXECUTED. */
static DAPL_COLD bool decline(struct roce_qp *qp, enum soft_verdict verdict)
{
	enum roce_syndrome syndrome = ROCE_NAK_ACCESS;

	if (verdict == SOFT_NEEDS_RECV) {
		qp->responder.needs_recv = true;
		qp->responder.answer = ROCE_KIND_RNR_NAK;
		soft_await_recv(qp->id->conn);
		return false;
	}
	if (verdict == SOFT_MISALIGNED || verdict == SOFT_RECV_TOO_SHORT)
		syndrome = ROCE_NAK_INVALID_REQUEST;
	else if (verdict == SOFT_RECV_FREED)
		syndrome = ROCE_NAK_OPERATION;
	return refuse(qp, syndrome, soft_verdict_text(verdict));
}

DAPL_INLINE bool advance(struct roce_responder *responder, unsigned int traits, uint32_t length,
			 uint32_t psns)
{
	bool last = traits & ROCE_ENDS_MESSAGE;

	responder->arriving = last ? 0 : traits & MESSAGE_KINDS;
	responder->received = last ? 0 : responder->received + length;
	responder->msn += last;
	responder->expected_psn += psns;
	return true;
}

/* DAT has no send with immediate data, so a peer's arrives as a plain send. */
static bool execute_send(struct roce_qp *qp, const struct roce_packet *packet)
{
	struct roce_responder *responder = &qp->responder;
	unsigned int traits = roce_traits(packet);
	struct soft_send_part part = { .offset = responder->received,
				       .length = packet->length,
				       .last = traits & ROCE_ENDS_MESSAGE,
				       .solicited = packet->solicited,
				       .invalidates = traits & ROCE_HAS_IETH,
				       .key = packet->key };
	uint8_t *payload = packet->payload;
	enum soft_verdict verdict;

	roce_shift_by_tail(responder->tail, &payload, &part.length, &part.offset, part.last);
	part.payload = (const char *)payload;
	verdict = soft_execute_send(&responder->core, qp->ep, &part);
	return unlikely(verdict) ? decline(qp, verdict)
				 : advance(responder, traits, packet->length, 1);
}

/* All that is left of it is checked for each packet, as the key may have been revoked meanwhile. */
static bool execute_write(struct roce_qp *qp, const struct roce_packet *packet)
{
	struct roce_responder *responder = &qp->responder;
	uint32_t offset = responder->received, length = packet->length, left;
	unsigned int traits = roce_traits(packet);
	bool last = traits & ROCE_ENDS_MESSAGE;
	uint8_t *payload = packet->payload;
	enum soft_verdict verdict;
	char *memory;

	if (traits & ROCE_STARTS_MESSAGE) {
		responder->write_address = packet->address;
		responder->write_key = packet->key;
		responder->write_length = packet->dma_length;
	}
	left = responder->write_length - offset;
	if (unlikely(last ? length != left : length > left))
		return refuse(qp, ROCE_NAK_INVALID_REQUEST,
			      "its write is not as long as it announced");
	verdict = soft_check_access(qp->ep, responder->write_key, DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
				    responder->write_address, responder->write_length, &memory);
	if (unlikely(verdict))
		return decline(qp, verdict);
	if ((traits & ROCE_HAS_IMMEDIATE) && !soft_claim_recv(&responder->core, qp->ep))
		return decline(qp, SOFT_NEEDS_RECV);
	roce_shift_by_tail(responder->tail, &payload, &length, &offset, last);
	if (memory)
		soft_place_write(memory + offset, (char *)payload, length, last);
	if (traits & ROCE_HAS_IMMEDIATE)
		soft_execute_immediate(&responder->core, qp->ep, htobe32(packet->immediate),
				       responder->write_length, packet->solicited);
	return advance(responder, traits, packet->length, 1);
}

/* A peer that has more in flight than was agreed loses the oldest response. */
static bool owe_response(struct roce_qp *qp, struct roce_response response)
{
	struct roce_responder *responder = &qp->responder;
	uint32_t psn = responder->expected_psn, psns = roce_packet_count(qp, response.length);

	response.psns = (struct roce_psn_range){ psn, psn + psns };
	response.start_psn = psn;
	response.next_psn = psn;
	responder->first_owed +=
		responder->response_count - responder->first_owed == DAPL_MAX_READS;
	responder->responses[responder->response_count++ % DAPL_MAX_READS] = response;
	return advance(responder, ROCE_ENDS_MESSAGE, 0, psns);
}

static bool execute_read(struct roce_qp *qp, const struct roce_packet *packet)
{
	enum soft_verdict verdict;
	char *memory;

	if (packet->dma_length > DAPL_MAX_MESSAGE)
		return refuse(qp, ROCE_NAK_INVALID_REQUEST,
			      "it asked to read more than 1 GiB at once");
	verdict = soft_check_access(qp->ep, packet->key, DAT_MEM_PRIV_REMOTE_READ_FLAG,
				    packet->address, packet->dma_length, &memory);
	if (verdict)
		return decline(qp, verdict);
	return owe_response(qp, (struct roce_response){ .key = packet->key,
							.address = packet->address,
							.length = packet->dma_length });
}

static bool execute_atomic(struct roce_qp *qp, const struct roce_packet *packet)
{
	bool adds = packet->opcode == ROCE_FETCH_ADD;
	const struct soft_atomic atomic = soft_plain_atomic(
		adds, adds ? packet->swap_or_add : packet->compare, packet->swap_or_add);
	uint64_t original = 0;
	enum soft_verdict verdict =
		soft_execute_atomic(qp->ep, packet->key, packet->address, &atomic, &original);

	if (verdict)
		return decline(qp, verdict);
	return owe_response(qp, (struct roce_response){ .atomic = true, .address = original });
}

bool roce_execute(struct roce_qp *qp, const struct roce_packet *packet)
{
	unsigned int traits = roce_traits(packet);

	if (unlikely(qp->responder.arriving !=
		     (traits & ROCE_STARTS_MESSAGE ? 0 : traits & MESSAGE_KINDS)))
		return refuse(qp, ROCE_NAK_INVALID_REQUEST,
			      "its packets do not make up whole messages");
	if (unlikely(traits & ROCE_ENDS_MESSAGE ? packet->length > qp->mtu
						: packet->length != qp->mtu))
		return refuse(qp, ROCE_NAK_INVALID_REQUEST,
			      "a packet's length does not match the MTU");
	if (traits & ROCE_IS_SEND)
		return execute_send(qp, packet);
	if (traits & ROCE_IS_WRITE)
		return execute_write(qp, packet);
	return packet->opcode == ROCE_READ_REQUEST ? execute_read(qp, packet)
						   : execute_atomic(qp, packet);
}
