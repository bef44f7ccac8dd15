/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What two providers send each other: endpoint names, the private data of a connection, and
 * packets. Numbers are little-endian. Whatever arrives is checked here before it is used.
 */
#ifndef DATFI_WIRE_H
#define DATFI_WIRE_H

#include <assert.h>
#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define DATFI_PROTOCOL_VERSION 2
#define DATFI_SECRET_SIZE 12
#define DATFI_IOV_LIMIT 4
/* Every endpoint takes a message of this size in one packet. */
#define DATFI_INJECT_SIZE 4096
#define DATFI_LARGEST_EAGER (256 << 10)
#define DATFI_LARGEST_WINDOW 256

/* An endpoint's name, as fi_getname gives it. */
struct datfi_name {
	uint8_t version;
	uint8_t ip_version; /* 4 or 6 */
	uint16_t qualifier;
	uint8_t address[16];
	uint8_t secret[DATFI_SECRET_SIZE];
};
static_assert(sizeof(struct datfi_name) == 32, "a name has no padding");

/* What one side of a connection can receive. */
struct datfi_terms {
	uint32_t window;  /* in credits */
	uint32_t payload; /* the most bytes after a packet's header */
};

/*
 * What each side says of itself when they connect. A session is the stream of packets between two
 * endpoints, and outlasts a connection that breaks. Each side gives it a number other than 0, and
 * takes a new number when it has given the session up.
 */
struct datfi_greeting {
	struct datfi_terms terms;
	bool counts_rma; /* it wants DATFI_WRITTEN or DATFI_READ for every access */
	uint16_t own_session;
	uint16_t peer_session;	/* the other side's number as it last heard it, or 0 */
	uint16_t credits_taken; /* in that session, modulo 65536; later packets are sent again */
};

/* The private data of a connection request. That of an acceptance is only a greeting. */
struct datfi_hello {
	struct datfi_greeting greeting;
	uint8_t secret[DATFI_SECRET_SIZE]; /* of the endpoint that is called */
	struct datfi_name caller;
};

/* InfiniBand carries no more than 56 bytes with a request. */
#define DATFI_HELLO_SIZE 56
#define DATFI_GREETING_SIZE 12

/* The one byte of private data in a rejection. */
enum datfi_refusal {
	DATFI_UNKNOWN_ENDPOINT = 1,
	DATFI_TRY_AGAIN, /* the endpoint is not yet enabled, or has a connection to the caller */
	DATFI_OUT_OF_MEMORY,
	DATFI_OUT_OF_DESCRIPTORS,
};

enum datfi_packet_type {
	DATFI_EAGER = 1, /* a whole message */
	DATFI_ANNOUNCE,	 /* a message that stays with its sender: see struct datfi_announcement */
	DATFI_FINISH,	 /* ends the announced send with the id in tag; data is 0 or an errno */
	DATFI_PULL,	 /* asks for that message as DATFI_DATA, up to the length in the body */
	DATFI_DATA,	 /* the next bytes of the oldest pulled message, whose id is in tag */
	DATFI_CANCEL,	 /* withdraws that announcement, if it has no receive yet */
	DATFI_WRITTEN,	 /* follows an RDMA write of tag bytes; the body has its keys */
	DATFI_READ,	 /* likewise for an RDMA read, once that has completed */
	DATFI_ATOMIC,	 /* a part of an atomic operation: see struct datfi_atomic_part */
	DATFI_RESULT,	 /* answers the oldest part with what it fetched, or an errno in data */
	DATFI_NOTHING,	 /* only carries its header's flags and credits */
	DATFI_GOODBYE,	 /* the endpoint is being closed */
	DATFI_CREDIT,	 /* likewise, but it alone costs no credit and is never sent again */
};

enum datfi_packet_flags {
	DATFI_TAGGED = 1,
	DATFI_HAS_DATA = 2,
	DATFI_CONFIRM = 4,   /* return the credit for this packet at once */
	DATFI_CONGESTED = 8, /* the packet's sender has no room for unexpected eager messages */
	DATFI_ALL_PACKET_FLAGS = 15
};

struct datfi_header {
	uint8_t type;
	uint8_t flags;
	uint16_t credits; /* given back to the receiver of this packet */
	uint32_t data;
	uint64_t tag;
};
static_assert(sizeof(struct datfi_header) == 16, "a header has no padding");

/* A range of the peer's registered memory. */
struct datfi_segment {
	uint64_t address, length, key;
};

/*
 * The body of DATFI_ANNOUNCE. Only the segments in use are sent. They hold the whole message; with
 * none, the receiver has to pull it.
 */
struct datfi_announcement {
	uint64_t id, length, segment_count;
	struct datfi_segment segments[DATFI_IOV_LIMIT];
};

/* The calls of fi_atomic(3) that only write, that fetch too, and that compare too. */
enum datfi_atomic_family { DATFI_WRITING, DATFI_FETCHING, DATFI_COMPARING };

/*
 * The start of the body of DATFI_ATOMIC. The part's operands follow, unless it only reads, and then
 * its values to compare. Those are in the byte order of the hosts. The header's data is their size.
 */
struct datfi_atomic_part {
	uint64_t address; /* of the whole operation */
	uint32_t key;
	uint32_t length, offset; /* in bytes: of the whole operation, and of this part within it */
	uint8_t datatype, op, family, unused;
};
static_assert(sizeof(struct datfi_atomic_part) == 24, "a part has no padding");

/* A packet that has passed the checks. */
struct datfi_packet {
	struct datfi_header header; /* in host order */
	const char *body;
	size_t body_size;
	uint64_t length; /* of the message that it carries or announces, or that it pulls */
};

/* Credits count packets in a small window, and roughly bytes in a large one. */
#define DATFI_LARGE_WINDOW 64

static inline uint32_t datfi_credit_cost(uint32_t window, size_t body_size)
{
	return window < DATFI_LARGE_WINDOW ? 1 : 1 + (uint32_t)(body_size / 4096);
}

static inline void datfi_header_encode(void *bytes, struct datfi_header header)
{
	header.credits = htole16(header.credits);
	header.data = htole32(header.data);
	header.tag = htole64(header.tag);
	memcpy(bytes, &header, sizeof(header));
}

static inline struct datfi_header datfi_header_decode(const void *bytes)
{
	struct datfi_header header;

	memcpy(&header, bytes, sizeof(header));
	header.credits = le16toh(header.credits);
	header.data = le32toh(header.data);
	header.tag = le64toh(header.tag);
	return header;
}

/* Checks the body of any packet but DATFI_EAGER, and sets its length. */
bool datfi_control_parse(struct datfi_packet *packet);

static inline bool datfi_packet_parse(const char *bytes, size_t size, struct datfi_packet *packet)
{
	if (size < sizeof(packet->header))
		return false;
	packet->header = datfi_header_decode(bytes);
	packet->body = bytes + sizeof(packet->header);
	packet->body_size = size - sizeof(packet->header);
	packet->length = packet->body_size;
	if (packet->header.flags & ~DATFI_ALL_PACKET_FLAGS)
		return false;
	return packet->header.type == DATFI_EAGER || datfi_control_parse(packet);
}

/* Returns the size of the body. Decoding is for a packet that has been parsed. */
size_t datfi_announcement_encode(void *body, const struct datfi_announcement *announcement);
void datfi_announcement_decode(const struct datfi_packet *packet,
			       struct datfi_announcement *announcement);
void datfi_atomic_part_encode(void *body, struct datfi_atomic_part part);
struct datfi_atomic_part datfi_atomic_part_decode(const struct datfi_packet *packet);

bool datfi_name_is_valid(const struct datfi_name *name);

/* A device may pad private data, so the parsers accept more bytes than were encoded. */
void datfi_hello_encode(uint8_t bytes[DATFI_HELLO_SIZE], const struct datfi_hello *hello);
bool datfi_hello_parse(const uint8_t *bytes, size_t size, struct datfi_hello *hello);
void datfi_greeting_encode(uint8_t bytes[DATFI_GREETING_SIZE],
			   const struct datfi_greeting *greeting);
bool datfi_greeting_parse(const uint8_t *bytes, size_t size, struct datfi_greeting *greeting);

#endif
