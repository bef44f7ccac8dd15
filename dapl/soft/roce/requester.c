/* SPDX-License-Identifier: BSD-2-Clause */
/* Cuts posted work into packets, sends them until they are acknowledged, and completes the work. */
#include "dapl/soft/roce/qp.h"

#define UNKNOWN_LOSS UINT32_MAX
#define ENDLESS_RNR_RETRIES 7
#define BYTES_PER_ACK_REQUEST (64 << 10)
#define MOST_UNASKED_PACKETS 16
/* A responder that stops polling gives an unasked ACK when its lease ends, within 8 ms. */
#define UNASKED_ACK_DELAY_NS (20 * DAPL_NS_PER_MS)
/* Losing a packet that asks for no ACK costs that long, so after a loss this many messages ask. */
#define FORCED_ACK_REQUESTS 20000
#define MOST_BURST_BYTES (512 << 10)

#define LONGEST_TIMEOUT_NS DAPL_NS_PER_S
#define LONGEST_RNR_BACKOFF_NS (128 * DAPL_NS_PER_MS)
/* After this many time-outs in a row at which only small packets passed, the MTU is to blame. */
#define TIMEOUTS_TO_SUSPECT_MTU 3

static uint32_t psn_count(const struct roce_qp *qp, const struct dapl_work *work)
{
	return work->op == DAPL_OP_BIND ? 0 : roce_packet_count(qp, work->length);
}

static bool is_pending(const struct roce_psn_range *range)
{
	return roce_psn_before(range->first, range->end);
}

static struct roce_psn_range *read_at(struct roce_requester *requester, uint32_t index)
{
	return &requester->reads[(requester->first_read + index) % DAPL_MAX_READS];
}

/* The peer's receive buffer is taken to be like ours. A packet occupies over twice its size. */
void roce_requester_init(struct roce_qp *qp, const struct roce_mad *terms)
{
	uint32_t burst_bytes = (uint32_t)dapl_min(qp->host->receive_buffer / 4, MOST_BURST_BYTES);
	uint32_t psn = terms->psn;

	qp->requester = (struct roce_requester){
		.oldest_psn = psn,
		.unsent_psn = psn,
		.unacked_psn = psn,
		.next_psn = psn,
		.resend = { psn, psn },
		.recovery_end = psn,
		.window = roce_window_open(burst_bytes, qp->mtu),
		.rnr_retries = terms->rnr_retries,
		/* A responder of ours has room for the most, whatever its endpoint asks for. */
		.queue.max_reads = qp->peer_is_ours ? DAPL_MAX_READS
						    : dapl_min(terms->reads_in, DAPL_MAX_READS),
	};
}

/* The work that has a PSN which was sent and is not acknowledged. */
static struct dapl_work *find_work(const struct roce_qp *qp, uint32_t psn, uint32_t *first_psn)
{
	struct dapl_work *work = qp->requester.queue.oldest;

	for (*first_psn = qp->requester.oldest_psn; psn - *first_psn >= psn_count(qp, work);
	     work = work->next_issued)
		*first_psn += psn_count(qp, work);
	return work;
}

static DAPL_COLD void fail_work(struct roce_qp *qp, struct dapl_work *work,
				DAT_DTO_COMPLETION_STATUS status, const char *cause)
{
	dapl_request_done(qp->ep, work, status);
	roce_qp_break(qp, "%s", cause);
}

/* Sending */

static uint8_t data_opcode(const struct dapl_work *work, bool first, bool last)
{
	bool writes = work->op == DAPL_OP_WRITE || work->op == DAPL_OP_WRITE_IMMEDIATE;

	if (!last && writes)
		return first ? ROCE_WRITE_FIRST : ROCE_WRITE_MIDDLE;
	if (!last)
		return first ? ROCE_SEND_FIRST : ROCE_SEND_MIDDLE;
	if (work->op == DAPL_OP_WRITE_IMMEDIATE)
		return first ? ROCE_WRITE_ONLY_IMMEDIATE : ROCE_WRITE_LAST_IMMEDIATE;
	if (work->op == DAPL_OP_SEND_INVALIDATE)
		return first ? ROCE_SEND_ONLY_INVALIDATE : ROCE_SEND_LAST_INVALIDATE;
	if (writes)
		return first ? ROCE_WRITE_ONLY : ROCE_WRITE_LAST;
	return first ? ROCE_SEND_ONLY : ROCE_SEND_LAST;
}

/*
 * Nobody waits for the completion of a suppressed request, so a peer of ours may acknowledge it
 * with later ones. In a ping-pong that leaves one packet for each message.
 */
static bool ack_can_wait(struct roce_qp *qp, const struct dapl_work *work, uint32_t psn)
{
	struct roce_requester *requester = &qp->requester;

	if (unlikely(requester->forced_ack_requests)) {
		requester->forced_ack_requests--;
		return false;
	}
	return qp->peer_is_ours && !soft_is_reported(work) && work->length <= qp->mtu &&
	       psn == requester->next_psn &&
	       requester->since_ack_request + 1 <
		       dapl_min(MOST_UNASKED_PACKETS, qp->ep->attr.max_request_dtos / 4);
}

/*
 * Sends count packets of a send or write, from the one at index. As a rule the last asks for an
 * ACK. Returns how many went, which is fewer if the path is blocked.
 */
static uint32_t send_data(struct roce_qp *qp, const struct dapl_work *work, uint32_t first_psn,
			  uint32_t index, uint32_t count)
{
	struct roce_requester *requester = &qp->requester;
	uint32_t offset = index * qp->mtu;
	uint32_t ack_interval =
		(uint32_t)dapl_min(requester->window.size / 4 + 1, BYTES_PER_ACK_REQUEST / qp->mtu);
	struct soft_cursor source = soft_cursor_at(work->segments, offset);
	struct roce_packet packet = { .qpn = qp->peer_qpn,
				      .psn = first_psn + index,
				      .key = work->remote_key,
				      .address = work->remote_address,
				      .dma_length = work->length,
				      .immediate = be32toh(work->immediate) };

	for (; count--; packet.psn++, offset += packet.length) {
		bool last = work->length - offset <= qp->mtu;

		packet.opcode = data_opcode(work, !offset, last);
		packet.length = last ? work->length - offset : qp->mtu;
		packet.solicited = last && work->op != DAPL_OP_WRITE &&
				   (work->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG);
		packet.wants_ack = (!count && !ack_can_wait(qp, work, packet.psn)) ||
				   ++requester->since_ack_request >= ack_interval;
		if (unlikely(!roce_output(qp->path, &packet, &source)))
			break;
		if (packet.wants_ack)
			requester->since_ack_request = 0;
	}
	return packet.psn - (first_psn + index);
}

/* Asks for count packets of a read, from the one at index, or for an atomic operation. */
static bool send_read_or_atomic(struct roce_qp *qp, const struct dapl_work *work,
				uint32_t first_psn, uint32_t index, uint32_t count)
{
	uint32_t offset = index * qp->mtu;
	struct roce_packet packet = {
		.opcode = ROCE_READ_REQUEST,
		.wants_ack = true,
		.qpn = qp->peer_qpn,
		.psn = first_psn + index,
		.key = work->remote_key,
		.address = work->remote_address + offset,
		.dma_length = (uint32_t)dapl_min(work->length - offset, count * qp->mtu),
	};

	if (work->op == DAPL_OP_FETCH_ADD) {
		packet.opcode = ROCE_FETCH_ADD;
		packet.swap_or_add = work->atomic.compare_or_add;
	} else if (work->op == DAPL_OP_COMPARE_SWAP) {
		packet.opcode = ROCE_COMPARE_SWAP;
		packet.swap_or_add = work->atomic.swap;
		packet.compare = work->atomic.compare_or_add;
	}
	return roce_output(qp->path, &packet, NULL);
}

/* How many PSNs from this one the window allows. A read's responses count as its packets. */
static uint32_t room_at(const struct roce_requester *requester, uint32_t psn)
{
	uint32_t size = requester->probing ? 1 : requester->window.size;

	return size - (uint32_t)dapl_min(psn - requester->unacked_psn, size);
}

/* The same for the next burst, which has to wait for the pacer. */
static uint32_t burst_at(struct roce_qp *qp, uint32_t psn)
{
	struct roce_requester *requester = &qp->requester;
	uint32_t room = room_at(requester, psn);

	if (likely(!requester->pacer.packet_ns) || !room)
		return room;
	return roce_qp_pacer_allows(qp, &requester->pacer)
		       ? (uint32_t)dapl_min(room, requester->window.burst / 2)
		       : 0;
}

/* Work that cannot go fails only when it is the oldest, so that what precedes it can succeed. */
static bool may_go(struct roce_qp *qp, struct dapl_work *work)
{
	DAT_DTO_COMPLETION_STATUS status = soft_check_request(&qp->requester.queue, qp->ep, work);

	if (unlikely(status) && work == qp->requester.queue.oldest)
		fail_work(qp, work, status, soft_request_failure_text(status));
	return !status;
}

/* A responder repeats only what lies within one earlier request. */
static uint32_t rest_of_read(struct roce_requester *requester, uint32_t psn)
{
	uint32_t index = 0;

	while (!roce_psn_before(psn, read_at(requester, index)->end))
		index++;
	return read_at(requester, index)->end - psn;
}

static void resend(struct roce_qp *qp)
{
	struct roce_requester *requester = &qp->requester;
	struct roce_psn_range *range = &requester->resend;
	uint32_t first_psn, room;
	struct dapl_work *work = find_work(qp, range->first, &first_psn);

	requester->timed_ns = 0;
	while (is_pending(range) && (room = burst_at(qp, range->first))) {
		uint32_t index = range->first - first_psn, count = psn_count(qp, work) - index;

		if (!count) {
			first_psn = range->first;
			work = work->next_issued;
			continue;
		}
		if (!may_go(qp, work))
			return;
		if (soft_expects_response(work)) {
			count = rest_of_read(requester, range->first);
			count = send_read_or_atomic(qp, work, first_psn, index, count) ? count : 0;
		} else {
			count = (uint32_t)dapl_min(count,
						   dapl_min(room, range->end - range->first));
			count = send_data(qp, work, first_psn, index, count);
		}
		if (!count)
			return;
		roce_pacer_charge(&requester->pacer, count);
		qp->host->counters[DAPL_PACKETS_RESENT] += soft_expects_response(work) ? 1 : count;
		range->first += count;
	}
}

/* A responder sends all that is asked for at once, so a long read is asked for in parts. */
static uint32_t send_next_part(struct roce_qp *qp, const struct dapl_work *work, uint32_t left)
{
	struct roce_requester *requester = &qp->requester;
	uint32_t index = requester->next_psn - requester->unsent_psn;
	uint32_t room = burst_at(qp, requester->next_psn), count;

	if (!soft_expects_response(work))
		return send_data(qp, work, requester->unsent_psn, index,
				 (uint32_t)dapl_min(left, room));
	count = (uint32_t)dapl_min(left,
				   dapl_min(requester->window.size, requester->window.burst) / 2);
	if (count > room || requester->queue.reads_out == requester->queue.max_reads ||
	    !send_read_or_atomic(qp, work, requester->unsent_psn, index, count))
		return 0;
	*read_at(requester, requester->queue.reads_out++) =
		(struct roce_psn_range){ requester->next_psn, requester->next_psn + count };
	return count;
}

static void complete_acknowledged(struct roce_qp *qp)
{
	struct roce_requester *requester = &qp->requester;
	struct dapl_work *work;

	while ((work = soft_requests_oldest_sent(&requester->queue)) &&
	       requester->unacked_psn - requester->oldest_psn >= psn_count(qp, work)) {
		requester->oldest_psn += psn_count(qp, work);
		soft_requests_complete(&requester->queue, qp->ep, DAT_DTO_SUCCESS);
	}
}

void roce_requester_transmit(struct roce_qp *qp)
{
	struct roce_requester *requester = &qp->requester;
	struct dapl_work *work;

	if (unlikely(requester->awaits_receive))
		return;
	if (unlikely(is_pending(&requester->resend))) {
		resend(qp);
		if (is_pending(&requester->resend))
			return;
	}
	while ((work = requester->queue.unsent)) {
		uint32_t sent = requester->next_psn - requester->unsent_psn;
		uint32_t left = psn_count(qp, work) - sent, count = 0;

		if ((!sent && soft_is_fenced(&requester->queue, work)) || !may_go(qp, work) ||
		    (left && !(count = send_next_part(qp, work, left))))
			return;
		roce_pacer_charge(&requester->pacer, count);
		requester->next_psn += count;
		if (count == left) {
			soft_requests_advance(&requester->queue);
			requester->unsent_psn = requester->next_psn;
		}
		if (unlikely(work->op == DAPL_OP_BIND))
			complete_acknowledged(qp);
	}
}

/* Time-outs */

/* The limit leaves room for 16 tries before the peer counts as dead. */
static uint64_t timeout_ns(const struct roce_qp *qp)
{
	const struct dapl_ia *ia = qp->host->ia;
	const struct roce_round_trip *round_trip = &qp->requester.round_trip;
	uint64_t longest_ns = dapl_min(dapl_setting_ns(ia, DAPL_SET_SOFT_PEER_TIMEOUT_MS) / 16,
				       LONGEST_TIMEOUT_NS);

	return dapl_min(roce_round_trip_timeout_ns(round_trip), longest_ns);
}

void roce_requester_note_sent(struct roce_qp *qp, bool sent_new_packets)
{
	struct roce_requester *requester = &qp->requester;
	uint32_t outstanding = requester->next_psn - requester->unacked_psn;
	bool is_unasked = outstanding <= requester->since_ack_request &&
			  !requester->queue.reads_out && !requester->forced_ack_requests;
	bool sets_deadline = !requester->deadline_ns || (requester->is_unasked && !is_unasked);
	/* Karn's rule: the ACK of a packet that was sent twice gives no sample. */
	bool starts_sample = sent_new_packets && !requester->timed_ns && !is_unasked &&
			     !requester->timeouts && !requester->rnr_naks;
	uint64_t now;

	requester->is_unasked = is_unasked;
	if (!outstanding || !(sets_deadline || starts_sample))
		return;
	/* A handshake includes the wait for the accept, so another QP is a better guide. */
	if (unlikely(!requester->round_trip.shortest_ns) && !requester->round_trip.doublings &&
	    qp->path->round_trip_ns)
		requester->round_trip = roce_round_trip_guess(qp->path->round_trip_ns);
	now = dapl_now_ns();
	if (sets_deadline)
		requester->deadline_ns =
			now + timeout_ns(qp) + (is_unasked ? UNASKED_ACK_DELAY_NS : 0);
	if (starts_sample) {
		requester->timed_ns = now;
		requester->timed_psn = requester->next_psn - 1;
	}
}

/* A window that the peer's socket could not take at once is spread over most of a round trip. */
static void set_pace(struct roce_requester *requester)
{
	const struct roce_window *window = &requester->window;
	uint64_t spread_ns = requester->round_trip.smoothed_ns * 7 / 8;

	requester->pacer.packet_ns = window->size > window->burst ? spread_ns / window->size : 0;
}

static void shrink_window_once(struct roce_requester *requester, uint32_t lost)
{
	if (roce_psn_before(requester->unacked_psn, requester->recovery_end))
		return;
	requester->recovery_end = requester->next_psn;
	roce_window_shrink(&requester->window, lost);
	set_pace(requester);
}

void roce_requester_slow_down(struct roce_qp *qp)
{
	if (qp->requester.queue.oldest)
		shrink_window_once(&qp->requester, UNKNOWN_LOSS);
}

static void go_back(struct roce_requester *requester)
{
	requester->resend = (struct roce_psn_range){ requester->unacked_psn, requester->next_psn };
}

bool roce_requester_suspects_mtu(const struct roce_qp *qp)
{
	return qp->requester.answered_timeouts >= TIMEOUTS_TO_SUSPECT_MTU;
}

/* A hop that drops long packets need not send ICMP, and a switch never does. */
static void look_for_narrow_hop(struct roce_qp *qp)
{
	struct roce_requester *requester = &qp->requester;
	uint32_t mtu = (uint32_t)dapl_min(qp->path->mtu, qp->mtu);
	uint32_t lower_mtu = mtu > ROCE_ETHERNET_MTU ? ROCE_ETHERNET_MTU : mtu / 2;

	if (requester->was_answered && requester->timeout_mtu == mtu &&
	    requester->stalled_ns >= ROCE_PROBE_AFTER_NS &&
	    requester->queue.oldest->length > lower_mtu)
		requester->answered_timeouts++;
	else
		requester->answered_timeouts = 0;
	requester->timeout_mtu = mtu;
	requester->was_answered = false;
	if (qp->peer_is_ours && roce_requester_suspects_mtu(qp))
		roce_path_narrow(qp->path, lower_mtu);
}

uint64_t roce_requester_expire(struct roce_qp *qp)
{
	struct roce_requester *requester = &qp->requester;
	uint64_t waited_ns = timeout_ns(qp);
	bool is_first = !requester->timeouts;

	requester->deadline_ns = 0;
	if (requester->awaits_receive) {
		requester->awaits_receive = false;
		return 0;
	}
	qp->host->counters[DAPL_PACKETS_TIMEOUTS]++;
	requester->timeouts++;
	requester->round_trip.doublings++;
	requester->forced_ack_requests = FORCED_ACK_REQUESTS;
	requester->loss_ns = 0;
	look_for_narrow_hop(qp);
	/* The first time-out often means only that the peer's process was not running. */
	if (!is_first)
		shrink_window_once(requester, UNKNOWN_LOSS);
	/*
	 * The newest packet draws an ACK for everything, or a NAK that says what is missing. Only a
	 * responder of ours repeats a NAK that was lost.
	 */
	if ((qp->peer_is_ours || is_first) && !requester->queue.reads_out &&
	    !is_pending(&requester->resend) && room_at(requester, requester->next_psn - 1)) {
		requester->resend =
			(struct roce_psn_range){ requester->next_psn - 1, requester->next_psn };
	} else {
		go_back(requester);
		requester->probing = true;
	}
	return waited_ns;
}

/* Receiving */

static void advance_to(struct roce_qp *qp, uint32_t psn)
{
	struct roce_requester *requester = &qp->requester;

	if (!roce_psn_before(requester->unacked_psn, psn))
		return;
	if (requester->queue.unsent)
		roce_window_grow(&requester->window, psn - requester->unacked_psn);
	requester->unacked_psn = psn;
	if (requester->timed_ns && roce_psn_before(requester->timed_psn, psn)) {
		uint64_t sample_ns =
			qp->host->now_ns - dapl_min(requester->timed_ns, qp->host->now_ns);

		roce_round_trip_sample(&requester->round_trip, dapl_max(sample_ns, 1));
		roce_window_fit_path(&requester->window, requester->round_trip.shortest_ns,
				     qp->mtu);
		qp->path->round_trip_ns = requester->round_trip.smoothed_ns;
		requester->timed_ns = 0;
	}
	set_pace(requester);
	/* PSNs wrap, so one that was left far behind would compare as being ahead. */
	if (roce_psn_before(requester->resend.first, psn))
		requester->resend.first = psn;
	if (roce_psn_before(requester->resend.end, psn))
		requester->resend.end = psn;
	if (roce_psn_before(requester->recovery_end, psn))
		requester->recovery_end = psn;
	requester->deadline_ns = 0;
	requester->stalled_ns = 0;
	requester->loss_ns = 0;
	requester->timeouts = 0;
	requester->answered_timeouts = 0;
	requester->rnr_naks = 0;
	requester->awaits_receive = false;
	requester->probing = false;
	qp->keepalive_ns = 0;
	complete_acknowledged(qp);
}

/* Everything before psn was executed. False if the response to some of it has not come. */
static bool acknowledge(struct roce_qp *qp, uint32_t psn)
{
	struct roce_requester *requester = &qp->requester;
	uint32_t limit = requester->queue.reads_out ? read_at(requester, 0)->first : psn;
	bool covered = !roce_psn_before(limit, psn);

	advance_to(qp, covered ? psn : limit);
	return covered;
}

/* Packets that were already in flight report the same loss for a round trip, which is ignored. */
static void repair_loss(struct roce_qp *qp, uint32_t lost)
{
	struct roce_requester *requester = &qp->requester;
	uint64_t now = qp->host->now_ns;
	bool was_resending = is_pending(&requester->resend);

	if (requester->awaits_receive ||
	    (requester->loss_ns &&
	     now - requester->loss_ns < 2 * requester->round_trip.smoothed_ns))
		return;
	requester->loss_ns = now;
	requester->forced_ack_requests = FORCED_ACK_REQUESTS;
	requester->probing = false;
	shrink_window_once(requester, lost);
	go_back(requester);
	if (!was_resending && lost < requester->next_psn - requester->unacked_psn)
		requester->resend.end = requester->unacked_psn + lost;
}

/* A peer of ours holds the packet and sends an ACK once it has a receive, so waits can grow. */
static void wait_for_receive(struct roce_qp *qp, const struct roce_packet *nak)
{
	struct roce_requester *requester = &qp->requester;
	uint64_t delay_ns = roce_rnr_delay_ns(nak->syndrome & ROCE_SYNDROME_CODE);

	qp->host->counters[DAPL_PACKETS_RNR_NAKS_RECEIVED]++;
	if (requester->awaits_receive)
		return;
	if (requester->rnr_retries != ENDLESS_RNR_RETRIES &&
	    requester->rnr_naks >= requester->rnr_retries) {
		fail_work(qp, requester->queue.oldest, DAT_DTO_ERR_RECEIVER_NOT_READY,
			  "it has posted no receive, and its count of RNR retries is used up");
		return;
	}
	if (qp->peer_is_ours)
		delay_ns = dapl_max(delay_ns, dapl_min(delay_ns << dapl_min(requester->rnr_naks,
									    ROCE_MOST_DOUBLINGS),
						       LONGEST_RNR_BACKOFF_NS));
	requester->rnr_naks++;
	requester->awaits_receive = true;
	requester->probing = true;
	requester->deadline_ns = qp->host->now_ns + delay_ns;
	requester->stalled_ns = 0;
	requester->timeouts = 0;
	requester->timed_ns = 0;
	go_back(requester);
}

static DAPL_COLD void fail_refused(struct roce_qp *qp, uint32_t psn, unsigned int syndrome)
{
	uint32_t first_psn;
	struct dapl_work *work = find_work(qp, psn, &first_psn);

	if (syndrome == ROCE_NAK_ACCESS)
		fail_work(qp, work, DAT_DTO_ERR_REMOTE_ACCESS,
			  "it refused access: the key, zone, rights or bounds are wrong");
	else if (syndrome == ROCE_NAK_INVALID_REQUEST)
		fail_work(qp, work, DAT_DTO_ERR_REMOTE_RESPONDER,
			  "it found a request invalid, such as a send longer than its receive");
	else
		fail_work(qp, work, DAT_DTO_ERR_REMOTE_RESPONDER,
			  "it could not carry out a request");
}

static void receive_acknowledgement(struct roce_qp *qp, const struct roce_packet *packet)
{
	unsigned int kind = packet->syndrome & ROCE_SYNDROME_KIND;
	bool covered = acknowledge(qp, packet->psn + (kind == ROCE_KIND_ACK));

	if (kind == ROCE_KIND_NAK)
		qp->host->counters[DAPL_PACKETS_NAKS_RECEIVED]++;
	if (kind == ROCE_KIND_NAK && packet->syndrome != ROCE_NAK_SEQUENCE)
		fail_refused(qp, packet->psn, packet->syndrome);
	else if (!covered)
		repair_loss(qp, UNKNOWN_LOSS);
	else if (kind == ROCE_KIND_RNR_NAK)
		wait_for_receive(qp, packet);
	else if (kind == ROCE_KIND_NAK)
		repair_loss(qp, qp->peer_is_ours && packet->msn ? packet->msn : UNKNOWN_LOSS);
}

/* The response is for the oldest work. Any opcode will do, as rxe resumes a read with Middle. */
static void place_response(struct roce_qp *qp, struct roce_packet *packet)
{
	struct roce_requester *requester = &qp->requester;
	struct dapl_work *work = requester->queue.oldest;
	uint32_t offset = (packet->psn - requester->oldest_psn) * qp->mtu;
	bool atomic = packet->opcode == ROCE_ATOMIC_ACKNOWLEDGE,
	     last = work->length - offset <= qp->mtu;
	uint8_t *payload = atomic ? (uint8_t *)&packet->swap_or_add : packet->payload;
	uint32_t length = atomic ? sizeof(packet->swap_or_add) : packet->length;
	struct roce_psn_range *read = read_at(requester, 0);

	if (unlikely(!soft_expects_response(work) || atomic == (work->op == DAPL_OP_READ) ||
		     length != (last ? work->length - offset : qp->mtu))) {
		fail_work(qp, work, DAT_DTO_ERR_BAD_RESPONSE,
			  "its response does not fit the request");
		return;
	}
	if (unlikely(!may_go(qp, work)))
		return;
	roce_shift_by_tail(requester->tail, &payload, &length, &offset, last);
	soft_cursor_scatter(soft_cursor_at(work->segments, offset), (char *)payload, length, last);
	if (++read->first == read->end) {
		requester->first_read++;
		requester->queue.reads_out--;
	}
	advance_to(qp, packet->psn + 1);
}

static bool is_outstanding(const struct roce_requester *requester, uint32_t psn)
{
	return psn - requester->unacked_psn < requester->next_psn - requester->unacked_psn;
}

void roce_requester_receive(struct roce_qp *qp, struct roce_packet *packet)
{
	struct roce_requester *requester = &qp->requester;

	requester->was_answered = true;
	packet->psn = roce_psn_extend(packet->psn, requester->unacked_psn);
	if (!is_outstanding(requester, packet->psn))
		return;
	if (packet->opcode == ROCE_ACKNOWLEDGE)
		receive_acknowledgement(qp, packet);
	else if (acknowledge(qp, packet->psn))
		place_response(qp, packet);
	else
		repair_loss(qp, UNKNOWN_LOSS);
	if (requester->queue.oldest && qp->state == ROCE_QP_OPEN)
		roce_qp_schedule(qp);
}

void roce_requester_conclude(struct roce_qp *qp, const struct roce_mad *dreq)
{
	uint32_t psn = roce_psn_extend(dreq->psn, qp->requester.unacked_psn);

	if (is_outstanding(&qp->requester, psn - 1))
		acknowledge(qp, psn);
	if (dreq->refusal && is_outstanding(&qp->requester, psn))
		fail_refused(qp, psn, dreq->refusal);
}
