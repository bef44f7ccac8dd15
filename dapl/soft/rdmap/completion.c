/* SPDX-License-Identifier: BSD-2-Clause */
/* When a request that has been sent succeeds. */
#include "dapl/soft/rdmap/completion.h"

/* An upper bound on what a request takes in the peer's park, with the headers of its segments. */
static uint64_t park_cost(const struct dapl_work *work)
{
	uint32_t payload = soft_expects_response(work) ? 0 : work->length;

	return 256 + (uint64_t)payload + payload / 64;
}

static unsigned int message_count(unsigned int sent_as)
{
	return !!(sent_as & RDMAP_AS_WRITE) + !!(sent_as & RDMAP_AS_SEND);
}

static uint64_t messages_sent(const struct rdmap_ledger *ledger)
{
	return ledger->messages + ledger->queued_messages;
}

/* Whether the peer is known to have receives for all that was sent, and for this many more. */
static bool has_credit(const struct rdmap_ledger *ledger, unsigned int more)
{
	return ledger->sends + ledger->queued_sends + more <= ledger->receive_limit;
}

void rdmap_enable_status(struct rdmap_stream *stream)
{
	stream->has_status = true;
	stream->conn->gives_credits = true;
	stream->ep->recvs_for_notice = 0;
}

enum rdmap_admission rdmap_admit(const struct rdmap_stream *stream, const struct dapl_work *work)
{
	const struct rdmap_ledger *ledger = &stream->out.ledger;
	bool is_send = work->op <= DAPL_OP_SEND_INVALIDATE;

	if (!stream->has_status || likely(has_credit(ledger, is_send)))
		return RDMAP_ADMITTED;
	if (has_credit(ledger, 0))
		return park_cost(work) <= RDMAP_PARK_SIZE ? RDMAP_ADMITTED : RDMAP_NEEDS_CREDIT;
	return ledger->at_risk + park_cost(work) <= RDMAP_PARK_SIZE ? RDMAP_ADMITTED
								    : RDMAP_NEEDS_ACKNOWLEDGEMENT;
}

/* Suppressed sends ask only often enough to keep the queue and the peer's park from filling. */
bool rdmap_request_asks(struct rdmap_stream *stream, const struct dapl_work *work,
			unsigned int sent_as)
{
	struct rdmap_ledger *ledger = &stream->out.ledger;
	uint64_t number = messages_sent(ledger) + message_count(sent_as);
	bool lacks_credit = !has_credit(ledger, !!(sent_as & RDMAP_AS_SEND)), asks;

	if (soft_is_reported(work))
		asks = lacks_credit || (sent_as & RDMAP_AS_WRITE) ||
		       ledger->executed < dapl_max(ledger->last_write, ledger->last_queued_write);
	else
		asks = lacks_credit && (number - dapl_max(ledger->asked, ledger->executed) >
						(uint64_t)stream->ep->attr.max_request_dtos / 4 ||
					ledger->at_risk + park_cost(work) > RDMAP_PARK_SIZE / 4);
	if (!asks || !stream->has_status)
		return false;
	ledger->asked = number;
	return true;
}

void rdmap_ask_for_status(struct rdmap_stream *stream)
{
	struct rdmap_ledger *ledger = &stream->out.ledger;

	if (!stream->has_status ||
	    dapl_max(ledger->asked, ledger->executed) >= messages_sent(ledger))
		return;
	ledger->asked = messages_sent(ledger);
	stream->out.must_ask = true;
}

void rdmap_note_sent(struct rdmap_stream *stream, struct dapl_work *work, bool is_flushed)
{
	struct rdmap_output *out = &stream->out;
	struct rdmap_ledger *ledger = &out->ledger;
	unsigned int sent_as = work->link_state;

	if (!is_flushed && !out->unflushed)
		out->unflushed = work;
	if (has_credit(ledger, 0))
		ledger->at_risk = 0;
	ledger->queued_messages += message_count(sent_as);
	ledger->queued_sends += !!(sent_as & RDMAP_AS_SEND);
	ledger->queued_cost += park_cost(work);
	if (!has_credit(ledger, 0))
		ledger->at_risk += park_cost(work);
	if (sent_as & RDMAP_AS_WRITE)
		ledger->last_queued_write = messages_sent(ledger);
	out->requests.reads_out += !!(sent_as & RDMAP_AS_READ);
	soft_requests_advance(&out->requests);
}

DAPL_INLINE void complete_oldest(struct rdmap_stream *stream, DAT_DTO_COMPLETION_STATUS status)
{
	struct rdmap_output *out = &stream->out;
	struct rdmap_ledger *ledger = &out->ledger;
	struct dapl_work *work = out->requests.oldest;
	unsigned int sent_as = work->link_state;

	rdmap_count_success(ledger, sent_as);
	ledger->queued_messages -= message_count(sent_as);
	ledger->queued_sends -= !!(sent_as & RDMAP_AS_SEND);
	ledger->queued_cost -= park_cost(work);
	ledger->at_risk = dapl_min(ledger->at_risk, ledger->queued_cost);
	out->requests.reads_out -= !!(sent_as & RDMAP_AS_READ);
	if (out->unflushed == work)
		out->unflushed =
			work->next_issued == out->requests.unsent ? NULL : work->next_issued;
	soft_requests_complete(&out->requests, stream->ep, status);
}

void rdmap_complete_oldest(struct rdmap_stream *stream, DAT_DTO_COMPLETION_STATUS status)
{
	complete_oldest(stream, status);
}

enum success { NOT_YET, CERTAIN, IF_PEER_IS_THERE };

static enum success judge(const struct rdmap_stream *stream, const struct dapl_work *work)
{
	const struct rdmap_ledger *ledger = &stream->out.ledger;
	unsigned int sent_as = work->link_state;

	if (sent_as & RDMAP_AS_READ)
		return NOT_YET;
	if (!stream->has_status) {
		if (work == stream->out.unflushed)
			return NOT_YET;
		return stream->datagram || !sent_as ? CERTAIN : IF_PEER_IS_THERE;
	}
	if (ledger->executed >= ledger->messages + message_count(sent_as))
		return CERTAIN;
	if (work == stream->out.unflushed || !rdmap_succeeds_unacknowledged(ledger, work, sent_as))
		return NOT_YET;
	return sent_as ? IF_PEER_IS_THERE : CERTAIN;
}

void rdmap_retire(struct rdmap_stream *stream)
{
	bool has_seen_peer = false;
	struct dapl_work *work;
	enum success success;

	while (rdmap_is_open(stream) && (work = soft_requests_oldest_sent(&stream->out.requests)) &&
	       (success = judge(stream, work)) != NOT_YET) {
		if (success == IF_PEER_IS_THERE) {
			if (stream->peer_has_left)
				return;
			if (soft_is_reported(work) && !has_seen_peer) {
				has_seen_peer = stream->carrier->peer_is_there(stream);
				if (!has_seen_peer)
					return;
			}
			stream->out.bytes_since_promise = 0;
			stream->out.last_promise =
				stream->out.ledger.messages + message_count(work->link_state);
		}
		complete_oldest(stream, DAT_DTO_SUCCESS);
	}
}

struct dapl_work *rdmap_retire_up_to_read(struct rdmap_stream *stream)
{
	struct rdmap_output *out = &stream->out;

	if (!out->requests.reads_out)
		return NULL;
	while (!(out->requests.oldest->link_state & RDMAP_AS_READ))
		rdmap_complete_oldest(stream, DAT_DTO_SUCCESS);
	out->ledger.executed = dapl_max(out->ledger.executed, out->ledger.messages);
	out->ledger.receive_limit = dapl_max(out->ledger.receive_limit, out->ledger.sends);
	return out->requests.oldest;
}
