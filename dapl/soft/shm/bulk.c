/* SPDX-License-Identifier: BSD-2-Clause */
#include "dapl/soft/shm/bulk.h"

/*
 * The writer sees only its own time, while a bypass slows the reader too. Its gain is up to twofold
 * where the cores share a cache and a bypass loses overall, and three- to sevenfold where they do
 * not. A gain between the two limits leaves the way as it is.
 */
#define GAIN_TO_START_BYPASS 3
#define GAIN_TO_KEEP_BYPASS 2
/* Over more than this, the gains of the two cases come too close to tell them apart. */
#define TIMED_SIZE (8 << 10)

#ifdef __SSE2__
#include <emmintrin.h>

#define CAN_BYPASS true

static void copy_past_cache(char *to, const char *from, size_t length)
{
	size_t lines = length - length % DAPL_CACHE_LINE;

#pragma GCC unroll 4
	for (size_t at = 0; at < lines; at += sizeof(__m128i))
		_mm_stream_si128((void *)(to + at), _mm_loadu_si128((const void *)(from + at)));
	memcpy(to + lines, from + lines, length - lines);
	/* A release does not order these stores. */
	_mm_sfence();
}
#else
#define CAN_BYPASS false
#define copy_past_cache memcpy
#endif

static void copy(char *to, const char *from, uint32_t length, bool bypass)
{
	if (bypass)
		copy_past_cache(to, from, length);
	else
		dapl_copy(to, from, length);
}

/* Copies the start of a chunk in the given way. Returns the time for a whole chunk at that pace. */
static uint64_t timed_copy(const struct shm_copier *copier, char *to, const char *from,
			   uint32_t length, bool bypass)
{
	uint32_t timed = (uint32_t)dapl_min(length, TIMED_SIZE);
	uint64_t start = dapl_now_ns(), cost;

	copy(to, from, timed, bypass);
	cost = (dapl_now_ns() - start) * SHM_CHUNK_SIZE / timed;
	copy(to + timed, from + timed, length - timed, copier->bypasses_cache);
	return cost;
}

/*
 * It takes two trials in a row to change the way, as an interrupt can spoil one. A run of bypasses
 * costs the writer more than the first did, while it gains as much, so the first is the yardstick.
 */
void shm_judge_trial(struct shm_copier *copier, uint64_t usual, uint64_t other)
{
	bool other_wins;

	if (copier->bypasses_cache) {
		other_wins =
			other < dapl_min(usual, copier->first_bypass_cost) * GAIN_TO_KEEP_BYPASS;
	} else {
		other_wins = usual > other * GAIN_TO_START_BYPASS;
		copier->first_bypass_cost = other;
	}
	if (other_wins && copier->doubted)
		copier->bypasses_cache = !copier->bypasses_cache;
	copier->doubted = other_wins && !copier->doubted;
}

void shm_copy_chunk(struct shm_copier *copier, struct soft_cursor *source, uint32_t length,
		    char *to)
{
	bool bypass = copier->bypasses_cache;
	const char *from;

	if (!CAN_BYPASS || length < SHM_BYPASS_SIZE ||
	    length > source->segment->length - source->offset) {
		soft_cursor_gather(source, length, to);
		return;
	}
	from = soft_cursor_next(source, length).iov_base;
	switch (++copier->chunks % SHM_CHUNKS_PER_TRIAL) {
	case SHM_CHUNKS_PER_TRIAL - 1:
		copier->usual_cost = timed_copy(copier, to, from, length, bypass);
		break;
	case 0:
		shm_judge_trial(copier, copier->usual_cost,
				timed_copy(copier, to, from, length, !bypass));
		break;
	default:
		copy(to, from, length, bypass);
	}
}
