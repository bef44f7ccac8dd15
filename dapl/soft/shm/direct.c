/* SPDX-License-Identifier: BSD-2-Clause */
/* Carries out a request without a message, piece by piece, for as long as way.c chooses that. */
#include "dapl/soft/shm/offer.h"

/* A lock is held meanwhile, so after this much other connections and threads get their turn. */
#define BYTES_PER_TURN SHM_DIRECT_CHUNK_SIZE

static enum rdmap_copy time_shared_copy(struct shm_conn *shm, const struct dapl_work *work,
					const struct shm_target *target, uint32_t *done,
					uint32_t length)
{
	uint64_t start_ns = dapl_now_ns(), start = *done;
	enum rdmap_copy outcome = shm_copy_with_peer(shm, work, target, done, length);

	if (*done > start)
		shm_note_cost(&shm->copier.shared_cost,
			      (dapl_now_ns() - start_ns) * SHM_CHUNK_SIZE / (*done - start));
	return outcome;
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
		return time_shared_copy(shm, work, target, done, length);
	if (length == SHM_DIRECT_CHUNK_SIZE && shm->copies_until_waking)
		shm->copies_until_waking--;
	outcome = way == DAPL_WAY_MAPPED ? shm_copy_mapped(shm, work, target, *done, length)
					 : shm_copy_by_kernel(shm, work, target, *done, length);
	if (outcome == RDMAP_COPIED)
		*done += length;
	return outcome;
}

static enum rdmap_copy copy_pieces(struct shm_conn *shm, struct dapl_work *work, uint32_t *done)
{
	enum rdmap_copy outcome = shm_settle_offer(shm, work, done);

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
			shm_ask_for_receive(shm, work);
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
