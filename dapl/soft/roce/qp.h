/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A reliable connection's QP: a requester, a responder and a timer. All under the data lock.
 *
 * With any RoCE peer, loss is repaired by going back to the lost packet. When both ends are this
 * library, the responder also holds packets that come after a gap or find no receive, and puts the
 * length of the gap in a sequence NAK's MSN field, so that only the gap is sent again.
 */
#ifndef DAPL_SOFT_ROCE_QP_H
#define DAPL_SOFT_ROCE_QP_H

#include "dapl/soft/core/requests.h"
#include "dapl/soft/core/responder.h"
#include "dapl/soft/roce/host.h"

/* After this long without an ACK, each time-out also sends a keepalive and repeats the RTU. */
#define ROCE_PROBE_AFTER_NS (50 * DAPL_NS_PER_MS)

/* The PSNs of the responses to one read or atomic request. */
struct roce_psn_range {
	uint32_t first, end;
};

struct roce_requester {
	struct soft_requests queue;
	uint32_t oldest_psn, unsent_psn; /* the first PSNs of those two requests */

	uint32_t unacked_psn, next_psn;
	struct roce_psn_range resend; /* what is still to be sent again */
	struct roce_window window;
	struct roce_pacer pacer;
	uint32_t recovery_end; /* a loss before this PSN has shrunk the window already */
	uint32_t since_ack_request;
	uint32_t forced_ack_requests; /* after a loss, this many messages each ask for an ACK */
	bool probing;		      /* one packet at a time, until something is acknowledged */

	/* Time-outs. */
	uint64_t deadline_ns; /* 0 while nothing is unacknowledged */
	bool is_unasked;      /* when that was set, no unacknowledged packet had asked for an ACK */
	uint64_t stalled_ns;  /* the sum of the time-outs since the last progress */
	unsigned int timeouts; /* since the last progress */
	/* Of those in a row, how many had their keepalive answered, at which MTU of the path. */
	unsigned int answered_timeouts;
	uint32_t timeout_mtu;
	bool was_answered; /* an ACK or NAK has come since the last time-out */
	struct roce_round_trip round_trip;
	uint64_t timed_ns; /* when timed_psn went; 0 if no packet is being timed */
	uint32_t timed_psn;
	uint64_t loss_ns; /* when the loss of unacked_psn was last acted on, or 0 */

	bool awaits_receive; /* after an RNR NAK, until the deadline */
	unsigned int rnr_naks, rnr_retries;

	uint8_t tail[SOFT_TAIL_SIZE]; /* of the oldest work, if it is a read */
	uint32_t first_read;	      /* a ring of queue.reads_out requests starts here */
	struct roce_psn_range reads[DAPL_MAX_READS];
};

/* The answer to a read or atomic request, kept in case it has to be repeated. */
struct roce_response {
	struct roce_psn_range psns;
	uint32_t start_psn, next_psn; /* of this transmission, which is over when next is the end */
	uint32_t key, length;
	uint64_t address; /* or an atomic's original value */
	bool atomic, repeated;
};

struct roce_responder {
	uint32_t expected_psn, msn;
	uint8_t answer;	 /* the syndrome that the peer is owed after the responses, or 0 */
	uint8_t refusal; /* a NAK's syndrome; once it is sent, the connection breaks */
	const char *refusal_cause;
	uint32_t gap_end;	 /* of the gap that was last reported */
	uint32_t last_early_psn; /* of the last packet that came after that gap */
	bool needs_recv;	 /* the expected packet has drawn an RNR NAK */

	/* The message that is arriving. */
	unsigned int arriving; /* ROCE_IS_SEND, ROCE_IS_WRITE or 0 */
	uint32_t received;
	struct soft_responder core;
	uint64_t write_address;
	uint32_t write_key, write_length;
	uint8_t tail[SOFT_TAIL_SIZE]; /* see roce_shift_by_tail */

	/* Packets that cannot take effect yet, in the order of their PSNs. */
	struct roce_held *first_held, *last_held;

	struct roce_pacer pacer; /* of read responses, after a CNP */
	uint64_t responded_ns;

	/* A ring, indexed by counts that only grow. Those before first_owed have been sent. */
	uint64_t response_count, first_owed;
	struct roce_response responses[DAPL_MAX_READS];
};

/* A report that the peer has gone may be a stray, or overtake its DREQ, so a probe confirms it. */
enum roce_peer_standing { ROCE_PEER_PRESENT, ROCE_PEER_SUSPECT, ROCE_PEER_PROBED, ROCE_PEER_GONE };

enum roce_qp_state { ROCE_QP_IDLE, ROCE_QP_OPEN, ROCE_QP_STOPPED };

struct roce_qp {
	struct roce_addressee addressee;
	struct roce_host *host;
	struct roce_id *id;
	struct dapl_ep *ep; /* while it is open */
	struct roce_path *path;
	enum roce_qp_state state;
	uint32_t peer_qpn;
	uint32_t mtu;
	bool peer_is_ours;  /* the peer is this library too */
	bool peer_is_ready; /* it has had our REP, so requests may go */
	bool broken;	    /* it stopped for an error, and not on request */
	struct dapl_list path_link, due_link, foreign_link, unasked_link;

	/* The application tends to post before it polls again, so an ACK can wait for that post. */
	bool replies_at_once;
	uint64_t handshake_ns; /* when our REQ or REP first went */
	uint32_t request_poll; /* host->polls when a request last arrived */

	struct dapl_timer timer;
	uint64_t timer_deadline_ns;
	uint64_t heard_ns;     /* when a packet last came, or a keepalive went */
	uint64_t keepalive_ns; /* the silence after which the next one goes */
	uint64_t silent_ns;    /* the sum of such silences since a packet came */
	enum roce_peer_standing peer_standing;
	uint64_t peer_probe_ns; /* when a suspect peer is to be probed */
	uint64_t cnp_ns;	/* when the last CNP went */

	struct roce_requester requester;
	struct roce_responder responder;
};

/* qp.c */

/* Control lock. Sets id->qp, which has its number and its first PSN. 0 or an errno value. */
int roce_qp_create(struct roce_id *id);
/* Control lock. Accepts NULL. */
void roce_qp_destroy(struct roce_qp *qp);

/* The ID has a path, and the terms of the peer. */
void roce_qp_open(struct roce_qp *qp);
/* Sends what the peer is owed, and then touches no more work. Harmless if it is not open. */
void roce_qp_stop(struct roce_qp *qp);
/* Logs the cause, stops, and reports the connection as broken. */
DAPL_COLD DAPL_PRINTF(2) void roce_qp_break(struct roce_qp *qp, const char *format, ...);
/* The peer's RTU, REP or first packet has come, so requests may go. */
void roce_qp_ready(struct roce_qp *qp);
/* ICMP or a REJ says that the peer has gone. The connection may break later, but not here. */
void roce_qp_suspect_peer(struct roce_qp *qp);
/* ICMP says that the packet with this BTH, which may be this QP's, has found a closed port. */
void roce_qp_note_bounce(struct roce_qp *qp, const uint8_t *bth);

/* congested says that a switch has marked the packet with ECN. */
void roce_qp_receive(struct roce_qp *qp, struct roce_packet *packet, bool congested);
/* Sends a CNP to the peer, unless one went a moment ago. */
void roce_qp_report_congestion(struct roce_qp *qp);
/* False if the pacer holds the next burst back. The QP then transmits again when that may go. */
bool roce_qp_pacer_allows(struct roce_qp *qp, const struct roce_pacer *pacer);
/* Sends what can be sent. The QP may break. */
void roce_qp_transmit(struct roce_qp *qp);
/* Has roce_qp_transmit called at the end of this turn. */
DAPL_INLINE void roce_qp_schedule(struct roce_qp *qp)
{
	if (dapl_list_empty(&qp->due_link))
		dapl_list_append(&qp->host->due, &qp->due_link);
}

DAPL_INLINE uint32_t roce_packet_count(const struct roce_qp *qp, uint32_t length)
{
	return length ? ((length - 1) >> __builtin_ctz(qp->mtu)) + 1 : 1;
}

/*
 * A message's last packet may be shorter than its tail, which is to be placed last and whole. So
 * every other packet leaves its own end in tail, and the next is extended by it, over its headers.
 */
DAPL_INLINE void roce_shift_by_tail(uint8_t *tail, uint8_t **payload, uint32_t *length,
				    uint32_t *offset, bool last)
{
	if (*offset) {
		*payload -= SOFT_TAIL_SIZE;
		*offset -= SOFT_TAIL_SIZE;
		*length += SOFT_TAIL_SIZE;
		memcpy(*payload, tail, SOFT_TAIL_SIZE);
	}
	if (!last) {
		*length -= SOFT_TAIL_SIZE;
		memcpy(tail, *payload + *length, SOFT_TAIL_SIZE);
	}
}

/* requester.c */
void roce_requester_init(struct roce_qp *qp, const struct roce_mad *terms);
void roce_requester_transmit(struct roce_qp *qp);
/* After the flush, so that reading the clock delays no packet. */
void roce_requester_note_sent(struct roce_qp *qp, bool sent_new_packets);
void roce_requester_receive(struct roce_qp *qp, struct roce_packet *packet);
/* The deadline has passed. Returns how long it has waited in vain for an ACK, or 0. */
uint64_t roce_requester_expire(struct roce_qp *qp);
/* The path is congested. */
void roce_requester_slow_down(struct roce_qp *qp);
/* Whether small packets seem to pass, while those of the oldest work do not. */
bool roce_requester_suspects_mtu(const struct roce_qp *qp);
/* Completes the work that the peer's DREQ covers, in case its ACK or NAK was lost. */
void roce_requester_conclude(struct roce_qp *qp, const struct roce_mad *dreq);

/* responder.c */
void roce_responder_receive(struct roce_qp *qp, struct roce_packet *packet);
/* False if responses are left that could go at once, as one turn sends only so many. */
bool roce_responder_transmit(struct roce_qp *qp);
/* Empties host->unasked, and has those QPs acknowledge what they have executed. */
void roce_volunteer_acks(struct roce_host *host);
/* A CNP has come. */
void roce_responder_slow_down(struct roce_qp *qp);
/* A receive has been posted. */
void roce_responder_resume(struct roce_qp *qp);
void roce_responder_drop_held(struct roce_qp *qp);
/* Gives the pool's memory back, if it has gone unused for a while. */
void roce_trim_hold_pool(struct roce_host *host);
/* The socket has dropped packets. Asks for them again, which spares the peers a time-out. */
void roce_ask_for_dropped_packets(struct roce_host *host);

/* execute.c */
/* Carries out the request that has the expected PSN. If it cannot, it sets needs_recv or refusal.
 */
bool roce_execute(struct roce_qp *qp, const struct roce_packet *packet);

#endif
