/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts a peer's requests in order, and answers them. execute.c has what each one does. */
#include "dapl/soft/roce/qp.h"

#define RESPONSE_BYTES_PER_TURN (256 << 10)
/* After a CNP, read responses go in bursts of this size, with a pause that each CNP doubles. */
#define PACED_RESPONSE_BYTES (32 << 10)
#define SHORTEST_RESPONSE_PAUSE_NS (25 * DAPL_NS_PER_US)
#define LONGEST_RESPONSE_PAUSE_NS (4 * DAPL_NS_PER_MS)
/* Each burst shortens the pause by this fraction. */
#define RESPONSE_PAUSE_DECAY 16
#define RECENT_RESPONSE_NS DAPL_NS_PER_S
/* Packets that wait for a receive may wait long, so they get only part of the pool. */
#define FARTHEST_HELD_WHEN_NOT_READY 64
#define MOST_HELD_WHEN_NOT_READY (ROCE_HELD_PACKETS / 2)
#define POOL_IDLE_NS (100 * DAPL_NS_PER_MS)

/* Holding packets */

static void release_first_held(struct roce_qp *qp)
{
	struct roce_hold_pool *pool = &qp->host->hold_pool;
	struct roce_held *held = qp->responder.first_held;

	qp->responder.first_held = held->next;
	held->next = pool->free;
	pool->free = held;
	pool->used--;
}

void roce_responder_drop_held(struct roce_qp *qp)
{
	while (qp->responder.first_held)
		release_first_held(qp);
}

void roce_trim_hold_pool(struct roce_host *host)
{
	struct roce_hold_pool *pool = &host->hold_pool;

	if (pool->used || !pool->free || dapl_now_ns() - pool->last_use_ns < POOL_IDLE_NS)
		return;
	pool->free = NULL;
	dapl_map_discard(pool->packets, sizeof(pool->packets), false);
}

static bool may_hold(const struct roce_qp *qp, uint32_t psn)
{
	uint32_t distance = psn - qp->responder.expected_psn, used = qp->host->hold_pool.used;

	if (qp->responder.needs_recv)
		return distance < FARTHEST_HELD_WHEN_NOT_READY && used < MOST_HELD_WHEN_NOT_READY;
	return distance < ROCE_MAX_WINDOW && used < ROCE_HELD_PACKETS;
}

/* A packet that is not held is sent again, so failing to hold it costs only time. */
static void hold(struct roce_qp *qp, const struct roce_packet *packet)
{
	struct roce_responder *responder = &qp->responder;
	struct roce_hold_pool *pool = &qp->host->hold_pool;
	struct roce_held **place = &responder->first_held, *held;

	if (!qp->peer_is_ours || !may_hold(qp, packet->psn))
		return;
	if (*place && roce_psn_before(responder->last_held->packet.psn, packet->psn))
		place = &responder->last_held->next;
	while (*place && roce_psn_before((*place)->packet.psn, packet->psn))
		place = &(*place)->next;
	if (*place && (*place)->packet.psn == packet->psn)
		return;
	held = pool->free ? pool->free : &pool->packets[pool->used];
	pool->free = pool->free ? held->next : NULL;
	pool->used++;
	pool->last_use_ns = qp->host->now_ns;
	held->packet = *packet;
	held->packet.payload = held->bytes + SOFT_TAIL_SIZE;
	memcpy(held->packet.payload, packet->payload, packet->length);
	held->next = *place;
	*place = held;
	if (!held->next)
		responder->last_held = held;
}

/* Receiving */

static void owe_ack(struct roce_responder *responder)
{
	if (!responder->answer)
		responder->answer = ROCE_ACK_WITHOUT_CREDITS;
}

static void report_gap(struct roce_responder *responder, uint32_t end)
{
	responder->gap_end = end;
	responder->answer = ROCE_NAK_SEQUENCE;
}

static bool gap_is_reported(const struct roce_responder *responder)
{
	return roce_psn_before(responder->expected_psn, responder->gap_end);
}

void roce_volunteer_acks(struct roce_host *host)
{
	for (struct dapl_list *link; (link = dapl_list_pop(&host->unasked));) {
		struct roce_qp *qp = container_of(link, struct roce_qp, unasked_link);

		owe_ack(&qp->responder);
		roce_qp_schedule(qp);
	}
}

/* A peer of ours expects every message to be acknowledged soon, even if it did not ask. */
static void owe_ack_soon(struct roce_qp *qp)
{
	struct roce_host *host = qp->host;

	if (dapl_list_empty(&host->unasked))
		host->unasked_ns = host->now_ns;
	if (!host->leased)
		owe_ack(&qp->responder);
	else if (dapl_list_empty(&qp->unasked_link))
		dapl_list_append(&host->unasked, &qp->unasked_link);
}

static bool execute(struct roce_qp *qp, struct roce_packet *packet)
{
	struct roce_responder *responder = &qp->responder;

	responder->needs_recv = false;
	if (unlikely(!roce_execute(qp, packet)))
		return false;
	/* A NAK that has not gone yet is out of date, so an ACK takes its place. */
	if (responder->answer || (packet->wants_ack && (roce_traits(packet) & ROCE_HAS_PAYLOAD)))
		responder->answer = ROCE_ACK_WITHOUT_CREDITS;
	else if (qp->peer_is_ours && !packet->wants_ack && !responder->arriving)
		owe_ack_soon(qp);
	if (!gap_is_reported(responder))
		responder->gap_end = responder->expected_psn;
	qp->keepalive_ns = 0;
	return true;
}

static void execute_held(struct roce_qp *qp)
{
	struct roce_responder *responder = &qp->responder;
	struct roce_held *held;

	while ((held = responder->first_held) &&
	       !roce_psn_before(responder->expected_psn, held->packet.psn)) {
		if (held->packet.psn == responder->expected_psn && !execute(qp, &held->packet))
			return;
		release_first_held(qp);
		owe_ack(responder);
	}
	if (held && !gap_is_reported(responder))
		report_gap(responder, held->packet.psn);
}

void roce_responder_resume(struct roce_qp *qp)
{
	struct roce_responder *responder = &qp->responder;

	/* Otherwise the packet was not kept, and the peer sends it again when its timer ends. */
	if (responder->first_held && responder->first_held->packet.psn == responder->expected_psn &&
	    !responder->refusal)
		execute_held(qp);
}

/*
 * A requester of another make goes back at every NAK, so it gets one for each pass over the gap.
 * While the socket overflows it gets CNPs instead: see input.c.
 */
static void receive_early_from_foreign(struct roce_qp *qp, uint32_t psn)
{
	struct roce_responder *responder = &qp->responder;
	bool has_gone_back = roce_psn_before(psn, responder->last_early_psn);

	if (qp->host->overflow_ns)
		roce_qp_report_congestion(qp);
	else if (!gap_is_reported(responder) || has_gone_back)
		report_gap(responder, responder->expected_psn + 1);
	responder->last_early_psn = psn;
}

/* A requester of ours can tell a repeated NAK from a new loss, so it gets one whenever it asks. */
static void receive_early(struct roce_qp *qp, const struct roce_packet *packet)
{
	struct roce_responder *responder = &qp->responder;
	bool repeats = qp->peer_is_ours && packet->wants_ack;

	hold(qp, packet);
	if (responder->needs_recv) {
		if (repeats)
			responder->answer = ROCE_KIND_RNR_NAK;
	} else if (!qp->peer_is_ours) {
		receive_early_from_foreign(qp, packet->psn);
	} else if (repeats || !gap_is_reported(responder)) {
		report_gap(responder, responder->first_held ? responder->first_held->packet.psn
							    : packet->psn + 1);
	}
}

/* The dropped packets may be any QP's. A peer of ours finds its own losses within a round trip. */
void roce_ask_for_dropped_packets(struct roce_host *host)
{
	host->overflow_ns = 0;
	dapl_list_for_each (link, &host->foreign_qps) {
		struct roce_qp *qp = container_of(link, struct roce_qp, foreign_link);

		if (qp->responder.needs_recv)
			continue;
		report_gap(&qp->responder, qp->responder.expected_psn + 1);
		qp->responder.last_early_psn = qp->responder.expected_psn;
		roce_qp_schedule(qp);
	}
}

/* A read is served again from the memory that it named at first; an atomic is never run again. */
static void repeat_response(struct roce_responder *responder, const struct roce_packet *packet)
{
	uint64_t oldest =
		responder->response_count - dapl_min(responder->response_count, DAPL_MAX_READS);

	for (uint64_t number = responder->response_count; number-- > oldest;) {
		struct roce_response *response = &responder->responses[number % DAPL_MAX_READS];
		const struct roce_psn_range *psns = &response->psns;

		if (packet->psn - psns->first >= psns->end - psns->first)
			continue;
		if (response->atomic != (packet->opcode != ROCE_READ_REQUEST) ||
		    roce_psn_before(response->next_psn, packet->psn + 1))
			return;
		response->start_psn = packet->psn;
		response->next_psn = packet->psn;
		response->repeated = true;
		responder->first_owed = dapl_min(responder->first_owed, number);
		return;
	}
}

void roce_responder_receive(struct roce_qp *qp, struct roce_packet *packet)
{
	struct roce_responder *responder = &qp->responder;

	if (unlikely(responder->refusal))
		return;
	packet->psn = roce_psn_extend(packet->psn, responder->expected_psn);
	if (likely(packet->psn == responder->expected_psn)) {
		bool executed = execute(qp, packet);

		if (unlikely(responder->needs_recv))
			hold(qp, packet);
		else if (unlikely(responder->first_held) && executed)
			execute_held(qp);
		qp->request_poll = qp->host->polls;
	} else if (roce_psn_before(responder->expected_psn, packet->psn)) {
		receive_early(qp, packet);
	} else if (roce_traits(packet) & ROCE_HAS_PAYLOAD) {
		owe_ack(responder);
		if (qp->peer_is_ours && packet->opcode == ROCE_WRITE_ONLY &&
		    packet->address == ROCE_MTU_NOTICE)
			roce_path_narrow(qp->path, packet->key);
	} else {
		repeat_response(responder, packet);
	}
	if (responder->answer || responder->refusal ||
	    responder->first_owed != responder->response_count)
		roce_qp_schedule(qp);
}

/* Answering */

static struct roce_packet answer_packet(const struct roce_qp *qp, uint8_t opcode, uint32_t psn)
{
	return (struct roce_packet){ .opcode = opcode,
				     .syndrome = ROCE_ACK_WITHOUT_CREDITS,
				     .qpn = qp->peer_qpn,
				     .psn = psn,
				     .msn = qp->responder.msn };
}

/* An ACK or a NAK, which acknowledges all before psn. False if the path is blocked. */
static bool send_answer(struct roce_qp *qp, uint32_t psn, uint8_t syndrome)
{
	bool is_ack = syndrome == ROCE_ACK_WITHOUT_CREDITS,
	     not_ready = syndrome == ROCE_KIND_RNR_NAK;
	struct roce_packet packet = answer_packet(qp, ROCE_ACKNOWLEDGE, psn - is_ack);

	packet.syndrome = syndrome | (not_ready ? qp->host->ia->settings[DAPL_SET_RNR_TIMER] : 0);
	if (syndrome == ROCE_NAK_SEQUENCE && qp->peer_is_ours)
		packet.msn = qp->responder.gap_end - psn;
	if (!roce_output(qp->path, &packet, NULL))
		return false;
	if (is_ack)
		dapl_list_remove(&qp->unasked_link);
	else
		qp->host->counters[not_ready ? DAPL_PACKETS_RNR_NAKS_SENT
					     : DAPL_PACKETS_NAKS_SENT]++;
	return true;
}

/* A repeated request may be a late duplicate of a finished read, so it breaks nothing here. */
static DAPL_COLD bool abandon_read(struct roce_qp *qp, struct roce_response *response)
{
	if (!send_answer(qp, response->next_psn, ROCE_NAK_ACCESS))
		return false;
	response->next_psn = response->psns.end;
	if (!response->repeated)
		roce_qp_break(qp, "memory that it was reading has been freed");
	return response->repeated;
}

static uint8_t response_opcode(const struct roce_response *response)
{
	bool first = response->next_psn == response->start_psn;

	if (response->atomic)
		return ROCE_ATOMIC_ACKNOWLEDGE;
	if (response->next_psn + 1 == response->psns.end)
		return first ? ROCE_READ_RESPONSE_ONLY : ROCE_READ_RESPONSE_LAST;
	return first ? ROCE_READ_RESPONSE_FIRST : ROCE_READ_RESPONSE_MIDDLE;
}

/* False if some is left. The region is looked up at each turn, as it may have been freed. */
static bool send_response(struct roce_qp *qp, struct roce_response *response, uint32_t *budget)
{
	uint32_t offset = (response->next_psn - response->psns.first) * qp->mtu;
	struct dapl_segment rest = { .length = response->length -
					       dapl_min(offset, response->length) };
	struct soft_cursor source = { &rest, 0 };
	bool sent = true;
	char *memory;

	if (soft_check_access(qp->ep, response->key, DAT_MEM_PRIV_REMOTE_READ_FLAG,
			      response->address + offset, rest.length, &memory))
		return abandon_read(qp, response);
	rest.address = (uintptr_t)memory;
	while (sent && *budget && response->next_psn != response->psns.end) {
		struct roce_packet packet =
			answer_packet(qp, response_opcode(response), response->next_psn);

		packet.swap_or_add = response->address;
		packet.length = (uint32_t)dapl_min(rest.length - source.offset, qp->mtu);
		DAPL_ONE_SIDED(sent = roce_output(qp->path, &packet, &source));
		response->next_psn += sent;
		*budget -= sent;
	}
	return response->next_psn == response->psns.end;
}

/* Sends one turn's worth, or the pacer's burst. False if some are left. */
static bool send_responses(struct roce_qp *qp)
{
	struct roce_responder *responder = &qp->responder;
	struct roce_pacer *pacer = &responder->pacer;
	uint32_t burst =
		(pacer->packet_ns ? PACED_RESPONSE_BYTES : RESPONSE_BYTES_PER_TURN) / qp->mtu;
	uint32_t budget = burst;

	while (responder->first_owed != responder->response_count &&
	       send_response(qp, &responder->responses[responder->first_owed % DAPL_MAX_READS],
			     &budget))
		responder->first_owed++;
	responder->responded_ns = qp->host->now_ns;
	roce_pacer_charge(pacer, burst - budget);
	pacer->packet_ns -= pacer->packet_ns / RESPONSE_PAUSE_DECAY;
	if (2 * pacer->packet_ns * burst < SHORTEST_RESPONSE_PAUSE_NS)
		pacer->packet_ns = 0;
	return responder->first_owed == responder->response_count;
}

/* A requester's window limits only its own packets, so a long read is slowed down here. */
void roce_responder_slow_down(struct roce_qp *qp)
{
	struct roce_pacer *pacer = &qp->responder.pacer;
	uint32_t burst = PACED_RESPONSE_BYTES / qp->mtu;

	/* If no response has gone lately, the CNP is about this side's requests. */
	if (qp->host->now_ns > qp->responder.responded_ns + RECENT_RESPONSE_NS)
		return;
	pacer->packet_ns =
		dapl_min(dapl_max(2 * pacer->packet_ns, SHORTEST_RESPONSE_PAUSE_NS / burst),
			 LONGEST_RESPONSE_PAUSE_NS / burst);
}

/* An ACK or NAK that overtook a response would tell the requester that the response was lost. */
bool roce_responder_transmit(struct roce_qp *qp)
{
	struct roce_responder *responder = &qp->responder;

	if (responder->first_owed != responder->response_count) {
		if (!roce_qp_pacer_allows(qp, &responder->pacer))
			return true;
		if (!send_responses(qp))
			return false;
	}
	if (unlikely(responder->refusal)) {
		if (send_answer(qp, responder->expected_psn, responder->refusal))
			roce_qp_break(qp, "%s", responder->refusal_cause);
	} else if (responder->answer &&
		   send_answer(qp, responder->expected_psn, responder->answer)) {
		responder->answer = 0;
	}
	return true;
}
