/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * When a request that has been sent succeeds. Data lock.
 *
 * Two ends of this library tell each other their status. A send succeeds once the status shows a
 * receive for it, which is usually known before the post: a credit. A write that is reported
 * succeeds once the status acknowledges it. A standard iWARP peer has no status, so there both
 * succeed when the carrier has taken them.
 */
#ifndef DAPL_SOFT_RDMAP_COMPLETION_H
#define DAPL_SOFT_RDMAP_COMPLETION_H

#include "dapl/soft/rdmap/stream.h"

/* The messages that a request has become, in its link_state. A direct copy or a bind has none. */
enum rdmap_sent_as {
	RDMAP_AS_WRITE = 1 << 0,
	RDMAP_AS_SEND = 1 << 1, /* or immediate data: it takes a receive */
	RDMAP_AS_READ = 1 << 2, /* or an atomic: a response completes it */
};

/* The peer is this library. Before the first request is sent. */
void rdmap_enable_status(struct rdmap_stream *stream);

/* What this side has to tell the peer. A receive of an SRQ counts once a message has taken it. */
DAPL_INLINE struct rdmap_status rdmap_own_status(const struct rdmap_stream *stream)
{
	uint32_t filled = stream->in.responder.receives_filled;
	uint32_t posted = unlikely(stream->in.has_dropped) ? 0 : (uint32_t)stream->ep->recv_count;

	return (struct rdmap_status){ .executed = filled + stream->in.writes_placed,
				      .receive_limit = filled + posted };
}

DAPL_INLINE bool rdmap_same_status(struct rdmap_status a, struct rdmap_status b)
{
	return a.executed == b.executed && a.receive_limit == b.receive_limit;
}

/* Whether the peer, which was last told this, has no more credits left than it could be given. */
DAPL_INLINE bool rdmap_peer_needs_credit(const struct rdmap_stream *stream,
					 struct rdmap_status told)
{
	int32_t left = (int32_t)(told.receive_limit - stream->in.responder.receives_filled);

	return stream->ep->recv_count > left && stream->ep->recv_count - left >= left;
}

DAPL_INLINE uint64_t rdmap_latest_count(uint64_t known, uint32_t reported, uint64_t near)
{
	return dapl_max(known, near + (uint64_t)(int64_t)(int32_t)(reported - (uint32_t)near));
}

/* Statuses may come out of order. rdmap_retire then completes what this one covers. */
DAPL_INLINE void rdmap_note_status(struct rdmap_stream *stream, struct rdmap_status status)
{
	struct rdmap_ledger *ledger = &stream->out.ledger;

	ledger->executed =
		rdmap_latest_count(ledger->executed, status.executed, ledger->completed.messages);
	ledger->receive_limit = rdmap_latest_count(ledger->receive_limit, status.receive_limit,
						   ledger->completed.sends);
}

/* Whether the oldest request cannot complete until the peer's status changes. */
DAPL_INLINE bool rdmap_awaits_status(const struct rdmap_stream *stream)
{
	const struct dapl_work *oldest = stream->out.requests.oldest;

	return oldest && !(oldest->link_state & RDMAP_AS_READ);
}

/*
 * Whether the oldest request needs no acknowledgement, if the peer is there to read it. As on
 * InfiniBand, a reported success also vouches for the suppressed writes before it.
 */
DAPL_INLINE bool rdmap_succeeds_unacknowledged(const struct rdmap_ledger *ledger,
					       const struct dapl_work *work, unsigned int sent_as)
{
	if ((sent_as & RDMAP_AS_SEND) && unlikely(ledger->receive_limit <= ledger->completed.sends))
		return false;
	return !soft_is_reported(work) ||
	       (!(sent_as & RDMAP_AS_WRITE) &&
		likely(ledger->executed >= ledger->completed.last_write));
}

DAPL_INLINE unsigned int rdmap_message_count(unsigned int sent_as)
{
	return !!(sent_as & RDMAP_AS_WRITE) + !!(sent_as & RDMAP_AS_SEND);
}

DAPL_INLINE void rdmap_count(struct rdmap_tally *tally, unsigned int sent_as)
{
	tally->messages += rdmap_message_count(sent_as);
	tally->sends += !!(sent_as & RDMAP_AS_SEND);
	if (sent_as & RDMAP_AS_WRITE)
		tally->last_write = tally->messages;
}

/* Whether the peer is known to have receives for all that was sent, and for one more request. */
DAPL_INLINE bool rdmap_has_credit(const struct rdmap_ledger *ledger, unsigned int sent_as)
{
	return ledger->sent.sends + !!(sent_as & RDMAP_AS_SEND) <= ledger->receive_limit;
}

/* Whether the carrier may send a new short request by itself, without queueing it first. */
DAPL_INLINE bool rdmap_may_bypass(const struct rdmap_stream *stream, const struct dapl_work *work)
{
	return !stream->out.waits && !rdmap_output_is_closed(stream) &&
	       !(work->flags & SOFT_FENCES) && stream->out.ledger.at_risk < RDMAP_PARK_SIZE / 2;
}

/*
 * Completes such a request, which the peer is there to read. After false nothing has happened.
 */
DAPL_INLINE bool rdmap_complete_bypassed(struct rdmap_stream *stream, struct dapl_work *work,
					 unsigned int sent_as)
{
	if (unlikely(stream->out.requests.oldest) ||
	    !rdmap_succeeds_unacknowledged(&stream->out.ledger, work, sent_as))
		return false;
	rdmap_count(&stream->out.ledger.sent, sent_as);
	rdmap_count(&stream->out.ledger.completed, sent_as);
	dapl_request_done(stream->ep, work, DAT_DTO_SUCCESS);
	return true;
}

enum rdmap_admission {
	RDMAP_ADMITTED,
	RDMAP_NEEDS_ACKNOWLEDGEMENT, /* of earlier requests */
	RDMAP_NEEDS_CREDIT,	     /* a send that is too long to go without one */
};

/* Keeps what may have to wait for a receive within what the peer can park. */
enum rdmap_admission rdmap_admit(const struct rdmap_stream *stream, const struct dapl_work *work);

/* For a suppressed request that has no credit: whether so many wait that it has to ask. */
bool rdmap_backlog_is_long(const struct rdmap_stream *stream, const struct dapl_work *work,
			   unsigned int sent_as);

/* Whether the last message of the first unsent request should ask for the peer's status. */
DAPL_INLINE bool rdmap_request_asks(struct rdmap_stream *stream, const struct dapl_work *work,
				    unsigned int sent_as)
{
	struct rdmap_ledger *ledger = &stream->out.ledger;
	bool lacks_credit = !rdmap_has_credit(ledger, sent_as), asks;

	if (soft_is_reported(work))
		asks = lacks_credit || (sent_as & RDMAP_AS_WRITE) ||
		       ledger->executed < ledger->sent.last_write;
	else
		asks = lacks_credit && rdmap_backlog_is_long(stream, work, sent_as);
	if (!asks || !stream->has_status)
		return false;
	ledger->asked = ledger->sent.messages + rdmap_message_count(sent_as);
	return true;
}

/* Has the carrier ask for it at the next flush, unless the latest message did. */
void rdmap_ask_for_status(struct rdmap_stream *stream);

DAPL_INLINE void rdmap_clear_risk(struct rdmap_ledger *ledger)
{
	ledger->first_at_risk = NULL;
	ledger->at_risk = 0;
}

/* The request that has just been sent may have to wait for a receive. */
void rdmap_note_risk(struct rdmap_ledger *ledger, const struct dapl_work *work);

/* The first unsent request has been put, as these messages. */
DAPL_INLINE void rdmap_note_sent(struct rdmap_stream *stream, struct dapl_work *work,
				 unsigned int sent_as, bool is_flushed)
{
	struct rdmap_output *out = &stream->out;

	if (!is_flushed && !out->unflushed)
		out->unflushed = work;
	if (likely(rdmap_has_credit(&out->ledger, 0)))
		rdmap_clear_risk(&out->ledger);
	rdmap_count(&out->ledger.sent, sent_as);
	if (!rdmap_has_credit(&out->ledger, 0))
		rdmap_note_risk(&out->ledger, work);
	out->requests.reads_out += !!(sent_as & RDMAP_AS_READ);
	soft_requests_advance(&out->requests);
}

/* Queues a request that the carrier has put by itself, until rdmap_retire completes it. */
DAPL_INLINE void rdmap_post_sent(struct rdmap_stream *stream, struct dapl_work *work,
				 unsigned int sent_as, bool is_flushed)
{
	work->link_state = (uint8_t)sent_as;
	soft_requests_push(&stream->out.requests, work);
	rdmap_note_sent(stream, work, sent_as, is_flushed);
}

/* Completes the requests that have succeeded. */
void rdmap_retire(struct rdmap_stream *stream);
/* A response has come, so all before the oldest read were executed. Returns that read, or NULL. */
struct dapl_work *rdmap_retire_up_to_read(struct rdmap_stream *stream);
/* Completes the oldest request, which has been sent. */
void rdmap_complete_oldest(struct rdmap_stream *stream, DAT_DTO_COMPLETION_STATUS status);

#endif
