/* SPDX-License-Identifier: BSD-2-Clause */
/* The sizes at which the software links change their ways. The tests probe either side of each. */
#ifndef DAPL_SOFT_CORE_SIZES_H
#define DAPL_SOFT_CORE_SIZES_H

/* The end of a message that is placed last, in order, and once. */
#define SOFT_TAIL_SIZE 8
#define SOFT_DATAGRAM_SIZE 4096

/* Shared memory: a ring of cache lines each way, and a larger one for payloads that do not fit. */
#define SHM_CELL_SIZE 64
#define SHM_FIRST_CELL_PAYLOAD 32
#define SHM_RING_SIZE (16 << 10)
#define SHM_INLINE_MAX 992
/* Up to this size a send goes as one record: a page, with room for the header of an MPI. */
#define SHM_WHOLE_SEND_SIZE (5 << 10)
#define SHM_CHUNK_SIZE (32 << 10)
#define SHM_BULK_SIZE (512 << 10)
/* From this size a chunk may be written past the cache. */
#define SHM_BYPASS_SIZE (4 << 10)
/* From this size a direct copy is worth waiting for an empty ring. */
#define SHM_DIRECT_WAIT_SIZE (32 << 10)
#define SHM_DIRECT_CHUNK_SIZE (1 << 20)
/* Less than this is not worth sharing with a peer that would copy half. */
#define SHM_OFFER_SIZE (64 << 10)
/* A longer send does not fit in the ring, so it loses nothing by waiting to be copied directly. */
#define SOFT_LONG_SEND_SIZE SHM_BULK_SIZE

/* TCP: smaller payloads are copied and sent together; larger ones are sent from where they lie. */
#define TCP_GATHER_SIZE (48 << 10)
#define TCP_MAX_ULPDU 64768
#define TCP_OUTPUT_SIZE (128 << 10)
/* After sending or reading this much, a connection lets the others have their turn. */
#define TCP_TURN_SIZE (1 << 20)
/* Without a CRC, a payload of which this much is still to come is read straight into its place. */
#define TCP_IN_PLACE_SIZE (16 << 10)
/* While such payloads come, no more than this is read ahead into the input buffer. */
#define TCP_LOOK_AHEAD 512
#define TCP_INPUT_SIZE (256 << 10)

#endif
