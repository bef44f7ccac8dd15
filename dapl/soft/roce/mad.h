/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection manager's datagrams (MADs), with the header that rdma_cm puts in a request. */
#ifndef DAPL_SOFT_ROCE_MAD_H
#define DAPL_SOFT_ROCE_MAD_H

#include "dapl/util/address.h"

#define ROCE_MAD_SIZE 256
/* What a REQ leaves to the consumer. Every other message has more room. */
#define ROCE_PRIVATE_DATA 56

enum roce_mad_kind {
	ROCE_REQ = 0x10,
	ROCE_MRA,
	ROCE_REJ,
	ROCE_REP,
	ROCE_RTU,
	ROCE_DREQ,
	ROCE_DREP,
	ROCE_SIDR_REQ,
	ROCE_SIDR_REP,
};

/* The message that a REJ or an MRA answers. */
enum roce_answered { ROCE_ANSWERS_REQ, ROCE_ANSWERS_REP, ROCE_ANSWERS_OTHER };

enum roce_reject_reason {
	ROCE_REJ_NO_RESOURCES = 3,
	ROCE_REJ_TIMEOUT = 4,
	ROCE_REJ_NO_LISTENER = 8,
	ROCE_REJ_BAD_TRANSPORT = 9,
	ROCE_REJ_STALE = 10,
	ROCE_REJ_BAD_GID = 12,
	ROCE_REJ_BAD_MTU = 26,
	ROCE_REJ_CONSUMER = 28,
};

enum roce_sidr_status { ROCE_SIDR_OK, ROCE_SIDR_NO_LISTENER, ROCE_SIDR_REJECTED };

/* Any of the messages, in host order. "Local" and "remote" are as its sender sees them. */
struct roce_mad {
	enum roce_mad_kind kind;
	uint64_t transaction;
	uint32_t local_id, remote_id; /* a SIDR_REP has only the remote one, a request the local */

	/* REQ and SIDR_REQ: the two ends with their ports. SIDR_REP: the destination's port. */
	union dapl_address source, destination;
	/* A decoded request: why no listener of ours could serve it, or 0. */
	enum roce_reject_reason flaw;

	/* REQ and REP, and as far as they have them the others. */
	uint64_t guid;
	uint32_t qpn;  /* the sender's, but in a DREQ the receiver's */
	uint32_t psn;  /* the first that the sender expects to receive */
	uint32_t qkey; /* SIDR_REP */
	uint32_t mtu;  /* bytes */
	uint8_t reads_in, reads_out;
	uint8_t rnr_retries, ack_retries, ack_timeout;
	uint8_t cm_retries, cm_timeout; /* the latter is also an MRA's */
	uint8_t traffic_class;
	bool has_srq;

	/* REJ and MRA. */
	enum roce_answered answers;
	uint16_t reason; /* or a SIDR_REP's status */

	/* No length is sent, so decoding gives the whole field, in place. */
	const void *private_data;
	size_t private_data_size;
};

/* The address itself, or an IPv4 address mapped to IPv6. */
struct in6_addr roce_gid_of(const union dapl_address *address);

/* Private data that does not fit is a bug in the caller. */
void roce_mad_encode(const struct roce_mad *mad, uint8_t bytes[ROCE_MAD_SIZE]);

/* False if it is no message of the connection manager that is known here. */
bool roce_mad_decode(struct roce_mad *mad, const uint8_t *bytes, size_t size);

static inline bool roce_mad_is_request(const struct roce_mad *mad)
{
	return mad->kind == ROCE_REQ || mad->kind == ROCE_SIDR_REQ;
}

/* 16 bits. Linux's IDs count up, but are sent in the host's byte order. */
static inline uint32_t roce_hash_id(uint32_t id)
{
	return (id ^ id >> 16) * 0x9e3779b1U >> 16;
}

/* The refusal of a request, or of a message for a connection that does not exist. */
struct roce_mad roce_mad_refusal(const struct roce_mad *mad, enum roce_reject_reason reason);

const char *roce_reject_text(unsigned int reason);

#endif
