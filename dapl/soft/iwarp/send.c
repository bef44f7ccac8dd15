/* SPDX-License-Identifier: BSD-2-Clause */
/* Frames outgoing segments and sends them. */
#include <errno.h>

#include "dapl/soft/core/crc.h"
#include "dapl/soft/iwarp/socket.h"

#define FPDUS_PER_CALL 19
/* Fewer with the CRC, which is computed again for each FPDU that the socket does not take. */
#define FPDUS_PER_CALL_WITH_CRC 9
#define SHIFTING_LENGTH 256
#define MAX_PREFIX (MPA_LENGTH_SIZE + DDP_UNTAGGED_HEADER_SIZE)
#define STATUS_SIZE (MPA_LENGTH_SIZE + DDP_TAGGED_HEADER_SIZE + MPA_CRC_SIZE)

/* An FPDU that is sent from where its payload lies. */
struct gathered_fpdu {
	uint8_t prefix[MAX_PREFIX], trailer[MPA_MAX_TRAILER];
	size_t size, iov_end;
	struct rdmap_message rest; /* of the message, after this */
};

static size_t after_send(struct tcp_conn *tcp, long sent, size_t wanted)
{
	if (sent < 0 && errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM)
		tcp_socket_failed(tcp, errno);
	tcp->was_active = true;
	tcp->full = sent != (long)wanted || tcp_socket_unsent(tcp);
	if (sent < 0)
		return 0;
	tcp->sent_in_turn += (uint32_t)sent;
	tcp->stream.out.bytes_since_promise += (uint64_t)sent;
	return (size_t)sent;
}

bool tcp_send_buffered(struct tcp_conn *tcp, int flags)
{
	size_t size = tcp->output_end - tcp->output_start;

	if (!size && !tcp_socket_unsent(tcp))
		return true;
	if (tcp->full)
		return false;
	tcp->is_large |= tcp->output_end > TCP_IDLE_BUFFER_USE;
	tcp->output_start += (uint32_t)after_send(
		tcp, tcp_socket_send(tcp, tcp->buffers->output + tcp->output_start, size, flags),
		size);
	if (tcp->full)
		return false;
	tcp->output_start = 0;
	tcp->output_end = 0;
	return true;
}

static uint32_t next_length(const struct tcp_conn *tcp, const struct rdmap_message *message)
{
	return soft_piece_length(message->header.length,
				 tcp->max_ulpdu -
					 (uint32_t)ddp_header_size(message->header.opcode));
}

DAPL_INLINE size_t encode_prefix(const struct tcp_conn *tcp, struct rdmap_header *header,
				 uint8_t *out)
{
	header->sequence = tcp->sent_sequence[ddp_queue_of(header->opcode)] + 1;
	return mpa_encode_prefix(header, out);
}

static uint8_t *output_end(const struct tcp_conn *tcp)
{
	return (uint8_t *)tcp->buffers + offsetof(struct tcp_buffers, output) + tcp->output_end;
}

static bool buffer_has_room(const struct tcp_conn *tcp, uint32_t length)
{
	return tcp->output_end + MAX_PREFIX + length + MPA_MAX_TRAILER <= TCP_OUTPUT_SIZE;
}

/* The CRC is taken from the copy, so it holds even if the source changes. */
DAPL_INLINE void buffer_fpdu(struct tcp_conn *tcp, struct rdmap_header *header,
			     struct soft_cursor *source)
{
	uint8_t *fpdu = output_end(tcp);
	size_t prefix_size = MPA_LENGTH_SIZE + ddp_header_size(header->opcode);
	size_t size = mpa_fpdu_size(ddp_header_size(header->opcode) + header->length);

	/* The padding, and the CRC if there is none. */
	memset(fpdu + size - sizeof(uint64_t), 0, sizeof(uint64_t));
	soft_cursor_gather(source, header->length, fpdu + prefix_size);
	encode_prefix(tcp, header, fpdu);
	tcp->output_end += (uint32_t)size;
	if (tcp->crc)
		mpa_put_crc(fpdu + size, soft_crc32c(MPA_CRC_START, fpdu, size - MPA_CRC_SIZE));
}

/*
 * The kernel copies a call to the start of a page, unless earlier output is still there. Where that
 * would be slow, a short FPDU shifts the rest by its header. The FPDU starts at offset in the call.
 */
static uint32_t gathered_length(const struct tcp_conn *tcp, const struct rdmap_message *message,
				size_t offset)
{
	offset += MPA_LENGTH_SIZE + ddp_header_size(message->header.opcode);
	if (dapl_string_copy_is_slow(offset,
				     message->source.segment->address + message->source.offset))
		return soft_piece_length(next_length(tcp, message), SHIFTING_LENGTH);
	return next_length(tcp, message);
}

/* Appends the FPDU's parts to iov, which has count entries so far. */
static void gather_fpdu(const struct tcp_conn *tcp, struct gathered_fpdu *fpdu, uint32_t length,
			struct iovec *iov, size_t count)
{
	uint32_t crc = MPA_CRC_START;
	struct rdmap_header header = rdmap_message_cut(&fpdu->rest, length);
	size_t ulpdu_size = encode_prefix(tcp, &header, fpdu->prefix), first = count;

	iov[count++] = (struct iovec){ fpdu->prefix, MPA_LENGTH_SIZE + ulpdu_size - length };
	count += soft_cursor_list(&fpdu->rest.source, length, iov + count);
	for (size_t i = first; tcp->crc && i < count; i++)
		crc = soft_crc32c(crc, iov[i].iov_base, iov[i].iov_len);
	iov[count++] = (struct iovec){ fpdu->trailer, mpa_encode_trailer(ulpdu_size, tcp->crc, crc,
									 fpdu->trailer) };
	fpdu->size = mpa_fpdu_size(ulpdu_size);
	fpdu->iov_end = count;
}

/* Copies the rest of a partly sent FPDU, which must be finished even if its LMR is freed. */
static void buffer_remainder(struct tcp_conn *tcp, const struct iovec *iov, size_t count,
			     size_t sent)
{
	for (size_t i = 0; i < count; i++) {
		size_t skipped = dapl_min(sent, iov[i].iov_len);

		dapl_copy((char *)output_end(tcp), (const char *)iov[i].iov_base + skipped,
			  iov[i].iov_len - skipped);
		tcp->output_end += (uint32_t)(iov[i].iov_len - skipped);
		sent -= skipped;
	}
}

/* Sends what is buffered in the same call. Moves the message past every FPDU that has begun. */
static void send_gathered(struct tcp_conn *tcp, struct rdmap_message *message)
{
	const size_t buffered = tcp->output_end - tcp->output_start;
	struct iovec iov[1 + FPDUS_PER_CALL * 3 + DAPL_MAX_SEGMENTS] = {
		{ tcp->buffers->output + tcp->output_start, buffered }
	};
	struct gathered_fpdu fpdus[FPDUS_PER_CALL];
	struct msghdr header = { .msg_iov = iov, .msg_iovlen = 1 };
	struct rdmap_message rest = *message;
	size_t most = tcp->crc ? FPDUS_PER_CALL_WITH_CRC : FPDUS_PER_CALL;
	size_t count = 0, size = buffered, sent, begun = buffered;
	int flags = 0;

	for (; count < most && rest.header.length; count++) {
		fpdus[count].rest = rest;
		gather_fpdu(tcp, &fpdus[count], gathered_length(tcp, &rest, size), iov,
			    header.msg_iovlen);
		header.msg_iovlen = fpdus[count].iov_end;
		size += fpdus[count].size;
		rest = fpdus[count].rest;
	}
	if (rest.header.length || rest.more_follows)
		flags |= MSG_MORE;
	sent = after_send(tcp, tcp_socket_sendmsg(tcp, &header, flags), size);
	tcp->is_large |= tcp->output_end > TCP_IDLE_BUFFER_USE;
	tcp->output_start += (uint32_t)dapl_min(sent, buffered);
	if (sent >= buffered)
		tcp->output_start = tcp->output_end = 0;
	for (size_t i = 0; i < count && begun < sent; i++) {
		begun += fpdus[i].size;
		*message = fpdus[i].rest;
		if (begun > sent)
			buffer_remainder(tcp, iov, fpdus[i].iov_end, sent);
	}
}

/* False if the socket is full. */
static bool put_some(struct tcp_conn *tcp, struct rdmap_message *message)
{
	uint32_t length = next_length(tcp, message), left = message->header.length;
	struct rdmap_header header;

	tcp_offer_status(tcp, true);
	if (length >= TCP_GATHER_SIZE && !(tcp->crc && message->source_may_change)) {
		send_gathered(tcp, message);
		return message->header.length != left;
	}
	if (!buffer_has_room(tcp, length) && !tcp_send_buffered(tcp, MSG_MORE))
		return false;
	header = rdmap_message_cut(message, length);
	buffer_fpdu(tcp, &header, &message->source);
	return true;
}

void tcp_put_empty_write(struct tcp_conn *tcp, uint32_t key, uint64_t offset,
			 unsigned int extensions)
{
	struct rdmap_header header = { .offset = offset,
				       .key = key,
				       .opcode = RDMAP_WRITE,
				       .last = true,
				       .extensions = (uint8_t)extensions };

	buffer_fpdu(tcp, &header, NULL);
}

bool tcp_put(struct rdmap_stream *stream, struct rdmap_message *message)
{
	struct tcp_conn *tcp = tcp_of(stream);

	/* A datagram that does not fit is dropped, so try the socket even if it was full just now.
	 */
	if (unlikely(stream->datagram))
		tcp->full = false;
	do {
		/* Yield to other connections, as a fast reader would never let the socket fill. */
		tcp->full |= tcp->sent_in_turn >= TCP_TURN_SIZE;
		if (tcp->full || !put_some(tcp, message))
			return false;
	} while (message->header.length);
	if (!rdmap_is_tagged(message->header.opcode) && message->header.last)
		tcp->sent_sequence[ddp_queue_of(message->header.opcode)]++;
	return true;
}

/* Whether a send or write can go into the buffer as one FPDU, behind a status. */
DAPL_INLINE bool may_buffer(const struct tcp_conn *tcp, const struct dapl_work *work)
{
	const struct rdmap_stream *stream = &tcp->stream;

	return likely(stream->has_status) && likely(!stream->out.requests.unsent) &&
	       likely(rdmap_may_bypass(stream, work)) &&
	       likely(buffer_has_room(tcp, work->length + STATUS_SIZE));
}

DAPL_INLINE void buffer_request(struct tcp_conn *tcp, struct dapl_work *work, bool is_write)
{
	unsigned int sent_as = is_write ? RDMAP_AS_WRITE : RDMAP_AS_SEND;
	struct rdmap_header header = rdmap_whole_header(work, is_write);

	if (rdmap_request_asks(&tcp->stream, work, sent_as))
		header.extensions = RDMAP_ASKS_FOR_STATUS;
	rdmap_post_sent(&tcp->stream, work, sent_as, false);
	buffer_fpdu(tcp, &header, &(struct soft_cursor){ work->segments, 0 });
	tcp->sent_sequence[DDP_SENDS] += !is_write;
}

static DAPL_NOINLINE void post_any(struct tcp_conn *tcp, struct dapl_work *work)
{
	struct soft_conn *conn = tcp->stream.conn;
	bool is_short = work->length < TCP_GATHER_SIZE, is_held = soft_hold_burst(conn, is_short);

	if (conn->burst.length == 1)
		tcp_note_reply(tcp);
	if (is_short && (work->op == DAPL_OP_SEND || work->op == DAPL_OP_WRITE) &&
	    may_buffer(tcp, work)) {
		tcp_offer_status(tcp, true);
		buffer_request(tcp, work, work->op == DAPL_OP_WRITE);
		if (!is_held)
			rdmap_transmit(&tcp->stream);
	} else {
		rdmap_post(&tcp->stream, work, !is_held);
	}
	if (!is_held)
		soft_end_post(conn);
}

/* The middle of a burst of short sends has a path of its own, which makes next to no call. */
void tcp_post(struct soft_conn *conn, struct dapl_work *work)
{
	struct tcp_conn *tcp = conn->wire;

	dapl_assert_group_locked(soft_group_of(conn));
	if (work->op == DAPL_OP_SEND && may_buffer(tcp, work) && !tcp_has_new_status(tcp) &&
	    soft_is_short_run(&(struct soft_cursor){ work->segments, 0 }, work->length) &&
	    soft_extend_hold(conn))
		buffer_request(tcp, work, false);
	else
		post_any(tcp, work);
}

bool tcp_flush(struct rdmap_stream *stream)
{
	struct tcp_conn *tcp = tcp_of(stream);
	bool flushed;

	if (unlikely(tcp->output_end >= TCP_OUTPUT_SIZE))
		tcp_send_buffered(tcp, 0);
	tcp_offer_status(tcp, false);
	flushed = tcp_send_buffered(tcp, 0);
	tcp->sent_in_turn = 0;
	tcp_update(tcp);
	return flushed && rdmap_is_open(&tcp->stream);
}

void tcp_send_probe(struct tcp_conn *tcp)
{
	if (tcp->stream.has_status)
		tcp_put_status(tcp);
	else
		tcp_put_empty_write(tcp, TCP_EMPTY_WRITE_KEY, 0, 0);
	tcp_send_buffered(tcp, 0);
}

void tcp_free_address(struct rdmap_stream *stream)
{
	tcp_put_empty_write(tcp_of(stream), TCP_EMPTY_WRITE_KEY, TCP_ADDRESS_IS_FREE, 0);
}

void tcp_put_terminate(struct tcp_conn *tcp, const struct rdmap_terminate *terminate)
{
	const struct dapl_segment payload = { (uintptr_t)terminate->bytes, terminate->size, 0 };
	struct rdmap_header header = { .length = terminate->size,
				       .opcode = RDMAP_TERMINATE,
				       .last = true };

	buffer_fpdu(tcp, &header, &(struct soft_cursor){ &payload, 0 });
}

void tcp_end_output(struct tcp_conn *tcp)
{
	tcp->output_is_ending = true;
	if (tcp->output_ended || !tcp_send_buffered(tcp, 0))
		return;
	tcp->output_ended = tcp_socket_end_output(tcp);
	tcp->full |= !tcp->output_ended;
}

void tcp_shutdown(struct rdmap_stream *stream)
{
	tcp_put_last_status(tcp_of(stream));
	tcp_end_output(tcp_of(stream));
	tcp_update(tcp_of(stream));
}

void tcp_close(struct rdmap_stream *stream, const struct rdmap_terminate *terminate)
{
	struct tcp_conn *tcp = tcp_of(stream);

	tcp_put_last_status(tcp);
	if (terminate && !tcp->output_is_ending)
		tcp_put_terminate(tcp, terminate);
	tcp->full = false;
	tcp_end_output(tcp);
	tcp_stop_polling(tcp);
}
