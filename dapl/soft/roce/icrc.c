/* SPDX-License-Identifier: BSD-2-Clause */
/* Computes and checks the invariant CRC. */
#include "dapl/soft/roce/icrc.h"

#include <endian.h>
#include <pthread.h>
#include <string.h>

#include "dapl/soft/core/crc.h"
#include "dapl/soft/roce/packet.h"

/* CRC-32's polynomial, bit-reversed: the top bit of a value is its coefficient of x^0. */
#define POLYNOMIAL 0xedb88320U
#define ONE 0x80000000U

/* Eight bytes of ones stand for InfiniBand's local route header. */
#define IP_START 8
#define IPV4_SIZE 20
#define IPV6_SIZE 40
#define UDP_SIZE 8
#define IPV4_ID_OFFSET 4
#define IPV4_DONT_FRAGMENT 0x4000
#define BYTES_FROM_ID (IPV4_SIZE - IPV4_ID_OFFSET + UDP_SIZE)
/* This byte of the BTH holds FECN and BECN, which switches may change. */
#define BTH_VARIANT_BYTE 4

/* Written once, before the first flow exists. */
static struct {
	pthread_once_t once;
	/* How each ID changes the CRC of the headers. */
	uint32_t id_effect[ROCE_MAX_BATCH_PACKETS];
	/* x^(-32 n), which undoes the CRC's passage over n words. */
	uint32_t rewind[(BYTES_FROM_ID + ROCE_MAX_PACKET) / 4];
} tables = { .once = PTHREAD_ONCE_INIT };

static uint32_t times_x(uint32_t value)
{
	return value >> 1 ^ (-(value & 1) & POLYNOMIAL);
}

static uint32_t over_x(uint32_t value)
{
	return value & ONE ? (value ^ POLYNOMIAL) << 1 | 1 : value << 1;
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1, b = times_x(b))
		product ^= -(a >> 31) & b;
	return product;
}

static void fill_tables(void)
{
	uint8_t headers[BYTES_FROM_ID] = { 0 };
	uint32_t without_id = soft_crc32(0, headers, sizeof(headers)), factor = ONE;

	for (size_t id = 0; id < ARRAY_SIZE(tables.id_effect); id++) {
		roce_put(headers, 2, id);
		tables.id_effect[id] = soft_crc32(0, headers, sizeof(headers)) ^ without_id;
	}
	for (size_t words = 0; words < ARRAY_SIZE(tables.rewind); words++) {
		tables.rewind[words] = factor;
		for (int bit = 0; bit < 32; bit++)
			factor = over_x(factor);
	}
}

static uint8_t *udp_header(struct roce_flow *flow)
{
	return flow->headers + IP_START + (flow->ipv4 ? IPV4_SIZE : IPV6_SIZE);
}

void roce_flow_init(struct roce_flow *flow, const union dapl_address *source,
		    const union dapl_address *destination)
{
	uint8_t *ip = flow->headers + IP_START;

	pthread_once(&tables.once, fill_tables);
	*flow = (struct roce_flow){ .ipv4 = source->any.sa_family == AF_INET };
	memset(flow->headers, 0xff, sizeof(flow->headers));
	if (flow->ipv4) {
		ip[0] = 0x45;
		roce_put(ip + IPV4_ID_OFFSET, 4, IPV4_DONT_FRAGMENT);
		ip[9] = IPPROTO_UDP;
		memcpy(ip + 12, &source->v4.sin_addr, 4);
		memcpy(ip + 16, &destination->v4.sin_addr, 4);
	} else {
		ip[0] = 0x6f;
		ip[6] = IPPROTO_UDP;
		memcpy(ip + 8, &source->v6.sin6_addr, 16);
		memcpy(ip + 24, &destination->v6.sin6_addr, 16);
	}
	roce_put(udp_header(flow), 2, dapl_address_port(source));
	roce_put(udp_header(flow) + 2, 2, ROCE_UDP_PORT);
}

static DAPL_NOINLINE void compute_header_crc(struct roce_flow *flow, uint32_t size)
{
	uint8_t *ip = flow->headers + IP_START, *udp = udp_header(flow);

	if (flow->ipv4)
		roce_put(ip + 2, 2, IPV4_SIZE + UDP_SIZE + size);
	else
		roce_put(ip + 4, 2, UDP_SIZE + size);
	roce_put(udp + 4, 2, UDP_SIZE + size);
	flow->recent[1] = flow->recent[0];
	flow->recent[0].size = size;
	flow->recent[0].crc =
		soft_crc32(0, flow->headers, (size_t)(udp + UDP_SIZE - flow->headers));
}

DAPL_INLINE uint32_t compute(struct roce_flow *flow, uint8_t *packet, uint32_t size,
			     unsigned int position)
{
	bool older = flow->recent[1].size == size;
	uint32_t crc;

	if (!older && flow->recent[0].size != size)
		compute_header_crc(flow, size);
	crc = flow->recent[older].crc;
	if (flow->ipv4)
		crc ^= tables.id_effect[position % ROCE_MAX_BATCH_PACKETS];
	packet[BTH_VARIANT_BYTE] = 0xff;
	return soft_crc32(crc, packet, size - ROCE_ICRC_SIZE);
}

void roce_icrc_seal(struct roce_flow *flow, uint8_t *packet, uint32_t size, unsigned int position)
{
	uint8_t congestion_bits = packet[BTH_VARIANT_BYTE];
	uint32_t icrc = htole32(compute(flow, packet, size, position));

	packet[BTH_VARIANT_BYTE] = congestion_bits;
	memcpy(packet + size - ROCE_ICRC_SIZE, &icrc, sizeof(icrc));
}

bool roce_icrc_check(struct roce_flow *flow, uint8_t *packet, uint32_t size, unsigned int position)
{
	uint32_t difference;

	memcpy(&difference, packet + size - ROCE_ICRC_SIZE, sizeof(difference));
	difference = le32toh(difference) ^ compute(flow, packet, size, position);
	if (likely(!difference) || !flow->ipv4)
		return !difference;
	/*
	 * A CRC is linear, so rewinding the difference gives the change to the word of ID and flags
	 * that would explain it. The flags are the high half, and must be as assumed.
	 */
	return !(multiply(difference, tables.rewind[(BYTES_FROM_ID + size - ROCE_ICRC_SIZE) / 4]) >>
		 16);
}
