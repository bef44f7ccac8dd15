/* SPDX-License-Identifier: BSD-2-Clause */
/* A segment's header as it is on an iWARP wire. */
#ifndef DAPL_SOFT_RDMAP_DDP_H
#define DAPL_SOFT_RDMAP_DDP_H

#include <string.h>

#include "dapl/soft/rdmap/protocol.h"

#define DDP_TAGGED 0x80
#define DDP_LAST 0x40
#define DDP_VERSION_MASK 0x03
#define DDP_VERSION 0x01
#define RDMAP_VERSION_MASK 0xc0
#define RDMAP_VERSION 0x40
#define RDMAP_RESERVED_MASK 0x30
#define RDMAP_OPCODE_MASK 0x0f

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

/* Writes ddp_header_size bytes. */
DAPL_INLINE void ddp_encode(const struct rdmap_header *header, uint8_t *out)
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

/* Checks a segment that is size bytes long with its header, as far as that takes no state. */
DAPL_INLINE enum rdmap_error ddp_decode(const uint8_t *segment, size_t size,
					struct rdmap_header *header)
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

#endif
