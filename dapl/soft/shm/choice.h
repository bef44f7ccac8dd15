/* SPDX-License-Identifier: BSD-2-Clause */
/* Chooses the way for each payload. It is inline, as choosing is a good part of a short post. */
#ifndef DAPL_SOFT_SHM_CHOICE_H
#define DAPL_SOFT_SHM_CHOICE_H

#include "dapl/soft/shm/way.h"

#define SHM_TRANSFERS_PER_TRIAL 128
#define SHM_TRANSFERS_IN_TRIAL 3

DAPL_INLINE bool shm_is_mapped(struct shm_conn *shm, const struct shm_target *target,
			       uint32_t length)
{
	return dapl_range_holds(0, SHM_HEAP_SIZE, target->heap_offset, length) && shm->heap &&
	       (likely(target->heap_offset + length <= shm->heap_size) ||
		shm_widen_heap(shm, target->heap_offset + length));
}

DAPL_INLINE unsigned int shm_right_for(enum dapl_op op)
{
	if (op == DAPL_OP_READ)
		return DAT_MEM_PRIV_REMOTE_READ_FLAG;
	return op > DAPL_OP_READ ? DAT_IB_MEM_PRIV_REMOTE_ATOMIC : DAT_MEM_PRIV_REMOTE_WRITE_FLAG;
}

DAPL_INLINE bool shm_asks_for_direct(const struct dapl_work *work)
{
	return work->flags & DAT_DAPL_COMPLETION_DIRECT_FLAG;
}

/*
 * Between cores that share a cache, two copies through the ring beat one by the kernel, which has
 * to pin each page. The ring also keeps a sleeping peer's thread at work, where each shared copy
 * has to wake it. Threads move, so now and then the slower way is timed again.
 */
DAPL_INLINE bool shm_ring_is_quicker(const struct shm_conn *shm, const struct dapl_work *work)
{
	const struct shm_copier *copier = &shm->copier;
	bool is_trial = copier->long_transfers % SHM_TRANSFERS_PER_TRIAL < SHM_TRANSFERS_IN_TRIAL;
	uint64_t ring_cost =
		work->op == DAPL_OP_READ ? copier->ring_cost : shm_load(&shm->theirs->ring_cost);

	return shm->forced_way == DAPL_WAY_COUNT && copier->shared_cost &&
	       !shm_asks_for_direct(work) &&
	       (shm_peer_polls(shm) ||
		(work->length >= SHM_DIRECT_CHUNK_SIZE && shm_load(&shm->theirs->has_sleeper))) &&
	       !shm_shares_our_cpu(shm) &&
	       is_trial != (ring_cost && ring_cost < copier->shared_cost);
}

/* A stream of what fits in the bulk ring is quicker there, as neither end waits for the other. */
DAPL_INLINE bool shm_is_long(const struct shm_conn *shm, const struct dapl_work *work)
{
	return work->length > SHM_BULK_SIZE || shm_asks_for_direct(work) ||
	       (work->length >= SHM_OFFER_SIZE &&
		(shm->forced_way == DAPL_WAY_KERNEL || shm->forced_way == DAPL_WAY_SHARED));
}

/* Waking a peer takes about as long as copying 200 KiB, and is in vain if it is computing. */
DAPL_INLINE bool shm_peer_would_help(const struct shm_conn *shm, uint32_t left)
{
	if (shm->forced_way != DAPL_WAY_COUNT)
		return shm->forced_way == DAPL_WAY_SHARED;
	return (shm_peer_polls(shm) ||
		(left >= SHM_DIRECT_CHUNK_SIZE && !shm->copies_until_waking)) &&
	       !shm_shares_our_cpu(shm);
}

/*
 * A peer that polls is quicker through the rings, with no system call and two cores at work. But if
 * it has to wait for our core, the rings cost two copies in a row, and a read two context switches.
 * A read that has begun would have to start again.
 */
DAPL_INLINE bool shm_kernel_beats_rings(const struct shm_conn *shm, const struct dapl_work *work,
					enum dapl_op op, uint32_t length, uint32_t done,
					enum dapl_way forced)
{
	bool is_read = op == DAPL_OP_READ;

	if (forced != DAPL_WAY_COUNT)
		return forced != DAPL_WAY_MAPPED || shm_asks_for_direct(work);
	if (!shm_peer_polls(shm) || shm_asks_for_direct(work) || (is_read && done))
		return true;
	return (is_read || length >= SHM_DIRECT_WAIT_SIZE) && shm_shares_our_cpu(shm);
}

/* A hint, which is cheaper than finding the target. */
DAPL_INLINE bool shm_may_be_mapped(const struct shm_conn *shm, uint32_t key)
{
	const struct shm_key *slot = shm->heap ? shm_key_find(shm->keys, key, key) : NULL;

	return slot && shm_load(&slot->heap_offset) < SHM_HEAP_SIZE;
}

/* As shm_choose_way. A caller that knows op, done or forced gets a shorter copy of this. */
DAPL_INLINE enum dapl_way shm_choose_way_for(struct shm_conn *shm, const struct dapl_work *work,
					     enum dapl_op op, uint32_t length, uint32_t done,
					     enum dapl_way forced, struct shm_target *target)
{
	const struct shm_place place = { work->remote_address, work->remote_key };
	uint32_t left = length - done;
	enum dapl_way ring = shm_choose_ring(shm, left), way;
	bool is_send = op < DAPL_OP_WRITE, has_target = !is_send || shm->send_has_receive;
	bool is_atomic = op > DAPL_OP_READ, kernel_may_copy = !is_atomic && shm->can_copy;
	bool kernel_is_quicker =
		kernel_may_copy && shm_kernel_beats_rings(shm, work, op, length, done, forced);

	if (!left || (forced <= DAPL_WAY_BULK && !shm_asks_for_direct(work)) ||
	    (left < SHM_OFFER_SIZE && !kernel_is_quicker && !shm_may_be_mapped(shm, place.key)))
		return ring;
	/* A send has to ask where its receive lies, and only a polling peer answers at once. */
	if (!has_target && (op != DAPL_OP_SEND || !shm_is_long(shm, work) ||
			    !shm_load(&shm->theirs->takes_offers) || !shm_peer_polls(shm)))
		return ring;
	if (has_target && !shm_find_target(shm, place, length, shm_right_for(op), target))
		return ring;

	/* Only a copy by the kernel can be stopped, as it must be before a receive is flushed. */
	bool is_mapped = !is_send && forced != DAPL_WAY_KERNEL && forced != DAPL_WAY_SHARED &&
			 shm_is_mapped(shm, target, length) &&
			 (!is_atomic || target->heap_offset % sizeof(uint64_t) == 0);

	if (!is_mapped && length > SHM_BULK_SIZE && !done && !shm->send_has_receive &&
	    shm_ring_is_quicker(shm, work))
		return ring;
	if (is_mapped)
		way = DAPL_WAY_MAPPED;
	else if (kernel_may_copy && left >= SHM_OFFER_SIZE && shm_is_long(shm, work) &&
		 shm_peer_would_help(shm, left) && shm_can_offer(shm, work))
		way = DAPL_WAY_SHARED;
	else if (kernel_is_quicker)
		way = DAPL_WAY_KERNEL;
	else
		return ring;
	if (way != DAPL_WAY_MAPPED && has_target && done >= shm_kernel_limit(work, target))
		return ring;
	if (!shm_is_alive(shm->peer))
		return ring;

	/* A direct copy must overtake nothing, and a read must not place its data out of order. */
	if (done || (shm_is_drained(shm) &&
		     !(soft_expects_response(work) && shm->stream.out.requests.reads_out)))
		return way;
	return work->length >= SHM_DIRECT_WAIT_SIZE || shm->forced_way == way ||
			       (way == DAPL_WAY_MAPPED && soft_expects_response(work))
		       ? SHM_WAIT
		       : ring;
}

#endif
