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

#define DETH_SIZE 8
#define RETH_SIZE 16
#define ATOMIC_ETH_SIZE 28
#define AETH_SIZE 4
#define ATOMIC_ACK_ETH_SIZE 8
#define IMMEDIATE_SIZE 4
#define IETH_SIZE 4
#define CNP_PADDING_SIZE 16
#define FRAGMENT_ETH_SIZE 4

#define SIZE_OF(header, traits) ((traits)&ROCE_HAS_##header ? header##_SIZE : 0)
#define LAYOUT(traits)                                                                           \
	{                                                                                        \
		(traits), ROCE_BTH_SIZE + SIZE_OF(DETH, traits) + SIZE_OF(RETH, traits) +        \
				  SIZE_OF(ATOMIC_ETH, traits) + SIZE_OF(AETH, traits) +          \
				  SIZE_OF(ATOMIC_ACK_ETH, traits) + SIZE_OF(IMMEDIATE, traits) + \
				  SIZE_OF(IETH, traits) + SIZE_OF(CNP_PADDING, traits) +         \
				  SIZE_OF(FRAGMENT_ETH, traits)                                  \
	}

#define FIRST ROCE_STARTS_MESSAGE
#define LAST ROCE_ENDS_MESSAGE
#define ONLY (FIRST | LAST)
#define SEND (ROCE_IS_SEND | ROCE_HAS_PAYLOAD)
#define WRITE (ROCE_IS_WRITE | ROCE_HAS_PAYLOAD)
#define READ_RESPONSE (ROCE_IS_RESPONSE | ROCE_HAS_PAYLOAD)

const struct roce_layout roce_layouts[256] = {
	[ROCE_SEND_FIRST] = LAYOUT(SEND | FIRST),
	[ROCE_SEND_MIDDLE] = LAYOUT(SEND),
	[ROCE_SEND_LAST] = LAYOUT(SEND | LAST),
	[ROCE_SEND_LAST_IMMEDIATE] = LAYOUT(SEND | LAST | ROCE_HAS_IMMEDIATE),
	[ROCE_SEND_ONLY] = LAYOUT(SEND | ONLY),
	[ROCE_SEND_ONLY_IMMEDIATE] = LAYOUT(SEND | ONLY | ROCE_HAS_IMMEDIATE),
	[ROCE_WRITE_FIRST] = LAYOUT(WRITE | FIRST | ROCE_HAS_RETH),
	[ROCE_WRITE_MIDDLE] = LAYOUT(WRITE),
	[ROCE_WRITE_LAST] = LAYOUT(WRITE | LAST),
	[ROCE_WRITE_LAST_IMMEDIATE] = LAYOUT(WRITE | LAST | ROCE_HAS_IMMEDIATE),
	[ROCE_WRITE_ONLY] = LAYOUT(WRITE | ONLY | ROCE_HAS_RETH),
	[ROCE_WRITE_ONLY_IMMEDIATE] = LAYOUT(WRITE | ONLY | ROCE_HAS_RETH | ROCE_HAS_IMMEDIATE),
	[ROCE_READ_REQUEST] = LAYOUT(ONLY | ROCE_HAS_RETH),
	[ROCE_READ_RESPONSE_FIRST] = LAYOUT(READ_RESPONSE | FIRST | ROCE_HAS_AETH),
	[ROCE_READ_RESPONSE_MIDDLE] = LAYOUT(READ_RESPONSE),
	[ROCE_READ_RESPONSE_LAST] = LAYOUT(READ_RESPONSE | LAST | ROCE_HAS_AETH),
	[ROCE_READ_RESPONSE_ONLY] = LAYOUT(READ_RESPONSE | ONLY | ROCE_HAS_AETH),
	[ROCE_ACKNOWLEDGE] = LAYOUT(ROCE_IS_RESPONSE | ONLY | ROCE_HAS_AETH),
	[ROCE_ATOMIC_ACKNOWLEDGE] =
		LAYOUT(ROCE_IS_RESPONSE | ONLY | ROCE_HAS_AETH | ROCE_HAS_ATOMIC_ACK_ETH),
	[ROCE_COMPARE_SWAP] = LAYOUT(ONLY | ROCE_HAS_ATOMIC_ETH),
	[ROCE_FETCH_ADD] = LAYOUT(ONLY | ROCE_HAS_ATOMIC_ETH),
	[ROCE_SEND_LAST_INVALIDATE] = LAYOUT(SEND | LAST | ROCE_HAS_IETH),
	[ROCE_SEND_ONLY_INVALIDATE] = LAYOUT(SEND | ONLY | ROCE_HAS_IETH),
	[ROCE_UD_SEND] = LAYOUT(SEND | ONLY | ROCE_HAS_DETH),
	[ROCE_UD_SEND_IMMEDIATE] = LAYOUT(SEND | ONLY | ROCE_HAS_DETH | ROCE_HAS_IMMEDIATE),
	[ROCE_CNP] = LAYOUT(ROCE_HAS_CNP_PADDING),
	[ROCE_FRAGMENT] = LAYOUT(ROCE_HAS_FRAGMENT_ETH | ROCE_HAS_PAYLOAD),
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

static uint8_t *encode_extensions(const struct roce_packet *packet, unsigned int traits,
				  uint8_t *bth)
{
	uint8_t *at = bth + ROCE_BTH_SIZE;

	if (traits & ROCE_HAS_DETH) {
		append(&at, 4, packet->key);
		append(&at, 4, packet->source_qpn);
	}
	if (traits & (ROCE_HAS_RETH | ROCE_HAS_ATOMIC_ETH)) {
		append(&at, 8, packet->address);
		append(&at, 4, packet->key);
	}
	if (traits & ROCE_HAS_RETH)
		append(&at, 4, packet->dma_length);
	if (traits & ROCE_HAS_ATOMIC_ETH) {
		append(&at, 8, packet->swap_or_add);
		append(&at, 8, packet->compare);
	}
	if (traits & ROCE_HAS_AETH) {
		append(&at, 1, packet->syndrome);
		append(&at, 3, packet->msn);
	}
	if (traits & ROCE_HAS_ATOMIC_ACK_ETH)
		append(&at, 8, packet->swap_or_add);
	if (traits & ROCE_HAS_IMMEDIATE) {
		memcpy(at, &packet->immediate, IMMEDIATE_SIZE);
		at += IMMEDIATE_SIZE;
	}
	if (traits & ROCE_HAS_IETH)
		append(&at, 4, packet->key);
	if (traits & ROCE_HAS_CNP_PADDING) {
		bth[1] = 0;
		bth[4] = BTH_BECN;
		append(&at, 8, 0);
		append(&at, 8, 0);
	}
	if (traits & ROCE_HAS_FRAGMENT_ETH) {
		append(&at, 2, packet->address);
		append(&at, 2, packet->dma_length);
	}
	return at;
}

uint8_t *roce_packet_encode(const struct roce_packet *packet, uint8_t *bytes)
{
	unsigned int pad = -packet->length % 4;
	uint8_t *at = bytes;

	append(&at, 1, packet->opcode);
	append(&at, 1,
	       (packet->solicited ? BTH_SOLICITED : 0) | BTH_MIGRATED | pad << BTH_PAD_SHIFT);
	append(&at, 2, DEFAULT_PKEY);
	append(&at, 4, packet->qpn);
	append(&at, 1, packet->wants_ack ? BTH_ACK_REQUEST : 0);
	append(&at, 3, packet->psn);
	if (roce_layouts[packet->opcode].header_size > ROCE_BTH_SIZE)
		at = encode_extensions(packet, roce_traits(packet), bytes);
	/* Clear the whole last word: the caller copies the payload over its first bytes. */
	if (pad)
		memset(at + packet->length + pad - 4, 0, 4);
	return at;
}

static void decode_extensions(struct roce_packet *packet, unsigned int traits, uint8_t *at)
{
	if (traits & ROCE_HAS_DETH) {
		packet->key = (uint32_t)take(&at, 4);
		packet->source_qpn = take(&at, 4) & ROCE_24_BITS;
	}
	if (traits & (ROCE_HAS_RETH | ROCE_HAS_ATOMIC_ETH)) {
		packet->address = take(&at, 8);
		packet->key = (uint32_t)take(&at, 4);
	}
	if (traits & ROCE_HAS_RETH)
		packet->dma_length = (uint32_t)take(&at, 4);
	if (traits & ROCE_HAS_ATOMIC_ETH) {
		packet->swap_or_add = take(&at, 8);
		packet->compare = take(&at, 8);
	}
	if (traits & ROCE_HAS_AETH) {
		packet->syndrome = (uint8_t)take(&at, 1);
		packet->msn = (uint32_t)take(&at, 3);
	}
	if (traits & ROCE_HAS_ATOMIC_ACK_ETH)
		packet->swap_or_add = take(&at, 8);
	if (traits & ROCE_HAS_IMMEDIATE)
		memcpy(&packet->immediate, at, IMMEDIATE_SIZE);
	if (traits & ROCE_HAS_IETH)
		packet->key = (uint32_t)take(&at, 4);
	if (traits & ROCE_HAS_FRAGMENT_ETH) {
		packet->address = take(&at, 2);
		packet->dma_length = (uint32_t)take(&at, 2);
	}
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
	if (layout.header_size > ROCE_BTH_SIZE)
		decode_extensions(packet, layout.traits, bytes + ROCE_BTH_SIZE);
	return true;
}

/* In units of 10 microseconds the codes from 1 stand for 1, 2, 3, 4, 6, 8, 12 ... and 0 is 32. */
uint64_t roce_rnr_delay_ns(unsigned int code)
{
	unsigned int step = code ? code : 32;
	uint64_t units = step == 1 ? 1 : (uint64_t)(2 + step % 2) << (step / 2 - 1);

	return units * 10 * DAPL_NS_PER_US;
}
