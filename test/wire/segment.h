/* SPDX-License-Identifier: BSD-2-Clause */
/* RDMAP's messages, written from the RFCs and sharing no code with the provider. */
#ifndef TEST_WIRE_SEGMENT_H
#define TEST_WIRE_SEGMENT_H

#include "test/api/harness/harness.h"

enum opcode {
	WRITE = 0,
	READ_REQUEST = 1,
	READ_RESPONSE = 2,
	SEND = 3,
	SEND_INVALIDATE = 4,
	TERMINATE = 7,
	IMMEDIATE = 8,
	ATOMIC_REQUEST = 10,
	ATOMIC_RESPONSE = 11,
};

enum atomic_opcode { FETCH_ADD = 0, COMPARE_SWAP = 2 };

#define READ_REQUEST_SIZE 28
#define ATOMIC_REQUEST_SIZE 52
#define ATOMIC_RESPONSE_SIZE 12
#define SEGMENT_MAX 65000

struct segment {
	unsigned int opcode;
	uint32_t key;
	uint64_t offset;
	const uint8_t *payload;
	size_t length;
	bool more; /* it is not its message's last */
	/* Bits of RDMAP's control byte, which only the provider's kind sets. */
	unsigned int reserved;
};

/* Flips bits of one byte of what is encoded. With no bits it does nothing. */
struct damage {
	size_t position;
	uint8_t bits;
};

#define NO_DAMAGE ((struct damage){ 0 })

struct atomic_operation {
	unsigned int opcode;
	uint64_t operand, operand_mask, compare, compare_mask;
};

void apply_damage(struct damage damage, void *bytes, size_t size);
/* Big-endian. put_number returns the place after the number. */
uint8_t *put_number(uint8_t *at, uint64_t value, size_t width);
uint64_t get_number(const uint8_t *at, size_t width);

/* The payloads of these last until the next call. id comes back as the response's key or id. */
struct segment read_request(uint32_t id, DAT_RMR_TRIPLET source);
struct segment atomic_request(uint32_t id, DAT_RMR_TRIPLET target,
			      struct atomic_operation operation);
struct segment atomic_response(uint32_t id, uint64_t original);

/* False if the descriptor has had nothing to read for this long. */
bool becomes_readable(int fd, uint64_t within_us);

#endif
