/* SPDX-License-Identifier: BSD-2-Clause */
/* Encodes and decodes the connection manager's messages. Offsets count from the header's end. */
#include "dapl/soft/roce/mad.h"

#include <string.h>

#include "dapl/common/transport.h"
#include "dapl/soft/roce/packet.h"

#define HEADER_SIZE 24
#define BODY_SIZE (ROCE_MAD_SIZE - HEADER_SIZE)
/* Base version 1, class 7 (communication management), class version 2, method 3 (send). */
#define CM_SEND 0x01070203
#define TRANSACTION_OFFSET 8
#define ATTRIBUTE_OFFSET 16

/* A service ID is one of rdma_cm's port spaces, and a port. */
#define TCP_PORT_SPACE 0x0106
#define UDP_PORT_SPACE 0x0111
#define CMA_HEADER_SIZE 36
#define DEFAULT_PKEY 0xffff
#define PERMISSIVE_LIDS 0xffffffff
#define HOP_LIMIT 64
#define MTU_CODE_UNIT 128U
#define GUID_SIZE 8

/*
 * SIDR tells only the requester of the other's QP, and sends no length. So, as in the verbs
 * provider, its private data starts with a header: a magic number, the length and a QPN.
 */
#define SIDR_MAGIC 0x5544
#define SIDR_HEADER_SIZE 8
#define SIDR_PRIVATE_DATA (ROCE_PRIVATE_DATA + DAPL_REJECT_HEADER_SIZE)

/* A number in a message: its member of struct roce_mad, and the bits that it takes up. */
struct field {
	uint8_t member, offset, size, shift, bits;
};

#define FIELD(name, ...)                                     \
	{                                                    \
		offsetof(struct roce_mad, name), __VA_ARGS__ \
	}
#define BITS(name, offset, shift, bits) FIELD(name, offset, 1, shift, bits)
#define BYTES(name, offset, size) FIELD(name, offset, size, 0, 8 * (size))
#define BOTH_IDS BYTES(local_id, 0, 4), BYTES(remote_id, 4, 4)

static const struct format {
	uint8_t private_data_offset;
	struct field fields[15];
} formats[] = {
	[ROCE_REQ] = { 140 + CMA_HEADER_SIZE,
		       { BYTES(local_id, 0, 4), BYTES(guid, 16, 8), BYTES(qpn, 32, 3),
			 BYTES(reads_in, 35, 1), BYTES(reads_out, 39, 1),
			 BITS(cm_timeout, 47, 3, 5), BITS(cm_timeout, 43, 3, 5), BYTES(psn, 44, 3),
			 BITS(ack_retries, 47, 0, 3), BITS(rnr_retries, 50, 0, 3),
			 BITS(cm_retries, 51, 4, 4), BITS(has_srq, 51, 3, 1),
			 BYTES(traffic_class, 92, 1), BITS(ack_timeout, 95, 3, 5) } },
	[ROCE_MRA] = { 10, { BOTH_IDS, BITS(answers, 8, 6, 2), BITS(cm_timeout, 9, 3, 5) } },
	[ROCE_REJ] = { 84,
		       { BOTH_IDS, BITS(answers, 8, 6, 2), BYTES(reason, 10, 2),
			 BYTES(guid, 12, 8) } },
	[ROCE_REP] = { 36,
		       { BOTH_IDS, BYTES(qpn, 12, 3), BYTES(psn, 20, 3), BYTES(reads_in, 24, 1),
			 BYTES(reads_out, 25, 1), BITS(ack_timeout, 26, 3, 5),
			 BITS(rnr_retries, 27, 5, 3), BITS(has_srq, 27, 4, 1),
			 BYTES(guid, 28, 8) } },
	[ROCE_RTU] = { 8, { BOTH_IDS } },
	[ROCE_DREQ] = { 17,
			{ BOTH_IDS, BYTES(qpn, 8, 3), BYTES(psn, 12, 3), BYTES(refusal, 15, 1),
			  BYTES(broken, 16, 1) } },
	[ROCE_DREP] = { 8, { BOTH_IDS } },
	[ROCE_SIDR_REQ] = { 16 + CMA_HEADER_SIZE, { BYTES(local_id, 0, 4), BYTES(qpn, 57, 3) } },
	[ROCE_SIDR_REP] = { 96,
			    { BYTES(remote_id, 0, 4), BYTES(reason, 4, 1), BYTES(qpn, 8, 3),
			      BYTES(qkey, 20, 4), BYTES(qpn, 101, 3) } },
};

static uint64_t mask_of(const struct field *field)
{
	return UINT64_MAX >> (64 - field->bits);
}

static void encode_field(const struct field *field, const struct roce_mad *mad, uint8_t *body)
{
	uint64_t value = *(const uint64_t *)((const char *)mad + field->member) & mask_of(field);
	uint8_t *at = body + field->offset;

	roce_put(at, field->size, roce_get(at, field->size) | value << field->shift);
}

static void decode_field(const struct field *field, struct roce_mad *mad, const uint8_t *body)
{
	*(uint64_t *)((char *)mad + field->member) =
		roce_get(body + field->offset, field->size) >> field->shift & mask_of(field);
}

/* An IPv4 address takes the last four of the sixteen bytes. */
static void decode_address(union dapl_address *address, bool ipv4, const uint8_t *bytes,
			   uint64_t port)
{
	address->any.sa_family = ipv4 ? AF_INET : AF_INET6;
	if (ipv4)
		memcpy(&address->v4.sin_addr, bytes + 12, 4);
	else
		memcpy(&address->v6.sin6_addr, bytes, 16);
	dapl_address_set_port(address, (uint16_t)port);
}

static uint64_t port_space_of(const struct roce_mad *mad)
{
	return mad->kind == ROCE_REQ ? TCP_PORT_SPACE : UDP_PORT_SPACE;
}

static void encode_service_id(uint8_t *bytes, const struct roce_mad *mad)
{
	roce_put(bytes, 8, port_space_of(mad) << 16 | dapl_address_port(&mad->destination));
}

static void encode_request(const struct roce_mad *mad, uint8_t *body)
{
	uint8_t *cma = body + formats[mad->kind].private_data_offset - CMA_HEADER_SIZE;
	const struct in6_addr gids[] = { dapl_address_as_v6(&mad->source),
					 dapl_address_as_v6(&mad->destination) };

	encode_service_id(body + 8, mad);
	cma[1] = mad->source.any.sa_family == AF_INET ? 0x40 : 0x60;
	roce_put(cma + 2, 2, dapl_address_port(&mad->source));
	memcpy(cma + 4, gids, sizeof(gids));
	/* Here an IPv4 address follows zeros, without the 0xffff that maps it to a GID. */
	if (mad->source.any.sa_family == AF_INET)
		cma[14] = cma[15] = cma[30] = cma[31] = 0;
	roce_put(body + (mad->kind == ROCE_REQ ? 48 : 4), 2, DEFAULT_PKEY);
	if (mad->kind != ROCE_REQ)
		return;
	body[50] |= (uint8_t)(__builtin_ctz(mad->mtu / MTU_CODE_UNIT) << 4);
	roce_put(body + 52, 4, PERMISSIVE_LIDS);
	memcpy(body + 56, gids, sizeof(gids));
	/* The packet rate stays 0, for the port's own. An adapter would slow down to any other. */
	body[93] = HOP_LIMIT;
}

static void decode_request(struct roce_mad *mad, const uint8_t *body)
{
	const uint8_t *cma = body + formats[mad->kind].private_data_offset - CMA_HEADER_SIZE;
	uint64_t service_id = roce_get(body + 8, 8);
	unsigned int ip_version = cma[1] >> 4;

	decode_address(&mad->source, ip_version == 4, cma + 4, roce_get(cma + 2, 2));
	decode_address(&mad->destination, ip_version == 4, cma + 20, service_id);
	if (mad->kind == ROCE_REQ) {
		mad->mtu = MTU_CODE_UNIT << (body[50] >> 4);
		if (mad->mtu < ROCE_MIN_MTU || mad->mtu > ROCE_MAX_MTU)
			mad->flaw = ROCE_REJ_BAD_MTU;
		/* Any transport service type but 0, which is RC. */
		if (body[43] >> 1 & 3)
			mad->flaw = ROCE_REJ_BAD_TRANSPORT;
	}
	if (service_id >> 16 != port_space_of(mad) || cma[0] ||
	    (ip_version != 4 && ip_version != 6))
		mad->flaw = ROCE_REJ_NO_LISTENER;
}

static bool is_sidr(const struct roce_mad *mad)
{
	return mad->kind == ROCE_SIDR_REQ || mad->kind == ROCE_SIDR_REP;
}

static void decode_sidr_header(struct roce_mad *mad, const uint8_t *header)
{
	size_t size = roce_get(header + 2, 2);
	bool is_valid = roce_get(header, 2) == SIDR_MAGIC && size <= SIDR_PRIVATE_DATA;

	mad->flaw = is_valid ? 0 : ROCE_REJ_CONSUMER;
	mad->private_data = header + SIDR_HEADER_SIZE;
	mad->private_data_size = is_valid ? size : 0;
}

void roce_mad_encode(const struct roce_mad *mad, uint8_t bytes[ROCE_MAD_SIZE])
{
	const struct format *format = &formats[mad->kind];
	uint8_t *body = bytes + HEADER_SIZE, *private_data = body + format->private_data_offset;

	memset(bytes, 0, ROCE_MAD_SIZE);
	roce_put(bytes, 4, CM_SEND);
	roce_put(bytes + TRANSACTION_OFFSET, 8, mad->transaction);
	roce_put(bytes + ATTRIBUTE_OFFSET, 2, mad->kind);
	for (const struct field *field = format->fields; field->size; field++)
		encode_field(field, mad, body);
	if (roce_mad_is_request(mad))
		encode_request(mad, body);
	else if (mad->kind == ROCE_SIDR_REP)
		encode_service_id(body + 12, mad);
	else if (mad->kind == ROCE_REJ && mad->reason == ROCE_REJ_TIMEOUT)
		body[9] = GUID_SIZE << 1;
	if (is_sidr(mad)) {
		roce_put(private_data, 4, SIDR_MAGIC << 16 | mad->private_data_size);
		private_data += SIDR_HEADER_SIZE;
	}
	assert(private_data + mad->private_data_size <= bytes + ROCE_MAD_SIZE);
	if (mad->private_data_size)
		memcpy(private_data, mad->private_data, mad->private_data_size);
}

bool roce_mad_decode(struct roce_mad *mad, const uint8_t *bytes, size_t size)
{
	const uint8_t *body = bytes + HEADER_SIZE;
	const struct format *format;
	uint64_t kind;

	if (size != ROCE_MAD_SIZE || roce_get(bytes, 4) != CM_SEND)
		return false;
	kind = roce_get(bytes + ATTRIBUTE_OFFSET, 2);
	if (kind < ROCE_REQ || kind > ROCE_SIDR_REP)
		return false;
	format = &formats[kind];
	*mad = (struct roce_mad){
		.kind = (enum roce_mad_kind)kind,
		.transaction = roce_get(bytes + TRANSACTION_OFFSET, 8),
		.private_data = body + format->private_data_offset,
		.private_data_size = (size_t)BODY_SIZE - format->private_data_offset,
	};
	for (const struct field *field = format->fields; field->size; field++)
		decode_field(field, mad, body);
	if (is_sidr(mad))
		decode_sidr_header(mad, mad->private_data);
	if (roce_mad_is_request(mad))
		decode_request(mad, body);
	return true;
}

struct roce_mad roce_mad_refusal(const struct roce_mad *mad, enum roce_reject_reason reason)
{
	struct roce_mad refusal = { .kind = ROCE_REJ,
				    .transaction = mad->transaction,
				    .local_id = mad->remote_id,
				    .remote_id = mad->local_id,
				    .destination = mad->destination,
				    .answers = ROCE_ANSWERS_OTHER,
				    .reason = reason };

	if (mad->kind == ROCE_REQ) {
		refusal.answers = ROCE_ANSWERS_REQ;
	} else if (mad->kind == ROCE_REP) {
		refusal.answers = ROCE_ANSWERS_REP;
	} else if (mad->kind == ROCE_SIDR_REQ) {
		refusal.kind = ROCE_SIDR_REP;
		refusal.reason =
			reason == ROCE_REJ_NO_LISTENER ? ROCE_SIDR_NO_LISTENER : ROCE_SIDR_REJECTED;
	}
	return refusal;
}

const char *roce_reject_text(unsigned int reason)
{
	static const char *const texts[] = {
		[ROCE_REJ_NO_RESOURCES] = "memory or descriptors have run out",
		[ROCE_REJ_TIMEOUT] = "the requester has given up",
		[ROCE_REJ_NO_LISTENER] = "nothing listens there",
		[ROCE_REJ_BAD_TRANSPORT] = "the transport asked for is not RC",
		[ROCE_REJ_STALE] = "the other end no longer has it",
		[ROCE_REJ_BAD_GID] =
			"the addresses in the request are not those of its packet, as after NAT",
		[ROCE_REJ_BAD_MTU] = "the request's MTU is larger than the route's",
		[ROCE_REJ_CONSUMER] = "the application declined, or the private data is not valid",
	};

	return reason < ARRAY_SIZE(texts) && texts[reason] ? texts[reason]
							   : "the reason is not known here";
}
