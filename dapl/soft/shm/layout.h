/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What two processes on one host share, and what they tell each other to set it up.
 *
 * Whatever the peer can write is untrusted: copy it, check it, then act. The shm_ macros below set
 * the order in which the two see each other's stores; a plain atomic call is sequential.
 */
#ifndef DAPL_SOFT_SHM_LAYOUT_H
#define DAPL_SOFT_SHM_LAYOUT_H

#include <linux/futex.h>
#include <sys/uio.h>

#include "dapl/soft/rdmap/protocol.h"
#include "dapl/soft/shm/sizes.h"

/* Whoever observes the word that was published also sees all that was stored before it. */
#define shm_publish(word, value) atomic_store_explicit(word, value, memory_order_release)
#define shm_observe(word) atomic_load_explicit(word, memory_order_acquire)

/* For a word that vouches for no other, or that a barrier orders. */
#define shm_store(word, value) atomic_store_explicit(word, value, memory_order_relaxed)
#define shm_load(word) atomic_load_explicit(word, memory_order_relaxed)

/*
 * Each end stores a word, passes this, and loads the other's, so at least one sees the other's
 * store. That is how no wake-up is lost, and no record goes unread past a seal.
 */
#define shm_barrier() atomic_thread_fence(memory_order_seq_cst)

/* Keeps the compiler from going back to shared memory for a copy that has been checked. */
#define shm_keep_copy(copy) __asm__("" : "+m"(copy))

/* Changes with the layout, and includes the size of a pointer. Other builds meet over TCP. */
#define SHM_MAGIC (UINT64_C(0x6461706c73680600) + sizeof(void *))

/* Processors fetch cache lines in pairs. */
#define SHM_APART _Alignas(2 * DAPL_CACHE_LINE)

/* Each connection of an IA has a doorbell number. Past this many, some share one. */
#define SHM_DOORBELLS (64 * 64)
#define SHM_LANE_DOORBELLS 64

#define SHM_LANES 1024
/* Named by lanes that find all the others taken. It is never polled, so peers always wake them. */
#define SHM_NO_LANE 0

/* What peers see of a lane, so that a poll finds the input of its own connections and no others. */
struct shm_lane {
	atomic_uint is_polled; /* by a caller, so nobody needs waking */
	atomic_uint cpu; /* where that caller was last seen: the processor's number + 1, or 0 */
	/* A bit for each cold connection with input: its doorbell number % SHM_LANE_DOORBELLS. */
	_Atomic uint64_t doorbells;
	char padding[2 * (DAPL_CACHE_LINE - sizeof(uint64_t))];
};

/* One for each IA, shared with all its peers. */
struct shm_ia_page {
	/* A robust futex, held by the control thread: the kernel marks it at an exit or exec. */
	SHM_APART atomic_uint owner;
	/* By doorbell number, a bit for each peer that may be in a copy by the kernel. */
	SHM_APART _Atomic uint64_t copiers[SHM_DOORBELLS / 64];
	SHM_APART struct shm_lane lanes[SHM_LANES];
};

DAPL_INLINE bool shm_has_died(const struct shm_ia_page *page)
{
	return shm_load(&page->owner) & FUTEX_OWNER_DIED;
}

/* After the owner's exec, or the reuse of its pid, a copy would land in another program. */
DAPL_INLINE bool shm_is_alive(const struct shm_ia_page *page)
{
	unsigned int owner = shm_observe(&page->owner);

	return (owner & FUTEX_TID_MASK) && !(owner & FUTEX_OWNER_DIED);
}

enum shm_poll_mode {
	SHM_SIGNALLED, /* the owner is going to read its ring */
	SHM_COLD,      /* the peer has to ring the doorbell */
	SHM_HOT,       /* the owner polls the ring */
};

enum shm_payload {
	SHM_IN_CELLS, /* behind its record */
	SHM_IN_BULK,
	SHM_ENDS_BULK, /* in the bulk ring, whose next payload lies at its start */
};

/* An entry of a ring. */
struct shm_record {
	atomic_uint stamp; /* the record's position + 1; written last */
	/* As in struct rdmap_header. */
	uint32_t key;
	uint64_t offset;
	uint32_t length;
	uint8_t opcode, last;
	uint8_t payload; /* enum shm_payload */
	struct rdmap_status
		status; /* the writer's, so that a reply brings it without a cache miss */
};
static_assert(sizeof(struct shm_record) + SHM_FIRST_CELL_PAYLOAD == SHM_CELL_SIZE,
	      "one cache line");

/* With the bytes that follow it in the ring. */
DAPL_INLINE uint32_t shm_record_size(uint32_t bytes)
{
	return (uint32_t)dapl_round_up(sizeof(struct shm_record) + bytes, SHM_CELL_SIZE);
}

DAPL_INLINE uint32_t shm_next_bulk_position(uint32_t position, uint32_t length,
					    enum shm_payload payload)
{
	return (uint32_t)dapl_round_up((uint64_t)position + length,
				       payload == SHM_ENDS_BULK ? SHM_BULK_SIZE : SHM_CELL_SIZE);
}

enum shm_offer_kind {
	SHM_NOTHING_OFFERED,
	SHM_COPY_TO_OFFERER,   /* part of its read */
	SHM_COPY_FROM_OFFERER, /* part of its write or send */
	SHM_FILL_RECEIVE,      /* its next send is this long; the taker says where it can go */
};

/* Either side may move it on from SHM_OFFERED or SHM_TAKEN, so both do that atomically. */
enum shm_offer_state {
	SHM_NO_OFFER,
	SHM_OFFERED,
	SHM_TAKEN,
	SHM_AWAITED, /* taken, and the offerer has stopped watching, so it needs waking */
	SHM_FULFILLED,
	SHM_REFUSED
};

struct shm_place {
	uint64_t address;
	uint32_t key;
};

struct shm_offer_terms {
	uint32_t kind, length;
	struct shm_place offerers, takers;
};

/* See direct.c. An end has one offer at a time, and makes it only when its ring is drained. */
struct shm_offer {
	atomic_uint state;
	struct shm_offer_terms terms;
	char tail[SOFT_TAIL_SIZE];
};

/* The state of one end of a connection. */
struct shm_end {
	SHM_APART atomic_uint poll_mode;
	atomic_uint finished;	    /* it will send nothing more */
	atomic_uint sealed;	    /* it will take nothing more, through the ring or directly */
	atomic_uint is_held_up;	    /* a request waits there for a receive, or has been discarded */
	atomic_uint wants_progress; /* a doorbell when the peer has consumed more, or has a new
				       status */
	struct rdmap_terminate terminate; /* valid once it has finished */
	atomic_uint takes_offers;	  /* only while the kernel lets it copy */
	atomic_uint lane; /* its lane's index, set before its request or its answer is sent */
	atomic_uint address_is_free; /* it has freed the address handle of this datagram path */

	/* How far it has read the peer's ring, and in the upper half the peer's bulk ring. */
	SHM_APART _Atomic uint64_t consumed;
	_Atomic struct rdmap_status status; /* stored before consumed */
	_Atomic uint64_t ring_cost;	    /* as in struct shm_copier */
	atomic_uint has_sleeper; /* its group's, when it last read its ring as a cold one */

	/* Its direct copy that is under way. To revoke it, the peer empties the range. */
	SHM_APART atomic_uint copying_key;
	atomic_uint copies;
	atomic_int copying_thread;
	struct iovec copy_range;

	_Alignas(DAPL_CACHE_LINE) struct shm_offer offer;
};

/* An entry that starts near the end of a ring runs on into the slack, and does not wrap. */
struct shm_channel {
	struct shm_end ends[2]; /* the connecting side's is first */
	SHM_APART char rings[2][SHM_RING_SIZE + sizeof(struct shm_record) + SHM_INLINE_MAX];
	_Alignas(4096) char bulk[2][SHM_BULK_SIZE + SHM_CHUNK_SIZE];
};

#define SHM_KEY_SLOTS 8192
#define SHM_KEY_PROBES 4
#define SHM_HEAP_SIZE (UINT64_C(1) << 40)
#define SHM_NOT_IN_HEAP UINT64_MAX
/* Among a key's rights: if the kernel cannot reach the memory, its owner may well be able to. */
#define SHM_KEY_MAY_NEED_RING (1U << 31)

/*
 * A region that peers of a zone may copy to or from directly. Others are reached through the ring.
 */
struct shm_key {
	atomic_uint key; /* 0 if the slot is free; written last and cleared first */
	atomic_uint rights;
	_Atomic uint64_t base, length, memory;
	_Atomic uint64_t heap_offset; /* where it lies in the zone's mappable memory */
};

struct shm_key_table {
	struct shm_key slots[SHM_KEY_SLOTS];
};

/* The slot that holds a key, among those where home may lie; with a key of 0, a free one. */
static inline struct shm_key *shm_key_find(struct shm_key_table *table, uint32_t home, uint32_t key)
{
	for (uint32_t i = 0; i < SHM_KEY_PROBES; i++) {
		struct shm_key *slot = &table->slots[(home + i) % SHM_KEY_SLOTS];

		if (shm_observe(&slot->key) == key)
			return slot;
	}
	return NULL;
}

/* The listener speaks first, so that the connecting side can still turn to TCP if it cannot map. */
enum shm_step {
	SHM_GREETING = 1, /* with the IA's page */
	SHM_REQUEST,	  /* with the IA's page and the channel */
	SHM_ACCEPT,	  /* with the key table and perhaps the heap, or with neither */
	SHM_REJECT,
	SHM_KEYS, /* from the connecting side, with the same as an accept */
};

#define SHM_MAX_FDS 2

/* A packet on the Unix socket. A packet of one byte is a doorbell. */
struct shm_packet {
	uint64_t magic;
	uint32_t step;
	uint32_t doorbell;
	int32_t pid; /* as the sender sees it */
	uint32_t datagram;
	uint64_t nonce, nonce_address;
	union dapl_address address;
	uint32_t private_data_size;
	char private_data[DAPL_REJECT_HEADER_SIZE + DAPL_MAX_PRIVATE_DATA];
};

#endif
