/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends. A small message is copied into a packet. A large one, or any for a peer that has no room
 * for unexpected messages, is announced. When the peer has a receive for it, it reads the message
 * or, if either side has not registered its buffer, pulls it as a series of packets.
 */
#include "libfabric/complete.h"
#include "libfabric/post.h"

#define SEND_FLAGS \
	(DATFI_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_MSG | FI_TAGGED | DATFI_INJECT_CALL)
/* Announced sends may wait for ever, so they must leave most of the IA's LMRs to others. */
#define ANNOUNCED_LMR_LIMIT 4096
/* With FI_DAT_EARLY_SENDS, this many sends of up to this size wait for a peer's credits as copies.
 */
#define COPIED_SEND_LIMIT 16384
#define COPIED_SEND_SIZE 128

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

/* An inject is never announced, or a close would have to wait for the peer to post a receive. */
static bool goes_eagerly(const struct datfi_peer *peer, size_t length, uint64_t flags)
{
	return !(flags & FI_MATCH_COMPLETE) &&
	       ((flags & FI_INJECT) ||
		(length <= peer->eager_limit && !peer->session.peer_is_congested));
}

static void finish_send(struct datfi_peer *peer, struct datfi_op *op, int error)
{
	datfi_op_drop_copy(op);
	peer->pending_sends--;
	datfi_complete_transmit(op->ep, DATFI_COUNT_SEND, op->context, op->flags | FI_SEND, error);
	datfi_op_free(op);
}

static bool needs_confirmation(const struct datfi_op *op)
{
	return op->flags & op->ep->confirmed_levels;
}

/* Posts the next bytes of the message as one packet. */
static bool post_bytes(struct datfi_peer *peer, struct datfi_op *op, struct datfi_header header,
		       size_t size)
{
	struct datfi_buffer *buffer = datfi_packet_begin(peer, size);

	if (!buffer)
		return false;
	datfi_gather_part(datfi_body(buffer), op->iov, op->transferred, size);
	op->transferred += size;
	if (op->transferred == op->length && needs_confirmation(op))
		header.flags |= DATFI_CONFIRM;
	datfi_packet_post(peer, buffer, header, size);
	return true;
}

static bool post_rest(struct datfi_peer *peer, struct datfi_op *op, struct datfi_header header)
{
	do {
		if (!post_bytes(peer, op, header,
				datfi_min(op->length - op->transferred, peer->terms.payload)))
			return false;
	} while (op->transferred < op->length);
	if (!needs_confirmation(op) || (op->flags & FI_INJECT))
		peer->session.promised_credit = peer->session.credits_spent;
	if (needs_confirmation(op)) {
		op->last_credit = peer->session.credits_spent;
		TAILQ_INSERT_TAIL(&peer->unconfirmed, op, link);
	} else {
		finish_send(peer, op, 0);
	}
	return true;
}

static bool post_pulled(struct datfi_peer *peer, struct datfi_op *op)
{
	return post_rest(peer, op, (struct datfi_header){ .type = DATFI_DATA, .tag = op->id });
}

static const struct datfi_stage pulled_stage = { post_pulled, finish_send, false };

static void withdraw_keys(struct datfi_op *op)
{
	struct datfi_domain *domain = op->ep->domain;

	for (size_t i = 0; i < op->iov_count; i++) {
		if (op->lmrs[i]) {
			domain->announced_lmr_count--;
			domain->announced_bytes -= op->iov[i].iov_len;
		}
	}
	datfi_op_deregister(op);
}

/* Unless it comes from a descriptor, the key is for exactly these bytes, and ends with the send. */
static bool find_remote_key(struct datfi_op *op, size_t i, DAT_RMR_CONTEXT *key)
{
	struct datfi_domain *domain = op->ep->domain;
	unsigned int promise = op->peer->has_failed_read ? 0 : DAT_DAPL_MEM_PRIV_CONSTANT_FLAG;
	size_t length = op->iov[i].iov_len;
	struct datfi_registration registration;

	if (domain->adapter.pins_memory && datfi_mr_send_key(op, i, key))
		return true;
	if (op->length <= domain->settings[DATFI_SET_COPY_LIMIT] ||
	    domain->announced_lmr_count >= ANNOUNCED_LMR_LIMIT ||
	    length > domain->announced_byte_limit - domain->announced_bytes ||
	    datfi_op_register(op, i, length, DAT_MEM_PRIV_READ_FLAG | promise, &registration))
		return false;
	domain->announced_lmr_count++;
	domain->announced_bytes += length;
	*key = registration.remote_key;
	return true;
}

/* Returns the number of segments, or 0 if the peer will have to pull the message. */
static size_t offer_keys(struct datfi_op *op, struct datfi_segment *segments)
{
	size_t count = 0;

	for (size_t i = 0; i < op->iov_count; i++) {
		const struct iovec *piece = &op->iov[i];
		DAT_RMR_CONTEXT key;

		if (!piece->iov_len)
			continue;
		if (!find_remote_key(op, i, &key)) {
			withdraw_keys(op);
			return 0;
		}
		segments[count++] =
			(struct datfi_segment){ (uintptr_t)piece->iov_base, piece->iov_len, key };
	}
	return count;
}

static void end_announcement(struct datfi_op *op)
{
	datfi_map_remove(&op->ep->domain->announced, &op->posted.node);
	withdraw_keys(op);
}

static void finish_announced(struct datfi_peer *peer, struct datfi_op *op, int error)
{
	end_announcement(op);
	finish_send(peer, op, error);
}

static const struct datfi_stage announced_stage = { .done = finish_announced };

static struct datfi_key key_of_announced(const struct datfi_peer *peer, uint64_t id)
{
	return (struct datfi_key){ (uintptr_t)peer, id };
}

static bool announce(struct datfi_peer *peer, struct datfi_op *op)
{
	struct datfi_announcement announcement = { .length = op->length };
	struct datfi_buffer *buffer = datfi_packet_begin(peer, sizeof(announcement));

	if (!buffer)
		return false;
	op->id = announcement.id = ++peer->last_id;
	if (op->length > DATFI_INJECT_SIZE)
		announcement.segment_count = offer_keys(op, announcement.segments);
	datfi_packet_post(peer, buffer, header_for(DATFI_ANNOUNCE, op->flags, op->tag, op->data),
			  datfi_announcement_encode(datfi_body(buffer), &announcement));
	op->stage = &announced_stage;
	datfi_map_add(&op->ep->domain->announced, &op->posted.node, key_of_announced(peer, op->id));
	TAILQ_INSERT_TAIL(&peer->announced, op, link);
	return true;
}

static struct datfi_op *find_announced(struct datfi_peer *peer, uint64_t id)
{
	struct datfi_node *node =
		datfi_map_find(&peer->ep->domain->announced, key_of_announced(peer, id));

	return node ? container_of(node, struct datfi_op, posted.node) : NULL;
}

int datfi_finish_arrived(struct datfi_peer *peer, const struct datfi_packet *packet)
{
	struct datfi_op *op = find_announced(peer, packet->header.tag);

	if (!op)
		return -FI_EIO;
	TAILQ_REMOVE(&peer->announced, op, link);
	finish_announced(peer, op, (int)packet->header.data);
	return 0;
}

int datfi_pull_arrived(struct datfi_peer *peer, const struct datfi_packet *packet)
{
	struct datfi_op *op = find_announced(peer, packet->header.tag);

	if (!op || packet->length > op->length || !packet->length)
		return -FI_EIO;
	/* A close drops the sends that have not completed. */
	if (peer->ep->is_closing)
		return 0;
	peer->has_failed_read |= op->lmrs[0] != DAT_HANDLE_NULL;
	TAILQ_REMOVE(&peer->announced, op, link);
	end_announcement(op);
	op->length = packet->length;
	op->stage = &pulled_stage;
	datfi_enqueue(peer, DATFI_PULLED, op);
	return 0;
}

static bool post_send(struct datfi_peer *peer, struct datfi_op *op)
{
	if (!goes_eagerly(peer, op->length, op->flags))
		return announce(peer, op);
	return post_rest(peer, op, header_for(DATFI_EAGER, op->flags, op->tag, op->data));
}

static const struct datfi_stage send_stage = { post_send, finish_send, false };

static void free_copied(struct datfi_peer *peer, struct datfi_op *op, int error)
{
	peer->pending_injects--;
	if (error)
		datfi_complete_transmit(op->ep, DATFI_COUNT_SEND, NULL, op->flags | FI_SEND, error);
	datfi_op_drop_copy(op);
	datfi_op_free(op);
}

static bool post_copied(struct datfi_peer *peer, struct datfi_op *op)
{
	if (!post_bytes(peer, op, header_for(DATFI_EAGER, op->flags, op->tag, op->data),
			op->length))
		return false;
	peer->session.promised_credit = peer->session.credits_spent;
	free_copied(peer, op, 0);
	return true;
}

static const struct datfi_stage copied_stage = { post_copied, free_copied, false };

/*
 * Completes a short send that is still queued, as a socket's buffer would. Open MPI 4.1 answers a
 * compare-and-swap with a blocking send from within its progress. Above MPI_THREAD_SINGLE it never
 * polls again if that send has to wait.
 */
static void complete_from_copy(struct datfi_peer *peer, struct datfi_op *op)
{
	if (!op->ep->domain->settings[DATFI_SET_EARLY_SENDS] || op->length > COPIED_SEND_SIZE ||
	    !peer->session.has_started || !goes_eagerly(peer, op->length, op->flags) ||
	    peer->pending_injects >= COPIED_SEND_LIMIT || datfi_op_hold_copy(op, NULL))
		return;
	op->stage = &copied_stage;
	peer->pending_sends--;
	peer->pending_injects++;
	datfi_complete_transmit(op->ep, DATFI_COUNT_SEND, op->context, op->flags | FI_SEND, 0);
}

void datfi_cancel_queued_sends(struct datfi_peer *peer)
{
	struct datfi_op *op, *next;

	for (op = TAILQ_FIRST(&peer->queues[DATFI_SENDS]); op; op = next) {
		next = TAILQ_NEXT(op, link);
		if (op->stage != &copied_stage) {
			datfi_dequeue(peer, DATFI_SENDS, op);
			finish_send(peer, op, FI_ECANCELED);
		}
	}
}

static struct datfi_op *find_context(const struct datfi_ops *ops, const void *context)
{
	struct datfi_op *op;

	TAILQ_FOREACH (op, ops, link)
		if (op->context == context && op->stage != &copied_stage)
			break;
	return op;
}

int datfi_cancel_send(struct datfi_peer *peer, const void *context)
{
	struct datfi_op *op = find_context(&peer->queues[DATFI_SENDS], context);

	if (op) {
		datfi_dequeue(peer, DATFI_SENDS, op);
		finish_send(peer, op, FI_ECANCELED);
	} else if ((op = find_context(&peer->announced, context))) {
		op = datfi_reply_new(peer->ep, header_for(DATFI_CANCEL, op->flags, op->id, 0), 0);
		if (!op)
			return -FI_ENOMEM;
		datfi_enqueue(peer, DATFI_REPLIES, op);
	} else {
		return -FI_ENOENT;
	}
	datfi_pump(peer);
	return 0;
}

static bool can_post_now(const struct datfi_peer *peer, size_t length)
{
	return TAILQ_EMPTY(&peer->queues[DATFI_SENDS]) &&
	       datfi_can_send(peer, datfi_min(length, peer->terms.payload));
}

/* An inject is taken only if it can be posted now, which bounds the copies that we keep. */
static bool has_room_for(const struct datfi_peer *peer, size_t length, uint64_t flags)
{
	return peer->pending_sends < DATFI_PENDING_LIMIT &&
	       (!(flags & FI_INJECT) ||
		(can_post_now(peer, length) &&
		 peer->session.injected_while_congested <=
			 peer->ep->domain->settings[DATFI_SET_UNEXPECTED_LIMIT]));
}

static int inject(struct datfi_peer *peer, struct datfi_op *op)
{
	size_t stored_size =
		op->length + sizeof(struct datfi_packet) + sizeof(struct datfi_unexpected);
	int result = op->flags & FI_MATCH_COMPLETE ? datfi_op_hold_copy(op, NULL) : 0;

	if (!result && !post_send(peer, op))
		result = -FI_EAGAIN;
	if (result) {
		peer->pending_sends--;
		datfi_op_drop_copy(op);
		datfi_op_free(op);
	} else if (peer->session.peer_is_congested) {
		peer->session.injected_while_congested += stored_size;
	}
	return result;
}

static DATFI_NOINLINE int submit_send(struct datfi_ep *ep, const struct fi_msg_tagged *message,
				      uint64_t flags)
{
	struct datfi_peer *peer;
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
	result = datfi_peer_prepare(ep, message->addr, flags, &peer);
	if (result)
		return result;
	/* Credits and completions that nobody has taken yet may be all that is missing. */
	if (!has_room_for(peer, length, flags) ||
	    (TAILQ_EMPTY(&peer->queues[DATFI_SENDS]) && !can_post_now(peer, length)))
		datfi_progress(ep->domain);
	if (peer->error ? flags & DATFI_INJECT_CALL : !has_room_for(peer, length, flags))
		return -FI_EAGAIN;
	op = datfi_op_new(ep, message->context, flags);
	if (!op)
		return -FI_ENOMEM;
	datfi_op_set_iov(op, message->msg_iov, message->desc, message->iov_count);
	op->stage = &send_stage;
	op->peer = peer;
	op->tag = message->tag;
	op->data = message->data;
	op->transferred = 0;
	peer->pending_sends++;
	if (peer->error || peer->loss) {
		finish_send(peer, op, datfi_peer_take_error(peer));
	} else if (flags & FI_INJECT) {
		return inject(peer, op);
	} else {
		datfi_enqueue(peer, DATFI_SENDS, op);
		datfi_pump(peer);
		if (!TAILQ_EMPTY(&peer->queues[DATFI_SENDS]))
			complete_from_copy(peer, op);
	}
	return 0;
}

/* A small message with nothing ahead of it needs no operation, and completes within the call. */
DATFI_INLINE bool send_at_once(struct datfi_ep *ep, const struct fi_msg_tagged *message,
			       uint64_t flags)
{
	struct datfi_peer *peer = datfi_known_peer(ep, message->addr);
	struct datfi_buffer *buffer;
	size_t length;

	if (unlikely(!peer || peer->loss || message->iov_count != 1 ||
		     (flags & (~SEND_FLAGS | FI_MATCH_COMPLETE | ep->confirmed_levels))))
		return false;
	length = message->msg_iov->iov_len;
	if (length > peer->eager_limit || unlikely(peer->session.peer_is_congested) ||
	    unlikely(!TAILQ_EMPTY(&peer->queues[DATFI_SENDS])) ||
	    unlikely(length > DATFI_INJECT_SIZE && (flags & FI_INJECT)) ||
	    unlikely(!(buffer = datfi_packet_begin(peer, length))))
		return false;
	datfi_gather(datfi_body(buffer), message->msg_iov, 1);
	datfi_packet_post(peer, buffer, header_for(DATFI_EAGER, flags, message->tag, message->data),
			  length);
	peer->session.promised_credit = peer->session.credits_spent;
	datfi_complete_transmit(ep, DATFI_COUNT_SEND, message->context, flags | FI_SEND, 0);
	return true;
}

ssize_t datfi_send(struct datfi_ep *ep, const struct fi_msg_tagged *message, uint64_t flags)
{
	int result;

	datfi_lock(ep->domain);
	result = send_at_once(ep, message, flags) ? 0 : submit_send(ep, message, flags);
	datfi_unlock(ep->domain);
	return result;
}
