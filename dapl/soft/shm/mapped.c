/* SPDX-License-Identifier: BSD-2-Clause */
/* Loads, stores and atomics on a peer's memory from dat_dapl_lmr_alloc, which this side maps. */
#include "dapl/soft/shm/way.h"
#include "dapl/util/os.h"

#define HEAP_WINDOW_STEP (UINT64_C(64) << 20)
/* The page tables for this much of the peer's heap take 2 MiB. */
#define HEAP_WINDOW_RENEWAL (UINT64_C(1) << 30)

/*
 * The peer never reuses an offset, and what it frees leaves empty page tables in our window. Only
 * unmapping frees those, so now and then the window is mapped anew.
 */
DAPL_COLD bool shm_widen_heap(struct shm_conn *shm, uint64_t end)
{
	size_t size = (size_t)dapl_round_up(end, HEAP_WINDOW_STEP);
	char *heap = NULL;

	if (size < end)
		return false;
	if (size - shm->heap_size_when_mapped >= HEAP_WINDOW_RENEWAL)
		heap = dapl_map_again(shm->heap, size);
	if (heap) {
		dapl_unmap(shm->heap, shm->heap_size);
		shm->heap_size_when_mapped = size;
	} else if (!(heap = dapl_map_grow(shm->heap, shm->heap_size, size))) {
		return false;
	}
	shm->heap = heap;
	shm->heap_size = size;
	return true;
}

static DAPL_NOINLINE enum rdmap_copy store(const struct dapl_work *work, char *remote,
					   uint32_t start, uint32_t length)
{
	struct soft_cursor cursor = soft_cursor_at(work->segments, start);
	uint32_t body = length - shm_tail_size(work, start, length);
	char tail[SOFT_TAIL_SIZE];

	soft_cursor_gather(&cursor, body, remote);
	soft_cursor_gather(&cursor, length - body, tail);
	soft_store_in_order(remote + body, tail, length - body);
	return RDMAP_COPIED;
}

static DAPL_NOINLINE enum rdmap_copy fetch(const struct dapl_work *work,
					   const struct shm_target *target, char *remote,
					   uint32_t start, uint32_t length)
{
	uint32_t body = length - shm_tail_size(work, start, length);
	uint64_t tail = 0;

	if (work->op == DAPL_OP_READ) {
		/* A load could pass the stores of the write before it. */
		shm_barrier();
		soft_cursor_scatter(soft_cursor_at(work->segments, start), remote, body, false);
		memcpy(&tail, remote + body, length - body);
		/* Memory that was freed meanwhile has read as zeros. */
		atomic_thread_fence(memory_order_acquire);
		if (shm_load(&target->slot->key) != target->key)
			return RDMAP_DECLINED;
	} else {
		const struct soft_atomic atomic =
			soft_plain_atomic(work->op == DAPL_OP_FETCH_ADD,
					  work->atomic.compare_or_add, work->atomic.swap);

		/* The key is not checked again: the peer may free the word once it changes. */
		tail = soft_atomic_apply(&atomic, remote);
	}
	soft_cursor_scatter(soft_cursor_at(work->segments, start + body), (const char *)&tail,
			    length - body, true);
	return RDMAP_COPIED;
}

enum rdmap_copy shm_copy_mapped(struct shm_conn *shm, const struct dapl_work *work,
				const struct shm_target *target, uint32_t start, uint32_t length)
{
	char *remote = shm->heap + target->heap_offset + start;

	shm_count_way(shm, DAPL_WAY_MAPPED, length);
	if (soft_expects_response(work))
		return fetch(work, target, remote, start, length);
	return store(work, remote, start, length);
}
