/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Posting to a peer. Domain lock.
 *
 * A packet needs credits, which the peer returns as it takes packets out of its receive buffers,
 * whether or not they match a receive. So no message waits for the matching of another.
 *
 * A returned credit is also an acknowledgement, and a packet is kept until then. If the connection
 * breaks, as it does when an RDMA operation has a bad key, the next one carries the packets that
 * had not arrived.
 */
#ifndef DATFI_POST_H
#define DATFI_POST_H

#include "libfabric/buffers.h"
#include "libfabric/internal.h"

/* One post in this many has an event, which frees the send queue's slots of those before it too. */
#define DATFI_SIGNAL_INTERVAL 64
/* A send queue holds a whole window of packets that are sent again, and more. */
#define DATFI_SPARE_DEPTH (2 * DATFI_SIGNAL_INTERVAL)
/* An endpoint over its limit of unexpected messages still takes this much from each peer. */
#define DATFI_UNEXPECTED_ALLOWANCE (16 << 10)
/* A request's cookie is its number, shifted past this bit. A receive's is its buffer. */
#define DATFI_REQUEST_COOKIE 1

/* Posts what the queues hold, as far as there are credits and room. */
void datfi_pump(struct datfi_peer *peer);
/* Puts the operation behind the others in a queue. The caller then pumps. */
void datfi_enqueue(struct datfi_peer *peer, enum datfi_queue queue, struct datfi_op *op);
void datfi_dequeue(struct datfi_peer *peer, enum datfi_queue queue, struct datfi_op *op);
void datfi_fail_queue(struct datfi_peer *peer, enum datfi_queue queue, int error);
/* Fails every operation, and drops the packets. The connection has been freed. */
void datfi_fail_all(struct datfi_peer *peer, int error);

/* The posts up to this number have succeeded. */
void datfi_posts_completed(struct datfi_peer *peer, uint64_t post);
/* The peer has returned these credits, which it owed. */
void datfi_credits_returned(struct datfi_peer *peer, uint32_t credits);
/* Has a new connection begin with the packets that the peer has not acknowledged. */
void datfi_post_packets_again(struct datfi_peer *peer);

/* Posts a packet whose body is copied. False if it has to wait. */
bool datfi_post_control(struct datfi_peer *peer, struct datfi_header header, const void *body,
			size_t body_size);
/* Makes a packet for DATFI_REPLIES, with its body to be filled in at held_copy. NULL for ENOMEM. */
struct datfi_op *datfi_reply_new(struct datfi_ep *ep, struct datfi_header header, size_t body_size);

struct datfi_slab *datfi_credit_packets_create(const struct datfi_domain *domain);

DATFI_INLINE uint32_t datfi_queue_depth(const struct datfi_domain *domain)
{
	return domain->terms.window + DATFI_SPARE_DEPTH;
}

DATFI_INLINE bool datfi_has_room(const struct datfi_peer *peer)
{
	const struct datfi_connection *connection = &peer->connection;

	return connection->state == DATFI_CONNECTED &&
	       connection->posts - connection->completed < datfi_queue_depth(peer->ep->domain);
}

DATFI_INLINE bool datfi_can_send(const struct datfi_peer *peer, size_t body_size)
{
	const struct datfi_session *session = &peer->session;

	return datfi_has_room(peer) &&
	       session->credits_spent - session->credits_returned +
			       datfi_credit_cost(peer->terms.window, body_size) <=
		       session->credit_limit;
}

/* A buffer for a packet that can be posted now, or NULL. The body starts at datfi_body. */
DATFI_INLINE struct datfi_buffer *datfi_packet_begin(struct datfi_peer *peer, size_t body_size)
{
	struct datfi_buffer *buffer;

	datfi_assert_owner(&peer->ep->domain->lock);
	if (unlikely(!datfi_can_send(peer, body_size)))
		return NULL;
	buffer = datfi_buffer_take(peer->ep->domain, sizeof(struct datfi_header) + body_size);
	/* Other peers' credits will free buffers, but only this peer's events pump its queues. */
	if (unlikely(!buffer))
		datfi_defer(peer);
	return buffer;
}

DATFI_INLINE char *datfi_body(struct datfi_buffer *buffer)
{
	return buffer->bytes + sizeof(struct datfi_header);
}

/* The arguments that number a post. */
struct datfi_ticket {
	DAT_DTO_COOKIE cookie;
	DAT_COMPLETION_FLAGS flags;
};

DATFI_INLINE struct datfi_ticket datfi_next_post(struct datfi_peer *peer, bool needs_event)
{
	struct datfi_connection *connection = &peer->connection;
	struct datfi_ticket ticket = { .cookie.as_64 =
					       ++connection->posts << 1 | DATFI_REQUEST_COOKIE,
				       .flags = DAT_COMPLETION_SUPPRESS_FLAG };

	if (needs_event ||
	    connection->posts - connection->last_signalled >= DATFI_SIGNAL_INTERVAL) {
		connection->last_signalled = connection->posts;
		ticket.flags = DAT_COMPLETION_DEFAULT_FLAG;
	}
	return ticket;
}

/* Later posts would leave a gap in the stream, so a post that DAT refuses breaks the connection. */
DATFI_INLINE void datfi_check_post(struct datfi_peer *peer, DAT_RETURN result)
{
	if (unlikely(result)) {
		datfi_dat_failure("a post", result);
		datfi_connection_break(peer);
	}
}

DATFI_INLINE bool datfi_is_congested_by(const struct datfi_peer *peer)
{
	return unlikely(peer->ep->is_congested) &&
	       peer->unexpected_bytes > DATFI_UNEXPECTED_ALLOWANCE;
}

/* Every packet returns the credits that are owed, and says whether we are congested. */
DATFI_INLINE struct datfi_header datfi_with_flow_control(struct datfi_peer *peer,
							 struct datfi_header header)
{
	struct datfi_session *session = &peer->session;

	session->told_congested = datfi_is_congested_by(peer);
	if (session->told_congested)
		header.flags |= DATFI_CONGESTED;
	header.credits = (uint16_t)session->credits_owed;
	session->credits_owed = 0;
	session->credit_is_due = session->credit_is_late = session->update_is_due = false;
	return header;
}

DATFI_INLINE void datfi_post_buffer(struct datfi_peer *peer, const struct datfi_buffer *buffer)
{
	DAT_LMR_TRIPLET triplet = datfi_buffer_triplet(buffer, 0, buffer->packet_size);
	struct datfi_ticket ticket = datfi_next_post(peer, false);

	datfi_check_post(peer, dat_ep_post_send(peer->connection.handle, 1, &triplet, ticket.cookie,
						ticket.flags));
}

/* Posts a buffer from datfi_packet_begin, which the peer keeps from now on. */
DATFI_INLINE void datfi_packet_post(struct datfi_peer *peer, struct datfi_buffer *buffer,
				    struct datfi_header header, size_t body_size)
{
	datfi_header_encode(buffer->bytes, datfi_with_flow_control(peer, header));
	buffer->packet_size = (uint32_t)(sizeof(header) + body_size);
	datfi_post_buffer(peer, buffer);
	peer->session.credits_spent += datfi_credit_cost(peer->terms.window, body_size);
	buffer->last_credit = peer->session.credits_spent;
	STAILQ_INSERT_TAIL(&peer->packets, buffer, link);
}

#endif
