/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fuzzes the parsers of the libfabric provider: each input is tried as each thing that a peer
 * sends.
 */
#include "libfabric/wire.h"
#include "test/fuzz/fuzz.h"

/* A receiver walks the segments until it has the whole length, so they must add up to it. */
static void check_announcement(const struct datfi_packet *packet)
{
	struct datfi_announcement announcement = { 0 }, again;
	uint64_t length = 0, end;

	datfi_announcement_decode(packet, &announcement);
	must(announcement.segment_count <= DATFI_IOV_LIMIT);
	for (size_t i = 0; i < announcement.segment_count; i++) {
		const struct datfi_segment *segment = &announcement.segments[i];

		must(!__builtin_add_overflow(length, segment->length, &length));
		must(!__builtin_add_overflow(segment->address, segment->length, &end));
		must(segment->key <= UINT32_MAX);
	}
	must(length == packet->length || !announcement.segment_count);
	must(packet->length <= INT64_MAX);
	must(datfi_announcement_encode(&again, &announcement) == packet->body_size);
	must(!memcmp(&again, packet->body, packet->body_size));
}

/* The target checks the bounds of the whole operation, so the part must lie within that. */
static void check_atomic(const struct datfi_packet *packet)
{
	struct datfi_atomic_part part = datfi_atomic_part_decode(packet), again;

	must((uint64_t)part.offset + packet->header.data <= part.length);
	datfi_atomic_part_encode(&again, part);
	must(!memcmp(&again, packet->body, sizeof(again)));
}

static void try_packet(const uint8_t *data, size_t size)
{
	uint8_t again[sizeof(struct datfi_header)];
	struct datfi_packet packet;

	if (!datfi_packet_parse((const char *)data, size, &packet))
		return;
	datfi_header_encode(again, packet.header);
	must(!memcmp(again, data, sizeof(again)));
	must(packet.body + packet.body_size == (const char *)data + size);
	must(packet.header.type >= DATFI_EAGER && packet.header.type <= DATFI_CREDIT);
	if (packet.header.type == DATFI_ANNOUNCE)
		check_announcement(&packet);
	else if (packet.header.type == DATFI_ATOMIC)
		check_atomic(&packet);
	else if (packet.header.type != DATFI_PULL)
		must(packet.length == packet.body_size);
}

/* Half a window may be unreturned for ever, and the other half has to pay for any packet. */
static void check_terms(struct datfi_terms terms)
{
	must(terms.payload >= DATFI_INJECT_SIZE);
	must(datfi_credit_cost(terms.window, terms.payload) <= terms.window / 2);
}

static void try_private_data(const uint8_t *data, size_t size)
{
	uint8_t again[DATFI_HELLO_SIZE];
	struct datfi_greeting greeting;
	struct datfi_hello hello;

	if (datfi_greeting_parse(data, size, &greeting))
		check_terms(greeting.terms);
	if (!datfi_hello_parse(data, size, &hello))
		return;
	check_terms(hello.greeting.terms);
	must(hello.greeting.own_session && datfi_name_is_valid(&hello.caller));
	datfi_hello_encode(again, &hello);
	must(size >= sizeof(again) && !memcmp(again, data, sizeof(again)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	try_packet(data, size);
	try_private_data(data, size);
	return 0;
}
