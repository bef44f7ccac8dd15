/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain's stock of registered buffers and of operations. Both grow on demand. Domain lock. */
#ifndef DATFI_BUFFERS_H
#define DATFI_BUFFERS_H

#include <stdlib.h>

#include "libfabric/internal.h"

#define DATFI_SMALL_BUFFER 224
#define DATFI_MEDIUM_BUFFER (sizeof(struct datfi_header) + DATFI_INJECT_SIZE)
#define DATFI_LARGE_BUFFER (sizeof(struct datfi_header) + (32 << 10))
/* More operations than this go back to the heap when they finish. */
#define DATFI_KEPT_OPS 4096

DATFI_INLINE size_t datfi_largest_packet(const struct datfi_domain *domain)
{
	return sizeof(struct datfi_header) + domain->terms.payload;
}

struct datfi_slab *datfi_slab_create(const struct datfi_domain *domain, size_t size, size_t count);
void datfi_slab_free(struct datfi_slab *slab);

static inline struct datfi_buffer *datfi_slab_buffer(const struct datfi_slab *slab, size_t index)
{
	return (struct datfi_buffer *)(void *)(slab->memory + index * slab->stride);
}

/* Makes the first of the largest buffers, with which any packet can go sooner or later. */
bool datfi_buffers_reserve(struct datfi_domain *domain);
/* Returns a free buffer of an empty class, or else of a larger one, and leaves it listed. */
struct datfi_buffer *datfi_buffers_find(struct datfi_domain *domain, uint32_t size_class);
void datfi_buffers_free(struct datfi_domain *domain);

/* The size is at most that of the domain's largest packet. NULL during a shortage. */
DATFI_INLINE struct datfi_buffer *datfi_buffer_take(struct datfi_domain *domain, size_t size)
{
	uint32_t size_class = (size > DATFI_SMALL_BUFFER) + (size > DATFI_MEDIUM_BUFFER) +
			      (size > DATFI_LARGE_BUFFER);
	struct datfi_buffer *buffer = domain->free_buffers[size_class];

	if (unlikely(!buffer) && !(buffer = datfi_buffers_find(domain, size_class)))
		return NULL;
	domain->free_buffers[buffer->size_class] = STAILQ_NEXT(buffer, link);
	return buffer;
}

DATFI_INLINE void datfi_buffer_give(struct datfi_domain *domain, struct datfi_buffer *buffer)
{
	STAILQ_NEXT(buffer, link) = domain->free_buffers[buffer->size_class];
	domain->free_buffers[buffer->size_class] = buffer;
}

DATFI_INLINE DAT_LMR_TRIPLET datfi_buffer_triplet(const struct datfi_buffer *buffer, size_t offset,
						  size_t length)
{
	return (DAT_LMR_TRIPLET){ (uintptr_t)buffer->bytes + offset, (DAT_SEG_LENGTH)length,
				  buffer->key };
}

/* The stages of an operation set the other members that they use. */
DATFI_INLINE struct datfi_op *datfi_op_new(struct datfi_ep *ep, void *context, uint64_t flags)
{
	struct datfi_domain *domain = ep->domain;
	struct datfi_op *op = domain->free_ops;

	if (likely(op)) {
		domain->free_ops = op->next_free;
		domain->free_op_count--;
	} else if (!(op = calloc(1, sizeof(*op)))) {
		return NULL;
	}
	op->ep = ep;
	op->context = context;
	op->flags = flags;
	return op;
}

/* Its bounce, lmrs, held_copy and parent must be NULL, as the next user counts on that. */
DATFI_INLINE void datfi_op_free(struct datfi_op *op)
{
	struct datfi_domain *domain = op->ep->domain;

	if (unlikely(domain->free_op_count == DATFI_KEPT_OPS)) {
		free(op);
		return;
	}
	op->next_free = domain->free_ops;
	domain->free_ops = op;
	domain->free_op_count++;
}

/* The descriptors may be NULL. */
DATFI_INLINE void datfi_op_set_iov(struct datfi_op *op, const struct iovec *iov, void **descriptors,
				   size_t count)
{
	op->iov_count = count;
	op->length = 0;
	for (size_t i = 0; i < count; i++) {
		op->iov[i] = iov[i];
		op->length += iov[i].iov_len;
		if (descriptors && unlikely(descriptors[i]) &&
		    !(op->flags & DATFI_HAS_DESCRIPTORS)) {
			memcpy(op->descriptors, descriptors, count * sizeof(*descriptors));
			op->flags |= DATFI_HAS_DESCRIPTORS;
		}
	}
}

/*
 * Frees the caller's buffers: the operation's iov, and a second vector of the same length if there
 * is one, are replaced by copies.
 */
int datfi_op_hold_copy(struct datfi_op *op, struct iovec *second);

static inline void datfi_op_drop_copy(struct datfi_op *op)
{
	free(op->held_copy);
	op->held_copy = NULL;
}

#endif
