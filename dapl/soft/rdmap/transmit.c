/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns posted requests and owed responses into messages. */
#include "dapl/soft/rdmap/completion.h"

DAPL_INLINE void begin_message(struct rdmap_stream *stream, enum rdmap_opcode opcode, uint32_t key,
			       uint64_t offset, struct soft_cursor source, uint32_t length)
{
	stream->out.message = (struct rdmap_message){
		.header = { .offset = offset,
			    .key = key,
			    .length = length,
			    .opcode = (uint8_t)opcode,
			    .last = true },
		.source = source,
	};
}

/* Begins a message with the part of the work that was not copied directly. */
DAPL_INLINE void begin_rest(struct rdmap_stream *stream, enum rdmap_opcode opcode, uint32_t key,
			    uint64_t offset, const struct dapl_work *work)
{
	uint32_t done = stream->out.copied;

	begin_message(stream, opcode, key, offset + done, soft_cursor_at(work->segments, done),
		      work->length - done);
}

static void begin_own_message(struct rdmap_stream *stream, enum rdmap_opcode opcode,
			      uint32_t length)
{
	stream->out.own_segment =
		(struct dapl_segment){ (uintptr_t)&stream->out.own_payload, length, 0 };
	begin_message(stream, opcode, 0, 0, soft_cursor_at(&stream->out.own_segment, 0), length);
}

/* A response names its request by number, so a read opens no memory of ours to the peer. */
static void begin_read(struct rdmap_stream *stream, const struct dapl_work *work)
{
	stream->out.own_payload.read = (struct rdmap_read_request){
		.sink_key = htobe32(++stream->out.reads_sent),
		.length = htobe32(rdmap_response_length(work)),
		.source_key = htobe32(work->remote_key),
		.source_offset = htobe64(work->remote_address),
	};
	begin_own_message(stream, RDMAP_READ_REQUEST, sizeof(stream->out.own_payload.read));
}

static void begin_atomic(struct rdmap_stream *stream, const struct dapl_work *work)
{
	const struct soft_atomic atomic = soft_plain_atomic(
		work->op == DAPL_OP_FETCH_ADD, work->atomic.compare_or_add, work->atomic.swap);

	stream->out.own_payload.atomic = (struct rdmap_atomic_request){
		.opcode = htobe32(atomic.adds ? RDMAP_FETCH_ADD : RDMAP_COMPARE_SWAP),
		.id = htobe32(++stream->out.reads_sent),
		.key = htobe32(work->remote_key),
		.offset = htobe64(work->remote_address),
		.add_or_swap = htobe64(atomic.operand),
		.add_or_swap_mask = htobe64(atomic.operand_mask),
		.compare = htobe64(atomic.compare),
		.compare_mask = htobe64(atomic.compare_mask),
	};
	stream->out.used_extensions = true;
	begin_own_message(stream, RDMAP_ATOMIC_REQUEST, sizeof(stream->out.own_payload.atomic));
}

static void begin_immediate(struct rdmap_stream *stream, const struct dapl_work *work)
{
	bool solicited = work->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG;

	stream->out.own_payload.immediate =
		(struct rdmap_immediate){ htobe32(work->immediate), htobe32(work->length) };
	stream->out.used_extensions = true;
	begin_own_message(stream, solicited ? RDMAP_IMMEDIATE_SOLICITED : RDMAP_IMMEDIATE,
			  sizeof(stream->out.own_payload.immediate));
}

static void leave_request(struct rdmap_stream *stream)
{
	stream->out.copied = 0;
	stream->out.step = RDMAP_STEP_FIRST;
	stream->out.sending = RDMAP_SENDING_NOTHING;
}

/* The first unsent request has to wait for the peer. Returns false. */
static bool block(struct rdmap_stream *stream)
{
	stream->out.is_blocked = true;
	rdmap_ask_for_status(stream);
	return false;
}

/* False if earlier requests have to complete first. */
static DAPL_COLD bool fail_request(struct rdmap_stream *stream, DAT_DTO_COMPLETION_STATUS status)
{
	struct soft_requests *requests = &stream->out.requests;

	if (stream->state == RDMAP_REFUSING) {
		rdmap_end(stream, DAT_CONNECTION_EVENT_BROKEN);
		return false;
	}
	if (requests->unsent != requests->oldest)
		return block(stream);
	leave_request(stream);
	soft_requests_complete(requests, stream->ep, status);
	/* A datagram goes whole or not at all, so its path is none the worse. */
	if (!stream->datagram)
		rdmap_fail(stream, RDMAP_LOCAL_CATASTROPHE, NULL);
	return true;
}

DAPL_INLINE void finish_request(struct rdmap_stream *stream, struct dapl_work *work)
{
	/* The response has to get past a send that waits for a receive. */
	if (unlikely(stream->in.stalled) && (work->link_state & RDMAP_AS_READ))
		rdmap_resume_soon(stream);
	leave_request(stream);
	rdmap_note_sent(stream, work, work->link_state, false);
}

/* To a standard peer, the answer to an empty read proves that a write has been placed. */
static bool needs_read_back(const struct rdmap_stream *stream, const struct dapl_work *work)
{
	return unlikely(work->flags & DAT_DAPL_COMPLETION_DELIVERED_FLAG) && !stream->has_status &&
	       stream->out.requests.max_reads;
}

/* What the message that has begun makes of its request. */
DAPL_INLINE unsigned int kind_of_message(const struct rdmap_stream *stream)
{
	unsigned int opcode = stream->out.message.header.opcode;

	if (opcode == RDMAP_READ_REQUEST || opcode == RDMAP_ATOMIC_REQUEST)
		return RDMAP_AS_READ;
	return opcode == RDMAP_WRITE ? RDMAP_AS_WRITE : RDMAP_AS_SEND;
}

DAPL_INLINE void finish_message(struct rdmap_stream *stream, struct dapl_work *work)
{
	unsigned int kind = kind_of_message(stream);

	stream->out.sending = RDMAP_SENDING_NOTHING;
	stream->out.responded_last = false;
	if (unlikely(stream->out.step == RDMAP_STEP_ANNOUNCE)) {
		stream->out.step = RDMAP_STEP_AWAIT_CREDIT;
		return;
	}
	work->link_state |= (uint8_t)kind;
	if (kind == RDMAP_AS_WRITE && unlikely(work->op == DAPL_OP_WRITE_IMMEDIATE))
		stream->out.step = RDMAP_STEP_IMMEDIATE;
	else if (kind == RDMAP_AS_WRITE && needs_read_back(stream, work))
		stream->out.step = RDMAP_STEP_READ_BACK;
	else
		finish_request(stream, work);
}

static enum rdmap_copy copy_directly(struct rdmap_stream *stream, struct dapl_work *work)
{
	enum rdmap_copy outcome = stream->carrier->copy_directly(stream, work, &stream->out.copied);

	if (outcome == RDMAP_FAULTED)
		fail_request(stream, DAT_DTO_ERR_REMOTE_ACCESS);
	else if (outcome == RDMAP_COPIED && work->op == DAPL_OP_WRITE_IMMEDIATE)
		stream->out.step = RDMAP_STEP_IMMEDIATE;
	else if (outcome == RDMAP_COPIED)
		finish_request(stream, work);
	return outcome;
}

/* A send that is too long to park at the peer goes only once a receive has been taken for it. */
static void begin_announcement(struct rdmap_stream *stream, const struct dapl_work *work)
{
	begin_own_message(stream, rdmap_send_opcode(work), 0);
	stream->out.message.header.last = false;
	stream->out.message.header.extensions = RDMAP_ASKS_FOR_STATUS;
	stream->out.step = RDMAP_STEP_ANNOUNCE;
	stream->out.sending = RDMAP_SENDING_REQUEST;
}

/* False if the request has to wait. Otherwise it has begun a message, or needed none. */
DAPL_INLINE bool begin_request(struct rdmap_stream *stream, struct dapl_work *work)
{
	struct rdmap_output *out = &stream->out;
	enum rdmap_admission admission = rdmap_admit(stream, work);
	enum rdmap_copy outcome = RDMAP_DECLINED;
	unsigned int kind;

	if (soft_is_fenced(&out->requests, work))
		return false;
	if (unlikely(work->op == DAPL_OP_BIND)) {
		finish_request(stream, work);
		if (soft_is_reported(work))
			rdmap_ask_for_status(stream);
		return true;
	}
	if (unlikely(out->is_muted))
		return false;
	if (unlikely(admission == RDMAP_NEEDS_CREDIT) && out->step == RDMAP_STEP_FIRST) {
		begin_announcement(stream, work);
		return true;
	}
	if (unlikely(admission != RDMAP_ADMITTED))
		return block(stream);
	if ((soft_expects_response(work) || out->step == RDMAP_STEP_READ_BACK) &&
	    out->requests.reads_out == out->requests.max_reads)
		return false;
	if (stream->carrier->copy_directly && work->length &&
	    (out->step == RDMAP_STEP_FIRST || out->step == RDMAP_STEP_AWAIT_CREDIT))
		outcome = copy_directly(stream, work);
	if (outcome != RDMAP_DECLINED)
		return outcome == RDMAP_COPIED;
	if (likely(work->op <= DAPL_OP_SEND_DATAGRAM))
		begin_rest(stream, rdmap_send_opcode(work),
			   work->op == DAPL_OP_SEND_INVALIDATE ? work->remote_key : 0, 0, work);
	else if (out->step == RDMAP_STEP_IMMEDIATE)
		begin_immediate(stream, work);
	else if (!soft_expects_response(work) && out->step == RDMAP_STEP_FIRST)
		begin_rest(stream, RDMAP_WRITE, work->remote_key, work->remote_address, work);
	else if (rdmap_is_answered_as_read(work))
		begin_read(stream, work);
	else
		begin_atomic(stream, work);
	kind = kind_of_message(stream);
	if ((kind == RDMAP_AS_SEND || (kind == RDMAP_AS_WRITE && work->op == DAPL_OP_WRITE)) &&
	    rdmap_request_asks(stream, work, work->link_state | kind))
		out->message.header.extensions = RDMAP_ASKS_FOR_STATUS;
	out->sending = RDMAP_SENDING_REQUEST;
	return true;
}

/* False if there is no more to do for now. */
DAPL_INLINE bool advance_request(struct rdmap_stream *stream)
{
	struct dapl_work *work = stream->out.requests.unsent;
	DAT_DTO_COMPLETION_STATUS status =
		soft_check_request(&stream->out.requests, stream->ep, work);

	if (unlikely(status)) {
		if (work == stream->out.requests.oldest && !stream->datagram)
			dapl_log(DAPL_LOG_ERROR, "a request to %s fails: %s",
				 DAPL_ADDRESS_TEXT(&stream->conn->dat->peer),
				 soft_request_failure_text(status));
		return fail_request(stream, status);
	}
	if (stream->out.sending == RDMAP_SENDING_NOTHING && !begin_request(stream, work))
		return false;
	if (stream->out.sending == RDMAP_SENDING_NOTHING)
		return true;
	if (!stream->carrier->put(stream, &stream->out.message)) {
		if (!stream->datagram)
			return false;
		/* Completions keep their order, so one that waited would hold up every address. */
		dapl_ia_count(stream->conn->engine->ia, DCNT_IA_LNK_ERR_XMT_DISCARDS);
	}
	finish_message(stream, work);
	return true;
}

/* The Terminate holds a request for what has not been sent (RFC 5040 section 4.8). */
static DAPL_COLD void abandon_response(struct rdmap_stream *stream,
				       const struct rdmap_response *response, uint32_t sent,
				       enum rdmap_error error)
{
	const struct rdmap_read_request rest = {
		.sink_key = htobe32(response->sink_key),
		.sink_offset = htobe64(response->sink_offset + sent),
		.length = htobe32(response->length - sent),
		.source_key = htobe32(response->source_key),
		.source_offset = htobe64(response->source + sent),
	};
	const struct rdmap_header header = { .length = sizeof(rest),
					     .opcode = RDMAP_READ_REQUEST,
					     .last = true };

	rdmap_refuse(stream, error, &header, &rest);
	rdmap_end(stream, DAT_CONNECTION_EVENT_BROKEN);
}

/* The region is looked up each time, as it may have been freed while the carrier was full. */
static bool aim_read_response(struct rdmap_stream *stream, const struct rdmap_response *response)
{
	uint32_t left = stream->out.sending == RDMAP_SENDING_RESPONSE
				? stream->out.message.header.length
				: response->length;
	uint32_t sent = response->length - left;
	char *memory;
	enum soft_verdict verdict =
		soft_check_access(stream->ep, response->source_key, DAT_MEM_PRIV_REMOTE_READ_FLAG,
				  response->source + sent, left, &memory);

	if (verdict) {
		abandon_response(stream, response, sent,
				 rdmap_error_of(verdict, RDMAP_READ_REQUEST));
		return false;
	}
	stream->out.own_segment = (struct dapl_segment){ (uintptr_t)memory, left, 0 };
	begin_message(stream, RDMAP_READ_RESPONSE, response->sink_key, response->sink_offset + sent,
		      soft_cursor_at(&stream->out.own_segment, 0), left);
	stream->out.message.source_may_change =
		left && !dapl_group_find_region(stream->ep->object.group, response->source_key)
				 ->lmr->is_constant;
	stream->out.message.more_follows = stream->out.response_count > 1;
	return true;
}

static bool advance_response(struct rdmap_stream *stream)
{
	const struct rdmap_response *response = &stream->out.responses[stream->out.first_response];
	bool has_gone;

	if (!response->atomic) {
		if (!aim_read_response(stream, response))
			return false;
	} else if (stream->out.sending == RDMAP_SENDING_NOTHING) {
		stream->out.own_payload.original =
			(struct rdmap_atomic_response){ htobe32(response->sink_key),
							htobe64(response->source) };
		begin_own_message(stream, RDMAP_ATOMIC_RESPONSE,
				  sizeof(stream->out.own_payload.original));
	}
	stream->out.sending = RDMAP_SENDING_RESPONSE;
	DAPL_ONE_SIDED(has_gone = stream->carrier->put(stream, &stream->out.message));
	if (!has_gone)
		return false;
	stream->out.sending = RDMAP_SENDING_NOTHING;
	stream->out.responded_last = true;
	stream->out.first_response = --stream->out.response_count
					     ? (stream->out.first_response + 1) % DAPL_MAX_READS
					     : 0;
	return true;
}

DAPL_INLINE bool has_request_to_send(const struct rdmap_stream *stream)
{
	return stream->out.requests.unsent && stream->state == RDMAP_OPEN &&
	       stream->out.state == RDMAP_OUTPUT_OPEN;
}

/* A message is finished before the next begins: iWARP peers expect no interleaving. */
DAPL_INLINE bool advance(struct rdmap_stream *stream)
{
	if (likely(!stream->out.response_count))
		return has_request_to_send(stream) && advance_request(stream);
	if (stream->out.sending == RDMAP_SENDING_REQUEST)
		return advance_request(stream);
	/* A request that has to wait must not hold up the responses that the peer waits for. */
	if (stream->out.sending == RDMAP_SENDING_NOTHING && stream->out.responded_last &&
	    has_request_to_send(stream)) {
		if (advance_request(stream))
			return true;
		if (stream->out.sending == RDMAP_SENDING_REQUEST || !rdmap_is_open(stream))
			return false;
	}
	return advance_response(stream);
}

DAPL_INLINE bool may_send(const struct rdmap_stream *stream)
{
	return likely(rdmap_is_open(stream) && !rdmap_output_is_closed(stream));
}

static void produce(struct rdmap_stream *stream)
{
	while (may_send(stream) && advance(stream))
		;
}

/* A datagram is promised no delivery, so it is done as soon as the carrier has a copy. */
static bool flush(struct rdmap_stream *stream)
{
	bool flushed = may_send(stream) && stream->carrier->flush(stream);

	if (likely(flushed) || stream->datagram)
		stream->out.unflushed = NULL;
	if (stream->out.requests.oldest) {
		rdmap_retire(stream);
		if (stream->carrier->await_status && rdmap_awaits_status(stream) &&
		    may_send(stream))
			stream->carrier->await_status(stream);
	}
	return flushed;
}

static DAPL_COLD void close_output_if_done(struct rdmap_stream *stream, bool flushed)
{
	if (stream->state == RDMAP_REFUSING &&
	    (!stream->out.response_count || rdmap_output_is_closed(stream))) {
		rdmap_end(stream, DAT_CONNECTION_EVENT_BROKEN);
	} else if (stream->state == RDMAP_OPEN && flushed && !stream->out.response_count) {
		stream->carrier->shutdown(stream);
		stream->out.state = RDMAP_OUTPUT_CLOSED;
	}
}

/* Changes whenever a blocked request may be able to go on. */
static uint64_t peer_progress(const struct rdmap_stream *stream)
{
	return stream->out.requests.completed + stream->out.ledger.receive_limit;
}

void rdmap_transmit(struct rdmap_stream *stream)
{
	struct rdmap_output *out = &stream->out;
	uint64_t progress;
	bool flushed;

	dapl_assert_group_locked(soft_group_of(stream->conn));
	/* Flush before putting more, or output that keeps the carrier full would never complete. */
	if (out->unflushed && out->waits)
		flush(stream);
	do {
		out->is_blocked = false;
		produce(stream);
		if (unlikely(stream->conn->dat->state == DAPL_CONN_DRAINING))
			rdmap_ask_for_status(stream);
		progress = peer_progress(stream);
		flushed = flush(stream);
	} while (unlikely(out->is_blocked) && peer_progress(stream) != progress);
	out->waits = may_send(stream) &&
		     (!flushed || has_request_to_send(stream) || out->response_count);
	if (out->waits)
		soft_note_long_turn(stream->conn);
	if (unlikely(stream->state == RDMAP_REFUSING || out->state == RDMAP_OUTPUT_FINISHING))
		close_output_if_done(stream, flushed);
}

void rdmap_post(struct rdmap_stream *stream, struct dapl_work *work, bool at_once)
{
	work->link_state = 0;
	soft_requests_push(&stream->out.requests, work);
	if (at_once)
		rdmap_transmit(stream);
	else
		produce(stream);
}
