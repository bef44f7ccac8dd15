/* SPDX-License-Identifier: BSD-2-Clause */
/* Builds the payloads of RDMAP's messages. */
#include "test/wire/segment.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

static uint8_t payload[ATOMIC_REQUEST_SIZE];

void apply_damage(struct damage damage, void *bytes, size_t size)
{
	if (damage.position < size)
		((uint8_t *)bytes)[damage.position] ^= damage.bits;
}

uint8_t *put_number(uint8_t *at, uint64_t value, size_t width)
{
	while (width--)
		*at++ = (uint8_t)(value >> 8 * width);
	return at;
}

uint64_t get_number(const uint8_t *at, size_t width)
{
	uint64_t value = 0;

	while (width--)
		value = value << 8 | *at++;
	return value;
}

struct segment read_request(uint32_t id, DAT_RMR_TRIPLET source)
{
	uint8_t *at = put_number(payload, id, 4);

	at = put_number(at, 0, 8);
	at = put_number(at, source.segment_length, 4);
	at = put_number(at, source.rmr_context, 4);
	put_number(at, source.virtual_address, 8);
	return (struct segment){ READ_REQUEST, .payload = payload, .length = READ_REQUEST_SIZE };
}

struct segment atomic_request(uint32_t id, DAT_RMR_TRIPLET target,
			      struct atomic_operation operation)
{
	uint8_t *at = put_number(payload, operation.opcode, 4);

	at = put_number(at, id, 4);
	at = put_number(at, target.rmr_context, 4);
	at = put_number(at, target.virtual_address, 8);
	at = put_number(at, operation.operand, 8);
	at = put_number(at, operation.operand_mask, 8);
	at = put_number(at, operation.compare, 8);
	put_number(at, operation.compare_mask, 8);
	return (struct segment){ ATOMIC_REQUEST, .payload = payload,
				 .length = ATOMIC_REQUEST_SIZE };
}

struct segment atomic_response(uint32_t id, uint64_t original)
{
	put_number(put_number(payload, id, 4), original, 8);
	return (struct segment){ ATOMIC_RESPONSE, .payload = payload,
				 .length = ATOMIC_RESPONSE_SIZE };
}

bool becomes_readable(int fd, uint64_t within_us)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };

	return TEMP_FAILURE_RETRY(poll(&wanted, 1, (int)(within_us / 1000))) > 0;
}
