/* SPDX-License-Identifier: BSD-2-Clause */
/* Each region is an allocation of its own, and what no peer may reach is poisoned. */
#include "test/fuzz/memory.h"

#define MAX_POSTED 32
#define WINDOW_START 64
#define WINDOW_SIZE 64
#define LITERAL_KEYS 0x80
#define EVERY_RIGHT (DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)

void __asan_poison_memory_region(const volatile void *start, size_t size);

enum { OPEN, READ_ONLY, WRITE_ONLY, LOCAL_ONLY, OTHER_ZONE, FREED, WINDOW, REGIONS };

static struct buffer regions[REGIONS];
static DAT_RMR_HANDLE window;
static DAT_RMR_CONTEXT window_key;

static struct {
	bool in_progress;
	struct buffer buffer;
} posted[MAX_POSTED];

static struct buffer region_create(const struct node *node, DAT_PZ_HANDLE pz, size_t size,
				   DAT_MEM_PRIV_FLAGS rights)
{
	struct buffer region = { .data = malloc(size), .size = size };

	expect(region.data);
	memset(region.data, GUARD_BYTE, size);
	expect_ok(dat_lmr_create(node->ia, DAT_MEM_TYPE_VIRTUAL,
				 (DAT_REGION_DESCRIPTION){ .for_va = region.data }, size, pz,
				 rights, DAT_VA_TYPE_ZB, &region.lmr, &region.lmr_context,
				 &region.rmr_context, NULL, NULL));
	return region;
}

void regions_create(const struct node *node)
{
	const DAT_MEM_PRIV_FLAGS local =
		DAT_MEM_PRIV_LOCAL_READ_FLAG | DAT_MEM_PRIV_LOCAL_WRITE_FLAG;
	const size_t window_end = WINDOW_START + WINDOW_SIZE, small = 256;

	regions[OPEN] = region_create(node, node->pz, UINT16_MAX, EVERY_RIGHT);
	regions[READ_ONLY] = region_create(node, node->pz, small, DAT_MEM_PRIV_READ_FLAG);
	regions[WRITE_ONLY] = region_create(node, node->pz, small - 3, DAT_MEM_PRIV_WRITE_FLAG);
	regions[LOCAL_ONLY] = region_create(node, node->pz, small, local);
	regions[OTHER_ZONE] = region_create(node, pz_create(node), small, EVERY_RIGHT);
	regions[FREED] = region_create(node, node->pz, small, EVERY_RIGHT);
	regions[WINDOW] = region_create(node, node->pz, small, local);
	expect_ok(dat_lmr_free(regions[FREED].lmr));
	expect_ok(dat_rmr_create_for_ep(node->pz, &window));
	for (int i = LOCAL_ONLY; i <= FREED; i++)
		__asan_poison_memory_region(regions[i].data, small);
	__asan_poison_memory_region(regions[WINDOW].data, WINDOW_START);
	__asan_poison_memory_region(regions[WINDOW].data + window_end, small - window_end);
}

uint32_t region_key(uint8_t choice)
{
	if (choice >= LITERAL_KEYS)
		return choice - LITERAL_KEYS;
	return choice % REGIONS == WINDOW ? window_key : regions[choice % REGIONS].rmr_context;
}

void regions_check(void)
{
	expect_untouched(regions[READ_ONLY].data, regions[READ_ONLY].size);
}

DAT_RETURN window_bind(DAT_EP_HANDLE ep, DAT_RMR_COOKIE cookie)
{
	const DAT_LMR_TRIPLET part = { WINDOW_START, WINDOW_SIZE, regions[WINDOW].lmr_context };

	return dat_rmr_bind(window, regions[WINDOW].lmr, &part, EVERY_RIGHT, DAT_VA_TYPE_ZB, ep,
			    cookie, DAT_COMPLETION_DEFAULT_FLAG, &window_key);
}

int posted_create(const struct node *node, size_t size, DAT_LMR_TRIPLET *triplet)
{
	for (int i = 0; i < MAX_POSTED; i++) {
		if (posted[i].in_progress)
			continue;
		posted[i].in_progress = true;
		posted[i].buffer = region_create(node, node->pz, size ? size : 1,
						 DAT_MEM_PRIV_LOCAL_WRITE_FLAG);
		*triplet =
			(DAT_LMR_TRIPLET){ 0, (DAT_SEG_LENGTH)size, posted[i].buffer.lmr_context };
		return i;
	}
	return -1;
}

void posted_free_memory(unsigned int index)
{
	struct buffer *buffer = &posted[index % MAX_POSTED].buffer;

	if (!buffer->data)
		return;
	expect_ok(dat_lmr_free(buffer->lmr));
	free(buffer->data);
	buffer->data = NULL;
}

void posted_finish(uint64_t index)
{
	expect(index < MAX_POSTED && posted[index].in_progress);
	posted[index].in_progress = false;
	posted_free_memory((unsigned int)index);
}

int posted_count(void)
{
	int count = 0;

	for (int i = 0; i < MAX_POSTED; i++)
		count += posted[i].in_progress;
	return count;
}
