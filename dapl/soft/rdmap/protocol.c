/* SPDX-License-Identifier: BSD-2-Clause */
/* Encodes and checks DDP headers and Terminate messages. */
#include "dapl/soft/rdmap/protocol.h"

#include <string.h>

#define DDP_TAGGED 0x80
#define DDP_LAST 0x40
#define DDP_VERSION_MASK 0x03
#define DDP_VERSION 0x01
#define RDMAP_VERSION_MASK 0xc0
#define RDMAP_VERSION 0x40
#define RDMAP_RESERVED_MASK 0x30
#define RDMAP_OPCODE_MASK 0x0f

#define TERMINATE_HAS_LENGTH 0x80
#define TERMINATE_HAS_DDP_HEADER 0x40
#define TERMINATE_HAS_READ_REQUEST 0x20

struct ddp_wire_header {
	uint8_t ddp_control, rdmap_control;
	uint32_t key;
	union {
		uint64_t tagged_offset;
		struct {
			uint32_t queue, sequence, offset;
		} WIRE_LAYOUT;
	} WIRE_LAYOUT;
} WIRE_LAYOUT;
static_assert(sizeof(struct ddp_wire_header) == DDP_UNTAGGED_HEADER_SIZE, "RFC 5041 section 4.3");

struct terminate_prefix {
	uint16_t error;
	uint8_t contents, reserved;
	uint16_t segment_length;
} WIRE_LAYOUT;
static_assert(sizeof(struct terminate_prefix) == 6, "RFC 5040 section 4.8");

void ddp_encode(const struct rdmap_header *header, uint8_t *out)
{
	struct ddp_wire_header *wire = (struct ddp_wire_header *)out;
	bool tagged = rdmap_is_tagged(header->opcode);

	wire->ddp_control = DDP_VERSION | (header->last ? DDP_LAST : 0) | (tagged ? DDP_TAGGED : 0);
	wire->rdmap_control = RDMAP_VERSION | (header->extensions & RDMAP_RESERVED_MASK) |
			      (header->opcode & RDMAP_OPCODE_MASK);
	wire->key = htobe32(header->key);
	if (tagged) {
		wire->tagged_offset = htobe64(header->offset);
	} else {
		wire->queue = htobe32(ddp_queue_of(header->opcode));
		wire->sequence = htobe32(header->sequence);
		wire->offset = htobe32((uint32_t)header->offset);
	}
}

enum rdmap_error ddp_decode(const uint8_t *segment, size_t size, struct rdmap_header *header)
{
	const struct ddp_wire_header *wire = (const struct ddp_wire_header *)segment;
	struct ddp_wire_header padded = { 0 };
	size_t header_size;
	bool tagged;

	if (unlikely(size < sizeof(padded)))
		wire = memcpy(&padded, segment, size);
	tagged = wire->ddp_control & DDP_TAGGED;
	header_size = tagged ? DDP_TAGGED_HEADER_SIZE : DDP_UNTAGGED_HEADER_SIZE;
	*header = (struct rdmap_header){
		.offset = tagged ? be64toh(wire->tagged_offset) : be32toh(wire->offset),
		.key = be32toh(wire->key),
		.length = (uint32_t)(size - dapl_min(size, header_size)),
		.sequence = tagged ? 0 : be32toh(wire->sequence),
		.opcode = wire->rdmap_control & RDMAP_OPCODE_MASK,
		.last = (wire->ddp_control & DDP_LAST) != 0,
		.extensions = wire->rdmap_control & RDMAP_RESERVED_MASK,
	};
	if (size < header_size)
		return DDP_CATASTROPHE;
	if ((wire->ddp_control & DDP_VERSION_MASK) != DDP_VERSION)
		return tagged ? DDP_BAD_TAGGED_VERSION : DDP_BAD_UNTAGGED_VERSION;
	if ((wire->rdmap_control & RDMAP_VERSION_MASK) != RDMAP_VERSION)
		return RDMAP_BAD_VERSION;
	if (header->opcode >= RDMAP_OPCODE_COUNT || tagged != rdmap_is_tagged(header->opcode))
		return RDMAP_UNEXPECTED_OPCODE;
	if (!tagged && be32toh(wire->queue) != ddp_queue_of(header->opcode))
		return DDP_BAD_QUEUE;
	return RDMAP_NO_ERROR;
}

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
