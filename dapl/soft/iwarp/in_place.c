/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reads the body of a large FPDU from the socket straight to where it belongs, which saves a copy.
 * Not under a CRC, which has to be checked before anything is placed.
 *
 * The part that has arrived is delivered as a segment of its own, and the header in the input
 * buffer is rewritten to describe the rest. So the buffer always holds ordinary FPDUs, and the end
 * of each, with the message's tail, takes the ordinary way.
 */
#include "dapl/soft/iwarp/socket.h"
#include "dapl/util/tsan.h"

/* An FPDU is shortened by a multiple of this, so that its padding stays the same. */
#define PADDING_UNIT 4U

bool tcp_find_place(struct tcp_conn *tcp, struct tcp_place *place)
{
	const uint8_t *fpdu = tcp->buffers->input + tcp->input_start;
	uint32_t buffered = tcp->input_end - tcp->input_start;
	struct rdmap_header *header = &place->header;
	size_t ulpdu_size = (size_t)fpdu[0] << 8 | fpdu[1];

	if (buffered < MPA_LENGTH_SIZE + DDP_UNTAGGED_HEADER_SIZE || tcp->stream.out.is_muted ||
	    ulpdu_size < buffered + TCP_IN_PLACE_SIZE ||
	    ddp_decode(fpdu + MPA_LENGTH_SIZE, ulpdu_size, header) != RDMAP_NO_ERROR)
		return false;
	if (!rdmap_is_tagged(header->opcode) &&
	    header->sequence != tcp->received_sequence[ddp_queue_of(header->opcode)] + 1)
		return false;
	if (!tcp_deliver_held(tcp))
		return false;
	place->body = rdmap_destination(&tcp->stream, header);
	place->body.iov_len = dapl_min(place->body.iov_len, header->length - SOFT_TAIL_SIZE) &
			      ~(PADDING_UNIT - 1);
	return place->body.iov_len > buffered;
}

static void shorten_fpdu(uint8_t *fpdu, struct rdmap_header header, uint32_t placed)
{
	size_t ulpdu_size = ddp_header_size(header.opcode) + header.length - placed;

	header.offset += placed;
	header.length -= placed;
	fpdu[0] = (uint8_t)(ulpdu_size >> 8);
	fpdu[1] = (uint8_t)ulpdu_size;
	ddp_encode(&header, fpdu + MPA_LENGTH_SIZE);
}

long tcp_read_in_place(struct tcp_conn *tcp, const struct tcp_place *place, size_t *room)
{
	uint8_t *fpdu = tcp->buffers->input + tcp->input_start;
	uint8_t *payload = fpdu + MPA_LENGTH_SIZE + ddp_header_size(place->header.opcode);
	size_t early = (size_t)(tcp->buffers->input + tcp->input_end - payload), arrived;
	char *body = place->body.iov_base;
	/* Bytes after the body go behind the buffered payload, which must survive an EAGAIN. */
	struct iovec iov[] = { { body + early, place->body.iov_len - early },
			       { payload + early, TCP_LOOK_AHEAD } };
	struct msghdr message = { .msg_iov = iov, .msg_iovlen = ARRAY_SIZE(iov) };
	struct rdmap_header part = place->header;
	long size = tcp_socket_recvmsg(tcp, &message);

	*room = iov[0].iov_len + iov[1].iov_len;
	if (size <= 0)
		return size;
	DAPL_ONE_SIDED(dapl_copy(body, (const char *)payload, early));
	arrived = early + (size_t)size;
	part.length = (uint32_t)dapl_min(arrived, place->body.iov_len) & ~(PADDING_UNIT - 1);
	part.last = false;
	if (arrived < place->body.iov_len)
		DAPL_ONE_SIDED(memcpy(payload, body + part.length, arrived - part.length));
	else
		memmove(payload, payload + early, arrived - part.length);
	tcp->input_end = (uint32_t)(payload - tcp->buffers->input + (arrived - part.length));
	shorten_fpdu(fpdu, place->header, part.length);
	rdmap_receive(&tcp->stream, &part, body);
	return size;
}
