/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends. A small message is copied into a packet. A large one, or any for a peer that has no room
 * for unexpected messages, is announced, and the peer reads it when it has a receive.
 */
#include "libfabric/complete.h"
#include "libfabric/conn.h"

#define SEND_FLAGS \
	(DATFI_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_MSG | FI_TAGGED | DATFI_INJECT_CALL)
#define CONFIRMED_LEVELS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)

DATFI_INLINE struct datfi_header header_for(enum datfi_packet_type type, uint64_t flags,
					    uint64_t tag, uint64_t data)
{
	return (struct datfi_header){
		.type = (uint8_t)type,
		.flags = (flags & FI_TAGGED ? DATFI_TAGGED : 0) |
			 (flags & FI_REMOTE_CQ_DATA ? DATFI_HAS_DATA : 0),
		.data = flags & FI_REMOTE_CQ_DATA ? (uint32_t)data : 0,
		.tag = tag,
	};
}

DATFI_INLINE bool goes_eagerly(const struct datfi_conn *conn, size_t length, uint64_t flags)
{
	return length <= conn->eager_limit && !conn->peer_is_congested &&
	       !(flags & FI_MATCH_COMPLETE);
}

/* False if there is no memory. */
DATFI_INLINE bool post_eager(struct datfi_conn *conn, struct datfi_header header,
			     const struct iovec *iov, size_t count, size_t length)
{
	struct datfi_buffer *buffer = datfi_buffer_take(conn->ep->domain, sizeof(header) + length);

	if (unlikely(!buffer))
		return false;
	datfi_gather(buffer->bytes + sizeof(header), iov, count);
	datfi_post_packet(conn, buffer, header, length);
	return true;
}

static size_t held_size(const struct datfi_op *op)
{
	return sizeof(*op) + op->length;
}

static void finish_send(struct datfi_conn *conn UNUSED, struct datfi_op *op, int error)
{
	datfi_transfer_release(op, false);
	if (op->held_copy) {
		op->peer->held_bytes -= held_size(op);
		free(op->held_copy);
		op->held_copy = NULL;
	}
	op->peer->pending[DATFI_MESSAGES]--;
	datfi_complete_transmit(op->ep, DATFI_COUNT_SEND, op->context, op->flags | FI_SEND, error);
	datfi_op_free(op);
}

static void finish_rendezvous(struct datfi_conn *conn, struct datfi_op *op, int error)
{
	datfi_map_remove(&op->ep->domain->announced, &op->posted.node);
	finish_send(conn, op, error);
}

static const struct datfi_stage rendezvous_stage = { .done = finish_rendezvous };

bool datfi_send_finished(struct datfi_conn *conn, uint64_t id, int error)
{
	struct datfi_node *node = datfi_map_find(&conn->ep->domain->announced,
						 (struct datfi_key){ (uintptr_t)conn, id });
	struct datfi_op *op;

	if (!node)
		return false;
	op = container_of(node, struct datfi_op, posted.node);
	TAILQ_REMOVE(&conn->announced, op, link);
	finish_rendezvous(conn, op, error);
	return true;
}

/* The caller of an inject has its buffer back at once, so the peer has to read a copy. */
static int hold_copy(struct datfi_op *op)
{
	op->held_copy = malloc(op->length + 1);
	if (!op->held_copy)
		return -FI_ENOMEM;
	datfi_gather(op->held_copy, op->iov, op->iov_count);
	datfi_op_set_iov(op, &(struct iovec){ op->held_copy, op->length }, 1);
	op->peer->held_bytes += held_size(op);
	return 0;
}

/* The peer gets a key for exactly this message, and for no longer than it needs one. */
static int announce(struct datfi_conn *conn, struct datfi_op *op)
{
	struct datfi_header header = header_for(DATFI_ANNOUNCE, op->flags, op->tag, op->data);
	struct datfi_domain *domain = op->ep->domain;
	struct datfi_buffer *buffer;
	size_t count = 0;

	if ((op->flags & FI_INJECT) && hold_copy(op))
		return -FI_ENOMEM;
	for (size_t i = 0; i < op->iov_count; i++) {
		const struct iovec *piece = &op->iov[i];
		struct datfi_registration registration;
		int result;

		if (!piece->iov_len)
			continue;
		result = datfi_register(domain, piece->iov_base, piece->iov_len,
					DAT_MEM_PRIV_READ_FLAG, &registration);
		if (result)
			return result;
		op->lmrs[i] = registration.lmr;
		op->remote[count++] =
			(struct datfi_segment){ (uintptr_t)piece->iov_base, piece->iov_len,
						registration.remote_key };
	}
	buffer = datfi_buffer_take(domain, sizeof(header) + sizeof(struct datfi_announcement));
	if (!buffer)
		return -FI_ENOMEM;
	datfi_post_packet(conn, buffer, header,
			  datfi_announcement_encode(buffer->bytes + sizeof(header), ++conn->last_id,
						    op->remote, count));
	op->stage = &rendezvous_stage;
	datfi_map_add(&domain->announced, &op->posted.node,
		      (struct datfi_key){ (uintptr_t)conn, conn->last_id });
	TAILQ_INSERT_TAIL(&conn->announced, op, link);
	return 0;
}

static bool has_credit_for(const struct datfi_conn *conn, size_t length, uint64_t flags)
{
	return datfi_can_send(conn, goes_eagerly(conn, length, flags) ? length : 0);
}

static bool post_send(struct datfi_conn *conn, struct datfi_op *op)
{
	struct datfi_header header = header_for(DATFI_EAGER, op->flags, op->tag, op->data);
	bool is_confirmed = op->flags & CONFIRMED_LEVELS;

	if (!has_credit_for(conn, op->length, op->flags))
		return false;
	if (!goes_eagerly(conn, op->length, op->flags)) {
		int result = announce(conn, op);

		if (result)
			finish_send(conn, op, -result);
		return true;
	}
	if (is_confirmed)
		header.flags |= DATFI_CONFIRM;
	if (!post_eager(conn, header, op->iov, op->iov_count, op->length)) {
		finish_send(conn, op, FI_ENOMEM);
	} else if (is_confirmed) {
		op->awaited = conn->credits_spent;
		TAILQ_INSERT_TAIL(&conn->unconfirmed, op, link);
	} else {
		finish_send(conn, op, 0);
	}
	return true;
}

static const struct datfi_stage send_stage = { post_send, finish_send };

int datfi_begin_transmit(struct datfi_ep *ep, fi_addr_t address, enum datfi_channel channel,
			 struct datfi_peer **peer)
{
	int result = datfi_peer_resolve(ep, address, peer);

	if (result || (*peer)->conns[channel] || (*peer)->error)
		return result;
	return datfi_peer_connect(ep, *peer, channel);
}

/*
 * An inject is taken only if it can be posted now. In the backlog it would wait for the caller's
 * next call, and the caller has no completion to make it call.
 */
static bool has_room_for(const struct datfi_peer *peer, size_t length, uint64_t flags)
{
	const struct datfi_conn *conn = peer->conns[DATFI_MESSAGES];

	if (peer->error)
		return true;
	if (peer->pending[DATFI_MESSAGES] >= DATFI_PENDING_LIMIT)
		return false;
	return !(flags & FI_INJECT) ||
	       (TAILQ_EMPTY(&conn->backlog) && has_credit_for(conn, length, flags) &&
		(goes_eagerly(conn, length, flags) ||
		 peer->held_bytes <= datfi_settings.unexpected_limit));
}

static DATFI_NOINLINE int submit_send(struct datfi_ep *ep, const struct fi_msg_tagged *message,
				      uint64_t flags)
{
	struct datfi_peer *peer;
	struct datfi_conn *conn;
	struct datfi_op *op;
	size_t length;
	int result;

	if (flags & ~SEND_FLAGS)
		return -FI_EBADFLAGS;
	if (message->iov_count > DATFI_IOV_LIMIT)
		return -FI_EINVAL;
	length = datfi_iov_length(message->msg_iov, message->iov_count);
	if (length > (flags & FI_INJECT ? DATFI_INJECT_SIZE : DATFI_MAX_MESSAGE))
		return -FI_EMSGSIZE;
	result = datfi_begin_transmit(ep, message->addr, DATFI_MESSAGES, &peer);
	if (result)
		return result;
	conn = peer->conns[DATFI_MESSAGES];
	/* Completions that nobody has taken yet may be all that fills the send queue. */
	if (!has_room_for(peer, length, flags) ||
	    (conn && TAILQ_EMPTY(&conn->backlog) && !has_credit_for(conn, length, flags)))
		datfi_progress(ep->domain);
	if (!has_room_for(peer, length, flags))
		return -FI_EAGAIN;
	if (peer->error && (flags & DATFI_INJECT_CALL))
		return -peer->error;
	op = datfi_op_new(ep, message->context, flags);
	if (!op)
		return -FI_ENOMEM;
	datfi_op_set_iov(op, message->msg_iov, message->iov_count);
	op->stage = &send_stage;
	op->peer = peer;
	op->tag = message->tag;
	op->data = message->data;
	peer->pending[DATFI_MESSAGES]++;
	if (peer->error)
		finish_send(NULL, op, peer->error);
	else
		datfi_conn_submit(peer->conns[DATFI_MESSAGES], op);
	return 0;
}

/* A small message with nothing ahead of it needs no operation, and completes within the call. */
DATFI_INLINE bool send_at_once(struct datfi_ep *ep, const struct fi_msg_tagged *message,
			       uint64_t flags)
{
	const struct datfi_peer *peer = datfi_known_peer(ep, message->addr);
	struct datfi_conn *conn = likely(peer) ? peer->conns[DATFI_MESSAGES] : NULL;
	size_t length;

	if (unlikely(!conn || message->iov_count != 1 ||
		     (flags & (~SEND_FLAGS | CONFIRMED_LEVELS))))
		return false;
	length = message->msg_iov->iov_len;
	if (!goes_eagerly(conn, length, flags) || unlikely(!TAILQ_EMPTY(&conn->backlog)) ||
	    unlikely(!datfi_can_send(conn, length)) ||
	    unlikely(length > DATFI_INJECT_SIZE && (flags & FI_INJECT)) ||
	    !post_eager(conn, header_for(DATFI_EAGER, flags, message->tag, message->data),
			message->msg_iov, 1, length))
		return false;
	datfi_complete_transmit(ep, DATFI_COUNT_SEND, message->context, flags | FI_SEND, 0);
	return true;
}

ssize_t datfi_send(struct datfi_ep *ep, const struct fi_msg_tagged *message, uint64_t flags)
{
	int result;

	if (datfi_settings.early_sends)
		flags &= ~CONFIRMED_LEVELS;
	datfi_lock(ep->domain);
	result = send_at_once(ep, message, flags) ? 0 : submit_send(ep, message, flags);
	datfi_unlock(ep->domain);
	return result;
}
