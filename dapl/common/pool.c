/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes, grows and frees pools of nodes. */
#include "dapl/common/pool.h"

#include <stdlib.h>

#include "dapl/common/objects.h"

struct dapl_chunk {
	struct dapl_chunk *next;
	_Alignas(max_align_t) char nodes[];
};

static void destroy(struct dapl_pool *pool)
{
	while (pool->chunks) {
		struct dapl_chunk *chunk = pool->chunks;

		pool->chunks = chunk->next;
		free(chunk);
	}
	free(pool);
}

struct dapl_pool *dapl_pool_create(struct dapl_ia *ia, size_t stride, uint32_t limit,
				   bool holds_work)
{
	struct dapl_pool *pool = calloc(1, sizeof(*pool));

	if (!pool)
		return NULL;
	pool->stride = dapl_round_up(stride, _Alignof(max_align_t));
	pool->holds_work = holds_work;
	if (dapl_pool_set_limit(ia, pool, limit))
		return pool;
	destroy(pool);
	return NULL;
}

static void add_chunk(struct dapl_pool *pool, struct dapl_chunk *chunk, uint32_t count)
{
	for (; pool->fresh != pool->fresh_end; pool->fresh += pool->stride) {
		struct dapl_node *node = (struct dapl_node *)(void *)pool->fresh;

		*node = (struct dapl_node){ .next = pool->free, .pool = pool };
		pool->free = node;
	}
	chunk->next = pool->chunks;
	pool->chunks = chunk;
	pool->fresh = chunk->nodes;
	pool->fresh_end = chunk->nodes + count * pool->stride;
	pool->capacity += count;
}

bool dapl_pool_set_limit(struct dapl_ia *ia, struct dapl_pool *pool, uint32_t limit)
{
	uint32_t missing = limit > pool->capacity ? limit - pool->capacity : 0;
	struct dapl_chunk *chunk = missing ? malloc(sizeof(*chunk) + missing * pool->stride) : NULL;

	if (missing && !chunk)
		return false;
	dapl_ia_lock(ia);
	if (chunk)
		add_chunk(pool, chunk, missing);
	pool->limit = limit;
	dapl_ia_unlock(ia);
	return true;
}

struct dapl_node *dapl_pool_take_or_grow(struct dapl_ia *ia, struct dapl_pool *pool)
{
	struct dapl_node *node;

	do {
		dapl_ia_lock(ia);
		node = dapl_pool_take(pool);
		dapl_ia_unlock(ia);
	} while (!node && dapl_pool_set_limit(ia, pool, 2 * pool->limit + 2));
	return node;
}

void dapl_pool_mark_garbage(struct dapl_ia *ia, struct dapl_pool *pool)
{
	pool->next_garbage = ia->garbage;
	ia->garbage = pool;
}

void dapl_pool_orphan(struct dapl_ia *ia, struct dapl_pool *pool)
{
	if (!pool)
		return;
	dapl_ia_lock(ia);
	pool->orphaned = true;
	if (!pool->on_evds)
		dapl_pool_mark_garbage(ia, pool);
	dapl_ia_unlock(ia);
}

void dapl_pool_collect_garbage(struct dapl_ia *ia)
{
	struct dapl_pool *garbage;

	if (!ia->garbage)
		return;
	dapl_ia_lock(ia);
	garbage = atomic_exchange(&ia->garbage, NULL);
	dapl_ia_unlock(ia);
	while (garbage) {
		struct dapl_pool *pool = garbage;

		garbage = pool->next_garbage;
		destroy(pool);
	}
}
