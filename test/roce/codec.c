/* SPDX-License-Identifier: BSD-2-Clause */
/* The ICRC and the headers, against values that were worked out independently. */
#include "dapl/soft/roce/icrc.h"
#include "wire_peer.h"

#include <arpa/inet.h>

TEST_GROUP("codec", "");

#define SOURCE_PORT 0xc123

static uint32_t crc_bit_by_bit(uint32_t crc, const uint8_t *bytes, size_t size)
{
	crc = ~crc;
	for (size_t bit = 0; bit < 8 * size; bit++)
		crc = crc >> 1 ^ ((crc ^ bytes[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
	return ~crc;
}

/* From 10.0.0.1 to 10.0.0.2, with the fields that may change as ones. */
static void seal_for_ipv4(uint8_t *packet, size_t size, uint16_t id, uint16_t flags)
{
	uint8_t headers[36] = { 255,	    255, 255,  255,  255,  255,	 255,	     255, 0x45, 255,
				[16] = 255, 17,	 255,  255,  10,   0,	 0,	     1,	  10,	0,
				0,	    2,	 0xc1, 0x23, 0x12, 0xb7, [34] = 255, 255 };
	uint32_t crc;

	roce_put(headers + 10, 2, 28 + size);
	roce_put(headers + 12, 2, id);
	roce_put(headers + 14, 2, flags);
	roce_put(headers + 32, 2, 8 + size);
	packet[4] = 255;
	crc = crc_bit_by_bit(crc_bit_by_bit(0, headers, sizeof(headers)), packet, size - 4);
	packet[4] = 0;
	roce_put(packet + size - 4, 4, __builtin_bswap32(crc));
}

static struct roce_flow ipv4_flow(void)
{
	const union dapl_address from = { .v4 = { .sin_family = AF_INET,
						  .sin_port = htons(SOURCE_PORT),
						  .sin_addr = { htonl(0x0a000001) } } };
	const union dapl_address to = { .v4 = { .sin_family = AF_INET,
						.sin_addr = { htonl(0x0a000002) } } };
	struct roce_flow flow;

	roce_flow_init(&flow, &from, &to);
	return flow;
}

TEST(the_icrc_covers_the_id_of_each_segment)
{
	struct roce_flow flow = ipv4_flow();
	uint8_t ours[ROCE_MAX_PACKET], expected[ROCE_MAX_PACKET];

	for (unsigned int position = 0; position < ROCE_MAX_BATCH_PACKETS; position++) {
		uint32_t size = ROCE_MAX_PACKET - 64 * position;

		pattern_fill(ours, size, position);
		ours[4] = 0;
		memcpy(expected, ours, size);
		roce_icrc_seal(&flow, ours, size, position);
		seal_for_ipv4(expected, size, (uint16_t)position, 0x4000);
		expect(!memcmp(ours, expected, size));
	}
}

TEST(any_ipv4_id_is_accepted_but_no_other_flags)
{
	struct roce_flow flow = ipv4_flow();
	uint8_t packet[ROCE_MAX_PACKET];

	for (uint32_t size = 16; size <= ROCE_MAX_PACKET; size += 4) {
		pattern_fill(packet, size, size);
		seal_for_ipv4(packet, size, (uint16_t)(size * 7919), 0x4000);
		expect(roce_icrc_check(&flow, packet, size, size % 3));
		seal_for_ipv4(packet, size, 0, 0x2000);
		expect(!roce_icrc_check(&flow, packet, size, 0));
	}
}

TEST(every_flipped_bit_is_noticed_but_those_of_congestion)
{
	struct roce_flow flow = ipv4_flow();
	uint8_t packet[ROCE_BTH_SIZE + 1024 + ROCE_ICRC_SIZE];

	pattern_fill(packet, sizeof(packet), 0);
	seal_for_ipv4(packet, sizeof(packet), 0x718c, 0x4000);
	for (size_t bit = 0; bit < 8 * sizeof(packet); bit++) {
		packet[bit / 8] ^= 1 << bit % 8;
		expect_equal(roce_icrc_check(&flow, packet, sizeof(packet), 0), bit / 8 == 4);
		packet[bit / 8] ^= 1 << bit % 8;
	}
}

TEST(malformed_packets_are_not_decoded)
{
	static const struct {
		uint8_t opcode, second_byte, pkey;
		size_t size;
		bool good;
	} cases[] = {
		{ ROCE_SEND_ONLY, 0, 0xff, 16, true },
		{ ROCE_SEND_ONLY, 0, 0xff, 12, false },
		{ ROCE_SEND_ONLY, 0, 0xff, 18, false },
		{ ROCE_SEND_ONLY, 0x10, 0xff, 16, false }, /* padding, and no payload */
		{ ROCE_SEND_ONLY, 0x01, 0xff, 16, false }, /* another version */
		{ ROCE_SEND_ONLY, 0, 0x01, 16, false },
		{ ROCE_SEND_ONLY, 0, 0xff, 16 + 4096, true },
		{ ROCE_SEND_ONLY, 0, 0xff, 16 + 4100, false },
		{ ROCE_WRITE_ONLY, 0, 0xff, 28, false },
		{ ROCE_READ_REQUEST, 0, 0xff, 32, true },
		{ ROCE_READ_REQUEST, 0, 0xff, 36, false },
		{ 0x15, 0, 0xff, 16, false },
	};

	for (int i = 0; i < COUNT_OF(cases); i++) {
		uint8_t bytes[ROCE_MAX_PACKET] = { cases[i].opcode, cases[i].second_byte, 0xff,
						   cases[i].pkey };
		struct roce_packet packet;

		expect_equal(roce_packet_decode(&packet, bytes, cases[i].size), cases[i].good);
	}
}

TEST(rnr_codes_stand_for_the_standard_times)
{
	static const uint64_t microseconds[][2] = { { 0, 655360 },  { 1, 10 },	   { 2, 20 },
						    { 3, 30 },	    { 5, 60 },	   { 12, 640 },
						    { 28, 163840 }, { 31, 491520 } };

	for (int i = 0; i < COUNT_OF(microseconds); i++)
		expect_equal(roce_rnr_delay_ns(microseconds[i][0]), 1000 * microseconds[i][1]);
}
