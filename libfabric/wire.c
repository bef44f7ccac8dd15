/* SPDX-License-Identifier: BSD-2-Clause */
/* Encodes and checks names, private data and the bodies of control packets. */
#include "libfabric/wire.h"

#define SMALLEST_WINDOW 2
#define LARGEST_ERRNO 4095
#define KIB 1024
#define FIXED_ANNOUNCEMENT offsetof(struct datfi_announcement, segments)

struct greeting {
	uint8_t version, counts_rma;
	uint16_t window, payload_kib;
	uint16_t own_session, peer_session, credits_taken;
};
static_assert(sizeof(struct greeting) == DATFI_GREETING_SIZE, "a greeting has no padding");

struct hello {
	uint8_t greeting[DATFI_GREETING_SIZE];
	uint8_t secret[DATFI_SECRET_SIZE];
	struct datfi_name caller;
};
static_assert(sizeof(struct hello) == DATFI_HELLO_SIZE, "a hello has no padding");

static size_t announcement_size(uint64_t segment_count)
{
	return FIXED_ANNOUNCEMENT + (size_t)segment_count * sizeof(struct datfi_segment);
}

/* An announcement is all 64-bit numbers, and the same exchange of bytes encodes and decodes them.
 */
static void convert_words(void *to, const void *from, size_t size)
{
	for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, (const char *)from + offset, sizeof(word));
		word = le64toh(word);
		memcpy((char *)to + offset, &word, sizeof(word));
	}
}

size_t datfi_announcement_encode(void *body, const struct datfi_announcement *announcement)
{
	size_t size = announcement_size(announcement->segment_count);

	convert_words(body, announcement, size);
	return size;
}

void datfi_announcement_decode(const struct datfi_packet *packet,
			       struct datfi_announcement *announcement)
{
	convert_words(announcement, packet->body, packet->body_size);
}

static bool parse_announcement(struct datfi_packet *packet)
{
	struct datfi_announcement announcement = { 0 };
	uint64_t left;

	if (packet->body_size < FIXED_ANNOUNCEMENT)
		return false;
	convert_words(&announcement, packet->body, FIXED_ANNOUNCEMENT);
	if (announcement.segment_count > DATFI_IOV_LIMIT || announcement.length > INT64_MAX ||
	    packet->body_size != announcement_size(announcement.segment_count))
		return false;
	datfi_announcement_decode(packet, &announcement);
	left = packet->length = announcement.length;
	for (size_t i = 0; i < announcement.segment_count; i++) {
		const struct datfi_segment *segment = &announcement.segments[i];

		if (segment->key > UINT32_MAX || segment->length > UINT64_MAX - segment->address ||
		    segment->length > left)
			return false;
		left -= segment->length;
	}
	return !left || !announcement.segment_count;
}

static struct datfi_atomic_part convert_part(struct datfi_atomic_part part)
{
	part.address = le64toh(part.address);
	part.key = le32toh(part.key);
	part.length = le32toh(part.length);
	part.offset = le32toh(part.offset);
	return part;
}

void datfi_atomic_part_encode(void *body, struct datfi_atomic_part part)
{
	part = convert_part(part);
	memcpy(body, &part, sizeof(part));
}

struct datfi_atomic_part datfi_atomic_part_decode(const struct datfi_packet *packet)
{
	struct datfi_atomic_part part;

	memcpy(&part, packet->body, sizeof(part));
	return convert_part(part);
}

/* The target checks what depends on the type and the operation. */
static bool parse_atomic(const struct datfi_packet *packet)
{
	struct datfi_atomic_part part;

	if (packet->body_size < sizeof(part))
		return false;
	part = datfi_atomic_part_decode(packet);
	return part.family <= DATFI_COMPARING && part.offset <= part.length &&
	       packet->header.data <= part.length - part.offset;
}

bool datfi_control_parse(struct datfi_packet *packet)
{
	switch (packet->header.type) {
	case DATFI_ANNOUNCE:
		return parse_announcement(packet);
	case DATFI_FINISH:
		return !packet->body_size && packet->header.data <= LARGEST_ERRNO;
	case DATFI_PULL:
		if (packet->body_size != sizeof(packet->length))
			return false;
		convert_words(&packet->length, packet->body, sizeof(packet->length));
		return true;
	case DATFI_DATA:
		return true;
	case DATFI_WRITTEN:
	case DATFI_READ:
		return packet->body_size % sizeof(uint32_t) == 0 &&
		       packet->body_size <= DATFI_IOV_LIMIT * sizeof(uint32_t);
	case DATFI_ATOMIC:
		return parse_atomic(packet);
	case DATFI_RESULT:
		return packet->header.data <= LARGEST_ERRNO;
	case DATFI_CANCEL:
	case DATFI_NOTHING:
	case DATFI_GOODBYE:
	case DATFI_CREDIT:
		return !packet->body_size;
	default:
		return false;
	}
}

bool datfi_name_is_valid(const struct datfi_name *name)
{
	return name->version == DATFI_PROTOCOL_VERSION && name->qualifier &&
	       (name->ip_version == 4 || name->ip_version == 6);
}

void datfi_greeting_encode(uint8_t bytes[DATFI_GREETING_SIZE],
			   const struct datfi_greeting *greeting)
{
	const struct greeting encoded = {
		.version = DATFI_PROTOCOL_VERSION,
		.counts_rma = greeting->counts_rma,
		.window = htole16((uint16_t)greeting->terms.window),
		.payload_kib = htole16((uint16_t)(greeting->terms.payload / KIB)),
		.own_session = htole16(greeting->own_session),
		.peer_session = htole16(greeting->peer_session),
		.credits_taken = htole16(greeting->credits_taken),
	};

	memcpy(bytes, &encoded, sizeof(encoded));
}

bool datfi_greeting_parse(const uint8_t *bytes, size_t size, struct datfi_greeting *greeting)
{
	const struct datfi_terms *terms = &greeting->terms;
	struct greeting encoded;

	if (size < sizeof(encoded))
		return false;
	memcpy(&encoded, bytes, sizeof(encoded));
	*greeting = (struct datfi_greeting){
		.terms = { le16toh(encoded.window), (uint32_t)le16toh(encoded.payload_kib) * KIB },
		.counts_rma = encoded.counts_rma,
		.own_session = le16toh(encoded.own_session),
		.peer_session = le16toh(encoded.peer_session),
		.credits_taken = le16toh(encoded.credits_taken),
	};
	return encoded.version == DATFI_PROTOCOL_VERSION && encoded.counts_rma <= 1 &&
	       greeting->own_session && terms->window >= SMALLEST_WINDOW &&
	       terms->window <= DATFI_LARGEST_WINDOW && terms->payload >= DATFI_INJECT_SIZE &&
	       terms->payload <= DATFI_LARGEST_EAGER &&
	       datfi_credit_cost(terms->window, terms->payload) <= terms->window / 2;
}

void datfi_hello_encode(uint8_t bytes[DATFI_HELLO_SIZE], const struct datfi_hello *hello)
{
	struct hello encoded = { .caller = hello->caller };

	datfi_greeting_encode(encoded.greeting, &hello->greeting);
	memcpy(encoded.secret, hello->secret, sizeof(encoded.secret));
	memcpy(bytes, &encoded, sizeof(encoded));
}

bool datfi_hello_parse(const uint8_t *bytes, size_t size, struct datfi_hello *hello)
{
	struct hello encoded;

	if (size < sizeof(encoded) || !datfi_greeting_parse(bytes, size, &hello->greeting))
		return false;
	memcpy(&encoded, bytes, sizeof(encoded));
	hello->caller = encoded.caller;
	memcpy(hello->secret, encoded.secret, sizeof(hello->secret));
	return datfi_name_is_valid(&hello->caller);
}
