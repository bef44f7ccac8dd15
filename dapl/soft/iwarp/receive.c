/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads FPDUs, checks them, and hands their segments to the engine. */
#include <errno.h>

#include "dapl/soft/iwarp/socket.h"

#define READS_PER_TURN 32
/*
 * Limited reads after an in-place one: enough for a message's small last FPDU and the next header.
 */
#define SHORT_READS 2
#define LARGEST_FPDU (MPA_LENGTH_SIZE + UINT16_MAX + MPA_MAX_TRAILER)
/* An FPDU is shortened by a multiple of this, so that its padding stays the same. */
#define PADDING_UNIT 4U

static bool continues_held(const struct tcp_conn *tcp, const struct rdmap_header *header)
{
	return header->opcode == tcp->held.opcode &&
	       (header->key == tcp->held.key || !rdmap_is_tagged(header->opcode)) &&
	       header->offset == tcp->held.offset + tcp->held.length;
}

/* Delivers the end of the last segment. False if the stream has stalled or closed. */
static bool deliver_held(struct tcp_conn *tcp)
{
	if (tcp->held.length && (!rdmap_receive(&tcp->stream, &tcp->held, tcp->held_bytes) ||
				 !rdmap_is_open(&tcp->stream)))
		return false;
	tcp->held.length = 0;
	return true;
}

/*
 * A message's last SOFT_TAIL_SIZE bytes must be placed last, but a peer's last segment may be
 * shorter than that. So the end of each earlier segment is held back, and joined to the next if
 * that is short. False if the segment has to be offered again.
 */
static DAPL_NOINLINE bool deliver(struct tcp_conn *tcp, struct rdmap_header header,
				  const uint8_t *payload)
{
	uint8_t joined[2 * SOFT_TAIL_SIZE];
	uint32_t kept;

	if (tcp->held.length && header.length < SOFT_TAIL_SIZE && continues_held(tcp, &header)) {
		memcpy(joined, tcp->held_bytes, tcp->held.length);
		memcpy(joined + tcp->held.length, payload, header.length);
		header.offset = tcp->held.offset;
		header.length += tcp->held.length;
		payload = joined;
	} else if (tcp->held.length && !deliver_held(tcp)) {
		return false;
	}
	kept = header.last ? 0 : (uint32_t)dapl_min(header.length, SOFT_TAIL_SIZE);
	header.length -= kept;
	if (!rdmap_receive(&tcp->stream, &header, payload))
		return false;
	tcp->held = header;
	tcp->held.offset += header.length;
	tcp->held.length = kept;
	memcpy(tcp->held_bytes, payload + header.length, kept);
	return true;
}

/* A responder may send from now on. An initiator of this library begins with its status. */
static DAPL_COLD void take_first_fpdu(struct tcp_conn *tcp, const struct rdmap_header *header)
{
	if (tcp->offered_status && (header->extensions & RDMAP_CARRIES_STATUS))
		tcp_enable_extensions(tcp);
	tcp->stream.out.is_muted = false;
	rdmap_output_has_room(&tcp->stream);
}

/* Statuses and probes need not wait behind a send. False if the write is the application's. */
static bool take_empty_write(struct tcp_conn *tcp, const struct rdmap_header *header)
{
	if (tcp->stream.has_status) {
		if (!(header->extensions & RDMAP_CARRIES_STATUS))
			return false;
		tcp_take_status(tcp, header);
	} else if (header->offset == TCP_ADDRESS_IS_FREE && tcp->stream.datagram) {
		rdmap_peer_frees_address(&tcp->stream);
	} else if (continues_held(tcp, header)) {
		return false;
	}
	return true;
}

DAPL_INLINE uint8_t *next_fpdu(const struct tcp_conn *tcp)
{
	return tcp->buffers->input + tcp->input_start;
}

/* Of the FPDU that the buffer holds the start of, or 0 until its length has come. */
DAPL_INLINE size_t next_ulpdu_size(const struct tcp_conn *tcp)
{
	if (tcp->input_end - tcp->input_start < MPA_LENGTH_SIZE)
		return 0;
	return (size_t)next_fpdu(tcp)[0] << 8 | next_fpdu(tcp)[1];
}

/* A Terminate is accepted with any message sequence number. */
DAPL_INLINE enum rdmap_error decode(const struct tcp_conn *tcp, size_t ulpdu_size,
				    struct rdmap_header *header)
{
	enum rdmap_error error = ddp_decode(next_fpdu(tcp) + MPA_LENGTH_SIZE, ulpdu_size, header);

	if (error == RDMAP_NO_ERROR && !rdmap_is_tagged(header->opcode) &&
	    header->sequence != tcp->received_sequence[ddp_queue_of(header->opcode)] + 1 &&
	    header->opcode != RDMAP_TERMINATE)
		return DDP_BAD_SEQUENCE;
	return error;
}

DAPL_INLINE void note_asking(struct tcp_conn *tcp, const struct rdmap_header *header)
{
	if (header->extensions & RDMAP_ASKS_FOR_STATUS)
		tcp->status.peer_asked = tcp->stream.has_status;
}

/* For a short FPDU whose CRC is good. After false take_fpdu has to be given it. */
DAPL_INLINE bool take_whole_message(struct tcp_conn *tcp, const uint8_t *fpdu, size_t ulpdu_size)
{
	struct rdmap_stream *stream = &tcp->stream;
	struct rdmap_header header;

	if (ulpdu_size < DDP_UNTAGGED_HEADER_SIZE || ulpdu_size >= RDMAP_LONG_SEGMENT ||
	    unlikely(stream->out.is_muted | stream->in.diverted | stream->datagram) ||
	    unlikely(tcp->held.length) ||
	    unlikely(decode(tcp, ulpdu_size, &header) != RDMAP_NO_ERROR))
		return false;
	note_asking(tcp, &header);
	if (!rdmap_receive_whole(stream, header,
				 (const char *)fpdu + MPA_LENGTH_SIZE + ulpdu_size - header.length))
		return false;
	tcp->received_sequence[DDP_SENDS] += header.opcode == RDMAP_SEND;
	return true;
}

/* For an FPDU whose CRC is good. False if it was not consumed: the stream has stalled or closed. */
static DAPL_NOINLINE bool take_fpdu(struct tcp_conn *tcp, const uint8_t *fpdu, size_t ulpdu_size)
{
	const uint8_t *segment = fpdu + MPA_LENGTH_SIZE, *payload;
	struct rdmap_header header;
	enum rdmap_error error = decode(tcp, ulpdu_size, &header);

	if (unlikely(error != RDMAP_NO_ERROR)) {
		rdmap_fail_on_bytes(&tcp->stream, error, segment, ulpdu_size);
		return false;
	}
	if (unlikely(tcp->stream.out.is_muted))
		take_first_fpdu(tcp, &header);
	note_asking(tcp, &header);
	if (header.opcode == RDMAP_WRITE && !header.length && take_empty_write(tcp, &header))
		return true;
	payload = segment + ulpdu_size - header.length;
	if (likely(header.last && !tcp->held.length)
		    ? !rdmap_receive(&tcp->stream, &header, payload)
		    : !deliver(tcp, header, payload))
		return false;
	if (!rdmap_is_tagged(header.opcode) && header.last)
		tcp->received_sequence[ddp_queue_of(header.opcode)]++;
	return true;
}

static bool may_go_on(const struct tcp_conn *tcp)
{
	return rdmap_is_open(&tcp->stream) && !rdmap_is_stalled(&tcp->stream);
}

static void take_buffered(struct tcp_conn *tcp)
{
	while (may_go_on(tcp)) {
		size_t ulpdu_size = next_ulpdu_size(tcp), size = mpa_fpdu_size(ulpdu_size);
		const uint8_t *fpdu = next_fpdu(tcp);

		if (tcp->input_end - tcp->input_start < size)
			return;
		if (tcp->crc && unlikely(!mpa_crc_is_good(fpdu, size))) {
			rdmap_fail(&tcp->stream, MPA_BAD_CRC, NULL);
			return;
		}
		if (!take_whole_message(tcp, fpdu, ulpdu_size) && !take_fpdu(tcp, fpdu, ulpdu_size))
			return;
		tcp->input_start += (uint32_t)size;
	}
}

static void make_room(struct tcp_conn *tcp)
{
	if (tcp->input_start != tcp->input_end && TCP_INPUT_SIZE - tcp->input_start >= LARGEST_FPDU)
		return;
	tcp->input_end -= tcp->input_start;
	if (tcp->input_end)
		memmove(tcp->buffers->input, tcp->buffers->input + tcp->input_start,
			tcp->input_end);
	tcp->input_start = 0;
}

static DAPL_COLD void end_input(struct tcp_conn *tcp, int error)
{
	bool broken;

	if (error)
		tcp_socket_failed(tcp, error);
	broken = tcp->failure || tcp->input_start != tcp->input_end;
	tcp->input_ended = true;
	tcp->hung_up = true;
	if (broken)
		dapl_log(DAPL_LOG_WARN, "lost the connection with %s: %s",
			 DAPL_ADDRESS_TEXT(&tcp->stream.conn->dat->peer),
			 tcp->failure ? dapl_errno_text(tcp->failure) : "the stream broke off");
	rdmap_input_ends(&tcp->stream,
			 broken ? DAT_CONNECTION_EVENT_BROKEN : DAT_CONNECTION_EVENT_DISCONNECTED);
}

/* Returns as recv does; room is how much it asked for. */
static long read_into_buffer(struct tcp_conn *tcp, size_t *room)
{
	size_t missing = mpa_fpdu_size(next_ulpdu_size(tcp)) - (tcp->input_end - tcp->input_start);
	long size;

	*room = TCP_INPUT_SIZE - tcp->input_end;
	if (unlikely(tcp->short_reads_left))
		*room = dapl_min(*room, missing + TCP_LOOK_AHEAD);
	size = tcp_socket_recv(tcp, tcp->buffers->input + tcp->input_end, *room);
	if (size > 0) {
		tcp->input_end += (uint32_t)size;
		tcp->short_reads_left -= tcp->short_reads_left > 0;
	}
	return size;
}

/*
 * Where the body of a large FPDU can be read straight from the socket, which saves a copy. Not
 * under a CRC, which has to be checked before anything is placed. It may close the stream.
 */
static DAPL_NOINLINE bool find_place(struct tcp_conn *tcp, struct rdmap_header *header,
				     struct iovec *place)
{
	uint32_t buffered = tcp->input_end - tcp->input_start;
	size_t ulpdu_size = next_ulpdu_size(tcp);

	if (buffered < MPA_LENGTH_SIZE + DDP_UNTAGGED_HEADER_SIZE || tcp->stream.out.is_muted ||
	    ulpdu_size < buffered + TCP_IN_PLACE_SIZE ||
	    decode(tcp, ulpdu_size, header) != RDMAP_NO_ERROR || !deliver_held(tcp))
		return false;
	*place = rdmap_destination(&tcp->stream, header);
	place->iov_len =
		dapl_min(place->iov_len, header->length - SOFT_TAIL_SIZE) & ~(PADDING_UNIT - 1);
	return place->iov_len > buffered;
}

/*
 * The part that has arrived is delivered as a segment of its own, and the header in the input
 * buffer is rewritten to describe the rest. So the buffer always holds ordinary FPDUs, and the end
 * of each, with the message's tail, takes the ordinary way. Returns as read_into_buffer does.
 */
static DAPL_NOINLINE long read_in_place(struct tcp_conn *tcp, struct rdmap_header rest,
					struct iovec place, size_t *room)
{
	uint8_t *payload = next_fpdu(tcp) + MPA_LENGTH_SIZE + ddp_header_size(rest.opcode);
	size_t early = (size_t)(tcp->buffers->input + tcp->input_end - payload), arrived;
	char *body = place.iov_base;
	/* Bytes after the body go behind the buffered payload, which must survive an EAGAIN. */
	struct iovec iov[] = { { body + early, place.iov_len - early },
			       { payload + early, TCP_LOOK_AHEAD } };
	struct msghdr message = { .msg_iov = iov, .msg_iovlen = ARRAY_SIZE(iov) };
	struct rdmap_header part = rest;
	long size = tcp_socket_recvmsg(tcp, &message);

	*room = iov[0].iov_len + iov[1].iov_len;
	if (size <= 0)
		return size;
	DAPL_ONE_SIDED(dapl_copy(body, (const char *)payload, early));
	arrived = early + (size_t)size;
	part.length = (uint32_t)dapl_min(arrived, place.iov_len) & ~(PADDING_UNIT - 1);
	part.last = false;
	if (arrived < place.iov_len)
		DAPL_ONE_SIDED(memcpy(payload, body + part.length, arrived - part.length));
	else
		memmove(payload, payload + early, arrived - part.length);
	tcp->input_end = (uint32_t)(payload - tcp->buffers->input + (arrived - part.length));
	rest.offset += part.length;
	rest.length -= part.length;
	mpa_encode_prefix(&rest, next_fpdu(tcp));
	rdmap_receive(&tcp->stream, &part, body);
	return size;
}

/* Returns how much it read; emptied says that there was no more. */
static size_t read_socket(struct tcp_conn *tcp, bool *emptied)
{
	struct rdmap_header header;
	struct iovec place;
	size_t room;
	long size;

	make_room(tcp);
	if (unlikely(tcp->input_start != tcp->input_end) && !tcp->crc &&
	    find_place(tcp, &header, &place)) {
		size = read_in_place(tcp, header, place, &room);
		tcp->short_reads_left = SHORT_READS;
	} else if (likely(may_go_on(tcp))) {
		size = read_into_buffer(tcp, &room);
	} else {
		return 0;
	}
	*emptied = tcp_socket_is_drained(tcp, size, room);
	if (size <= 0) {
		if (!size || errno != EAGAIN)
			end_input(tcp, size ? errno : 0);
		return 0;
	}
	tcp->is_large |= tcp->input_end > TCP_IDLE_BUFFER_USE;
	tcp->was_active = true;
	tcp->bytes_read += (uint32_t)size;
	tcp->status.polls_at_input = tcp->stream.conn->lane->polls;
	tcp_poller_of(tcp)->base.idle_polls = 0;
	take_buffered(tcp);
	return (size_t)size;
}

void tcp_receive(struct rdmap_stream *stream, bool all)
{
	struct tcp_conn *tcp = tcp_of(stream);
	bool emptied = false;
	size_t taken = 0, waiting = 0;

	take_buffered(tcp);
	if (unlikely(all))
		waiting = tcp_socket_unread(tcp);
	for (int reads = 0; !emptied && may_go_on(tcp); reads++) {
		if ((reads >= READS_PER_TURN || taken >= TCP_TURN_SIZE) && taken >= waiting &&
		    !tcp_socket_holds_input(tcp))
			break;
		taken += read_socket(tcp, &emptied);
	}
	if (unlikely(tcp->status.peer_asked) && rdmap_is_open(stream))
		tcp_acknowledge(tcp, taken > 0);
	tcp_update(tcp);
}

bool tcp_discard_input(struct tcp_conn *tcp)
{
	do {
		long size = tcp_socket_recv(tcp, tcp->buffers->input, TCP_INPUT_SIZE);

		if (size < 0)
			return errno == EAGAIN;
		tcp->input_ended = size == 0;
	} while (tcp_socket_holds_input(tcp));
	return true;
}
