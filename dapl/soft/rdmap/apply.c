/* SPDX-License-Identifier: BSD-2-Clause */
/* Decodes incoming segments: requests for the core's responder, and responses to our own. */
#include "dapl/soft/rdmap/completion.h"

#define ATOMIC_OPCODE_MASK 0xf

static bool is_solicited(unsigned int opcode)
{
	return opcode == RDMAP_SEND_SOLICITED || opcode == RDMAP_SEND_SOLICITED_INVALIDATE ||
	       opcode == RDMAP_IMMEDIATE_SOLICITED;
}

/* Messages with a fixed layout come in one segment. The copy keeps the peer from changing it. */
static bool read_payload(struct rdmap_stream *stream, const struct rdmap_header *header,
			 const void *payload, void *out, size_t size)
{
	if (unlikely(header->length != size || header->offset || !header->last)) {
		rdmap_fail(stream, header->offset ? DDP_BAD_OFFSET : RDMAP_STREAM_CATASTROPHE,
			   header);
		return false;
	}
	memcpy(out, payload, size);
	return true;
}

/* Takes a verdict other than SOFT_EXECUTED. False if the segment has to wait for a receive. */
static DAPL_COLD bool decline(struct rdmap_stream *stream, enum soft_verdict verdict,
			      const struct rdmap_header *header, const void *payload)
{
	if (verdict == SOFT_NEEDS_RECV)
		return false;
	rdmap_refuse(stream, rdmap_error_of(verdict, header->opcode), header, payload);
	return true;
}

static bool apply_send(struct rdmap_stream *stream, const struct rdmap_header *header,
		       const void *payload)
{
	const struct soft_send_part part = {
		.payload = payload,
		.offset = (uint32_t)header->offset,
		.length = header->length,
		.last = header->last,
		.solicited = is_solicited(header->opcode),
		.invalidates = header->opcode == RDMAP_SEND_INVALIDATE ||
			       header->opcode == RDMAP_SEND_SOLICITED_INVALIDATE,
		.key = header->key,
	};
	enum soft_verdict verdict;

	if (unlikely(stream->in.placed_by_peer)) {
		stream->in.received = (uint32_t)dapl_min(header->offset, stream->in.placed_by_peer);
		stream->in.placed_by_peer = 0;
	}
	if (unlikely(header->offset != stream->in.received)) {
		rdmap_fail(stream, DDP_BAD_OFFSET, header);
		return true;
	}
	verdict = soft_execute_send(&stream->in.responder, stream->ep, &part);
	if (unlikely(verdict))
		return decline(stream, verdict, header, NULL);
	stream->in.received = header->last ? 0 : stream->in.received + header->length;
	return true;
}

/* A datagram that finds no receive is dropped. */
static void apply_datagram(struct rdmap_stream *stream, const struct rdmap_header *header,
			   const void *payload)
{
	if ((header->opcode != RDMAP_SEND && header->opcode != RDMAP_SEND_SOLICITED) ||
	    !header->last || header->length > SOFT_DATAGRAM_SIZE)
		rdmap_fail(stream, RDMAP_UNEXPECTED_OPCODE, header);
	else
		soft_receive_datagram(stream->ep, payload, header->length,
				      is_solicited(header->opcode));
}

static bool apply_immediate(struct rdmap_stream *stream, const struct rdmap_header *header,
			    const void *payload)
{
	struct rdmap_immediate immediate;

	if (stream->in.responder.recv)
		rdmap_fail(stream, RDMAP_UNEXPECTED_OPCODE, header);
	if (stream->state != RDMAP_OPEN ||
	    !read_payload(stream, header, payload, &immediate, sizeof(immediate)))
		return true;
	if (soft_execute_immediate(&stream->in.responder, stream->ep, be32toh(immediate.value),
				   be32toh(immediate.write_length), is_solicited(header->opcode)))
		return false;
	stream->in.immediates_taken++;
	return true;
}

static void apply_write(struct rdmap_stream *stream, const struct rdmap_header *header,
			const void *payload)
{
	enum soft_verdict verdict = soft_execute_write(stream->ep, header->key, header->offset,
						       payload, header->length, header->last);

	if (unlikely(verdict))
		decline(stream, verdict, header, NULL);
	else
		stream->in.writes_placed += !!header->last;
}

/* False if no response can be sent; the peer will then hear of the end of the connection. */
static bool may_respond(struct rdmap_stream *stream, const struct rdmap_header *header)
{
	if (rdmap_output_is_closed(stream))
		return false;
	if (stream->out.response_count < DAPL_MAX_READS)
		return true;
	rdmap_fail(stream, DDP_NO_BUFFER, header);
	return false;
}

static void owe_response(struct rdmap_stream *stream, struct rdmap_response response)
{
	struct rdmap_output *out = &stream->out;

	out->responses[(out->first_response + out->response_count++) % DAPL_MAX_READS] = response;
	out->waits = true;
}

static void apply_read_request(struct rdmap_stream *stream, const struct rdmap_header *header,
			       const void *payload)
{
	struct rdmap_read_request request;
	struct rdmap_response response;
	enum soft_verdict verdict;
	char *memory;

	if (!read_payload(stream, header, payload, &request, sizeof(request)))
		return;
	response = (struct rdmap_response){
		.sink_offset = be64toh(request.sink_offset),
		.sink_key = be32toh(request.sink_key),
		.source = be64toh(request.source_offset),
		.source_key = be32toh(request.source_key),
		.length = be32toh(request.length),
	};
	verdict = soft_check_access(stream->ep, response.source_key, DAT_MEM_PRIV_REMOTE_READ_FLAG,
				    response.source, response.length, &memory);
	if (verdict)
		decline(stream, verdict, header, &request);
	else if (may_respond(stream, header))
		owe_response(stream, response);
}

static void apply_atomic_request(struct rdmap_stream *stream, const struct rdmap_header *header,
				 const void *payload)
{
	struct rdmap_response response = { .atomic = true };
	struct rdmap_atomic_request request;
	struct soft_atomic atomic;
	enum soft_verdict verdict;
	unsigned int opcode;

	if (!read_payload(stream, header, payload, &request, sizeof(request)) ||
	    !may_respond(stream, header))
		return;
	opcode = be32toh(request.opcode) & ATOMIC_OPCODE_MASK;
	if (opcode != RDMAP_FETCH_ADD && opcode != RDMAP_COMPARE_SWAP) {
		rdmap_refuse(stream, RDMAP_UNEXPECTED_OPCODE, header, NULL);
		return;
	}
	atomic = (struct soft_atomic){ .adds = opcode == RDMAP_FETCH_ADD,
				       .operand = be64toh(request.add_or_swap),
				       .operand_mask = be64toh(request.add_or_swap_mask),
				       .compare = be64toh(request.compare),
				       .compare_mask = be64toh(request.compare_mask) };
	response.sink_key = be32toh(request.id);
	verdict = soft_execute_atomic(stream->ep, be32toh(request.key), be64toh(request.offset),
				      &atomic, &response.source);
	if (verdict)
		decline(stream, verdict, header, NULL);
	else
		owe_response(stream, response);
}

/* Responses come in the order of their requests, so only the oldest can be meant. */
static enum rdmap_error check_response(const struct rdmap_stream *stream,
				       const struct rdmap_header *header, uint32_t id,
				       uint32_t length)
{
	struct dapl_work *work = stream->out.requests.oldest;
	uint32_t left = rdmap_response_length(work) - stream->in.read_received;
	bool is_read = header->opcode == RDMAP_READ_RESPONSE;
	/* The key and offset of an empty message are not checked (RFC 5041 section 5.2). */
	bool is_empty = !length && !rdmap_response_length(work);

	if (is_read != rdmap_is_answered_as_read(work))
		return RDMAP_UNEXPECTED_OPCODE;
	if (id != stream->in.responses_received + 1 && !is_empty)
		return is_read ? DDP_INVALID_STAG : RDMAP_STREAM_CATASTROPHE;
	if ((header->offset != stream->in.read_received && !is_empty) || length > left ||
	    (header->last && length != left))
		return DDP_OUT_OF_BOUNDS;
	return dapl_work_has_memory(stream->ep, work) ? RDMAP_NO_ERROR : RDMAP_LOCAL_CATASTROPHE;
}

static void place_response(struct rdmap_stream *stream, const struct rdmap_header *header,
			   uint32_t id, const void *data, uint32_t length)
{
	struct dapl_work *work = rdmap_retire_up_to_read(stream);
	DAT_DTO_COMPLETION_STATUS status = DAT_DTO_SUCCESS;
	enum rdmap_error error;

	if (!work) {
		rdmap_fail(stream, RDMAP_UNEXPECTED_OPCODE, header);
		return;
	}
	error = check_response(stream, header, id, length);
	if (error != RDMAP_NO_ERROR) {
		status = error == RDMAP_LOCAL_CATASTROPHE ? DAT_DTO_ERR_LOCAL_PROTECTION
							  : DAT_DTO_ERR_BAD_RESPONSE;
	} else {
		soft_cursor_scatter(soft_cursor_at(work->segments, stream->in.read_received), data,
				    length, header->last);
		stream->in.read_received += length;
		if (!header->last)
			return;
	}
	stream->in.read_received = 0;
	stream->in.responses_received++;
	rdmap_complete_oldest(stream, status);
	if (status)
		rdmap_fail(stream, error, header);
	else
		rdmap_retire(stream);
}

static void apply_atomic_response(struct rdmap_stream *stream, const struct rdmap_header *header,
				  const void *payload)
{
	struct rdmap_atomic_response response;
	uint64_t original;

	if (!read_payload(stream, header, payload, &response, sizeof(response)))
		return;
	original = be64toh(response.original);
	place_response(stream, header, be32toh(response.id), &original, sizeof(original));
}

struct dapl_work *rdmap_receive_for_direct_send(struct rdmap_stream *stream, uint32_t length)
{
	struct dapl_work *work = stream->in.responder.recv;

	if (!work)
		work = dapl_recv_peek(stream->ep);
	if (!work || stream->in.received || stream->in.placed_by_peer || stream->datagram ||
	    length < SOFT_TAIL_SIZE || soft_check_recv(stream->ep, work, 0, length))
		return NULL;
	return length <= work->segments[0].length ? work : NULL;
}

void rdmap_begin_direct_send(struct rdmap_stream *stream, uint32_t length)
{
	soft_claim_recv(&stream->in.responder, stream->ep);
	stream->in.placed_by_peer = length - SOFT_TAIL_SIZE;
}

struct iovec rdmap_destination(struct rdmap_stream *stream, const struct rdmap_header *header)
{
	struct soft_responder *responder = &stream->in.responder;
	const struct iovec nowhere = { 0 };
	struct dapl_work *work = NULL;
	struct soft_cursor cursor;
	char *memory;

	if (stream->in.diverted || stream->datagram)
		return nowhere;
	if (header->opcode == RDMAP_WRITE)
		return soft_check_access(stream->ep, header->key, DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
					 header->offset, header->length, &memory) == SOFT_EXECUTED
			       ? (struct iovec){ memory, header->length }
			       : nowhere;
	if ((header->opcode == RDMAP_SEND || header->opcode == RDMAP_SEND_SOLICITED) &&
	    header->offset == stream->in.received && soft_claim_recv(responder, stream->ep) &&
	    !soft_check_recv(stream->ep, responder->recv, stream->in.received, header->length))
		work = responder->recv;
	else if (header->opcode == RDMAP_READ_RESPONSE && rdmap_retire_up_to_read(stream) &&
		 check_response(stream, header, header->key, header->length) == RDMAP_NO_ERROR)
		work = stream->out.requests.oldest;
	if (!work)
		return nowhere;
	cursor = soft_cursor_at(work->segments, (uint32_t)header->offset);
	return soft_cursor_next(&cursor, header->length);
}

bool rdmap_apply(struct rdmap_stream *stream, const struct rdmap_header *header,
		 const void *payload)
{
	if (unlikely(stream->datagram) && header->opcode != RDMAP_TERMINATE) {
		apply_datagram(stream, header, payload);
		return true;
	}
	switch (header->opcode) {
	case RDMAP_SEND:
	case RDMAP_SEND_INVALIDATE:
	case RDMAP_SEND_SOLICITED:
	case RDMAP_SEND_SOLICITED_INVALIDATE:
		return apply_send(stream, header, payload);
	case RDMAP_IMMEDIATE:
	case RDMAP_IMMEDIATE_SOLICITED:
		return apply_immediate(stream, header, payload);
	case RDMAP_WRITE:
		apply_write(stream, header, payload);
		break;
	case RDMAP_READ_REQUEST:
		apply_read_request(stream, header, payload);
		break;
	case RDMAP_READ_RESPONSE:
		place_response(stream, header, header->key, payload, header->length);
		break;
	case RDMAP_ATOMIC_REQUEST:
		apply_atomic_request(stream, header, payload);
		break;
	case RDMAP_ATOMIC_RESPONSE:
		apply_atomic_response(stream, header, payload);
		break;
	case RDMAP_TERMINATE:
		rdmap_terminated(stream, payload, header->length);
		break;
	default:
		rdmap_fail(stream, RDMAP_UNEXPECTED_OPCODE, header);
	}
	return true;
}
