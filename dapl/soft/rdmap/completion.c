/* SPDX-License-Identifier: BSD-2-Clause */
/* When a request that has been sent succeeds. */
#include "dapl/soft/rdmap/completion.h"

/* An upper bound on what a request takes in the peer's park, with the headers of its segments. */
static uint64_t park_cost(const struct dapl_work *work)
{
	uint32_t payload = soft_expects_response(work) ? 0 : work->length;

	return 256 + (uint64_t)payload + payload / 64;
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
	unsigned int sent_as = work->op <= DAPL_OP_SEND_INVALIDATE ? RDMAP_AS_SEND : 0;

	if (!stream->has_status || likely(rdmap_has_credit(ledger, sent_as)))
		return RDMAP_ADMITTED;
	if (rdmap_has_credit(ledger, 0))
		return park_cost(work) <= RDMAP_PARK_SIZE ? RDMAP_ADMITTED : RDMAP_NEEDS_CREDIT;
	return ledger->at_risk + park_cost(work) <= RDMAP_PARK_SIZE ? RDMAP_ADMITTED
								    : RDMAP_NEEDS_ACKNOWLEDGEMENT;
}

/* Asking only then still keeps the queue and the peer's park from filling. */
bool rdmap_backlog_is_long(const struct rdmap_stream *stream, const struct dapl_work *work,
			   unsigned int sent_as)
{
	const struct rdmap_ledger *ledger = &stream->out.ledger;
	uint64_t number = ledger->sent.messages + rdmap_message_count(sent_as);

	return number - dapl_max(ledger->asked, ledger->executed) >
		       (uint64_t)stream->ep->attr.max_request_dtos / 4 ||
	       ledger->at_risk + park_cost(work) > RDMAP_PARK_SIZE / 4;
}

void rdmap_ask_for_status(struct rdmap_stream *stream)
{
	struct rdmap_ledger *ledger = &stream->out.ledger;

	if (!stream->has_status ||
	    dapl_max(ledger->asked, ledger->executed) >= ledger->sent.messages)
		return;
	ledger->asked = ledger->sent.messages;
	stream->out.must_ask = true;
}

void rdmap_note_risk(struct rdmap_ledger *ledger, const struct dapl_work *work)
{
	if (!ledger->first_at_risk)
		ledger->first_at_risk = work;
	ledger->at_risk += park_cost(work);
}

DAPL_INLINE void complete_oldest(struct rdmap_stream *stream, DAT_DTO_COMPLETION_STATUS status)
{
	struct rdmap_output *out = &stream->out;
	struct rdmap_ledger *ledger = &out->ledger;
	struct dapl_work *work = out->requests.oldest;
	unsigned int sent_as = work->link_state;

	rdmap_count(&ledger->completed, sent_as);
	if (ledger->first_at_risk == work) {
		ledger->at_risk -= park_cost(work);
		ledger->first_at_risk = ledger->at_risk ? work->next_issued : NULL;
	}
	out->requests.reads_out -= !!(sent_as & RDMAP_AS_READ);
	if (unlikely(out->unflushed == work))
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
	if (ledger->executed >= ledger->completed.messages + rdmap_message_count(sent_as))
		return CERTAIN;
	if (work == stream->out.unflushed || !rdmap_succeeds_unacknowledged(ledger, work, sent_as))
		return NOT_YET;
	return sent_as ? IF_PEER_IS_THERE : CERTAIN;
}

/* The messages up to this one have succeeded unacknowledged. */
static void note_promise(struct rdmap_output *out, uint64_t number)
{
	out->last_promise = number;
	out->bytes_since_promise = 0;
}

/* Whether every request has been sent and flushed, and judge would find nothing lacking in any. */
static bool burst_is_ready(const struct rdmap_stream *stream)
{
	const struct rdmap_output *out = &stream->out;
	const struct rdmap_ledger *ledger = &out->ledger;

	return ledger->executed >= ledger->sent.last_write && rdmap_has_credit(ledger, 0) &&
	       stream->has_status && out->requests.oldest && !out->requests.unsent &&
	       !out->unflushed && !out->requests.reads_out;
}

/* A shortcut for unacknowledged sends of which the last is reported. False if it does not apply. */
static bool retire_burst(struct rdmap_stream *stream)
{
	struct rdmap_output *out = &stream->out;
	struct rdmap_ledger *ledger = &out->ledger;

	if (!burst_is_ready(stream) || !soft_is_reported(out->requests.newest) ||
	    dapl_max(ledger->executed, ledger->completed.messages) >= ledger->sent.messages ||
	    stream->peer_has_left || !stream->carrier->peer_is_there(stream))
		return false;
	note_promise(out, ledger->sent.messages);
	ledger->completed = ledger->sent;
	rdmap_clear_risk(ledger);
	while (rdmap_is_open(stream) && out->requests.oldest)
		soft_requests_complete(&out->requests, stream->ep, DAT_DTO_SUCCESS);
	return true;
}

void rdmap_retire(struct rdmap_stream *stream)
{
	bool has_seen_peer = false;
	struct dapl_work *work;
	enum success success;

	if (!rdmap_is_open(stream) || retire_burst(stream))
		return;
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
			note_promise(&stream->out, stream->out.ledger.completed.messages +
							   rdmap_message_count(work->link_state));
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
	out->ledger.executed = dapl_max(out->ledger.executed, out->ledger.completed.messages);
	out->ledger.receive_limit =
		dapl_max(out->ledger.receive_limit, out->ledger.completed.sends);
	return out->requests.oldest;
}
