/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and ending a stream. */
#include "dapl/soft/rdmap/stream.h"

#include <stdlib.h>

#include "dapl/soft/rdmap/completion.h"
#include "dapl/util/os.h"

#define PEER(stream) DAPL_ADDRESS_TEXT(&(stream)->conn->dat->peer)

static void resume_input(struct dapl_timer *resume)
{
	rdmap_resume(container_of(resume, struct rdmap_stream, in.resume), false);
}

bool rdmap_init(struct rdmap_stream *stream, struct soft_conn *conn,
		const struct rdmap_carrier *carrier)
{
	stream->conn = conn;
	stream->carrier = carrier;
	stream->in.resume.expired = resume_input;
	/* Left uninitialised, so that they take no memory until they are needed. */
	stream->out.responses = malloc(DAPL_MAX_READS * sizeof(*stream->out.responses));
	conn->wire = stream;
	return stream->out.responses != NULL;
}

void rdmap_release(struct rdmap_stream *stream)
{
	struct soft_conn *conn = stream->conn;

	soft_conn_lock(conn);
	conn->wire = NULL;
	stream->conn = NULL;
	soft_conn_unlock(conn);
	dapl_unmap(stream->in.park, RDMAP_PARK_SPACE);
	free(stream->out.responses);
}

void rdmap_open(struct rdmap_stream *stream, uint32_t max_reads_out, const void *private_data,
		size_t size)
{
	stream->ep = stream->conn->dat->ep;
	stream->datagram = stream->conn->dat->datagram;
	stream->out.requests.max_reads = (uint32_t)dapl_min(max_reads_out, DAPL_MAX_READS);
	stream->state = RDMAP_OPEN;
	soft_conn_opened(stream->conn, private_data, size);
}

static void close_stream(struct rdmap_stream *stream, DAT_DTO_COMPLETION_STATUS datagram_status)
{
	stream->carrier->close(stream, stream->state == RDMAP_REFUSING ? &stream->terminate : NULL);
	/* The endpoint's other paths go on, so nothing flushes these for us. */
	while (stream->datagram && stream->out.requests.oldest)
		soft_requests_complete(&stream->out.requests, stream->ep, datagram_status);
	stream->state = RDMAP_CLOSED;
	stream->out.waits = false;
	stream->ep = NULL;
	soft_conn_closed(stream->conn);
	dapl_group_timer_stop(soft_group_of(stream->conn), &stream->in.resume);
}

static bool seal(struct rdmap_stream *stream)
{
	return stream->carrier->seal && stream->carrier->seal(stream);
}

/*
 * The application may reuse its memory once it hears of the end, so a stream that this side
 * breaks waits for a copy that the peer has begun. Meanwhile it discards input and sends nothing.
 */
void rdmap_end(struct rdmap_stream *stream, DAT_EVENT_NUMBER why)
{
	if (!rdmap_is_open(stream))
		return;
	if (stream->state == RDMAP_REFUSING) {
		if (seal(stream)) {
			stream->out.state = RDMAP_OUTPUT_CLOSED;
			dapl_conn_break(stream->conn->dat);
			return;
		}
		why = DAT_CONNECTION_EVENT_BROKEN;
	}
	close_stream(stream, DAT_DTO_SUCCESS);
	dapl_conn_ended(stream->conn->dat, why);
}

static void refuse(struct rdmap_stream *stream, enum rdmap_error error,
		   const struct rdmap_terminate *terminate)
{
	if (stream->state != RDMAP_OPEN)
		return;
	dapl_log(DAPL_LOG_ERROR, "breaking the connection with %s: %s (%#06x)", PEER(stream),
		 rdmap_error_text(error), error);
	stream->terminate = *terminate;
	stream->state = RDMAP_REFUSING;
	stream->in.has_dropped = true;
	stream->in.diverted = true;
	stream->out.waits = true;
	if (!stream->out.response_count || rdmap_output_is_closed(stream))
		rdmap_end(stream, DAT_CONNECTION_EVENT_BROKEN);
}

void rdmap_refuse(struct rdmap_stream *stream, enum rdmap_error error,
		  const struct rdmap_header *header, const void *payload)
{
	struct rdmap_terminate terminate;

	rdmap_encode_terminate(&terminate, error, header, payload);
	refuse(stream, error, &terminate);
}

void rdmap_fail_on_bytes(struct rdmap_stream *stream, enum rdmap_error error,
			 const uint8_t *segment, size_t size)
{
	struct rdmap_terminate terminate;

	rdmap_quote_in_terminate(&terminate, error, segment, size);
	refuse(stream, error, &terminate);
	rdmap_end(stream, DAT_CONNECTION_EVENT_BROKEN);
}

void rdmap_fail(struct rdmap_stream *stream, enum rdmap_error error,
		const struct rdmap_header *header)
{
	rdmap_refuse(stream, error, header, NULL);
	rdmap_end(stream, DAT_CONNECTION_EVENT_BROKEN);
}

/* The peer's last status came first, so the oldest request is the one that it has refused. */
static bool has_refused_oldest(const struct rdmap_stream *stream, unsigned int opcode)
{
	const struct dapl_work *work = stream->out.requests.oldest;

	if (!work || opcode == RDMAP_OPCODE_COUNT || opcode == RDMAP_READ_RESPONSE ||
	    opcode == RDMAP_ATOMIC_RESPONSE || stream->datagram)
		return false;
	if (opcode == RDMAP_READ_REQUEST || opcode == RDMAP_ATOMIC_REQUEST)
		return work->link_state & RDMAP_AS_READ;
	return stream->has_status && !(work->link_state & RDMAP_AS_READ) &&
	       stream->out.ledger.executed == stream->out.ledger.completed.messages;
}

void rdmap_terminated(struct rdmap_stream *stream, const void *payload, size_t size)
{
	unsigned int opcode;
	enum rdmap_error error = rdmap_decode_terminate(payload, size, &opcode);
	bool protection = (error & 0x0f00) == (RDMAP_INVALID_STAG & 0x0f00);
	/* The kernel's siw reports an unknown opcode with this code under the MPA layer. */
	bool unknown_opcode = (error & 0xff) == (RDMAP_UNEXPECTED_OPCODE & 0xff) && !protection;

	if (stream->out.used_extensions && unknown_opcode)
		dapl_log(
			DAPL_LOG_ERROR,
			"%s broke the connection: it lacks the atomics and immediate data of RFC 7306 (%#06x)",
			PEER(stream), error);
	else
		dapl_log(DAPL_LOG_ERROR, "%s broke the connection: %s (%#06x)", PEER(stream),
			 rdmap_error_text(error), error);
	rdmap_output_fails(stream);
	rdmap_retire(stream);
	if (has_refused_oldest(stream, opcode))
		soft_requests_complete(&stream->out.requests, stream->ep,
				       protection ? DAT_DTO_ERR_REMOTE_ACCESS
						  : DAT_DTO_ERR_REMOTE_RESPONDER);
	rdmap_input_ends(stream, DAT_CONNECTION_EVENT_BROKEN);
}

void rdmap_input_ends(struct rdmap_stream *stream, DAT_EVENT_NUMBER why)
{
	/* Other threads of an exiting process must not hear of an end that they did not cause. */
	if (stream->is_exiting) {
		stream->in.stalled = true;
		stream->in.has_ended = true;
		return;
	}
	/* A standard peer has counted its sends as done, and iWARP demands a receive for each. */
	if (!stream->has_status && (stream->conn->needs_recv || stream->in.has_dropped) &&
	    stream->conn->dat->state == DAPL_CONN_ESTABLISHED &&
	    why == DAT_CONNECTION_EVENT_DISCONNECTED)
		rdmap_fail(stream, DDP_NO_BUFFER, NULL);
	rdmap_end(stream, why);
}

void rdmap_link_transmit(struct soft_conn *conn)
{
	rdmap_transmit(conn->wire);
}

void rdmap_link_resume(struct soft_conn *conn)
{
	rdmap_resume(conn->wire, false);
}

/* The peer's unmatched sends have not succeeded and no longer can, so they hold nothing up. */
void rdmap_peer_leaves(struct rdmap_stream *stream)
{
	stream->peer_has_left = true;
	stream->in.drops_unmatched = true;
	if (stream->conn->needs_recv)
		rdmap_resume_soon(stream);
}

void rdmap_output_fails(struct rdmap_stream *stream)
{
	stream->out.state = RDMAP_OUTPUT_CLOSED;
	rdmap_peer_leaves(stream);
}

/* Closes the output, and takes the input that has arrived. From now on no send waits. */
static void take_last_input(struct rdmap_stream *stream)
{
	stream->out.state = RDMAP_OUTPUT_CLOSED;
	stream->in.drops_unmatched = true;
	rdmap_resume(stream, true);
}

static void finish_output(struct rdmap_stream *stream)
{
	if (stream->out.state != RDMAP_OUTPUT_OPEN)
		return;
	stream->out.state = RDMAP_OUTPUT_FINISHING;
	stream->out.waits = true;
}

void rdmap_link_shutdown(struct soft_conn *conn)
{
	struct rdmap_stream *stream = conn->wire;

	if (!rdmap_is_open(stream))
		return;
	finish_output(stream);
	rdmap_transmit(stream);
}

void rdmap_link_exit(struct soft_conn *conn)
{
	struct rdmap_stream *stream = conn->wire;

	stream->is_exiting = true;
	if (rdmap_is_open(stream))
		rdmap_transmit(stream);
	if (!rdmap_is_open(stream))
		return;
	stream->carrier->shutdown(stream);
	take_last_input(stream);
}

/* An orderly shutdown, so that the datagrams still on their way arrive. */
static void close_path_if_unused(struct rdmap_stream *stream)
{
	if (stream->address_is_free && stream->peer_address_is_free)
		finish_output(stream);
}

void rdmap_peer_frees_address(struct rdmap_stream *stream)
{
	stream->peer_address_is_free = true;
	close_path_if_unused(stream);
}

void rdmap_link_free_address(struct soft_conn *conn)
{
	struct rdmap_stream *stream = conn->wire;

	if (!rdmap_is_open(stream) || rdmap_output_is_closed(stream))
		return;
	stream->address_is_free = true;
	stream->carrier->free_address(stream);
	close_path_if_unused(stream);
	rdmap_transmit(stream);
}

/* What can still be sent is sent, and what the peer has counted as done is delivered. */
void rdmap_link_abort(struct soft_conn *conn)
{
	struct rdmap_stream *stream = conn->wire;

	dapl_assert_group_locked(soft_group_of(conn));
	if (rdmap_is_open(stream))
		rdmap_transmit(stream);
	if (!rdmap_is_open(stream))
		return;
	seal(stream);
	take_last_input(stream);
	if (rdmap_is_open(stream))
		close_stream(stream, DAT_DTO_ERR_FLUSHED);
}
