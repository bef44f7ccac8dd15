/* SPDX-License-Identifier: BSD-2-Clause */
/* InfiniBand's transport headers, as RoCE v2 carries them in UDP. */
#ifndef DAPL_SOFT_ROCE_PACKET_H
#define DAPL_SOFT_ROCE_PACKET_H

#include "dapl/util/base.h"

#define ROCE_UDP_PORT 4791
#define ROCE_BTH_SIZE 12
#define ROCE_ICRC_SIZE 4
#define ROCE_MIN_MTU 256
#define ROCE_MAX_MTU 4096
/* The BTH, a RETH, immediate data, the payload and the ICRC. */
#define ROCE_MAX_PACKET (ROCE_BTH_SIZE + 16 + 4 + ROCE_MAX_MTU + ROCE_ICRC_SIZE)

/* QP numbers and PSNs have 24 bits. */
#define ROCE_24_BITS 0xffffffU
#define ROCE_CM_QPN 1
#define ROCE_CM_QKEY 0x80010000U
/* The Q_Key that rdma_cm gives to all its UD QPs. */
#define ROCE_UD_QKEY 0x01234567U
/* Between two ends of this library, a keepalive with this address has an MTU as its key. */
#define ROCE_MTU_NOTICE UINT64_MAX

enum roce_opcode {
	ROCE_SEND_FIRST = 0x00,
	ROCE_SEND_MIDDLE = 0x01,
	ROCE_SEND_LAST = 0x02,
	ROCE_SEND_LAST_IMMEDIATE = 0x03,
	ROCE_SEND_ONLY = 0x04,
	ROCE_SEND_ONLY_IMMEDIATE = 0x05,
	ROCE_WRITE_FIRST = 0x06,
	ROCE_WRITE_MIDDLE = 0x07,
	ROCE_WRITE_LAST = 0x08,
	ROCE_WRITE_LAST_IMMEDIATE = 0x09,
	ROCE_WRITE_ONLY = 0x0a,
	ROCE_WRITE_ONLY_IMMEDIATE = 0x0b,
	ROCE_READ_REQUEST = 0x0c,
	ROCE_READ_RESPONSE_FIRST = 0x0d,
	ROCE_READ_RESPONSE_MIDDLE = 0x0e,
	ROCE_READ_RESPONSE_LAST = 0x0f,
	ROCE_READ_RESPONSE_ONLY = 0x10,
	ROCE_ACKNOWLEDGE = 0x11,
	ROCE_ATOMIC_ACKNOWLEDGE = 0x12,
	ROCE_COMPARE_SWAP = 0x13,
	ROCE_FETCH_ADD = 0x14,
	ROCE_SEND_LAST_INVALIDATE = 0x16,
	ROCE_SEND_ONLY_INVALIDATE = 0x17,
	ROCE_UD_SEND = 0x64,
	ROCE_UD_SEND_IMMEDIATE = 0x65,
	ROCE_CNP = 0x81,
	/* This library's own: part of a packet that is too long for the path. */
	ROCE_FRAGMENT = 0xc0,
};

/* What an opcode implies. */
enum roce_trait {
	ROCE_HAS_DETH = 1 << 0,
	ROCE_HAS_RETH = 1 << 1,
	ROCE_HAS_ATOMIC_ETH = 1 << 2,
	ROCE_HAS_AETH = 1 << 3,
	ROCE_HAS_ATOMIC_ACK_ETH = 1 << 4,
	ROCE_HAS_IMMEDIATE = 1 << 5,
	ROCE_HAS_IETH = 1 << 6,
	ROCE_HAS_PAYLOAD = 1 << 7,
	ROCE_STARTS_MESSAGE = 1 << 8,
	ROCE_ENDS_MESSAGE = 1 << 9,
	ROCE_IS_SEND = 1 << 10,
	ROCE_IS_WRITE = 1 << 11,
	ROCE_IS_RESPONSE = 1 << 12,
	ROCE_HAS_CNP_PADDING = 1 << 13,
	ROCE_HAS_FRAGMENT_ETH = 1 << 14,
};

/* The AETH's syndrome: a kind in the top three bits, and a code in the rest. */
enum roce_syndrome {
	ROCE_SYNDROME_KIND = 0xe0,
	ROCE_SYNDROME_CODE = 0x1f,
	ROCE_KIND_ACK = 0x00,
	ROCE_KIND_RNR_NAK = 0x20,
	ROCE_KIND_NAK = 0x60,
	ROCE_ACK_WITHOUT_CREDITS = 0x1f,
	ROCE_NAK_SEQUENCE = 0x60,
	ROCE_NAK_INVALID_REQUEST = 0x61,
	ROCE_NAK_ACCESS = 0x62,
	ROCE_NAK_OPERATION = 0x63,
};

/* A packet's headers in host order. Only the members that its opcode has are read or written. */
struct roce_packet {
	uint8_t opcode;
	bool solicited, wants_ack;
	uint8_t syndrome;
	uint32_t qpn, psn;
	uint32_t length;     /* of the payload, without its padding */
	uint32_t key;	     /* R_Key, the key to invalidate, or Q_Key */
	uint32_t dma_length; /* or the size of the packet that a fragment is part of */
	uint32_t immediate, msn, source_qpn;
	uint64_t address;	       /* or a fragment's offset in that packet */
	uint64_t swap_or_add, compare; /* swap_or_add is also an atomic's original value */
	uint8_t *payload;
};

struct roce_layout {
	uint16_t traits;
	uint8_t header_size; /* 0 for an opcode that is not supported */
};

extern DAPL_HIDDEN const struct roce_layout roce_layouts[256];

DAPL_INLINE unsigned int roce_traits(const struct roce_packet *packet)
{
	return roce_layouts[packet->opcode].traits;
}

/* The length of the UDP payload. */
DAPL_INLINE uint32_t roce_packet_size(const struct roce_packet *packet)
{
	return roce_layouts[packet->opcode].header_size +
	       (uint32_t)dapl_round_up(packet->length, 4) + ROCE_ICRC_SIZE;
}

/* Writes the headers and the padding, and returns where the payload goes. */
uint8_t *roce_packet_encode(const struct roce_packet *packet, uint8_t *bytes);

/* False if these bytes are not a well-formed packet. The ICRC is not checked. */
bool roce_packet_decode(struct roce_packet *packet, uint8_t *bytes, size_t size);

/* PSNs are counted in 32 bits here. Gives the one closest to near that has these low 24 bits. */
DAPL_INLINE uint32_t roce_psn_extend(uint32_t wire_psn, uint32_t near)
{
	return near + (uint32_t)((int32_t)((wire_psn - near) << 8) >> 8);
}

DAPL_INLINE bool roce_psn_before(uint32_t psn, uint32_t other)
{
	return (int32_t)(psn - other) < 0;
}

/* The time that the code of an RNR NAK stands for. */
uint64_t roce_rnr_delay_ns(unsigned int code);

/* Big-endian fields of up to eight bytes, at any alignment. */

DAPL_INLINE uint64_t roce_get(const uint8_t *bytes, size_t size)
{
	uint64_t value = 0;

#pragma GCC unroll 8
	for (size_t i = 0; i < size; i++)
		value = value << 8 | bytes[i];
	return value;
}

DAPL_INLINE void roce_put(uint8_t *bytes, size_t size, uint64_t value)
{
#pragma GCC unroll 8
	for (size_t i = 0; i < size; i++)
		bytes[i] = (uint8_t)(value >> 8 * (size - 1 - i));
}

#endif
