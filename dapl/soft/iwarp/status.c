/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Credits and acknowledgements between two ends of this library (rdmap/completion.h).
 *
 * A status is an empty write. It rides in front of other output whenever it has changed, and goes
 * alone only if the peer has asked for it or is running out of credits.
 */
#include "dapl/soft/iwarp/tcp.h"

/* In the write's key. */
#define LACKS_RECEIVE 2U
/*
 * Without the lease no poll may follow, and a status that waits in vain for a reply waits for a
 * timer. So it waits only after this many replies in a row, each within this time.
 */
#define PROMPT_REPLIES 16
#define PROMPT_REPLY_NS (100 * DAPL_NS_PER_US)
/* This many credits are worth a system call of their own. */
#define CREDIT_BATCH 16

void tcp_enable_extensions(struct tcp_conn *tcp)
{
	rdmap_enable_status(&tcp->stream);
	tcp->max_ulpdu = TCP_MAX_ULPDU;
}

/* Whether a request may wait at the peer for news. A send that had been given a credit does not. */
static bool owes_acknowledgement(const struct tcp_conn *tcp)
{
	const struct rdmap_input *in = &tcp->stream.in;
	uint32_t taken = in->responder.receives_filled + !!in->responder.recv;

	return (int32_t)(taken - tcp->status.told.receive_limit) > 0 ||
	       in->writes_placed + in->immediates_taken != tcp->status.writes_told ||
	       tcp->stream.conn->needs_recv != tcp->status.told_of_lack;
}

static bool is_wanted(const struct tcp_conn *tcp)
{
	return tcp->status.peer_asked || rdmap_peer_needs_credit(&tcp->stream, tcp->status.told);
}

void tcp_put_status(struct tcp_conn *tcp)
{
	struct rdmap_stream *stream = &tcp->stream;
	struct rdmap_status status = rdmap_own_status(stream);
	bool lacks_receive = stream->conn->needs_recv;

	tcp_put_empty_write(tcp, TCP_EMPTY_WRITE_KEY | (lacks_receive ? LACKS_RECEIVE : 0),
			    (uint64_t)status.receive_limit << 32 | status.executed,
			    RDMAP_CARRIES_STATUS |
				    (stream->out.must_ask ? RDMAP_ASKS_FOR_STATUS : 0));
	stream->out.must_ask = false;
	tcp->status.told = status;
	tcp->status.writes_told = stream->in.writes_placed + stream->in.immediates_taken;
	tcp->status.told_of_lack = lacks_receive;
	/* The peer has to hear again when its send finds a receive. */
	tcp->status.peer_asked &= lacks_receive;
}

void tcp_offer_status(struct tcp_conn *tcp, bool can_piggyback)
{
	if (tcp->stream.has_status && !tcp->output_is_ending && tcp->output_end < TCP_OUTPUT_SIZE &&
	    (tcp->stream.out.must_ask ||
	     (tcp_has_new_status(tcp) && (can_piggyback || is_wanted(tcp)))))
		tcp_put_status(tcp);
}

void tcp_put_last_status(struct tcp_conn *tcp)
{
	if (tcp->stream.has_status && !tcp->output_is_ending &&
	    rdmap_own_status(&tcp->stream).executed != tcp->status.told.executed)
		tcp_put_status(tcp);
}

void tcp_send_overdue_status(struct tcp_conn *tcp)
{
	uint32_t filled = tcp->stream.in.responder.receives_filled;

	if (!tcp->stream.has_status || (int32_t)(filled - tcp->status.told.receive_limit) <= 0)
		return;
	tcp_offer_status(tcp, true);
	tcp_send_buffered(tcp, 0);
}

void tcp_take_status(struct tcp_conn *tcp, const struct rdmap_header *header)
{
	rdmap_note_status(
		&tcp->stream,
		(struct rdmap_status){ .executed = (uint32_t)header->offset,
				       .receive_limit = (uint32_t)(header->offset >> 32) });
	tcp->status.peer_lacks_receive = header->key & LACKS_RECEIVE;
	rdmap_retire(&tcp->stream);
}

void tcp_note_reply(struct tcp_conn *tcp)
{
	struct tcp_status *status = &tcp->status;

	status->replies_at_once = status->polls_at_input == tcp->stream.conn->lane->polls;
	if (likely(!status->asked_ns))
		return;
	if (status->replies_at_once && dapl_now_ns() - status->asked_ns < PROMPT_REPLY_NS)
		status->prompt_replies += status->prompt_replies < PROMPT_REPLIES;
	else
		status->prompt_replies = 0;
	status->asked_ns = 0;
}

/*
 * An application that answered its last message before it polled again is likely to do so now, and
 * then the acknowledgement needs no system call of its own.
 */
static bool expects_reply(struct tcp_conn *tcp)
{
	struct tcp_status *status = &tcp->status;

	if (tcp->stream.conn->lane->leased)
		return status->replies_at_once;
	if (status->asked_ns)
		status->prompt_replies = 0;
	status->asked_ns = dapl_now_ns();
	return status->prompt_replies == PROMPT_REPLIES;
}

void tcp_acknowledge(struct tcp_conn *tcp, bool has_new_input)
{
	struct soft_conn *conn = tcp->stream.conn;

	if (!owes_acknowledgement(tcp))
		tcp->status.peer_asked = conn->needs_recv;
	else if (has_new_input && !expects_reply(tcp))
		rdmap_output_has_room(&tcp->stream);
	else
		soft_defer_status(conn);
}

/*
 * Credits are deferred, so that one status covers several receives or rides on a send. But a queue
 * that is full again gets no more, and its program need not poll soon. A program that replies at
 * once needs no status for a single credit.
 */
void tcp_give_credit(struct soft_conn *conn)
{
	struct tcp_conn *tcp = conn->wire;
	struct tcp_status *status = &tcp->status;
	DAT_COUNT posted = tcp->stream.ep->recv_count;

	dapl_assert_group_locked(soft_group_of(conn));
	status->most_posted = dapl_max(status->most_posted, posted);
	if (!rdmap_peer_needs_credit(&tcp->stream, status->told))
		return;
	if (posted == status->most_posted &&
	    rdmap_own_status(&tcp->stream).receive_limit - status->told.receive_limit >=
		    CREDIT_BATCH) {
		tcp_offer_status(tcp, true);
		soft_transmit_now(conn);
	} else if (!status->replies_at_once || posted > 1) {
		soft_defer_status(conn);
	}
}

/*
 * One receive seldom empties the park, so the socket is not read for each. The update starts the
 * checkup, which acknowledges the parked sends that now find their receives.
 */
void tcp_resume(struct soft_conn *conn)
{
	struct tcp_conn *tcp = conn->wire;

	dapl_assert_group_locked(soft_group_of(conn));
	tcp->was_active = true;
	rdmap_apply_parked(&tcp->stream);
	if (!conn->needs_recv || rdmap_is_stalled(&tcp->stream) || tcp->stream.out.waits) {
		rdmap_link_resume(conn);
	} else if (rdmap_is_open(&tcp->stream)) {
		soft_defer_status(conn);
		tcp_update(tcp);
	}
}

void tcp_transmit_deferred(struct soft_conn *conn)
{
	struct tcp_conn *tcp = conn->wire;

	dapl_assert_group_locked(soft_group_of(conn));
	if (tcp->status.peer_asked)
		tcp->status.replies_at_once = false;
	rdmap_transmit(&tcp->stream);
}
