/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RDMAP and DDP (RFC 5040, 5041 and 7306): the messages that the engine exchanges on every link.
 *
 * A link may carry a header in any form. Payloads always have the RFCs' layout.
 */
#ifndef DAPL_SOFT_RDMAP_PROTOCOL_H
#define DAPL_SOFT_RDMAP_PROTOCOL_H

#include <endian.h>

#include "dapl/soft/core/responder.h"

#define WIRE_LAYOUT __attribute__((packed, may_alias))

enum rdmap_opcode {
	RDMAP_WRITE,
	RDMAP_READ_REQUEST,
	RDMAP_READ_RESPONSE,
	RDMAP_SEND,
	RDMAP_SEND_INVALIDATE,
	RDMAP_SEND_SOLICITED,
	RDMAP_SEND_SOLICITED_INVALIDATE,
	RDMAP_TERMINATE,
	RDMAP_IMMEDIATE,
	RDMAP_IMMEDIATE_SOLICITED,
	RDMAP_ATOMIC_REQUEST,
	RDMAP_ATOMIC_RESPONSE,
	RDMAP_OPCODE_COUNT
};

enum ddp_queue { DDP_SENDS, DDP_REQUESTS, DDP_TERMINATES, DDP_ATOMIC_RESPONSES, DDP_QUEUE_COUNT };

/* One segment of a message. */
struct rdmap_header {
	uint64_t offset;   /* the tagged offset, or the offset in an untagged message */
	uint32_t key;	   /* the STag to write to or to invalidate */
	uint32_t length;   /* of the payload */
	uint32_t sequence; /* an untagged message's MSN, where the link has them */
	uint8_t opcode;
	uint8_t last;
	uint8_t extensions; /* enum rdmap_extension */
};

/* Only between two ends of this library, in the reserved bits of RDMAP's control byte. */
enum rdmap_extension {
	RDMAP_ASKS_FOR_STATUS = 0x10,
	RDMAP_CARRIES_STATUS = 0x20, /* an empty write, in its offset */
};

/* What one end of this library tells the other. Both counts start at 0, and wrap. */
struct rdmap_status {
	_Alignas(8) uint32_t executed; /* sends, writes and immediate data that have taken effect */
	uint32_t receive_limit;	       /* receives that have been filled, or are there to be */
};

/* The upper half of a Terminate's control word: layer, error type and code. */
enum rdmap_error {
	RDMAP_LOCAL_CATASTROPHE = 0x0000,
	RDMAP_INVALID_STAG = 0x0100,
	RDMAP_OUT_OF_BOUNDS = 0x0101,
	RDMAP_NO_RIGHT = 0x0102,
	RDMAP_FOREIGN_STAG = 0x0103,
	RDMAP_CANNOT_INVALIDATE = 0x0109,
	RDMAP_BAD_VERSION = 0x0205,
	RDMAP_UNEXPECTED_OPCODE = 0x0206,
	RDMAP_STREAM_CATASTROPHE = 0x0207,
	DDP_CATASTROPHE = 0x1000,
	DDP_INVALID_STAG = 0x1100,
	DDP_OUT_OF_BOUNDS = 0x1101,
	DDP_FOREIGN_STAG = 0x1102,
	DDP_BAD_TAGGED_VERSION = 0x1104,
	DDP_BAD_QUEUE = 0x1201,
	DDP_NO_BUFFER = 0x1202,
	DDP_BAD_SEQUENCE = 0x1203,
	DDP_BAD_OFFSET = 0x1204,
	DDP_TOO_LONG = 0x1205,
	DDP_BAD_UNTAGGED_VERSION = 0x1206,
	MPA_BAD_CRC = 0x2002,
	MPA_LOCAL_CATASTROPHE = 0x2005,
	MPA_TOO_MANY_READS = 0x2006,
	MPA_NO_MATCHING_RTR = 0x2007,
	RDMAP_NO_ERROR = 0xffff,
};

/* All big-endian. */

struct rdmap_read_request {
	uint32_t sink_key;
	uint64_t sink_offset;
	uint32_t length;
	uint32_t source_key;
	uint64_t source_offset;
} WIRE_LAYOUT;
static_assert(sizeof(struct rdmap_read_request) == 28, "RFC 5040 section 4.4");

enum rdmap_atomic_opcode { RDMAP_FETCH_ADD = 0, RDMAP_COMPARE_SWAP = 2 };

struct rdmap_atomic_request {
	uint32_t opcode; /* the low four bits */
	uint32_t id;
	uint32_t key;
	uint64_t offset;
	uint64_t add_or_swap, add_or_swap_mask;
	uint64_t compare, compare_mask;
} WIRE_LAYOUT;
static_assert(sizeof(struct rdmap_atomic_request) == 52, "RFC 7306 section 5.2.1");

struct rdmap_atomic_response {
	uint32_t id;
	uint64_t original;
} WIRE_LAYOUT;
static_assert(sizeof(struct rdmap_atomic_response) == 12, "RFC 7306 section 5.2.2");

/* RFC 7306 gives the user eight bytes. DAT has four, and tells the receiver the write's length. */
struct rdmap_immediate {
	uint32_t value;
	uint32_t write_length;
} WIRE_LAYOUT;
static_assert(sizeof(struct rdmap_immediate) == 8, "RFC 7306 section 6.2");

#define DDP_TAGGED_HEADER_SIZE 14
#define DDP_UNTAGGED_HEADER_SIZE 18
#define RDMAP_MAX_TERMINATE (4 + 2 + DDP_UNTAGGED_HEADER_SIZE + sizeof(struct rdmap_read_request))

/* A Terminate message's payload. */
struct rdmap_terminate {
	uint32_t size;
	uint8_t bytes[RDMAP_MAX_TERMINATE];
};

static inline bool rdmap_is_tagged(unsigned int opcode)
{
	return opcode == RDMAP_WRITE || opcode == RDMAP_READ_RESPONSE;
}

static inline size_t ddp_header_size(unsigned int opcode)
{
	return rdmap_is_tagged(opcode) ? DDP_TAGGED_HEADER_SIZE : DDP_UNTAGGED_HEADER_SIZE;
}

/* Of an untagged opcode. */
static inline enum ddp_queue ddp_queue_of(unsigned int opcode)
{
	switch (opcode) {
	case RDMAP_READ_REQUEST:
	case RDMAP_ATOMIC_REQUEST:
		return DDP_REQUESTS;
	case RDMAP_TERMINATE:
		return DDP_TERMINATES;
	case RDMAP_ATOMIC_RESPONSE:
		return DDP_ATOMIC_RESPONSES;
	default:
		return DDP_SENDS;
	}
}

/* header and payload are those of the segment at fault. Either may be NULL. */
void rdmap_encode_terminate(struct rdmap_terminate *out, enum rdmap_error error,
			    const struct rdmap_header *header, const void *payload);

/* The same for a segment, of size bytes, whose header ddp_encode would not reproduce. */
void rdmap_quote_in_terminate(struct rdmap_terminate *out, enum rdmap_error error,
			      const uint8_t *segment, size_t size);
/* opcode is that of the segment at fault, or RDMAP_OPCODE_COUNT if the peer did not say. */
enum rdmap_error rdmap_decode_terminate(const uint8_t *payload, size_t size, unsigned int *opcode);

/* RDMAP's name for the refusal of a segment with this opcode. */
enum rdmap_error rdmap_error_of(enum soft_verdict verdict, unsigned int opcode);
const char *rdmap_error_text(enum rdmap_error error);

#endif
