/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ways in which a payload reaches a peer on this host. choice.h picks among them.
 *
 *   DAPL_WAY_CELLS   in the ring, behind its record                            output.c, input.c
 *   DAPL_WAY_BULK    in chunks through the bulk ring, both cores copying       the same, and bulk.c
 *   DAPL_WAY_KERNEL  one copy by process_vm_writev or _readv                   kernel.c
 *   DAPL_WAY_SHARED  the same, with the peer copying half                      direct.c
 *   DAPL_WAY_MAPPED  loads and stores to memory from dat_dapl_lmr_alloc        mapped.c
 *
 * The last three are direct: direct.c carries them out. Their checks only choose the way. Whatever
 * fails one goes through the rings, where the peer gives the verdict. Data lock.
 */
#ifndef DAPL_SOFT_SHM_WAY_H
#define DAPL_SOFT_SHM_WAY_H

#include "dapl/soft/shm/shm.h"

/* Not a way: a direct one is right, once earlier work has taken effect. */
#define SHM_WAIT DAPL_WAY_COUNT

/* A range of the peer's memory, as its table of keys describes it. */
struct shm_target {
	const struct shm_key *slot;
	uint64_t address, heap_offset;
	uint32_t key;
	bool is_read, may_need_ring;
};

/* direct.c. The way for the work's bytes from done on. For a direct one it fills in the target. */
enum dapl_way shm_choose_way(struct shm_conn *shm, const struct dapl_work *work, uint32_t done,
			     struct shm_target *target);

/* Its choice between the rings, which is all there is for a response or a short send. */
DAPL_INLINE enum dapl_way shm_choose_ring(const struct shm_conn *shm, uint32_t length)
{
	return length <= shm->longest_in_cells ? DAPL_WAY_CELLS : DAPL_WAY_BULK;
}

/* What dattool stat shows. */
DAPL_INLINE void shm_count_way(const struct shm_conn *shm, enum dapl_way way, uint32_t bytes)
{
	shm->stream.ep->record->ep.way_bytes[way] += bytes;
}

DAPL_INLINE bool shm_is_still_granted(const struct shm_conn *shm, const struct shm_target *target)
{
	return atomic_load(&target->slot->key) == target->key && !atomic_load(&shm->theirs->sealed);
}

/* False unless the peer has published the key, with this right to the range. */
DAPL_INLINE bool shm_find_target(const struct shm_conn *shm, struct shm_place place,
				 uint32_t length, unsigned int right, struct shm_target *target)
{
	const struct shm_key *slot =
		shm->keys && place.key ? shm_key_find(shm->keys, place.key, place.key) : NULL;
	uint64_t base, heap_offset;
	unsigned int rights;

	if (!slot)
		return false;
	rights = slot->rights;
	base = slot->base;
	heap_offset = slot->heap_offset;
	if (dapl_check_range(rights, base, slot->length, right, place.address, length))
		return false;
	*target = (struct shm_target){
		.slot = slot,
		.address = slot->memory + (place.address - base),
		.heap_offset = heap_offset < SHM_HEAP_SIZE ? heap_offset + (place.address - base)
							   : SHM_NOT_IN_HEAP,
		.key = place.key,
		.is_read = right == DAT_MEM_PRIV_REMOTE_READ_FLAG,
		.may_need_ring = rights & SHM_KEY_MAY_NEED_RING,
	};
	return shm_is_still_granted(shm, target);
}

/* direct.c. Whether the peer would be able to copy part of the work. */
bool shm_can_offer(const struct shm_conn *shm, const struct dapl_work *work);
void shm_answer_offer(struct shm_conn *shm);

/*
 * Each direct way moves length bytes of the work from start on. The tail is placed last if it is
 * among them.
 */

/* mapped.c. The first maps the peer's heap up to this offset. */
bool shm_widen_heap(struct shm_conn *shm, uint64_t end);
enum rdmap_copy shm_copy_mapped(struct shm_conn *shm, const struct dapl_work *work,
				const struct shm_target *target, uint32_t start, uint32_t length);

/* kernel.c. The first says how much of the work the kernel can copy in the promised order. */
uint32_t shm_kernel_limit(const struct dapl_work *work, const struct shm_target *target);
enum rdmap_copy shm_copy_by_kernel(struct shm_conn *shm, const struct dapl_work *work,
				   const struct shm_target *target, uint32_t start,
				   uint32_t length);
/* Copies between our memory and a place that the peer has offered. False unless all was copied. */
bool shm_copy_for_peer(struct shm_conn *shm, bool reads, struct iovec local,
		       struct shm_place place);

DAPL_INLINE uint32_t shm_tail_size(const struct dapl_work *work, uint32_t start, uint32_t length)
{
	return start + length == work->length ? (uint32_t)dapl_min(length, SOFT_TAIL_SIZE) : 0;
}

#endif
