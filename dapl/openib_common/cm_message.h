/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The message of the socket CM and the UD CM, as DAPL 2.1 lays it out. All numbers are big endian.
 *
 * The active side sends a request. The passive side answers with a reply or a reject, and the
 * active side confirms a reply with "ready to use" (RTU).
 */
#ifndef DAPL_OPENIB_COMMON_CM_MESSAGE_H
#define DAPL_OPENIB_COMMON_CM_MESSAGE_H

#include <infiniband/verbs.h>

#include "dapl/util/address.h"

/* Version 9 added the MTU. Before version 8 the header had another size. */
#define CM_VERSION 9
#define CM_OLDEST_VERSION 8
#define CM_PRIVATE_DATA 68
#define CM_FIRST_PSN 1
#define CM_DATAGRAM_QKEY 0x78654321

enum cm_op {
	CM_REQUEST = 1,
	CM_REPLY,
	CM_CONSUMER_REJECT,
	CM_SYSTEM_REJECT,
	CM_READY,
	CM_DISCONNECT_REQUEST, /* these two are the UD CM's */
	CM_DISCONNECT_REPLY,
};

struct cm_preamble {
	__be16 version, op;
};

/* In flags: the sender uses all 24 bits of ports, and does not soon reuse an identifier. */
#define CM_WIDE_PORTS 0x01

struct cm_message {
	struct cm_preamble preamble;
	/* Only the UD CM uses the ports, QP numbers and identifiers of the two connection managers.
	 */
	__be16 source_port, target_port;
	__be32 source_qp_num, target_qp_num;
	__be16 private_data_size;
	uint8_t padding[2];
	__be32 source_id, target_id; /* 0 for none, or not yet known */
	uint8_t reads_in;	     /* how many reads and atomics the sender answers at once */
	uint8_t source_port_high, target_port_high;
	uint8_t retransmissions;
	uint8_t mtu;   /* enum ibv_mtu: the largest that a request allows, or the reply's choice */
	uint8_t flags; /* reserved in DAPL 2.1, which sends 0 */
	uint8_t more_padding[2];

	struct dapl_qp_address source; /* the QP of the sender's endpoint */
	/* The UD CM names the receiver's port here, and the socket CM the sender's socket. */
	union dapl_address target;
	uint8_t unused_alternate_path[56];
	uint8_t private_data[CM_PRIVATE_DATA]; /* only private_data_size bytes are sent */
};

#define CM_HEADER_SIZE offsetof(struct cm_message, private_data)
static_assert(offsetof(struct cm_message, source) == 36 &&
		      offsetof(struct cm_message, target) == 64 && CM_HEADER_SIZE == 148,
	      "the layout is the reference's");

static inline unsigned int cm_op_of(const struct cm_message *message)
{
	return be16toh(message->preamble.op);
}

static inline size_t cm_private_data_size(const struct cm_message *message)
{
	return be16toh(message->private_data_size);
}

static inline bool cm_is_for_datagrams(const struct cm_message *message)
{
	return message->source.qp_type == IBV_QPT_UD;
}

/* Sets the version, the op and the private data, of which there are at most CM_PRIVATE_DATA. */
void cm_message_fill(struct cm_message *message, enum cm_op op, const void *private_data,
		     size_t size);

/*
 * Both parsers take untrusted bytes. They return 0, EPROTONOSUPPORT for a version that is too old,
 * or EPROTO for any other fault.
 */

/*
 * For a request or its answer on a stream, of which received bytes are in message. Sets *wanted to
 * the size to read up to before asking again. The message is whole and valid once the two are
 * equal.
 */
int cm_parse_stream(const struct cm_message *message, size_t received, size_t *wanted);

/* For a whole datagram. */
int cm_parse_datagram(const void *bytes, size_t size, struct cm_message *message);

#endif
