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

/*
 * Any of the messages, in host order. "Local" and "remote" are as its sender sees them. The numbers
 * all have one type, so that a table can say where each lies in a message.
 */
struct roce_mad {
	uint64_t transaction;
	uint64_t local_id, remote_id; /* a SIDR_REP has only the remote one, a request the local */

	/* REQ and REP, and as far as they have them the others. */
	uint64_t guid;
	uint64_t qpn;  /* the sender's, but in a DREQ the receiver's */
	uint64_t psn;  /* the next that the sender expects to receive */
	uint64_t qkey; /* SIDR_REP */
	uint64_t reads_in, reads_out;
	uint64_t rnr_retries, ack_retries, ack_timeout;
	uint64_t cm_retries, cm_timeout; /* the latter is also an MRA's */
	uint64_t traffic_class, has_srq;

	/* REJ and MRA. */
	uint64_t answers; /* enum roce_answered */
	uint64_t reason;  /* or a SIDR_REP's status */

	/* A DREQ of this library has psn too, and says why the connection ends. */
	uint64_t refusal, broken;

	enum roce_mad_kind kind;
	uint32_t mtu; /* bytes */
	/* REQ and SIDR_REQ: the two ends with their ports. SIDR_REP: the destination's port. */
	union dapl_address source, destination;
	/* After decoding: why the message cannot lead to a connection here, or 0. */
	enum roce_reject_reason flaw;

	/* Decoding leaves it in place. Only SIDR sends a length; the others give the whole field.
	 */
	const void *private_data;
	size_t private_data_size;
};

/* As one IA of a port passes it to another. */
struct roce_forwarded_mad {
	union dapl_address sender;
	uint8_t bytes[ROCE_MAD_SIZE];
};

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
