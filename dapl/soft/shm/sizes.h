/* SPDX-License-Identifier: BSD-2-Clause */
/* The sizes at which shared memory changes its ways. The tests probe either side of each. */
#ifndef DAPL_SOFT_SHM_SIZES_H
#define DAPL_SOFT_SHM_SIZES_H

/* A ring of cache lines each way, and a larger one for payloads that do not fit. */
#define SHM_CELL_SIZE 64
#define SHM_FIRST_CELL_PAYLOAD 32
#define SHM_RING_SIZE (16 << 10)
#define SHM_RING_CELLS (SHM_RING_SIZE / SHM_CELL_SIZE)
#define SHM_INLINE_MAX 992
/* Up to this size a message goes as one record: a page, with room for the header of an MPI. */
#define SHM_ONE_RECORD_SIZE (5 << 10)
#define SHM_CHUNK_SIZE (32 << 10)
#define SHM_BULK_SIZE (512 << 10)
/* A bulk ring that is empty when a message would cross a multiple of this starts again at 0. */
#define SHM_BULK_RESTART_SIZE (48 << 10)
/* From this size a chunk may be written past the cache. */
#define SHM_BYPASS_SIZE (4 << 10)
/* From this size a direct copy is worth waiting for an empty ring. */
#define SHM_DIRECT_WAIT_SIZE (32 << 10)
#define SHM_DIRECT_CHUNK_SIZE (1 << 20)
/* Less than this is not worth sharing with a peer that would copy half. */
#define SHM_OFFER_SIZE (64 << 10)

#endif
