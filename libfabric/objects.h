/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The provider's objects.
 *
 * A domain is one IA, with one EVD for all its connections, so reading any of its queues makes
 * progress on all its endpoints. The domain's lock guards every object of the domain, except the
 * members marked "connect lock". Those are shared with the thread that accepts connections.
 * The domain's lock is taken first.
 */
#ifndef DATFI_OBJECTS_H
#define DATFI_OBJECTS_H

#include <pthread.h>
#include <stdatomic.h>

#include <dat2/dat_dapl_extensions.h>
#include <dat2/dat_ib_extensions.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>

#include "libfabric/base.h"
#include "libfabric/match.h"
#include "libfabric/wire.h"

/* The most sends that may await one peer, and the largest transmit queue that can be asked for. */
#define DATFI_PENDING_LIMIT (1 << 18)
#define DATFI_ATOMIC_SIZE 256

/* What an IA can do. It does not change. */
struct datfi_adapter {
	bool has_atomics;
	bool shares_receives; /* it has SRQs, and a send waits for a receive */
	bool passive_sends_first;
	bool pins_memory;
	bool is_iwarp_device; /* a read's buffer needs remote write; a write completes early */
	uint32_t max_transfer;
	DAT_COUNT max_reads_in, max_reads_out, max_requests, max_events, max_lmrs;
	struct sockaddr_storage address;
};

/* The FI_DAT_* variables. They do not change. */
struct datfi_settings {
	const char *ia;
	size_t eager_limit; /* 0 to choose by link */
	size_t unexpected_limit;
	bool early_sends;
};

struct datfi_fabric {
	struct fid_fabric fid;
	atomic_int users;
};

/* Registered memory for one packet, or for a small RMA transfer. */
struct datfi_buffer {
	STAILQ_ENTRY(datfi_buffer) link;
	uint64_t post; /* the number of the post that uses it */
	DAT_LMR_CONTEXT key;
	uint32_t size_class;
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

#define DATFI_SIZE_CLASSES 3
#define DATFI_EVENT_BATCH 32

TAILQ_HEAD(datfi_ops, datfi_op);
LIST_HEAD(datfi_conns, datfi_conn);

struct datfi_domain {
	struct fid_domain fid;
	bool needs_lock;
	pthread_mutex_t lock;
	struct datfi_fabric *fabric;
	struct datfi_adapter adapter;
	size_t users;

	DAT_IA_HANDLE ia;
	DAT_PZ_HANDLE pz;
	DAT_EVD_HANDLE evd;
	DAT_SRQ_HANDLE srq;	  /* NULL if each connection has receives of its own */
	struct datfi_terms terms; /* what each peer may send us */
	struct datfi_slab *receives;
	/*
	 * These go back to the SRQ at the next poll, when the application has had their messages.
	 */
	struct datfi_buffer *used_receives[DATFI_EVENT_BATCH];
	size_t used_receive_count;

	struct datfi_buffer *free_buffers[DATFI_SIZE_CLASSES];
	struct datfi_slab *slabs;
	struct datfi_op *free_ops;
	size_t free_op_count;

	struct datfi_map conns; /* by DAT endpoint */
	struct datfi_conn *last_conn;
	struct datfi_map announced; /* sends, by connection and id */
	struct datfi_map mrs;	    /* by descriptor */

	/* The EVD is attached to the CNO only while somebody watches it, which slows polling. */
	DAT_CNO_HANDLE cno;
	int cno_fd;
	size_t watchers;

	DAT_EVD_HANDLE request_evd;
	DAT_CONN_QUAL qualifier;
	pthread_t acceptor;
	pthread_mutex_t connect_lock;
	LIST_HEAD(, datfi_ep) endpoints; /* connect lock: those that are enabled */
	struct datfi_conns accepted;	 /* connect lock: not yet seen by a caller */
};

struct datfi_mr {
	struct fid_mr fid;
	struct datfi_domain *domain;
	struct datfi_node node;
	uintptr_t start;
	size_t length;
	unsigned int rights;
	DAT_LMR_HANDLE lmr, atomic_lmr;
	DAT_LMR_CONTEXT local_key;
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

/* A thread that sleeps on a queue or counter, or the application's own poll of its descriptor. */
struct datfi_sleeper {
	LIST_ENTRY(datfi_sleeper) link;
	int event_fd;
	bool armed;
};

/* What CQs and counters have in common. */
struct datfi_waitable {
	struct datfi_domain *domain;
	LIST_HEAD(, datfi_sleeper) sleepers;
	enum fi_wait_obj kind;
	int epoll_fd; /* for FI_WAIT_FD, once it has been asked for; else -1 */
	struct datfi_sleeper application;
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
	uint64_t last_seen; /* their sum when the application last looked */
};

/* Another endpoint. It lasts as long as ours does. */
struct datfi_peer {
	struct datfi_conn *conns[DATFI_CHANNELS]; /* the ones that we start operations on */
	size_t pending[DATFI_CHANNELS];		  /* our operations that have not finished */
	size_t held_bytes;			  /* of injected messages that await a rendezvous */
	size_t unexpected_bytes;
	int error;	   /* why no more can be sent to it, or 0 */
	int rma_error;	   /* why the last attempt to connect for RMA failed, or 0 */
	bool is_local;	   /* a connection with it has used shared memory */
	bool is_silent;	   /* nothing more can arrive from it */
	bool said_goodbye; /* it was closed, and did not die */
	struct datfi_conns all_conns;
	struct datfi_name name;
	struct datfi_node node;		       /* connect lock */
	LIST_ENTRY(datfi_peer) link;	       /* connect lock */
	DAT_EP_HANDLE dialled[DATFI_CHANNELS]; /* connect lock */
};

enum datfi_conn_state {
	DATFI_CONNECTING,
	DATFI_CONNECTED,
	DATFI_FAILING, /* the event that ends it is on its way */
	DATFI_ENDED
};

/* A DAT endpoint, with the operations that use it. */
struct datfi_conn {
	DAT_EP_HANDLE handle;
	struct datfi_ep *ep;
	struct datfi_peer *peer;
	enum datfi_conn_state state;
	enum datfi_channel channel;
	bool was_accepted;
	bool is_shared; /* both sides start operations on it */
	bool has_received;
	bool is_refused; /* a packet could not be taken, so no later one may be */
	bool is_paused;	 /* an atomic operation may need another round, which nothing may pass */
	bool peer_is_congested;
	bool credit_is_due;
	int error;
	char link_name[8]; /* as dat_ep_query gives it */

	/* Posts are numbered from 1, and complete in that order. */
	uint64_t posts, last_signalled, completed;
	uint64_t goodbye_post; /* 0 until DATFI_GOODBYE is posted */
	uint32_t depth;

	struct datfi_terms terms; /* what we may send */
	size_t eager_limit;
	uint64_t credits_spent, credits_returned;
	uint32_t credits_owed;
	uint64_t last_id;

	struct datfi_ops backlog;     /* not yet posted */
	struct datfi_ops posted;      /* awaiting a DAT completion */
	struct datfi_ops unconfirmed; /* eager sends awaiting the return of their credit */
	struct datfi_ops announced;   /* sends awaiting DATFI_FINISH */
	struct datfi_buffers packets; /* awaiting a DAT completion */
	struct datfi_slab *receives;  /* if the domain has no SRQ */
	struct datfi_node node;
	LIST_ENTRY(datfi_conn) link; /* among the domain's accepted, and then among the peer's */
};

/* How one stage of an operation behaves on a connection. */
struct datfi_stage {
	/* False if it has to wait for credits or for room, and then be called again. */
	bool (*post)(struct datfi_conn *conn, struct datfi_op *op);
	/* What it posted has completed or, with an error, never will. */
	void (*done)(struct datfi_conn *conn, struct datfi_op *op, int error);
};

/* A send, receive, RMA or atomic operation that did not finish within its call. */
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
	uint64_t awaited; /* the post, or the count of returned credits, that ends this stage */
	size_t overflow;
	int error;

	/* Local memory is a bounce buffer, or has a key for each element of iov. */
	struct datfi_buffer *bounce;
	DAT_LMR_HANDLE lmrs[DATFI_IOV_LIMIT]; /* those made for this operation */
	DAT_LMR_CONTEXT keys[DATFI_IOV_LIMIT];
	struct datfi_segment remote[DATFI_IOV_LIMIT];
	size_t transferred;
	void *held_copy;

	/* Each message in a multi-receive buffer is an operation of its own. */
	struct datfi_op *parent;
	size_t children;
	bool is_retired;
};

enum datfi_counted {
	DATFI_COUNT_SEND,
	DATFI_COUNT_RECV,
	DATFI_COUNT_READ,
	DATFI_COUNT_WRITE,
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
	bool is_enabled, is_closing;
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
	struct datfi_map peers_by_name;	   /* connect lock */
	LIST_HEAD(, datfi_peer) all_peers; /* connect lock */
	LIST_ENTRY(datfi_ep) link;	   /* connect lock */
};

DATFI_INLINE void datfi_lock(struct datfi_domain *domain)
{
	if (domain->needs_lock)
		pthread_mutex_lock(&domain->lock);
}

DATFI_INLINE void datfi_unlock(struct datfi_domain *domain)
{
	if (domain->needs_lock)
		pthread_mutex_unlock(&domain->lock);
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
