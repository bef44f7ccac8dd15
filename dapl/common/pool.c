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

/* The padding keeps the last node off the cache line of another thread's block. */
static struct dapl_chunk *allocate_chunk(const struct dapl_pool *pool, uint32_t count)
{
	return malloc(sizeof(struct dapl_chunk) + count * pool->stride + DAPL_CACHE_LINE);
}

struct dapl_pool *dapl_pool_create(size_t stride, uint32_t limit, bool holds_work)
{
	struct dapl_pool *pool = dapl_allocate_apart(sizeof(*pool));
	struct dapl_chunk *chunk;

	if (!pool)
		return NULL;
	pool->stride = dapl_round_up(stride, _Alignof(max_align_t));
	pool->holds_work = holds_work;
	pool->limit = limit;
	if (!limit)
		return pool;
	chunk = allocate_chunk(pool, limit);
	if (!chunk) {
		free(pool);
		return NULL;
	}
	add_chunk(pool, chunk, limit);
	return pool;
}

bool dapl_pool_set_limit(struct dapl_group *group, struct dapl_pool *pool, uint32_t limit)
{
	uint32_t missing = limit > pool->capacity ? limit - pool->capacity : 0;
	struct dapl_chunk *chunk = missing ? allocate_chunk(pool, missing) : NULL;

	if (missing && !chunk)
		return false;
	dapl_group_lock(group);
	if (chunk)
		add_chunk(pool, chunk, missing);
	pool->limit = limit;
	dapl_group_unlock(group);
	return true;
}

struct dapl_node *dapl_pool_take_or_grow(struct dapl_group *group, struct dapl_pool *pool)
{
	struct dapl_node *node;

	do {
		dapl_group_lock(group);
		node = dapl_pool_take(pool);
		dapl_group_unlock(group);
	} while (!node && dapl_pool_set_limit(group, pool, 2 * pool->limit + 2));
	return node;
}

void dapl_pool_mark_garbage(struct dapl_ia *ia, struct dapl_pool *pool)
{
	struct dapl_pool *first = ia->garbage;

	do
		pool->next_garbage = first;
	while (!atomic_compare_exchange_weak(&ia->garbage, &first, pool));
}

void dapl_pool_disown(struct dapl_ia *ia, struct dapl_pool *pool)
{
	if (!pool)
		return;
	pool->orphaned = true;
	if (!pool->on_evds)
		dapl_pool_mark_garbage(ia, pool);
}

void dapl_pool_orphan(struct dapl_group *group, struct dapl_pool *pool)
{
	dapl_group_lock(group);
	dapl_pool_disown(group->locks->ia, pool);
	dapl_group_unlock(group);
}

void dapl_pool_retain(struct dapl_pool *pool)
{
	pool->retained = true;
}

/*
 * A retained pool is released twice, by its endpoint and by the garbage collection. The second
 * release frees it.
 */
void dapl_pool_release(struct dapl_pool *pool)
{
	if (pool && pool->retained)
		pool->retained = false;
	else if (pool)
		destroy(pool);
}

void dapl_pool_collect_garbage(struct dapl_ia *ia)
{
	struct dapl_pool *garbage = ia->garbage ? atomic_exchange(&ia->garbage, NULL) : NULL;

	while (garbage) {
		struct dapl_pool *pool = garbage;

		garbage = pool->next_garbage;
		dapl_pool_release(pool);
	}
}
