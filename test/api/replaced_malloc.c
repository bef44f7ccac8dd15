/* SPDX-License-Identifier: BSD-2-Clause */
/* As under MVAPICH2, the allocator calls dat_lmr_free, from any thread and inside any call. */
#include "harness/harness.h"

#include <errno.h>
#include <malloc.h>

TEST_GROUP("replaced_malloc", "");

#define CACHED_LMRS 8000
#define NODES 2

/* A registration cache per node, from which each call of the allocator evicts an entry. */
static DAT_LMR_HANDLE cached[NODES][CACHED_LMRS];
static atomic_int evictions;
static atomic_bool evicting;
static atomic_bool used_aligned_alloc;

static void evict(void)
{
	/* dat_lmr_free calls free in turn. */
	static _Thread_local int depth;

	if (!evicting || depth > 1)
		return;

	int index = atomic_fetch_add(&evictions, 1);

	depth++;
	for (int node = 0; node < NODES && index < CACHED_LMRS; node++)
		dat_lmr_free(cached[node][index]);
	depth--;
}

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
/* The sanitizer has replaced the allocator already, and offers hooks. */
int __sanitizer_install_malloc_and_free_hooks(void (*after_malloc)(const volatile void *, size_t),
					      void (*before_free)(const volatile void *));

static void before_free(const volatile void *memory)
{
	(void)memory;
	evict();
}

static void after_malloc(const volatile void *memory, size_t size)
{
	(void)size;
	before_free(memory);
}

__attribute__((constructor)) static void install_hooks(void)
{
	__sanitizer_install_malloc_and_free_hooks(after_malloc, before_free);
}
#else
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *memory);

void *malloc(size_t size)
{
	evict();
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	evict();
	return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
	evict();
	return __libc_realloc(memory, size);
}

void *memalign(size_t alignment, size_t size)
{
	evict();
	return __libc_memalign(alignment, size);
}

int posix_memalign(void **memory, size_t alignment, size_t size)
{
	*memory = memalign(alignment, size);
	return *memory ? 0 : ENOMEM;
}

/* MVAPICH2 does not replace this one, and crashes when it is given such memory to free. */
void *aligned_alloc(size_t alignment, size_t size)
{
	used_aligned_alloc = true;
	return memalign(alignment, size);
}

void free(void *memory)
{
	/*
	 * The snprintf of glibc 2.17 calls free(NULL), for which no allocator has anything to do.
	 */
	if (memory)
		evict();
	__libc_free(memory);
}
#endif

static void use_many_calls(struct node *nodes[NODES])
{
	struct pair pair = { endpoint_create(nodes[0]), endpoint_create(nodes[1]) };
	struct buffer source = buffer_create_filled(nodes[0], MIB, 0);
	struct buffer target = buffer_create(nodes[1], MIB);
	DAT_EP_PARAM change = { .ep_attr.max_recv_dtos = 2 * QUEUE_DEPTH };
	DAT_CNO_HANDLE cno;

	expect_ok(dat_cno_create(nodes[1]->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	expect_ok(dat_evd_modify_cno(pair.passive.recv_evd, cno));
	expect_ok(dat_ep_modify(pair.active.ep, DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS, &change));
	endpoints_connect(&pair.active, &pair.passive);
	expect_ok(dat_evd_resize(pair.passive.recv_evd, 2 * EVD_LENGTH));
	post_write(&pair.active, local_all(&source), remote_all(&target), 1);
	expect_done(&pair.active, 1);
	expect_working(&pair.active, &pair.passive);
	expect_pattern(target.data, MIB, 0);

	/* A refusal is logged and tears down, both on the library's thread. */
	expect_ok(dat_lmr_free(target.lmr));
	post_read(&pair.active, local_all(&source), remote_all(&target), 2);
	expect_refusal(&pair.active, &pair.passive, 2);
	expect_ok(dat_ep_reset(pair.active.ep));
	expect_ok(dat_ep_free(pair.passive.ep));
	expect_ok(dat_evd_free(pair.passive.recv_evd));
	expect_ok(dat_cno_free(cno));
}

/* A library that allocates under a lock which dat_lmr_free takes hangs here. */
TEST(the_allocator_may_free_lmrs)
{
	struct node *nodes[NODES] = { node_open(), node_open() };
	uint8_t *memory = memory_create(8);

	for (int node = 0; node < NODES; node++)
		for (int i = 0; i < CACHED_LMRS; i++)
			cached[node][i] = buffer_register(nodes[node], nodes[node]->pz, memory, 8,
							  DAT_MEM_PRIV_ALL_FLAG)
						  .lmr;
	evicting = true;
	for (int round = 0; round < 3; round++)
		use_many_calls(nodes);
	expect(evictions > 0 && evictions < CACHED_LMRS);
	expect_result(dat_lmr_free(cached[0][0]), DAT_INVALID_HANDLE);
	nodes_close_all();
	evicting = false;
	expect(!used_aligned_alloc);
}

/* Freeing an LMR that an endpoint has used takes that endpoint's data lock too. */
TEST(the_allocator_may_free_lmrs_that_a_connection_has_used)
{
	enum { USED_LMRS = 32 };
	struct pair pair = pair_connect();
	struct buffer source = buffer_create_filled(pair.active.node, 8, 0);
	struct buffer target = buffer_create(pair.passive.node, 8);

	for (int i = 0; i < 2 * USED_LMRS; i++) {
		struct buffer used = i < USED_LMRS ? buffer_create(pair.active.node, 8) : source;

		if (i < USED_LMRS)
			cached[0][i] = used.lmr;
		evicting = i >= USED_LMRS;
		post_recv(&pair.passive, local_all(&target), 1);
		post_send(&pair.active, local_all(&used), 2);
		expect_received(&pair.passive, 1, 8);
		expect_done(&pair.active, 2);
	}
	evicting = false;
	expect_pattern(target.data, 8, 0);
}
