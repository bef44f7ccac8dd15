/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The provider's objects.
 *
 * A domain is one IA, with one EVD for all its connections, so reading any of its queues makes
 * progress on all its endpoints. The domain's lock guards every object of the domain.
 */
#ifndef DATFI_OBJECTS_H
#define DATFI_OBJECTS_H

#include <dat2/dat_dapl_extensions.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>

#include "libfabric/base.h"
#include "libfabric/lock.h"
#include "libfabric/match.h"
#include "libfabric/settings.h"
#include "libfabric/wire.h"

/* The most sends that may await one peer, and the largest transmit queue that can be asked for. */
#define DATFI_PENDING_LIMIT (1 << 18)
#define DATFI_ATOMIC_SIZE (1 << 30)

/* What an IA can do. It does not change. */
struct datfi_adapter {
	bool shares_receives; /* it has SRQs, and a send waits for a receive */
	bool pins_memory;
	bool is_device; /* a write completes when it is acknowledged, and may land later */
	/* A write completes when it is sent, and the buffer of a read needs remote write. */
	bool is_iwarp_device;
	uint32_t max_transfer;
	DAT_COUNT max_reads_in, max_reads_out, max_events, max_lmrs;
	struct sockaddr_storage address;
};

struct datfi_fabric {
	struct fid_fabric fid;
	atomic_int users;
};

/* Registered memory for one packet, or for a small RMA transfer. */
struct datfi_buffer {
	STAILQ_ENTRY(datfi_buffer) link;
	uint64_t last_credit; /* the packet has arrived when this many credits have been returned */
	DAT_LMR_CONTEXT key;
	uint32_t size_class;
	uint32_t packet_size;
	_Alignas(32) char bytes[];
};

STAILQ_HEAD(datfi_buffers, datfi_buffer);

/* One registered allocation, cut into buffers. */
struct datfi_slab {
	struct datfi_slab *next;
	DAT_LMR_HANDLE lmr;
	char *memory;
	size_t stride, count;
};

#define DATFI_SIZE_CLASSES 4
#define DATFI_EVENT_BATCH 32

TAILQ_HEAD(datfi_ops, datfi_op);
LIST_HEAD(datfi_peers, datfi_peer);

/* The progress thread: see thread.c. It reads the atomic members without the lock. */
struct datfi_thread {
	atomic_uint polls; /* the application's, counted without end */
	atomic_bool is_watching, deferred_is_due, is_stopping;
	atomic_uint polls_at_check, check_us;
	bool is_scheduled;   /* the timer of a watching thread is set for the deferred work */
	unsigned int streak; /* the application's polls since streak_start_us */
	int64_t streak_start_us;
	int64_t deferred_at_us; /* only the thread uses it */
	DAT_CNO_HANDLE cno;
	int cno_fd, timer_fd;
	pthread_t id;
};

/* What CQs, counters and the close of an endpoint have in common: see wait.c. */
struct datfi_waitable {
	struct datfi_domain *domain;
	bool is_awaited;     /* somebody may be asleep who has not been woken yet */
	atomic_uint wakeups; /* a futex */
	enum fi_wait_obj kind;
	int event_fd; /* for FI_WAIT_FD, once it has been asked for; else -1 */
	size_t users;
};

struct datfi_domain {
	struct fid_domain fid;
	struct datfi_lock lock;
	struct datfi_thread thread;
	struct datfi_fabric *fabric;
	LIST_ENTRY(datfi_domain) link; /* among the open ones: see domain.c */
	unsigned int generation;
	struct datfi_adapter adapter;
	size_t settings[DATFI_SETTING_COUNT];
	size_t users;

	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;
	DAT_EVD_HANDLE evd;
	DAT_CONN_QUAL qualifier;
	DAT_SRQ_HANDLE srq;	  /* NULL if each connection has receives of its own */
	struct datfi_terms terms; /* what each peer may send us */
	struct datfi_slab *receives;
	/* These return to the SRQ at the next poll, so that reposting does not delay a reply. */
	struct datfi_buffer *used_receives[DATFI_EVENT_BATCH];
	size_t used_receive_count;

	struct datfi_buffer *free_buffers[DATFI_SIZE_CLASSES];
	struct datfi_slab *slabs;
	int64_t next_growth_us; /* after a slab could not be had, none is tried until then */
	struct datfi_slab *credit_packets;
	struct datfi_op *free_ops;
	size_t free_op_count;

	/* The LMRs that were made for single operations, and those among them of announced sends.
	 */
	size_t op_lmr_count;
	size_t announced_lmr_count, announced_bytes, announced_byte_limit;

	LIST_HEAD(, datfi_ep) endpoints;
	struct datfi_map connections; /* peers, by DAT endpoint */
	struct datfi_peer *last_peer; /* that of the last event */
	struct datfi_peers deferred;
	struct datfi_map announced; /* sends, by peer and id */
	struct datfi_map mrs_by_descriptor, mrs_by_key;
	struct datfi_waitable closing; /* the endpoints that are being closed wait here */
	uint16_t last_session;
	bool has_named_ulimit;
};

struct datfi_mr {
	struct fid_mr fid;
	struct datfi_domain *domain;
	struct datfi_node by_descriptor, by_key;
	uintptr_t start;
	size_t length;
	unsigned int rights;
	DAT_LMR_HANDLE lmr;
	DAT_LMR_CONTEXT local_key;
	/* For the receivers of sends, if the MR gives no right to read. It is made on first use. */
	DAT_LMR_HANDLE send_lmr;
	DAT_RMR_CONTEXT send_key;
	bool has_tried_send_lmr;
	struct datfi_counter *counter; /* of remote writes */
};

struct datfi_av_entry {
	struct datfi_node node;
	struct datfi_name name;
	fi_addr_t address;
};

struct datfi_av {
	struct fid_av fid;
	struct datfi_domain *domain;
	struct datfi_av_entry **entries; /* by fi_addr_t; NULL where free */
	size_t capacity, first_free;
	struct datfi_map by_name;
	LIST_HEAD(, datfi_ep) endpoints;
	size_t users;
};

struct datfi_completion {
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	size_t overflow;
	int error;
};

struct datfi_cq {
	struct fid_cq fid;
	struct datfi_waitable wait;
	struct datfi_completion *ring; /* it grows when it is full */
	size_t capacity, head, tail;
	size_t entry_size;
	unsigned int reads_without_progress;
	bool has_just_polled, signalled, overrun;
};

struct datfi_counter {
	struct fid_cntr fid;
	struct datfi_waitable wait;
	uint64_t successes, errors;
	uint64_t last_seen; /* their sum when the application last read either */
};

enum datfi_connection_state {
	DATFI_UNCONNECTED,
	DATFI_DIALLING,
	DATFI_ACCEPTING, /* until the caller's first packet, before which iWARP lets us send none */
	DATFI_CONNECTED,
	DATFI_BREAKING, /* the event that ends it is on its way */
};

/* The DAT endpoint that carries all traffic with a peer. It is replaced if it breaks. */
struct datfi_connection {
	enum datfi_connection_state state;
	DAT_EP_HANDLE handle;
	/* Posts are numbered from 1, and complete in that order. */
	uint64_t posts, last_signalled, completed;
	uint64_t rma_posts; /* those among them for RMA and atomics */
	bool is_established, has_received;
	bool is_stuck;	       /* it is to be freed, and waits for a copy that the peer has begun */
	bool drops_packets;    /* one could not be taken, so no later one may be */
	uint64_t refused_post; /* the post that broke the connection, or 0 */
	int refusal;
	struct datfi_slab *receives; /* if the domain has no SRQ */
	char link_name[8];	     /* as dat_ep_query gives it */
	struct datfi_node node;
};

/* The stream of packets between two endpoints: see post.h. Credits are counted from its start. */
struct datfi_session {
	uint64_t credits_spent, credits_returned;
	uint64_t promised_credit; /* the last of a send that was injected or has completed */
	uint64_t credits_taken;
	uint32_t credits_owed; /* taken, and not yet returned */
	uint32_t credit_limit; /* the peer's window; 0 once either side has said goodbye */
	/* In credits: the DATFI_RESULTs that we await, and those that wait in DATFI_REPLIES. */
	uint32_t awaited_results, queued_results;
	bool credit_is_due;
	bool credit_is_late; /* it was owed when the deferred work last ran, and still is */
	bool update_is_due;  /* the peer needs a packet, even if there is nothing to send */
	bool peer_is_congested, told_congested;
	bool has_started; /* it has had a connection */
	bool said_goodbye;
	uint16_t own_number, peer_number;
	size_t injected_while_congested; /* in bytes */
};

/* Operations wait for credits or room in these, of which the first is served first. */
enum datfi_queue { DATFI_REPLIES, DATFI_SENDS, DATFI_ACCESSES, DATFI_PULLED, DATFI_QUEUES };

/* What is known of a peer that has no connection. */
enum datfi_fate {
	DATFI_PRESUMED_ALIVE,
	DATFI_ABSENT, /* it refused the first connection, and may have closed before that */
	DATFI_CLOSED, /* it said goodbye */
	DATFI_DEAD,   /* it vanished without that, or cannot be reached */
};

/* Another endpoint. It is freed when it has no session and nothing refers to it. */
struct datfi_peer {
	struct datfi_ep *ep;
	/* The sender of its messages: itself, unless it is the accepting end of a loop to ep. */
	struct datfi_peer *source;
	struct datfi_connection connection;
	struct datfi_session session;
	struct datfi_buffers packets; /* sent, and kept until their credits return */

	struct datfi_terms terms; /* the peer's window, and the smaller payload of the two sides */
	size_t eager_limit;
	bool counts_rma;
	bool is_local; /* the connection uses shared memory */
	/* It has failed to read a message, as it does if the program changes one that it is
	 * sending. */
	bool has_failed_read;

	size_t queued; /* the operations in all queues */
	struct datfi_ops queues[DATFI_QUEUES];
	struct datfi_ops unconfirmed; /* sends that await the return of their credits */
	struct datfi_ops announced;   /* sends that await DATFI_FINISH or DATFI_PULL */
	struct datfi_ops pulling;     /* receives that await DATFI_DATA */
	struct datfi_ops transfers;   /* posted RDMA reads and writes, for RMA or for receives */
	struct datfi_ops atomics;     /* those that await DATFI_RESULT */
	size_t pending_sends, pending_accesses, pending_injects, posted_rma;
	uint64_t last_id;
	uint64_t ended_sessions;
	size_t unexpected_bytes;

	enum datfi_fate fate;
	int error; /* why the last session ended, until another is tried; else 0 */
	int loss;  /* why completed sends were dropped, until an operation reports it; else 0 */
	/* How the session is to end once a stuck connection is freed. With no error it goes on. */
	enum datfi_fate pending_fate;
	int pending_error;
	bool wants_connection, is_deferred;
	int64_t shortage_deadline_us, goodbye_deadline_us; /* 0 unless they are running */
	size_t addresses; /* the entries of ep->peers that name it */
	bool was_addressed;
	struct datfi_name name;
	struct datfi_node node;
	LIST_ENTRY(datfi_peer) link, deferred_link;
};

/* How one stage of an operation behaves. */
struct datfi_stage {
	/* False if it has to wait for credits or for room, and then be called again. */
	bool (*post)(struct datfi_peer *peer, struct datfi_op *op);
	/* What it posted has completed or, with an error, never will. */
	void (*done)(struct datfi_peer *peer, struct datfi_op *op, int error);
	bool uses_rdma; /* and so the operation's struct datfi_transfer */
};

/* What RDMA reads and writes need beyond an operation's iov. */
struct datfi_transfer {
	DAT_LMR_CONTEXT keys[DATFI_IOV_LIMIT]; /* for each element of iov, if there is no bounce */
	struct datfi_segment remote[DATFI_IOV_LIMIT];
	size_t remote_count;
	uint64_t last_post; /* 0 if nothing of it is on the connection */
	bool awaits_event, awaits_credit;
	bool was_interrupted;
};

/* The operands are the operation's iov. */
struct datfi_atomic {
	struct datfi_atomic_part part;
	struct iovec compare[DATFI_IOV_LIMIT], result[DATFI_IOV_LIMIT];
	size_t answered; /* in bytes */
};

/* A send, receive, RMA or atomic operation that did not finish within its call, or a reply. */
struct datfi_op {
	struct datfi_ep *ep;
	void *context;
	uint64_t flags; /* the caller's and the completion's; FI_COMPLETION if that is wanted */
	size_t length;
	size_t iov_count;
	struct iovec iov[DATFI_IOV_LIMIT];
	struct datfi_posted posted;

	union {
		TAILQ_ENTRY(datfi_op) link;
		struct datfi_op *next_free;
	};
	const struct datfi_stage *stage;
	struct datfi_peer *peer;
	uint64_t tag, data, id;
	uint64_t last_credit; /* the count of returned credits that shows it to have arrived */
	size_t transferred;
	size_t overflow;
	int error;

	/* Each message in a multi-receive buffer is an operation of its own. */
	struct datfi_op *parent;
	size_t children;
	bool is_retired;

	void *descriptors[DATFI_IOV_LIMIT];   /* with DATFI_HAS_DESCRIPTORS */
	DAT_LMR_HANDLE lmrs[DATFI_IOV_LIMIT]; /* those made for this operation */
	struct datfi_buffer *bounce;
	void *held_copy;
	union {
		struct datfi_transfer transfer;
		struct datfi_atomic atomic;
		struct datfi_header reply;
	};
};

enum datfi_counted {
	DATFI_COUNT_SEND,
	DATFI_COUNT_RECV,
	DATFI_COUNT_READ,
	DATFI_COUNT_WRITE,
	DATFI_COUNT_REMOTE_READ,
	DATFI_COUNT_REMOTE_WRITE,
	DATFI_COUNTED
};

/* The transmit or the receive side of an endpoint. */
struct datfi_direction {
	struct datfi_cq *cq;
	uint64_t default_flags;
	uint64_t forced_flags; /* FI_COMPLETION, unless completion is selective */
};

struct datfi_ep {
	struct fid_ep fid;
	struct datfi_domain *domain;
	uint64_t caps;
	uint64_t confirmed_levels; /* the completion flags that make a send wait for its peer */
	bool is_enabled, is_closing;
	bool is_congested; /* it keeps too many unexpected messages */
	struct datfi_direction tx, rx;
	struct datfi_counter *counters[DATFI_COUNTED];
	struct datfi_peer **peers; /* by fi_addr_t; NULL until used */
	size_t peer_capacity;
	size_t tx_size, min_multi_recv;
	size_t unexpected_bytes;
	struct datfi_matcher tagged, untagged;
	TAILQ_HEAD(, datfi_unexpected) claimed;

	struct datfi_av *av;
	LIST_ENTRY(datfi_ep) av_link;
	struct datfi_name name;
	struct datfi_map peers_by_name;
	struct datfi_peers all_peers;
	struct datfi_peer *loop_end; /* the accepting end of the connection to itself, or NULL */
	LIST_ENTRY(datfi_ep) link;
};

/* These two are for the application's calls. */
DATFI_INLINE void datfi_lock(struct datfi_domain *domain)
{
	datfi_lock_as_caller(&domain->lock);
}

DATFI_INLINE void datfi_unlock(struct datfi_domain *domain)
{
	datfi_unlock_as_caller(&domain->lock);
}

DATFI_INLINE struct datfi_ep *datfi_ep_of(struct fid_ep *fid)
{
	return container_of(fid, struct datfi_ep, fid);
}

/* The secret is random, so it and the qualifier tell endpoints apart. */
static inline struct datfi_key datfi_name_key(const struct datfi_name *name)
{
	struct datfi_key key;
	uint32_t rest;

	memcpy(&key.first, name->secret, sizeof(key.first));
	memcpy(&rest, name->secret + sizeof(key.first), sizeof(rest));
	key.second = (uint64_t)name->qualifier << 32 | rest;
	return key;
}

#endif
