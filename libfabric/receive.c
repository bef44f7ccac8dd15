/* SPDX-License-Identifier: BSD-2-Clause */
/* Receives, and what becomes of a message that arrives. */
#include "libfabric/complete.h"
#include "libfabric/post.h"

/* A receive is complete when its data is in place, which meets every level. */
#define RECEIVE_FLAGS (FI_COMPLETION | FI_MORE | FI_MSG | FI_TAGGED | DATFI_COMPLETION_LEVELS)
#define PEEK_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

/* A packet that no receive has taken yet. */
struct stored_message {
	struct datfi_unexpected unexpected;
	struct datfi_peer *peer;
	uint64_t ended_sessions; /* the peer's, when it arrived */
	struct datfi_packet packet;
	char body[];
};

static struct stored_message *stored_of(struct datfi_unexpected *unexpected)
{
	return container_of(unexpected, struct stored_message, unexpected);
}

static struct datfi_op *op_of(struct datfi_posted *posted)
{
	return container_of(posted, struct datfi_op, posted);
}

DATFI_INLINE struct datfi_matcher *matcher_for(struct datfi_ep *ep, bool tagged)
{
	return tagged ? &ep->tagged : &ep->untagged;
}

/* Reports a receive that failed before it was matched, or the release of a multi-receive buffer. */
static void report_unmatched(struct datfi_op *op, int error)
{
	datfi_cq_write(op->ep->rx.cq,
		       (struct datfi_completion){
			       .entry.op_context = op->context,
			       .entry.flags = error ? FI_RECV | (op->flags & (FI_MSG | FI_TAGGED |
									      FI_MULTI_RECV))
						    : FI_MULTI_RECV,
			       .entry.tag = op->posted.filter.tag,
			       .source = FI_ADDR_NOTAVAIL,
			       .error = error,
		       });
	if (error)
		datfi_count(op->ep->counters[DATFI_COUNT_RECV], error);
	datfi_op_free(op);
}

/* For a receive that is in no queue. Messages may still be arriving in a multi-receive buffer. */
static void retire(struct datfi_op *op, int error)
{
	if ((op->flags & FI_MULTI_RECV) && op->children) {
		op->is_retired = true;
		op->error = error;
	} else {
		report_unmatched(op, error);
	}
}

DATFI_INLINE void report_message(const struct datfi_op *op, uint64_t more_flags, int error)
{
	struct datfi_ep *ep = op->ep;

	if (unlikely(op->overflow) && !error)
		error = FI_ETRUNC;
	if (likely(op->flags & FI_COMPLETION) || error || more_flags)
		datfi_cq_write(
			ep->rx.cq,
			(struct datfi_completion){
				.entry = { op->context,
					   (op->flags & (FI_MSG | FI_TAGGED | FI_REMOTE_CQ_DATA)) |
						   FI_RECV | more_flags,
					   op->length, op->iov_count ? op->iov[0].iov_base : NULL,
					   op->data, op->tag },
				.source = datfi_source_address(ep, op->peer),
				.overflow = op->overflow,
				.error = error,
			});
	if (likely(!(op->flags & FI_DISCARD)))
		datfi_count(ep->counters[DATFI_COUNT_RECV], error);
}

static DATFI_NOINLINE void complete_child(struct datfi_op *op, int error)
{
	struct datfi_op *parent = op->parent;
	bool is_last = !--parent->children && parent->is_retired;

	op->parent = NULL;
	report_message(op, is_last && !parent->error ? FI_MULTI_RECV : 0, error);
	if (is_last && parent->error)
		report_unmatched(parent, parent->error);
	else if (is_last)
		datfi_op_free(parent);
}

DATFI_INLINE void complete_receive(struct datfi_op *op, int error)
{
	if (unlikely(op->parent))
		complete_child(op, error);
	else
		report_message(op, 0, error);
	datfi_op_free(op);
}

void datfi_complete_receive(struct datfi_op *op, int error)
{
	complete_receive(op, error);
}

/* Until now op->length was the size of the buffer. From here it is what the message fills. */
DATFI_INLINE void describe_message(struct datfi_op *op, struct datfi_peer *peer,
				   const struct datfi_packet *packet)
{
	op->length = datfi_min(op->length, packet->length);
	op->overflow = packet->length - op->length;
	op->peer = peer;
	op->tag = packet->header.tag;
	op->data = packet->header.data;
	if (packet->header.flags & DATFI_HAS_DATA)
		op->flags |= FI_REMOTE_CQ_DATA;
}

/* The receive is in no queue. A stale announcement is from a session that has ended. */
DATFI_INLINE void deliver(struct datfi_peer *peer, struct datfi_op *op,
			  const struct datfi_packet *packet, bool is_stale)
{
	describe_message(op, peer, packet);
	if (packet->header.type == DATFI_ANNOUNCE) {
		if (is_stale)
			complete_receive(op, op->flags & FI_DISCARD ? 0 : FI_ECONNRESET);
		else
			datfi_fetch(peer, op, packet);
		return;
	}
	if (likely(!(op->flags & FI_DISCARD)))
		datfi_scatter(op->iov, packet->body, op->length);
	complete_receive(op, 0);
}

/* What deliver_part did. If the buffer is no longer posted, its operation may have been freed. */
struct part_outcome {
	bool was_delivered, is_still_posted;
};

/*
 * Gives the message the next part of a posted multi-receive buffer. A message that does not fit the
 * rest of a used buffer is not truncated: the buffer is released, and the message takes the next.
 */
static DATFI_NOINLINE struct part_outcome deliver_part(struct datfi_peer *peer,
						       struct datfi_op *buffer,
						       const struct datfi_packet *packet,
						       bool is_stale)
{
	struct datfi_ep *ep = buffer->ep;
	size_t left = buffer->length - buffer->transferred;
	size_t taken = datfi_min(left, packet->length);
	bool fits = taken == packet->length || !buffer->transferred;
	bool is_last = left == taken || left - taken < ep->min_multi_recv;
	struct datfi_op *op =
		fits ? datfi_op_new(ep, buffer->context,
				    buffer->flags & ~(FI_MULTI_RECV | DATFI_HAS_DESCRIPTORS))
		     : NULL;

	if (!op || is_last)
		datfi_remove_posted(&ep->untagged, &buffer->posted);
	if (!op) {
		retire(buffer, fits ? FI_ENOMEM : 0);
		return (struct part_outcome){ false, false };
	}
	datfi_op_set_iov(
		op, &(struct iovec){ (char *)buffer->iov[0].iov_base + buffer->transferred, taken },
		buffer->flags & DATFI_HAS_DESCRIPTORS ? buffer->descriptors : NULL, 1);
	op->parent = buffer;
	buffer->children++;
	buffer->transferred += taken;
	buffer->is_retired = is_last;
	deliver(peer, op, packet, is_stale);
	return (struct part_outcome){ true, !is_last };
}

static size_t stored_size(const struct datfi_packet *packet)
{
	return sizeof(struct stored_message) + packet->body_size;
}

static DATFI_NOINLINE int store(struct datfi_matcher *matcher, struct datfi_peer *peer,
				const struct datfi_packet *packet)
{
	struct stored_message *message = malloc(stored_size(packet));
	struct datfi_ep *ep = peer->ep;

	if (!message)
		return -FI_ENOMEM;
	message->unexpected.source = peer->source;
	message->unexpected.tag = packet->header.tag;
	message->peer = peer;
	message->ended_sessions = peer->ended_sessions;
	message->packet = *packet;
	message->packet.body = message->body;
	dapl_copy(message->body, packet->body, packet->body_size);
	ep->unexpected_bytes += stored_size(packet);
	peer->unexpected_bytes += stored_size(packet);
	if (ep->unexpected_bytes > ep->domain->settings[DATFI_SET_UNEXPECTED_LIMIT])
		ep->is_congested = true;
	datfi_add_unexpected(matcher, &message->unexpected);
	return 0;
}

static void report_relief(struct datfi_peer *peer)
{
	if (peer->session.told_congested && !datfi_is_congested_by(peer)) {
		peer->session.update_is_due = true;
		datfi_pump(peer);
	}
}

/* A congestion ends somewhat below the limit, so that the peers are not told of every message. */
static void free_stored(struct stored_message *message)
{
	struct datfi_peer *peer = message->peer;
	struct datfi_ep *ep = peer->ep;

	ep->unexpected_bytes -= stored_size(&message->packet);
	peer->unexpected_bytes -= stored_size(&message->packet);
	free(message);
	if (peer->connection.state == DATFI_UNCONNECTED)
		datfi_defer(peer);
	if (likely(!ep->is_congested))
		return;
	if (ep->unexpected_bytes > ep->domain->settings[DATFI_SET_UNEXPECTED_LIMIT] / 4 * 3) {
		report_relief(peer);
		return;
	}
	ep->is_congested = false;
	LIST_FOREACH (peer, &ep->all_peers, link)
		report_relief(peer);
}

static bool is_stale(const struct stored_message *message)
{
	return message->ended_sessions != message->peer->ended_sessions;
}

int datfi_message_arrived(struct datfi_peer *peer, const struct datfi_packet *packet)
{
	struct datfi_matcher *matcher = matcher_for(peer->ep, packet->header.flags & DATFI_TAGGED);
	struct datfi_posted *posted;

	while ((posted = datfi_find_posted(matcher, peer->source, packet->header.tag))) {
		struct datfi_op *op = op_of(posted);

		if (likely(!(op->flags & FI_MULTI_RECV))) {
			datfi_remove_posted(matcher, posted);
			deliver(peer, op, packet, false);
			return 0;
		}
		if (deliver_part(peer, op, packet, false).was_delivered)
			return 0;
	}
	/* An endpoint that is closing will post no receive. */
	return peer->ep->is_closing ? 0 : store(matcher, peer, packet);
}

static struct stored_message *find_announced(const struct datfi_matcher *matcher,
					     const struct datfi_peer *peer, uint64_t id)
{
	struct datfi_announcement announcement = { 0 };
	struct datfi_unexpected *unexpected;

	TAILQ_FOREACH (unexpected, &matcher->unexpected, link) {
		struct stored_message *message = stored_of(unexpected);

		if (message->peer != peer || message->packet.header.type != DATFI_ANNOUNCE ||
		    is_stale(message))
			continue;
		datfi_announcement_decode(&message->packet, &announcement);
		if (announcement.id == id)
			return message;
	}
	return NULL;
}

/* A message that has been matched or claimed completes as if it had not been cancelled. */
int datfi_cancel_arrived(struct datfi_peer *peer, const struct datfi_packet *packet)
{
	struct datfi_matcher *matcher = matcher_for(peer->ep, packet->header.flags & DATFI_TAGGED);
	struct stored_message *message = find_announced(matcher, peer, packet->header.tag);
	const struct datfi_header finish = { .type = DATFI_FINISH,
					     .data = FI_ECANCELED,
					     .tag = packet->header.tag };
	struct datfi_op *reply;

	if (!message)
		return 0;
	reply = datfi_reply_new(peer->ep, finish, 0);
	if (!reply)
		return -FI_ENOMEM;
	datfi_enqueue(peer, DATFI_REPLIES, reply);
	datfi_remove_unexpected(matcher, &message->unexpected);
	free_stored(message);
	return 0;
}

static void deliver_stored(struct datfi_op *op, struct stored_message *message)
{
	if (op->flags & FI_DISCARD) {
		op->iov_count = 0;
		op->length = message->packet.length;
	}
	deliver(message->peer, op, &message->packet, is_stale(message));
	free_stored(message);
}

/*
 * Only a connection shows that a peer has died, or has come back. So a receive that has to wait
 * for one peer connects to it, and fails if that peer turns out to be dead.
 */
DATFI_INLINE void watch_source(struct datfi_peer *source)
{
	if (source && unlikely(source->connection.state == DATFI_UNCONNECTED) &&
	    (source->fate == DATFI_PRESUMED_ALIVE || source->fate == DATFI_DEAD))
		datfi_connect(source);
}

static DATFI_NOINLINE void post_multi_receive(struct datfi_ep *ep, struct datfi_op *op)
{
	const struct datfi_filter filter = op->posted.filter;
	struct part_outcome outcome = { .is_still_posted = true };
	struct datfi_unexpected *unexpected;

	op->transferred = op->children = 0;
	op->is_retired = false;
	op->error = 0;
	datfi_add_posted(&ep->untagged, &op->posted);
	while (outcome.is_still_posted &&
	       (unexpected = datfi_find_unexpected(&ep->untagged, &filter))) {
		struct stored_message *message = stored_of(unexpected);

		outcome = deliver_part(message->peer, op, &message->packet, is_stale(message));
		if (outcome.was_delivered) {
			datfi_remove_unexpected(&ep->untagged, unexpected);
			free_stored(message);
		}
	}
	watch_source(filter.source);
}

/* A claimed message is kept in the caller's context, as fi_tagged(3) provides. */
static void peek(struct datfi_ep *ep, struct datfi_op *op)
{
	struct datfi_unexpected *unexpected =
		datfi_find_unexpected(&ep->tagged, &op->posted.filter);
	struct datfi_peer *source = op->posted.filter.source;
	struct stored_message *message;

	if (!unexpected && datfi_progress(ep->domain))
		unexpected = datfi_find_unexpected(&ep->tagged, &op->posted.filter);
	op->flags |= FI_COMPLETION;
	if (!unexpected) {
		datfi_cq_write(ep->rx.cq,
			       (struct datfi_completion){
				       .entry.op_context = op->context,
				       .entry.flags = FI_TAGGED | FI_RECV,
				       .entry.tag = op->posted.filter.tag,
				       .source = FI_ADDR_NOTAVAIL,
				       .error = source && source->fate == DATFI_DEAD ? FI_ECONNRESET
										     : FI_ENOMSG,
			       });
		watch_source(source);
		datfi_op_free(op);
		return;
	}
	message = stored_of(unexpected);
	if (op->flags & (FI_CLAIM | FI_DISCARD))
		datfi_remove_unexpected(&ep->tagged, unexpected);
	if (op->flags & FI_DISCARD) {
		deliver_stored(op, message);
		return;
	}
	if (op->flags & FI_CLAIM) {
		((struct fi_context *)op->context)->internal[0] = message;
		TAILQ_INSERT_TAIL(&ep->claimed, unexpected, link);
	}
	/* The message is reported as a discarded one is: with its whole length, and uncounted. */
	op->flags |= FI_DISCARD;
	op->iov_count = 0;
	op->length = message->packet.length;
	describe_message(op, message->peer, &message->packet);
	complete_receive(op, 0);
}

static void receive_claimed(struct datfi_ep *ep, struct datfi_op *op)
{
	struct fi_context *context = op->context;
	struct stored_message *message = context->internal[0];

	context->internal[0] = NULL;
	TAILQ_REMOVE(&ep->claimed, &message->unexpected, link);
	deliver_stored(op, message);
}

static DATFI_NOINLINE int check_unusual(const struct datfi_ep *ep,
					const struct fi_msg_tagged *message, uint64_t flags)
{
	const struct fi_context *context = message->context;

	if (!ep->is_enabled)
		return -FI_EOPBADSTATE;
	if ((flags & ~RECEIVE_FLAGS & ~(flags & FI_TAGGED ? PEEK_FLAGS : FI_MULTI_RECV)) ||
	    (flags & PEEK_FLAGS) == FI_DISCARD)
		return -FI_EBADFLAGS;
	if (message->iov_count > DATFI_IOV_LIMIT ||
	    ((flags & FI_MULTI_RECV) && message->iov_count != 1))
		return -FI_EINVAL;
	if ((flags & FI_CLAIM) && (!context || (!(flags & FI_PEEK) && !context->internal[0])))
		return -FI_EINVAL;
	return 0;
}

DATFI_INLINE int find_source(struct datfi_ep *ep, fi_addr_t address, uint64_t flags,
			     struct datfi_peer **source)
{
	*source = NULL;
	if (address == FI_ADDR_UNSPEC || !(ep->caps & FI_DIRECTED_RECV) ||
	    (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
		return 0;
	*source = datfi_known_peer(ep, address);
	return likely(*source) ? 0 : datfi_peer_resolve(ep, address, source);
}

DATFI_INLINE void post_receive(struct datfi_matcher *matcher, struct datfi_op *op)
{
	const struct datfi_filter *filter = &op->posted.filter;
	struct datfi_unexpected *unexpected =
		TAILQ_EMPTY(&matcher->unexpected) ? NULL : datfi_find_unexpected(matcher, filter);

	if (unexpected) {
		datfi_remove_unexpected(matcher, unexpected);
		deliver_stored(op, stored_of(unexpected));
	} else {
		datfi_add_posted(matcher, &op->posted);
		watch_source(filter->source);
	}
}

DATFI_INLINE int receive(struct datfi_ep *ep, const struct fi_msg_tagged *message, uint64_t flags)
{
	struct datfi_peer *source;
	struct datfi_op *op;
	int result = 0;

	if (unlikely((flags & ~RECEIVE_FLAGS) || message->iov_count > DATFI_IOV_LIMIT ||
		     !ep->is_enabled))
		result = check_unusual(ep, message, flags);
	if (unlikely(result) || unlikely(result = find_source(ep, message->addr, flags, &source)))
		return result;
	op = datfi_op_new(ep, message->context, flags);
	if (unlikely(!op))
		return -FI_ENOMEM;
	datfi_op_set_iov(op, message->msg_iov, message->desc,
			 flags & (FI_PEEK | FI_DISCARD) ? 0 : message->iov_count);
	op->posted.filter = (struct datfi_filter){ source, message->tag, message->ignore };
	if (likely(!(flags & ~RECEIVE_FLAGS)))
		post_receive(matcher_for(ep, flags & FI_TAGGED), op);
	else if (flags & FI_MULTI_RECV)
		post_multi_receive(ep, op);
	else if (flags & FI_PEEK)
		peek(ep, op);
	else
		receive_claimed(ep, op);
	return 0;
}

ssize_t datfi_receive(struct datfi_ep *ep, const struct fi_msg_tagged *message, uint64_t flags)
{
	int result;

	datfi_lock(ep->domain);
	result = receive(ep, message, flags);
	datfi_unlock(ep->domain);
	return result;
}

static bool cancel_in(struct datfi_matcher *matcher, const void *context)
{
	struct datfi_posted *posted;

	TAILQ_FOREACH (posted, &matcher->posted, link) {
		if (op_of(posted)->context == context) {
			datfi_remove_posted(matcher, posted);
			retire(op_of(posted), FI_ECANCELED);
			return true;
		}
	}
	return false;
}

int datfi_cancel_receive(struct datfi_ep *ep, const void *context)
{
	return cancel_in(&ep->tagged, context) || cancel_in(&ep->untagged, context) ? 0
										    : -FI_ENOENT;
}

static bool has_receives_in(const struct datfi_matcher *matcher, const struct datfi_peer *peer)
{
	const struct datfi_posted *posted;

	TAILQ_FOREACH (posted, &matcher->posted, link)
		if (posted->filter.source == peer)
			return true;
	return false;
}

bool datfi_has_receives_from(const struct datfi_ep *ep, const struct datfi_peer *peer)
{
	return has_receives_in(&ep->tagged, peer) || has_receives_in(&ep->untagged, peer);
}

/* A NULL peer stands for every receive. */
static void fail_receives(struct datfi_matcher *matcher, const struct datfi_peer *peer, int error)
{
	for (struct datfi_posted *posted = TAILQ_FIRST(&matcher->posted), *next; posted;
	     posted = next) {
		next = TAILQ_NEXT(posted, link);
		if (!peer || posted->filter.source == peer) {
			datfi_remove_posted(matcher, posted);
			retire(op_of(posted), error);
		}
	}
}

void datfi_fail_receives_from(struct datfi_ep *ep, const struct datfi_peer *peer, int error)
{
	fail_receives(&ep->tagged, peer, error);
	fail_receives(&ep->untagged, peer, error);
}

static void empty_matcher(struct datfi_matcher *matcher)
{
	struct datfi_unexpected *unexpected;

	fail_receives(matcher, NULL, FI_ECANCELED);
	while ((unexpected = TAILQ_FIRST(&matcher->unexpected))) {
		datfi_remove_unexpected(matcher, unexpected);
		free_stored(stored_of(unexpected));
	}
	datfi_matcher_free(matcher);
}

void datfi_receives_free(struct datfi_ep *ep)
{
	empty_matcher(&ep->tagged);
	empty_matcher(&ep->untagged);
	for (struct datfi_unexpected *claimed = TAILQ_FIRST(&ep->claimed), *next; claimed;
	     claimed = next) {
		next = TAILQ_NEXT(claimed, link);
		free_stored(stored_of(claimed));
	}
	TAILQ_INIT(&ep->claimed);
}
