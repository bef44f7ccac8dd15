/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The copy into a bulk ring, through the cache or past it.
 *
 * Between cores that share no cache, memory is a much quicker way than from one cache to the other.
 * A virtual machine does not tell which cores those are, and threads move, so both ways are timed.
 */
#ifndef DAPL_SOFT_SHM_BULK_H
#define DAPL_SOFT_SHM_BULK_H

#include "dapl/soft/core/placement.h"
#include "dapl/soft/shm/sizes.h"

#define SHM_CHUNKS_PER_TRIAL 64

/* One for each ring, under the data lock. All zeros is the start. */
struct shm_copier {
	uint32_t chunks;
	uint64_t usual_cost;	    /* of the chunk before a trial */
	uint64_t first_bypass_cost; /* in the trial that started the bypass */
	/* Of a chunk that arrives through the ring, and of one in a shared copy; 0 until timed. */
	uint64_t ring_cost, shared_cost;
	uint32_t long_transfers;
	/* The message that is arriving: its chunks so far, and the position of its next record. */
	uint32_t chunks_in, next_chunk_in;
	uint64_t timed_from_ns;
	bool bypasses_cache;
	bool doubted; /* the last trial favoured the other way */
};

/* `to` starts a cache line. A release that follows publishes the bytes. */
void shm_copy_chunk(struct shm_copier *copier, struct soft_cursor *source, uint32_t length,
		    char *to);

/* Whether the next chunk of this length will go through the cache, and is not one to be timed. */
DAPL_INLINE bool shm_may_claim_ahead(const struct shm_copier *copier, uint32_t length)
{
	return length < SHM_BYPASS_SIZE ||
	       (!copier->bypasses_cache && (copier->chunks + 2) % SHM_CHUNKS_PER_TRIAL > 1);
}

/* An interrupt only ever adds time, so a cost falls at once and rises slowly. */
DAPL_INLINE void shm_note_cost(uint64_t *cost, uint64_t sample)
{
	*cost = *cost ? dapl_min(sample, *cost + *cost / 8 + 1) : sample;
}

/* Takes the costs of a chunk copied the usual way and of one copied the other way. */
void shm_judge_trial(struct shm_copier *copier, uint64_t usual, uint64_t other);

#endif
