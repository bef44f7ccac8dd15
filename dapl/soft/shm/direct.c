/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Carries out a request without a message, piece by piece, for as long as choice.h picks that.
 *
 * Both ends may copy a large piece at once. The initiator offers its peer the second half and
 * copies the first. If the peer has not taken the offer by then, it is withdrawn, so nothing waits
 * for a peer that is busy. A long send first asks where its receive lies, and then goes on as a
 * write.
 */
#include "dapl/soft/shm/choice.h"

/* A lock is held meanwhile, so after this much other connections and threads get their turn. */
#define BYTES_PER_TURN SHM_DIRECT_CHUNK_SIZE
/* A poster may not call again for long, so it waits this long for the peer's half at once. */
#define WAIT_FOR_HALF_NS (50 * DAPL_NS_PER_US)
#define COPIES_AFTER_WAKING_IN_VAIN 16

/*
 * Describes the work's first segment, if peers have the right that the work needs. The peer copies
 * under the LMR's own key, so a free stops it as usual.
 */
static bool describe_for_peer(const struct shm_conn *shm, const struct dapl_work *work,
			      struct shm_place *place)
{
	const struct dapl_segment *segment = work->segments;
	const struct dapl_lmr *lmr =
		dapl_group_find_lmr(soft_group_of(shm->stream.conn), segment->key);
	unsigned int right = work->op == DAPL_OP_READ || work->op == DAPL_OP_RECV
				     ? DAT_MEM_PRIV_REMOTE_WRITE_FLAG
				     : DAT_MEM_PRIV_REMOTE_READ_FLAG;

	if (!shm->granted_ep || !lmr || !(lmr->region.rights & right))
		return false;
	*place = (struct shm_place){ segment->address - lmr->local_offset, lmr->region.key };
	return true;
}

/* Responses in the ring could keep it from ever being drained. */
bool shm_can_offer(const struct shm_conn *shm, const struct dapl_work *work)
{
	return work->segment_count == 1 && !shm->stream.out.response_count &&
	       shm_load(&shm->theirs->takes_offers) &&
	       describe_for_peer(shm, work, &(struct shm_place){ 0 });
}

static void make_offer(struct shm_conn *shm, struct shm_offer_terms terms)
{
	shm->offered = terms;
	shm->mine->offer.terms = terms;
	shm_publish(&shm->mine->offer.state, SHM_OFFERED);
	shm_wake_peer(shm);
}

static unsigned int withdraw_or_await(struct shm_offer *offer, uint64_t limit_ns)
{
	unsigned int state = shm_observe(&offer->state);
	uint64_t deadline_ns;

	if (state == SHM_OFFERED)
		atomic_compare_exchange_strong(&offer->state, &state, SHM_NO_OFFER);
	if (state != SHM_TAKEN)
		return state;
	deadline_ns = dapl_now_ns() + limit_ns;
	while ((state = shm_observe(&offer->state)) == SHM_TAKEN && dapl_now_ns() < deadline_ns)
		dapl_cpu_relax();
	if (state == SHM_TAKEN)
		atomic_compare_exchange_strong(&offer->state, &state, SHM_AWAITED);
	return state;
}

/* Withdraws the offer, or adds the peer's part to *done. False if the peer is still copying. */
static bool settle_copy(struct shm_conn *shm, const struct dapl_work *work, uint32_t *done,
			uint64_t limit_ns)
{
	struct shm_offer *offer = &shm->mine->offer;
	unsigned int state = withdraw_or_await(offer, limit_ns);

	if (state == SHM_TAKEN || state == SHM_AWAITED)
		return false;
	if (state == SHM_FULFILLED && shm->offered.takers.address == work->remote_address + *done) {
		*done += shm->offered.length;
		shm_count_way(shm, DAPL_WAY_SHARED, shm->offered.length);
		if (work->op == DAPL_OP_READ && work->length - *done == SOFT_TAIL_SIZE) {
			soft_cursor_scatter(soft_cursor_at(work->segments, *done), offer->tail,
					    SOFT_TAIL_SIZE, true);
			*done = work->length;
		}
	}
	if (state != SHM_FULFILLED)
		shm->copies_until_waking = COPIES_AFTER_WAKING_IN_VAIN;
	shm->offered.kind = SHM_NOTHING_OFFERED;
	return true;
}

/* Whatever the peer does not copy of its half is left for the next piece. */
static enum rdmap_copy copy_with_peer(struct shm_conn *shm, const struct dapl_work *work,
				      const struct shm_target *target, uint32_t *done,
				      uint32_t length)
{
	uint32_t own = (uint32_t)dapl_round_up(length / 2, DAPL_CACHE_LINE);
	uint32_t rest = (uint32_t)dapl_min(length, work->length - SOFT_TAIL_SIZE - *done) - own;
	struct shm_offer_terms terms = {
		.kind = work->op == DAPL_OP_READ ? SHM_COPY_TO_OFFERER : SHM_COPY_FROM_OFFERER,
		.length = rest,
		.takers = { work->remote_address + (*done + own), work->remote_key },
	};
	uint64_t start_ns = dapl_now_ns(), start = *done;
	enum rdmap_copy outcome;

	describe_for_peer(shm, work, &terms.offerers);
	terms.offerers.address += *done + own;
	make_offer(shm, terms);
	outcome = shm_copy_by_kernel(shm, work, target, *done, own);
	if (outcome == RDMAP_COPIED)
		*done += own;
	/* The work cannot end, even in a failure, while the peer is copying its memory. */
	if (!settle_copy(shm, work, done, WAIT_FOR_HALF_NS))
		outcome = RDMAP_LATER;
	if (*done > start)
		shm_note_cost(&shm->copier.shared_cost,
			      (dapl_now_ns() - start_ns) * SHM_CHUNK_SIZE / (*done - start));
	return outcome;
}

/*
 * Takes the peer's answer to the offer that is open, if any. RDMAP_COPIED means that the work may
 * go on. An answer that sets shm->send_has_receive has aimed the work at the receive.
 */
static enum rdmap_copy settle_offer(struct shm_conn *shm, struct dapl_work *work, uint32_t *done)
{
	const struct shm_offer *offer = &shm->mine->offer;
	unsigned int state;

	if (likely(shm->offered.kind == SHM_NOTHING_OFFERED))
		return RDMAP_COPIED;
	if (shm->offered.kind != SHM_FILL_RECEIVE)
		return settle_copy(shm, work, done, 0) ? RDMAP_COPIED : RDMAP_LATER;
	state = shm_observe(&offer->state);
	if (state == SHM_OFFERED || state == SHM_TAKEN) {
		soft_group_of(shm->stream.conn)->should_yield |= shm_shares_our_cpu(shm);
		return RDMAP_LATER;
	}
	shm->offered.kind = SHM_NOTHING_OFFERED;
	shm->send_has_receive = state == SHM_FULFILLED;
	work->remote_address = offer->terms.takers.address;
	work->remote_key = offer->terms.takers.key;
	return shm->send_has_receive ? RDMAP_COPIED : RDMAP_DECLINED;
}

static enum rdmap_copy copy_piece(struct shm_conn *shm, const struct dapl_work *work,
				  enum dapl_way way, const struct shm_target *target,
				  uint32_t *done)
{
	uint32_t end = way == DAPL_WAY_MAPPED ? work->length : shm_kernel_limit(work, target);
	uint32_t length = soft_piece_length(end - *done, SHM_DIRECT_CHUNK_SIZE);
	enum rdmap_copy outcome;

	if (shm->copied_this_turn >= BYTES_PER_TURN) {
		shm_schedule(shm);
		return RDMAP_LATER;
	}
	shm->copied_this_turn += way == DAPL_WAY_SHARED ? length / 2 : length;
	if (way == DAPL_WAY_SHARED)
		return copy_with_peer(shm, work, target, done, length);
	if (length == SHM_DIRECT_CHUNK_SIZE && shm->copies_until_waking)
		shm->copies_until_waking--;
	outcome = way == DAPL_WAY_MAPPED ? shm_copy_mapped(shm, work, target, *done, length)
					 : shm_copy_by_kernel(shm, work, target, *done, length);
	if (outcome == RDMAP_COPIED)
		*done += length;
	return outcome;
}

enum dapl_way shm_choose_way(struct shm_conn *shm, const struct dapl_work *work, uint32_t done,
			     struct shm_target *target)
{
	return shm_choose_way_for(shm, work, work->op, work->length, done, shm->forced_way, target);
}

static enum rdmap_copy copy_pieces(struct shm_conn *shm, struct dapl_work *work, uint32_t *done)
{
	enum rdmap_copy outcome = settle_offer(shm, work, done);

	while (outcome == RDMAP_COPIED && *done < work->length) {
		struct shm_target target;
		enum dapl_way way = shm_choose_way(shm, work, *done, &target);

		if (way <= DAPL_WAY_BULK)
			return RDMAP_DECLINED;
		if (way == SHM_WAIT) {
			shm->needs_room = true;
			return RDMAP_LATER;
		}
		if (work->op == DAPL_OP_SEND && !shm->send_has_receive) {
			make_offer(shm, (struct shm_offer_terms){ .kind = SHM_FILL_RECEIVE,
								  .length = work->length });
			return RDMAP_LATER;
		}
		outcome = copy_piece(shm, work, way, &target, done);
	}
	return outcome;
}

/* Whatever goes wrong with a send, the rest takes the ring, and the receiver judges it. */
enum rdmap_copy shm_copy_directly(struct rdmap_stream *stream, struct dapl_work *work,
				  uint32_t *done)
{
	struct shm_conn *shm = shm_of(stream);
	enum rdmap_copy outcome = copy_pieces(shm, work, done);

	shm->copier.long_transfers += outcome != RDMAP_LATER && work->length > SHM_BULK_SIZE;
	if (outcome == RDMAP_LATER || work->op != DAPL_OP_SEND)
		return outcome;
	shm->send_has_receive = false;
	return RDMAP_DECLINED;
}

static bool open_receive(struct shm_conn *shm, uint32_t length, struct shm_place *place)
{
	const struct dapl_work *work = rdmap_receive_for_direct_send(&shm->stream, length);

	if (!work || !describe_for_peer(shm, work, place))
		return false;
	rdmap_begin_direct_send(&shm->stream, length);
	return true;
}

/* The offerer's tail has to be placed last, so the bytes that follow a read's part go with it. */
static bool copy_half(struct shm_conn *shm, const struct shm_offer_terms *terms)
{
	bool is_read = terms->kind == SHM_COPY_TO_OFFERER;
	char *memory;

	if (terms->length > SHM_DIRECT_CHUNK_SIZE ||
	    soft_check_access(shm->stream.ep, terms->takers.key,
			      is_read ? DAT_MEM_PRIV_REMOTE_READ_FLAG
				      : DAT_MEM_PRIV_REMOTE_WRITE_FLAG,
			      terms->takers.address, terms->length + SOFT_TAIL_SIZE, &memory) ||
	    !shm_copy_for_peer(shm, !is_read, (struct iovec){ memory, terms->length },
			       terms->offerers))
		return false;
	if (is_read)
		DAPL_ONE_SIDED(
			memcpy(shm->theirs->offer.tail, memory + terms->length, SOFT_TAIL_SIZE));
	soft_note_long_turn(shm->stream.conn);
	return true;
}

/* Once this side has said that it is leaving, the peer may flush its work without waiting. */
static bool may_help(const struct shm_conn *shm)
{
	return !shm->stream.in.diverted && !shm->mine->finished && !shm->mine->sealed;
}

/* An application that neither polls nor waits has better uses for its core. */
static bool has_time_to_copy(const struct shm_conn *shm)
{
	return shm->stream.conn->lane->leased || soft_group_of(shm->stream.conn)->has_sleeper;
}

/* Declining is not an error: the initiator copies the rest itself, and finds any fault. */
void shm_answer_offer(struct shm_conn *shm)
{
	struct shm_offer *offer = &shm->theirs->offer;
	unsigned int offered = SHM_OFFERED;
	struct shm_offer_terms terms;
	bool is_fulfilled;

	if (!atomic_compare_exchange_strong(&offer->state, &offered, SHM_TAKEN))
		return;
	terms = offer->terms;
	shm_keep_copy(terms);
	if (!may_help(shm))
		is_fulfilled = false;
	else if (terms.kind == SHM_FILL_RECEIVE)
		is_fulfilled = open_receive(shm, terms.length, &offer->terms.takers);
	else
		is_fulfilled = has_time_to_copy(shm) && copy_half(shm, &terms);
	if (atomic_exchange(&offer->state, is_fulfilled ? SHM_FULFILLED : SHM_REFUSED) ==
		    SHM_AWAITED ||
	    terms.kind == SHM_FILL_RECEIVE)
		shm_wake_peer(shm);
}
