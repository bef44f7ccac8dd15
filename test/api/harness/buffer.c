/* SPDX-License-Identifier: BSD-2-Clause */
/* Registered memory, and the patterns that show what happened to it. */
#define HARNESS_INTERNAL
#include "harness.h"

#include <sys/mman.h>

#include "dapl/util/tsan.h"

/* A prime, so that no block that is misplaced by a round number of bytes still matches. */
#define PATTERN_PERIOD 65521

static uint8_t pattern[PATTERN_PERIOD];

__attribute__((constructor)) static void make_pattern(void)
{
	unsigned int state = 1;

	for (size_t i = 0; i < PATTERN_PERIOD; i++) {
		/* Neighbours differ, so consecutive seeds differ in every byte. */
		do
			pattern[i] = (uint8_t)rand_r(&state);
		while (pattern[i] == GUARD_BYTE || (i > 0 && pattern[i] == pattern[i - 1]));
	}
}

/* How many of the bytes from a position of the pattern come before it repeats. */
static size_t run_length(size_t position, size_t wanted)
{
	size_t left = PATTERN_PERIOD - position % PATTERN_PERIOD;

	return wanted < left ? wanted : left;
}

void pattern_fill(void *data, size_t size, unsigned int seed)
{
	for (size_t done = 0, run; done < size; done += run) {
		run = run_length(seed + done, size - done);
		memcpy((uint8_t *)data + done, &pattern[(seed + done) % PATTERN_PERIOD], run);
	}
}

bool pattern_matches(const void *data, size_t size, unsigned int seed)
{
	for (size_t done = 0, run; done < size; done += run) {
		run = run_length(seed + done, size - done);
		if (memcmp((const uint8_t *)data + done, &pattern[(seed + done) % PATTERN_PERIOD],
			   run) != 0)
			return false;
	}
	return true;
}

void expect_pattern(const void *data, size_t size, unsigned int seed)
{
	const uint8_t *bytes = data;

	if (pattern_matches(data, size, seed))
		return;
	for (size_t i = 0; i < size; i++)
		if (bytes[i] != pattern[(seed + i) % PATTERN_PERIOD])
			fail_test("byte %zu of %zu is %#x, not %#x", i, size, bytes[i],
				  pattern[(seed + i) % PATTERN_PERIOD]);
	fail_test("some of %zu bytes arrived late", size);
}

void await_pattern(const void *data, size_t size, unsigned int seed)
{
	const volatile uint8_t *bytes = data;

	/* Watching a receive buffer before its completion is a race by design. */
	DAPL_UNCHECKED_BEGIN();
	await(size == 0 || bytes[size - 1] == pattern[(seed + size - 1) % PATTERN_PERIOD]);
	await(pattern_matches(data, size, seed));
	DAPL_UNCHECKED_END();
}

void expect_untouched(const void *data, size_t size)
{
	const uint8_t *bytes = data;
	bool untouched;

	/* A look at a buffer that is still posted is a race by design. */
	DAPL_UNCHECKED_BEGIN();
	untouched = size == 0 || (bytes[0] == GUARD_BYTE && !memcmp(bytes, bytes + 1, size - 1));
	DAPL_UNCHECKED_END();
	if (untouched)
		return;
	for (size_t i = 0; i < size; i++)
		if (bytes[i] != GUARD_BYTE)
			fail_test("guard byte %zu of %zu became %#x", i, size, bytes[i]);
}

uint8_t *memory_create(size_t size)
{
	uint8_t *data = mmap(NULL, size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	expect(data != MAP_FAILED);
	memset(data, GUARD_BYTE, size);
	return data;
}

DAT_RETURN try_register(const struct node *node, DAT_PZ_HANDLE pz, void *data, size_t size,
			DAT_MEM_PRIV_FLAGS privileges, struct buffer *buffer)
{
	DAT_REGION_DESCRIPTION region = { .for_va = data };

	*buffer = (struct buffer){ .data = data, .size = size };
	return dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL, region, size, pz, privileges,
			      DAT_VA_TYPE_VA, &buffer->lmr, &buffer->lmr_context,
			      &buffer->rmr_context, NULL, NULL);
}

struct buffer buffer_register(const struct node *node, DAT_PZ_HANDLE pz, void *data, size_t size,
			      DAT_MEM_PRIV_FLAGS privileges)
{
	struct buffer buffer;

	expect_ok(try_register(node, pz, data, size, privileges, &buffer));
	return buffer;
}

struct buffer buffer_create_with(const struct node *node, size_t size,
				 DAT_MEM_PRIV_FLAGS privileges)
{
	return buffer_register(node, node->pz, memory_create(size), size, privileges);
}

struct buffer buffer_create(const struct node *node, size_t size)
{
	int atomic = node_can(node, DAT_IB_ATTR_FETCH_AND_ADD) ? DAT_IB_MEM_PRIV_REMOTE_ATOMIC : 0;

	return buffer_create_with(node, size, DAT_MEM_PRIV_ALL_FLAG | atomic);
}

struct buffer buffer_create_filled(const struct node *node, size_t size, unsigned int seed)
{
	struct buffer buffer = buffer_create(node, size);

	pattern_fill(buffer.data, size, seed);
	return buffer;
}

DAT_LMR_TRIPLET local_part(const struct buffer *buffer, size_t offset, size_t length)
{
	return (DAT_LMR_TRIPLET){ (uintptr_t)buffer->data + offset, (DAT_SEG_LENGTH)length,
				  buffer->lmr_context };
}

DAT_RMR_TRIPLET remote_part(const struct buffer *buffer, size_t offset, size_t length)
{
	return (DAT_RMR_TRIPLET){ (uintptr_t)buffer->data + offset, (DAT_SEG_LENGTH)length,
				  buffer->rmr_context };
}

DAT_LMR_TRIPLET local_all(const struct buffer *buffer)
{
	return local_part(buffer, 0, buffer->size);
}

DAT_RMR_TRIPLET remote_all(const struct buffer *buffer)
{
	return remote_part(buffer, 0, buffer->size);
}
