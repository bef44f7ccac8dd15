/* SPDX-License-Identifier: BSD-2-Clause */
/* Encodes and decodes the transport headers. */
#include "dapl/soft/roce/packet.h"

#include <string.h>

#define BTH_SOLICITED 0x80
#define BTH_MIGRATED 0x40
#define BTH_PAD_SHIFT 4
#define BTH_BECN 0x40
#define BTH_VERSION_MASK 0x0f
#define BTH_ACK_REQUEST 0x80
#define DEFAULT_PKEY 0xffff
#define PKEY_FULL_MEMBER 0x8000

/*
 * The fields of the headers after the BTH, in order: the traits that bring each, its member of
 * struct roce_packet, and its size. A CNP's reserved bytes have no member of their own. Macros
 * unroll the list, as a loop would slow the data path.
 */
#define EXTENSIONS(FIELD, traits)                                                    \
	FIELD(traits, ROCE_HAS_DETH, key, 4)                                         \
	FIELD(traits, ROCE_HAS_DETH, source_qpn, 4)                                  \
	FIELD(traits, ROCE_HAS_RETH | ROCE_HAS_ATOMIC_ETH, address, 8)               \
	FIELD(traits, ROCE_HAS_RETH | ROCE_HAS_ATOMIC_ETH | ROCE_HAS_IETH, key, 4)   \
	FIELD(traits, ROCE_HAS_RETH, dma_length, 4)                                  \
	FIELD(traits, ROCE_HAS_AETH, syndrome, 1)                                    \
	FIELD(traits, ROCE_HAS_AETH, msn, 3)                                         \
	FIELD(traits, ROCE_HAS_ATOMIC_ETH | ROCE_HAS_ATOMIC_ACK_ETH, swap_or_add, 8) \
	FIELD(traits, ROCE_HAS_ATOMIC_ETH, compare, 8)                               \
	FIELD(traits, ROCE_HAS_IMMEDIATE, immediate, 4)                              \
	FIELD(traits, ROCE_HAS_CNP_PADDING, compare, 8)                              \
	FIELD(traits, ROCE_HAS_CNP_PADDING, compare, 8)                              \
	FIELD(traits, ROCE_HAS_FRAGMENT_ETH, address, 2)                             \
	FIELD(traits, ROCE_HAS_FRAGMENT_ETH, dma_length, 2)

#define ENCODE(traits, has, member, size) \
	if ((traits) & (has))             \
		append(&at, size, packet->member);
#define DECODE(traits, has, member, size) \
	if ((traits) & (has))             \
		packet->member = take(&at, size);
/* NOLINTNEXTLINE(bugprone-macro-parentheses): it is a term of a sum */
#define ADD_SIZE(traits, has, member, size) +((traits) & (has) ? (size) : 0)
#define LAYOUT(has) .traits = (has), .header_size = ROCE_BTH_SIZE EXTENSIONS(ADD_SIZE, has)

#define FIRST ROCE_STARTS_MESSAGE
#define LAST ROCE_ENDS_MESSAGE
#define ONLY (FIRST | LAST)
#define SEND (ROCE_IS_SEND | ROCE_HAS_PAYLOAD)
#define WRITE (ROCE_IS_WRITE | ROCE_HAS_PAYLOAD)
#define READ_RESPONSE (ROCE_IS_RESPONSE | ROCE_HAS_PAYLOAD)

const struct roce_layout roce_layouts[256] = {
	[ROCE_SEND_FIRST] = { LAYOUT(SEND | FIRST) },
	[ROCE_SEND_MIDDLE] = { LAYOUT(SEND) },
	[ROCE_SEND_LAST] = { LAYOUT(SEND | LAST) },
	[ROCE_SEND_LAST_IMMEDIATE] = { LAYOUT(SEND | LAST | ROCE_HAS_IMMEDIATE) },
	[ROCE_SEND_ONLY] = { LAYOUT(SEND | ONLY) },
	[ROCE_SEND_ONLY_IMMEDIATE] = { LAYOUT(SEND | ONLY | ROCE_HAS_IMMEDIATE) },
	[ROCE_WRITE_FIRST] = { LAYOUT(WRITE | FIRST | ROCE_HAS_RETH) },
	[ROCE_WRITE_MIDDLE] = { LAYOUT(WRITE) },
	[ROCE_WRITE_LAST] = { LAYOUT(WRITE | LAST) },
	[ROCE_WRITE_LAST_IMMEDIATE] = { LAYOUT(WRITE | LAST | ROCE_HAS_IMMEDIATE) },
	[ROCE_WRITE_ONLY] = { LAYOUT(WRITE | ONLY | ROCE_HAS_RETH) },
	[ROCE_WRITE_ONLY_IMMEDIATE] = { LAYOUT(WRITE | ONLY | ROCE_HAS_RETH | ROCE_HAS_IMMEDIATE) },
	[ROCE_READ_REQUEST] = { LAYOUT(ONLY | ROCE_HAS_RETH) },
	[ROCE_READ_RESPONSE_FIRST] = { LAYOUT(READ_RESPONSE | FIRST | ROCE_HAS_AETH) },
	[ROCE_READ_RESPONSE_MIDDLE] = { LAYOUT(READ_RESPONSE) },
	[ROCE_READ_RESPONSE_LAST] = { LAYOUT(READ_RESPONSE | LAST | ROCE_HAS_AETH) },
	[ROCE_READ_RESPONSE_ONLY] = { LAYOUT(READ_RESPONSE | ONLY | ROCE_HAS_AETH) },
	[ROCE_ACKNOWLEDGE] = { LAYOUT(ROCE_IS_RESPONSE | ONLY | ROCE_HAS_AETH) },
	[ROCE_ATOMIC_ACKNOWLEDGE] = { LAYOUT(ROCE_IS_RESPONSE | ONLY | ROCE_HAS_AETH |
					     ROCE_HAS_ATOMIC_ACK_ETH) },
	[ROCE_COMPARE_SWAP] = { LAYOUT(ONLY | ROCE_HAS_ATOMIC_ETH) },
	[ROCE_FETCH_ADD] = { LAYOUT(ONLY | ROCE_HAS_ATOMIC_ETH) },
	[ROCE_SEND_LAST_INVALIDATE] = { LAYOUT(SEND | LAST | ROCE_HAS_IETH) },
	[ROCE_SEND_ONLY_INVALIDATE] = { LAYOUT(SEND | ONLY | ROCE_HAS_IETH) },
	[ROCE_UD_SEND] = { LAYOUT(SEND | ONLY | ROCE_HAS_DETH) },
	[ROCE_UD_SEND_IMMEDIATE] = { LAYOUT(SEND | ONLY | ROCE_HAS_DETH | ROCE_HAS_IMMEDIATE) },
	[ROCE_CNP] = { LAYOUT(ROCE_HAS_CNP_PADDING) },
	[ROCE_FRAGMENT] = { LAYOUT(ROCE_HAS_FRAGMENT_ETH | ROCE_HAS_PAYLOAD) },
};

DAPL_INLINE void append(uint8_t **at, size_t size, uint64_t value)
{
	roce_put(*at, size, value);
	*at += size;
}

DAPL_INLINE uint64_t take(uint8_t **at, size_t size)
{
	*at += size;
	return roce_get(*at - size, size);
}

uint8_t *roce_packet_encode(const struct roce_packet *packet, uint8_t *bytes)
{
	unsigned int pad = -packet->length % 4, traits = roce_traits(packet);
	uint8_t *at = bytes;

	append(&at, 1, packet->opcode);
	append(&at, 1,
	       (packet->solicited ? BTH_SOLICITED : 0) | BTH_MIGRATED | pad << BTH_PAD_SHIFT);
	append(&at, 2, DEFAULT_PKEY);
	append(&at, 4, packet->qpn);
	append(&at, 1, packet->wants_ack ? BTH_ACK_REQUEST : 0);
	append(&at, 3, packet->psn);
	if (roce_layouts[packet->opcode].header_size > ROCE_BTH_SIZE) {
		EXTENSIONS(ENCODE, traits)
	}
	if (unlikely(packet->opcode == ROCE_CNP)) {
		bytes[1] = 0;
		bytes[4] = BTH_BECN;
	}
	/* Clear the whole last word: the caller copies the payload over its first bytes. */
	if (pad)
		memset(at + packet->length + pad - 4, 0, 4);
	return at;
}

bool roce_packet_decode(struct roce_packet *packet, uint8_t *bytes, size_t size)
{
	struct roce_layout layout;
	size_t overhead;

	if (size < ROCE_BTH_SIZE + ROCE_ICRC_SIZE || size > ROCE_MAX_PACKET || size % 4)
		return false;
	layout = roce_layouts[bytes[0]];
	overhead = layout.header_size + (bytes[1] >> BTH_PAD_SHIFT & 3) + ROCE_ICRC_SIZE;
	if (!layout.header_size || size < overhead || size - overhead > ROCE_MAX_MTU ||
	    (size > overhead && !(layout.traits & ROCE_HAS_PAYLOAD)) ||
	    (bytes[1] & BTH_VERSION_MASK) ||
	    (roce_get(bytes + 2, 2) | PKEY_FULL_MEMBER) != DEFAULT_PKEY)
		return false;
	packet->opcode = bytes[0];
	packet->solicited = bytes[1] & BTH_SOLICITED;
	packet->qpn = (uint32_t)roce_get(bytes + 5, 3);
	packet->wants_ack = bytes[8] & BTH_ACK_REQUEST;
	packet->psn = (uint32_t)roce_get(bytes + 9, 3);
	packet->payload = bytes + layout.header_size;
	packet->length = (uint32_t)(size - overhead);
	if (layout.header_size > ROCE_BTH_SIZE) {
		uint8_t *at = bytes + ROCE_BTH_SIZE;

		EXTENSIONS(DECODE, layout.traits)
	}
	return true;
}

/* In units of 10 microseconds the codes from 1 stand for 1, 2, 3, 4, 6, 8, 12 ... and 0 is 32. */
uint64_t roce_rnr_delay_ns(unsigned int code)
{
	unsigned int step = code ? code : 32;
	uint64_t units = step == 1 ? 1 : (uint64_t)(2 + step % 2) << (step / 2 - 1);

	return units * 10 * DAPL_NS_PER_US;
}
