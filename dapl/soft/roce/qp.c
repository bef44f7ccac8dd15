/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of an RC QP, and its timer: retransmission, keepalives and the peer's death. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "dapl/soft/roce/cm.h"

/* Keepalives start soon after traffic, when a death is likeliest, and then grow rarer. */
#define FIRST_KEEPALIVE_NS (250 * DAPL_NS_PER_MS)
#define KEEPALIVES_PER_PEER_TIMEOUT 8
/* So that the keepalives of many connections share a wake-up. */
#define KEEPALIVE_GRID_NS (25 * DAPL_NS_PER_MS)
/* Time for a live peer's packet, or the DREQ of one that has left, to follow an ICMP error. */
#define PEER_PROBE_DELAY_NS (50 * DAPL_NS_PER_MS)
/* The shortest time between two CNPs, as in DCQCN. */
#define CNP_INTERVAL_NS (50 * DAPL_NS_PER_US)
/* More than any requester has in flight. */
#define RECENT_PSNS (1 << 16)

static uint64_t keepalive_interval_ns(const struct roce_qp *qp)
{
	return dapl_min(dapl_max(qp->keepalive_ns, FIRST_KEEPALIVE_NS),
			dapl_setting_ns(qp->host->ia, DAPL_SET_SOFT_PEER_TIMEOUT_MS) /
				KEEPALIVES_PER_PEER_TIMEOUT);
}

static uint64_t deadline_of(const struct roce_qp *qp)
{
	if (qp->requester.deadline_ns)
		return qp->requester.deadline_ns;
	return ((qp->heard_ns + keepalive_interval_ns(qp)) / KEEPALIVE_GRID_NS + 1) *
	       KEEPALIVE_GRID_NS;
}

/* The timer is only ever brought forward. If it then expires early, it is started again. */
static void expire_by(struct roce_qp *qp, uint64_t deadline_ns)
{
	if (!dapl_timer_is_running(&qp->timer) || deadline_ns < qp->timer_deadline_ns) {
		qp->timer_deadline_ns = deadline_ns;
		dapl_group_timer_start(roce_group_of(qp->host), &qp->timer,
				       deadline_ns - dapl_min(deadline_ns, dapl_now_ns()));
	}
}

bool roce_qp_pacer_allows(struct roce_qp *qp, const struct roce_pacer *pacer)
{
	if (likely(!pacer->packet_ns) || dapl_now_ns() >= pacer->next_ns)
		return true;
	expire_by(qp, pacer->next_ns);
	return false;
}

static DAPL_COLD void break_for_mtu(struct roce_qp *qp, const char *symptom)
{
	roce_qp_break(
		qp,
		"%s of %u bytes; give both interfaces an MTU that every hop between them carries",
		symptom, qp->mtu);
}

/*
 * Adds a wait to the time for which the peer has not answered. Summing waits, and not reading the
 * clock, keeps the time for which this process was stopped from counting against the peer.
 */
static void count_silence(struct roce_qp *qp, uint64_t *sum_ns, uint64_t waited_ns)
{
	uint64_t limit_ns = dapl_setting_ns(qp->host->ia, DAPL_SET_SOFT_PEER_TIMEOUT_MS);

	if (!qp->path->peer_is_stopped)
		*sum_ns += waited_ns;
	if (*sum_ns > limit_ns && !qp->peer_is_ours && roce_requester_suspects_mtu(qp))
		break_for_mtu(qp, "it answers small packets, but none");
	else if (*sum_ns > limit_ns)
		roce_qp_break(qp, "it has acknowledged nothing for DAPL_SOFT_PEER_TIMEOUT_MS%s",
			      qp->peer_is_ours ? ", and TCP finds no stopped process there" : "");
	else if (*sum_ns > limit_ns / KEEPALIVES_PER_PEER_TIMEOUT)
		roce_liveness_check(qp->path);
}

/*
 * Repeats an empty write that was acknowledged long ago, which any responder answers with an ACK.
 * Read responses may be what a narrow hop drops, so after a time-out the peer is told the MTU. One
 * that has been silent also gets the RTU again, which draws a REJ if it no longer has the
 * connection.
 */
static void send_keepalive(struct roce_qp *qp, bool was_silent)
{
	const struct roce_mad rtu = { .kind = ROCE_RTU,
				      .transaction = qp->id->transaction,
				      .local_id = qp->id->local_id,
				      .remote_id = qp->id->remote_id };
	struct roce_packet packet = { .opcode = ROCE_WRITE_ONLY,
				      .wants_ack = true,
				      .qpn = qp->peer_qpn,
				      .psn = qp->requester.unacked_psn - 1 };

	if (qp->peer_is_ours && was_silent)
		roce_send_mad(qp->host, &qp->id->peer, &rtu);
	if (qp->peer_is_ours && qp->requester.timeouts) {
		packet.address = ROCE_MTU_NOTICE;
		packet.key = qp->path->mtu;
	}
	roce_output(qp->path, &packet, NULL);
}

static void keep_alive(struct roce_qp *qp, uint64_t now)
{
	uint64_t interval_ns = keepalive_interval_ns(qp);

	qp->heard_ns = now;
	qp->keepalive_ns = 2 * interval_ns;
	send_keepalive(qp, qp->silent_ns > 0);
	/* The peer has stopped repairing any gap, and other QPs may need the pool. */
	if (!qp->responder.needs_recv)
		roce_responder_drop_held(qp);
	roce_trim_hold_pool(qp->host);
	count_silence(qp, &qp->silent_ns, interval_ns);
}

static void time_out(struct roce_qp *qp)
{
	struct roce_requester *requester = &qp->requester;
	uint64_t waited_ns = roce_requester_expire(qp);

	if (requester->stalled_ns + waited_ns >= ROCE_PROBE_AFTER_NS)
		send_keepalive(qp, true);
	count_silence(qp, &requester->stalled_ns, waited_ns);
}

/* Errors for earlier packets are read first, so that only an answer to the probe confirms. */
static void probe_peer(struct roce_qp *qp)
{
	roce_path_read_bounces(qp->path);
	qp->peer_standing = ROCE_PEER_PROBED;
	qp->keepalive_ns = 0;
	send_keepalive(qp, true);
}

static void on_timer(struct dapl_timer *timer)
{
	struct roce_qp *qp = container_of(timer, struct roce_qp, timer);
	uint64_t now = dapl_now_ns();

	/* The answer may be waiting in the socket. */
	if (deadline_of(qp) <= now || qp->peer_standing == ROCE_PEER_GONE)
		roce_read_input(qp->host);
	if (qp->state != ROCE_QP_OPEN)
		return;
	if (qp->peer_standing == ROCE_PEER_GONE)
		roce_qp_break(qp, "its process has gone, or no longer has the connection");
	else if (qp->peer_standing == ROCE_PEER_SUSPECT && qp->peer_probe_ns <= now)
		probe_peer(qp);
	else if (deadline_of(qp) <= now && qp->requester.deadline_ns)
		time_out(qp);
	else if (deadline_of(qp) <= now)
		keep_alive(qp, now);
	roce_qp_transmit(qp);
	if (qp->peer_standing == ROCE_PEER_SUSPECT && qp->state == ROCE_QP_OPEN)
		expire_by(qp, qp->peer_probe_ns);
}

int roce_qp_create(struct roce_id *id)
{
	struct roce_qp *qp = malloc(sizeof(*qp));
	uint32_t psn;

	if (!qp)
		return ENOMEM;
	/* The responses are most of it, and stay untouched until they are needed. */
	memset(qp, 0, offsetof(struct roce_qp, responder.responses));
	qp->host = id->host;
	qp->id = id;
	qp->handshake_ns = dapl_now_ns();
	qp->timer.expired = on_timer;
	dapl_list_init(&qp->path_link);
	dapl_list_init(&qp->due_link);
	dapl_list_init(&qp->foreign_link);
	dapl_list_init(&qp->unasked_link);
	if (!dapl_random_bytes(&psn, sizeof(psn)) || !roce_host_add_qp(id->host, &qp->addressee)) {
		free(qp);
		return ENOMEM;
	}
	qp->responder.expected_psn = psn;
	qp->responder.gap_end = psn;
	id->qp = qp;
	return 0;
}

void roce_qp_destroy(struct roce_qp *qp)
{
	if (!qp)
		return;
	assert(qp->state != ROCE_QP_OPEN);
	roce_host_remove_qp(qp->host, &qp->addressee);
	free(qp);
}

void roce_qp_open(struct roce_qp *qp)
{
	const struct roce_id *id = qp->id;

	qp->ep = id->conn->dat->ep;
	qp->path = id->path;
	qp->peer_qpn = id->terms.qpn;
	qp->mtu = id->terms.mtu;
	qp->peer_is_ours = id->path->key.peer_is_ours;
	roce_requester_init(qp, &id->terms);
	if (id->active)
		roce_qp_ready(qp);
	qp->state = ROCE_QP_OPEN;
	qp->heard_ns = dapl_now_ns();
	dapl_list_append(&qp->path->qps, &qp->path_link);
	if (!qp->peer_is_ours) {
		dapl_list_append(&qp->host->foreign_qps, &qp->foreign_link);
		/* The handshake has just checked the route, which may have widened again. */
		qp->path->mtu = (uint32_t)dapl_max(qp->path->mtu, qp->mtu);
	}
	expire_by(qp, deadline_of(qp));
}

static void halt(struct roce_qp *qp)
{
	qp->state = ROCE_QP_STOPPED;
	qp->ep = NULL;
	dapl_list_remove(&qp->path_link);
	dapl_list_remove(&qp->due_link);
	dapl_list_remove(&qp->foreign_link);
	dapl_list_remove(&qp->unasked_link);
	dapl_group_timer_stop(roce_group_of(qp->host), &qp->timer);
	roce_responder_drop_held(qp);
	soft_conn_closed(qp->id->conn);
	roce_output_flush(qp->host);
}

void roce_qp_stop(struct roce_qp *qp)
{
	if (qp->state == ROCE_QP_OPEN)
		roce_responder_transmit(qp);
	if (qp->state == ROCE_QP_OPEN)
		halt(qp);
}

void roce_qp_break(struct roce_qp *qp, const char *format, ...)
{
	char cause[DAPL_CAUSE_SIZE];
	va_list arguments;

	if (qp->state != ROCE_QP_OPEN)
		return;
	va_start(arguments, format);
	(void)vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	dapl_log(DAPL_LOG_ERROR, "the connection with %s is broken: %s",
		 DAPL_ADDRESS_TEXT(&qp->id->peer), cause);
	qp->broken = true;
	halt(qp);
	dapl_conn_ended(qp->id->conn->dat, DAT_CONNECTION_EVENT_BROKEN);
}

void roce_qp_ready(struct roce_qp *qp)
{
	if (qp->peer_is_ready)
		return;
	qp->peer_is_ready = true;
	qp->requester.round_trip = roce_round_trip_guess(dapl_now_ns() - qp->handshake_ns);
}

void roce_qp_suspect_peer(struct roce_qp *qp)
{
	if (qp->state != ROCE_QP_OPEN)
		return;
	if (qp->peer_standing == ROCE_PEER_PRESENT) {
		qp->peer_standing = ROCE_PEER_SUSPECT;
		qp->peer_probe_ns = dapl_now_ns() + PEER_PROBE_DELAY_NS;
	} else if (qp->peer_standing == ROCE_PEER_PROBED) {
		qp->peer_standing = ROCE_PEER_GONE;
	}
	expire_by(qp, qp->peer_probe_ns);
}

static bool is_recent(uint32_t wire_psn, uint32_t next_psn)
{
	return next_psn - roce_psn_extend(wire_psn, next_psn) <= RECENT_PSNS;
}

/* It counts only if it quotes a QP number and a PSN that a stranger would not know. */
void roce_qp_note_bounce(struct roce_qp *qp, const uint8_t *bth)
{
	uint32_t psn = (uint32_t)roce_get(bth + 9, 3);

	if (roce_get(bth + 5, 3) == qp->peer_qpn &&
	    (is_recent(psn, qp->requester.next_psn) || is_recent(psn, qp->responder.expected_psn)))
		roce_qp_suspect_peer(qp);
}

void roce_qp_report_congestion(struct roce_qp *qp)
{
	const struct roce_packet cnp = { .opcode = ROCE_CNP, .qpn = qp->peer_qpn };

	if (qp->host->now_ns - qp->cnp_ns < CNP_INTERVAL_NS)
		return;
	qp->cnp_ns = qp->host->now_ns;
	qp->host->counters[DAPL_PACKETS_CNPS_SENT] += roce_output(qp->path, &cnp, NULL);
	roce_output_flush(qp->host);
}

void roce_qp_receive(struct roce_qp *qp, struct roce_packet *packet, bool congested)
{
	unsigned int traits = roce_traits(packet);

	if (unlikely(qp->state != ROCE_QP_OPEN))
		return;
	/* The peer's first packet can overtake its RTU, or the RTU can be lost. */
	if (unlikely(!qp->peer_is_ready)) {
		roce_qp_ready(qp);
		roce_qp_schedule(qp);
	}
	qp->heard_ns = qp->host->now_ns;
	qp->silent_ns = 0;
	qp->peer_standing = ROCE_PEER_PRESENT;
	if (unlikely(congested) && (traits & ROCE_HAS_PAYLOAD)) {
		roce_qp_report_congestion(qp);
		/* Our window sets the rate of read responses. */
		if (traits & ROCE_IS_RESPONSE)
			roce_requester_slow_down(qp);
	}
	if (unlikely(packet->opcode == ROCE_CNP)) {
		qp->host->counters[DAPL_PACKETS_CNPS_RECEIVED]++;
		roce_requester_slow_down(qp);
		roce_responder_slow_down(qp);
	} else if (traits & ROCE_IS_RESPONSE) {
		roce_requester_receive(qp, packet);
	} else {
		roce_responder_receive(qp, packet);
	}
}

/* The ACK goes last, where it can be the short final packet of a batch. */
void roce_qp_transmit(struct roce_qp *qp)
{
	struct roce_host *host = qp->host;
	uint32_t next_psn = qp->requester.next_psn;
	bool finished = true;

	dapl_list_remove(&qp->due_link);
	if (unlikely(qp->state != ROCE_QP_OPEN))
		return;
	if (unlikely(qp->path->narrowed_ns))
		roce_path_try_widening(qp->path);
	if (likely(qp->peer_is_ready && !qp->responder.refusal))
		roce_requester_transmit(qp);
	if (likely(qp->state == ROCE_QP_OPEN))
		finished = roce_responder_transmit(qp);
	roce_output_flush(host);
	/* RC's MTU is fixed at connect, and only a peer of ours takes fragments. */
	if (unlikely(qp->path->mtu < qp->mtu) && !qp->peer_is_ours)
		break_for_mtu(qp, "the path no longer carries packets");
	if (unlikely(qp->state != ROCE_QP_OPEN))
		return;
	roce_requester_note_sent(qp, qp->requester.next_psn != next_psn);
	expire_by(qp, deadline_of(qp));
	if (unlikely(qp->path->is_blocked)) {
		dapl_list_append(&qp->path->waiting, &qp->due_link);
	} else if (unlikely(!finished)) {
		roce_qp_schedule(qp);
		if (!dapl_timer_is_running(&host->next_turn))
			dapl_group_timer_start(roce_group_of(host), &host->next_turn, 0);
	}
}
