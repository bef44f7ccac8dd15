/* SPDX-License-Identifier: BSD-2-Clause */
/* Terminate messages, and the errors that they name. */
#include "dapl/soft/rdmap/ddp.h"

#define TERMINATE_HAS_LENGTH 0x80
#define TERMINATE_HAS_DDP_HEADER 0x40
#define TERMINATE_HAS_READ_REQUEST 0x20

struct terminate_prefix {
	uint16_t error;
	uint8_t contents, reserved;
	uint16_t segment_length;
} WIRE_LAYOUT;
static_assert(sizeof(struct terminate_prefix) == 6, "RFC 5040 section 4.8");

void rdmap_quote_in_terminate(struct rdmap_terminate *out, enum rdmap_error error,
			      const uint8_t *segment, size_t size)
{
	struct terminate_prefix prefix = { .error = htobe16((uint16_t)error) };
	size_t header_size =
		size && (*segment & DDP_TAGGED) ? DDP_TAGGED_HEADER_SIZE : DDP_UNTAGGED_HEADER_SIZE;

	*out = (struct rdmap_terminate){ .size = offsetof(struct terminate_prefix,
							  segment_length) };
	/* A local fault is not about any segment (RFC 5040 section 4.8). */
	if (size >= header_size && error != RDMAP_LOCAL_CATASTROPHE) {
		prefix.contents = TERMINATE_HAS_LENGTH | TERMINATE_HAS_DDP_HEADER;
		prefix.segment_length = htobe16((uint16_t)size);
		memcpy(out->bytes + sizeof(prefix), segment, header_size);
		out->size = (uint32_t)(sizeof(prefix) + header_size);
	}
	memcpy(out->bytes, &prefix, sizeof(prefix));
}

void rdmap_encode_terminate(struct rdmap_terminate *out, enum rdmap_error error,
			    const struct rdmap_header *header, const void *payload)
{
	uint8_t *contents = out->bytes + offsetof(struct terminate_prefix, contents);
	uint8_t segment[DDP_UNTAGGED_HEADER_SIZE];

	if (!header) {
		rdmap_quote_in_terminate(out, error, NULL, 0);
		return;
	}
	ddp_encode(header, segment);
	rdmap_quote_in_terminate(out, error, segment,
				 ddp_header_size(header->opcode) + header->length);
	/* A link may have kept back the end of any segment but a message's last. */
	if (!header->last)
		*contents &= (uint8_t)~TERMINATE_HAS_LENGTH;
	if (payload && header->opcode == RDMAP_READ_REQUEST &&
	    header->length == sizeof(struct rdmap_read_request)) {
		*contents |= TERMINATE_HAS_READ_REQUEST;
		memcpy(out->bytes + out->size, payload, header->length);
		out->size += header->length;
	}
}

enum rdmap_error rdmap_decode_terminate(const uint8_t *payload, size_t size, unsigned int *opcode)
{
	struct terminate_prefix prefix = { 0 };

	memcpy(&prefix, payload, dapl_min(size, sizeof(prefix)));
	*opcode = RDMAP_OPCODE_COUNT;
	if ((prefix.contents & TERMINATE_HAS_DDP_HEADER) &&
	    size >= sizeof(prefix) + DDP_TAGGED_HEADER_SIZE)
		*opcode =
			payload[sizeof(prefix) + offsetof(struct ddp_wire_header, rdmap_control)] &
			RDMAP_OPCODE_MASK;
	return (enum rdmap_error)be16toh(prefix.error);
}

enum rdmap_error rdmap_error_of(enum soft_verdict verdict, unsigned int opcode)
{
	/* For a tagged segment, some checks are DDP's to report. */
	static const enum rdmap_error errors[][2] = {
		[SOFT_UNKNOWN_KEY] = { RDMAP_INVALID_STAG, DDP_INVALID_STAG },
		[SOFT_FOREIGN_KEY] = { RDMAP_FOREIGN_STAG, DDP_FOREIGN_STAG },
		[SOFT_NO_RIGHT] = { RDMAP_NO_RIGHT, RDMAP_NO_RIGHT },
		[SOFT_OUT_OF_BOUNDS] = { RDMAP_OUT_OF_BOUNDS, DDP_OUT_OF_BOUNDS },
		[SOFT_MISALIGNED] = { RDMAP_STREAM_CATASTROPHE },
		[SOFT_RECV_TOO_SHORT] = { DDP_TOO_LONG },
		[SOFT_RECV_FREED] = { RDMAP_LOCAL_CATASTROPHE },
		[SOFT_CANNOT_INVALIDATE] = { RDMAP_CANNOT_INVALIDATE },
	};

	return errors[verdict][rdmap_is_tagged(opcode)];
}

const char *rdmap_error_text(enum rdmap_error error)
{
	switch (error) {
	case RDMAP_LOCAL_CATASTROPHE:
		return "memory of a posted operation could not be used";
	case RDMAP_BAD_VERSION:
	case DDP_BAD_TAGGED_VERSION:
	case DDP_BAD_UNTAGGED_VERSION:
		return "unknown protocol version";
	case RDMAP_UNEXPECTED_OPCODE:
		return "unexpected operation";
	case RDMAP_STREAM_CATASTROPHE:
	case DDP_CATASTROPHE:
		return "malformed segment";
	case DDP_BAD_QUEUE:
	case DDP_BAD_SEQUENCE:
	case DDP_BAD_OFFSET:
		return "segment out of sequence";
	case DDP_NO_BUFFER:
		return "no receive posted, or too many reads in flight";
	case MPA_BAD_CRC:
		return "bad CRC";
	case MPA_LOCAL_CATASTROPHE:
		return "the handshake could not be completed";
	case MPA_TOO_MANY_READS:
		return "more reads in flight than can be taken";
	case MPA_NO_MATCHING_RTR:
		return "no common kind of ready-to-receive message";
	default:
		for (enum soft_verdict verdict = SOFT_UNKNOWN_KEY; verdict < SOFT_NEEDS_RECV;
		     verdict++)
			if (error == rdmap_error_of(verdict, RDMAP_SEND) ||
			    error == rdmap_error_of(verdict, RDMAP_WRITE))
				return soft_verdict_text(verdict);
		return "protocol error";
	}
}
