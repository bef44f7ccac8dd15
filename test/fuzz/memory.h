/* SPDX-License-Identifier: BSD-2-Clause */
/* The consumer's memory, laid out so that AddressSanitizer sees any access that was not granted. */
#ifndef TEST_FUZZ_MEMORY_H
#define TEST_FUZZ_MEMORY_H

#include "test/api/harness/harness.h"

/* Regions with each kind of right, all addressed from 0. */
void regions_create(const struct node *node);
/* Keys are random, so inputs name them: below 0x80 a region's by number, else choice - 0x80. */
uint32_t region_key(uint8_t choice);
void regions_check(void);
/* Opens the window, which is one of the regions, to this endpoint. */
DAT_RETURN window_bind(DAT_EP_HANDLE ep, DAT_RMR_COOKIE cookie);

/* A buffer that lasts for one posted operation. Returns its index, or -1 if there are too many. */
int posted_create(const struct node *node, size_t size, DAT_LMR_TRIPLET *triplet);
/* Frees the buffer under an operation that may still be in progress. */
void posted_free_memory(unsigned int index);
/* The operation has completed, which it may do only once. */
void posted_finish(uint64_t index);
int posted_count(void);

#endif
