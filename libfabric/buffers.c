/* SPDX-License-Identifier: BSD-2-Clause */
/* Allocates and registers buffers, a slab at a time. */
#include "libfabric/buffers.h"

#include <sys/mman.h>

#define CACHE_LINE 64
#define SLAB_SIZE (128 << 10)
#define GROWTH_PAUSE_US 100000

struct datfi_slab *datfi_slab_create(const struct datfi_domain *domain, size_t size, size_t count)
{
	struct datfi_slab *slab = calloc(1, sizeof(*slab));
	size_t lines = (sizeof(struct datfi_buffer) + size + CACHE_LINE - 1) / CACHE_LINE;
	struct datfi_registration registration;

	if (!slab)
		return NULL;
	/* An odd number of lines spreads the buffers' headers over the sets of the cache. */
	slab->stride = (lines | 1) * CACHE_LINE;
	slab->count = count;
	/* A mapping of its own costs only the pages that packets reach. */
	slab->memory = mmap(NULL, slab->stride * count, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (slab->memory == MAP_FAILED) {
		free(slab);
		return NULL;
	}
	/* With huge pages the first byte of each buffer would bring in all the rest. */
	madvise(slab->memory, slab->stride * count, MADV_NOHUGEPAGE);
	if (datfi_register(domain, slab->memory, slab->stride * count, datfi_sink_rights(domain),
			   &registration)) {
		datfi_slab_free(slab);
		return NULL;
	}
	slab->lmr = registration.lmr;
	for (size_t i = 0; i < count; i++)
		datfi_slab_buffer(slab, i)->key = registration.local_key;
	return slab;
}

void datfi_slab_free(struct datfi_slab *slab)
{
	if (!slab)
		return;
	if (slab->lmr)
		datfi_revoke(dat_lmr_free, slab->lmr);
	munmap(slab->memory, slab->stride * slab->count);
	free(slab);
}

static bool grow(struct datfi_domain *domain, uint32_t size_class)
{
	const size_t sizes[DATFI_SIZE_CLASSES] = { DATFI_SMALL_BUFFER, DATFI_MEDIUM_BUFFER,
						   DATFI_LARGE_BUFFER,
						   datfi_largest_packet(domain) };
	size_t size = datfi_min(sizes[size_class], datfi_largest_packet(domain));
	struct datfi_slab *slab = datfi_slab_create(domain, size, SLAB_SIZE / size + 1);

	if (!slab)
		return false;
	slab->next = domain->slabs;
	domain->slabs = slab;
	for (size_t i = slab->count; i-- > 0;) {
		struct datfi_buffer *buffer = datfi_slab_buffer(slab, i);

		buffer->size_class = size_class;
		datfi_buffer_give(domain, buffer);
	}
	return true;
}

bool datfi_buffers_reserve(struct datfi_domain *domain)
{
	return grow(domain, DATFI_SIZE_CLASSES - 1);
}

struct datfi_buffer *datfi_buffers_find(struct datfi_domain *domain, uint32_t size_class)
{
	int64_t now = datfi_now_us();

	if (now >= domain->next_growth_us && !grow(domain, size_class))
		domain->next_growth_us = now + GROWTH_PAUSE_US;
	while (!domain->free_buffers[size_class] && size_class + 1 < DATFI_SIZE_CLASSES)
		size_class++;
	return domain->free_buffers[size_class];
}

int datfi_op_hold_copy(struct datfi_op *op, struct iovec *second)
{
	char *copy = op->held_copy = malloc((second ? 2 : 1) * op->length + 1);

	if (!copy)
		return -FI_ENOMEM;
	datfi_gather_part(copy, op->iov, 0, op->length);
	op->iov[0] = (struct iovec){ copy, op->length };
	op->iov_count = 1;
	if (second) {
		datfi_gather_part(copy + op->length, second, 0, op->length);
		*second = (struct iovec){ copy + op->length, op->length };
	}
	return 0;
}

void datfi_buffers_free(struct datfi_domain *domain)
{
	while (domain->slabs) {
		struct datfi_slab *slab = domain->slabs;

		domain->slabs = slab->next;
		datfi_slab_free(slab);
	}
	while (domain->free_ops) {
		struct datfi_op *op = domain->free_ops;

		domain->free_ops = op->next_free;
		free(op);
	}
}
