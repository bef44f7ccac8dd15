/* SPDX-License-Identifier: BSD-2-Clause */
/* Copies of payloads, and a bulk ring's choice between the cache and memory. */
#include "dapl/soft/shm/bulk.h"
#include "test/wire/rig.h"

TEST_GROUP("bulk_copy", "wire");

/* Enough chunks for trials, so each length and alignment meets each kind of turn. */
TEST_EACH(either_way_copies_the_chunk_and_no_more, 2)
{
	static _Alignas(DAPL_CACHE_LINE) uint8_t from[2 * SHM_CHUNK_SIZE], to[2 * SHM_CHUNK_SIZE];
	struct shm_copier copier = { 0 };
	unsigned int seed = 1;

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)(rand_r(&seed) % GUARD_BYTE);
	for (int i = 0; i < 64 * SHM_CHUNKS_PER_TRIAL; i++) {
		uint32_t length = SHM_BYPASS_SIZE - 2 +
				  rand_r(&seed) % (i % 3 ? 200 : SHM_CHUNK_SIZE - SHM_BYPASS_SIZE);
		uint32_t start = rand_r(&seed) % 100;
		uint32_t first = start + (i % 7 ? length + i % 2 : length / 2);
		const struct dapl_segment segments[] = { { (uintptr_t)from, first, 0 },
							 { (uintptr_t)from + first, length, 0 } };
		struct soft_cursor source = soft_cursor_at(segments, start);

		memset(to, GUARD_BYTE, sizeof(to));
		copier.bypasses_cache = variant;
		shm_copy_chunk(&copier, &source, length, (char *)to);
		expect(!memcmp(to, from + start, length) && to[length] == GUARD_BYTE &&
		       soft_cursor_next(&source, 1).iov_base == from + start + length);
	}
}

TEST(a_payload_is_copied_whole_at_every_distance_within_a_page)
{
	enum { PAGE = 4096, MOST = 2 * DAPL_VECTOR_COPY + 1 };
	static const size_t sizes[] = { DAPL_VECTOR_COPY, DAPL_VECTOR_COPY + 1, MOST - 1, MOST };
	static _Alignas(PAGE) uint8_t from[MOST], to[PAGE + MOST + 2];

	pattern_fill(from, sizeof(from), 0);
	for (size_t distance = 1; distance <= PAGE; distance++) {
		for (size_t i = 0; i < COUNT_OF(sizes); i++) {
			memset(to, GUARD_BYTE, sizeof(to));
			dapl_copy((char *)to + distance, (const char *)from, sizes[i]);
			expect(!memcmp(to + distance, from, sizes[i]) &&
			       to[distance - 1] == GUARD_BYTE &&
			       to[distance + sizes[i]] == GUARD_BYTE);
		}
	}
}

TEST(two_trials_in_a_row_change_the_way)
{
	/* Nanoseconds for a chunk, on cores that share a cache and on cores that do not. */
	enum { NEAR = 2600, FAR = 7900, BYPASS = 1500 };
	static const struct {
		uint64_t cached;
		bool then_bypasses;
	} trials[] = {
		{ NEAR, false }, { NEAR, false }, { FAR, false }, { NEAR, false },
		{ FAR, false },	 { FAR, true },	  { NEAR, true }, { FAR, true },
		{ NEAR, true },	 { NEAR, false }, { FAR, false },
	};
	struct shm_copier copier = { 0 };

	for (size_t i = 0; i < COUNT_OF(trials); i++) {
		if (copier.bypasses_cache)
			shm_judge_trial(&copier, BYPASS, trials[i].cached);
		else
			shm_judge_trial(&copier, trials[i].cached, BYPASS);
		expect_equal(copier.bypasses_cache, trials[i].then_bypasses);
	}
}

TEST(a_bypass_that_slows_down_is_kept_while_the_cache_stays_far)
{
	enum { NEAR = 1500, FAR = 4500, FIRST_BYPASS = 1000, LATER_BYPASS = 2500 };
	struct shm_copier copier = { 0 };

	for (int i = 0; i < 2; i++)
		shm_judge_trial(&copier, FAR, FIRST_BYPASS);
	for (int i = 0; i < 2; i++)
		shm_judge_trial(&copier, LATER_BYPASS, FAR);
	expect(copier.bypasses_cache);
	for (int i = 0; i < 2; i++)
		shm_judge_trial(&copier, LATER_BYPASS, NEAR);
	expect(!copier.bypasses_cache);
}
