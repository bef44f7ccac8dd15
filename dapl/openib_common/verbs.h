/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The adapter, queues and memory of the verbs providers. conn.h has its connections.
 *
 * "Control" and "data" name the lock that a caller holds, as in dapl/common/transport.h. Of
 * rdma-core, only posting, polling and arming run under the data lock: all else may allocate.
 */
#ifndef DAPL_OPENIB_COMMON_VERBS_H
#define DAPL_OPENIB_COMMON_VERBS_H

#include <infiniband/verbs.h>

#include "dapl/common/transport.h"
#include "dapl/util/log.h"

/*
 * An IA's completion queues serve all its EVDs. A work queue reserves an entry for each of its
 * slots, so none can overflow; when all entries are reserved, a larger CQ is added.
 */
struct verbs_cq {
	struct ibv_cq *cq;
	struct verbs_cq *next; /* both locks */
	int size, reserved;    /* control lock */
	bool armed;	       /* data lock */
};

typedef int verbs_post_send_fn(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);

/* What all paths of an IA have in common, unless rdma_cm finds them. See path.h. */
struct verbs_path {
	enum ibv_mtu mtu;
	uint16_t pkey_index;
	uint8_t gid_index, service_level;
	bool global; /* packets carry GIDs */
};

struct verbs_ia {
	struct dapl_ia *ia;
	struct ibv_context *context; /* not rdma_cm's, which shares its events with other IAs */
	struct ibv_device_attr device;
	struct ibv_port_attr port_attr; /* at the open */
	bool iwarp, ethernet;
	int max_depth; /* of a work queue on the device */
	char guid_text[sizeof("0000:") * 4], gid_text[sizeof("0000:") * 8];

	struct verbs_path path;
	void *cm; /* the connection manager's */
	struct ibv_comp_channel *completion_channel;
	struct dapl_watch completion_watch, async_watch;

	struct verbs_cq *cqs; /* both locks */

	/* Control lock. */
	uint8_t port; /* a bond may fail over to another */
	bool failed;

	/* Data lock. */
	unsigned int backlogged_queues;
	struct dapl_evd *awaited;	 /* EVDs that were armed, chained through their impl */
	struct dapl_timer arm_timer;	 /* on the progress thread */
	struct dapl_timer removal_timer; /* makes the control thread handle a device's removal */
};

/* A work queue on the device. Data lock. */
struct verbs_queue {
	int depth;
	int room;	 /* far below zero once the queue is closed */
	bool backlogged; /* work waits in the common layer for room */
};

/* A send queue has room for a bind and the invalidation that goes before it. */
#define VERBS_LEAST_SENDS 2
#define VERBS_SRQ_BUCKETS 256

struct verbs_srq {
	struct verbs_ia *via;
	struct dapl_srq *owner;
	struct ibv_srq *srq;
	struct verbs_cq *cq;
	struct verbs_queue recvs;
	struct verbs_qp *qps[VERBS_SRQ_BUCKETS]; /* both locks: by number */
};

/* An endpoint's impl, from connect or accept until its work is about to be flushed. */
struct verbs_qp {
	struct ibv_qp *qp;
	verbs_post_send_fn *post_send; /* in place of ibv_post_send, and no cancellation point */
	struct dapl_ep *ep;
	struct verbs_ia *via;
	struct verbs_cq *send_cq, *recv_cq;
	struct verbs_srq *srq;
	struct verbs_qp *next_in_bucket;
	uint32_t number;
	uint32_t inline_bound; /* shorter messages of one segment are copied into the request */
	uint8_t recv_op;       /* enum dapl_op */

	/* Data lock. */
	struct verbs_queue sends, recvs;
	struct dapl_work *backlog; /* the first of ep->requests that is not issued */
	int read_depth;		   /* how many reads and atomics the peer takes at once */
	int reads_out;		   /* the reads that the device has */
	bool accepting;		   /* a message may arrive before the peer's RTU */
	bool broken;
	struct dapl_timer end_timer;
	struct dapl_list windows; /* to be unbound when the QP goes */
};

/*
 * The low bits of a work request's identifier. The rest points at its struct dapl_work, or for an
 * auxiliary request at its struct verbs_qp.
 */
enum verbs_tag { VERBS_REQUEST, VERBS_RECV, VERBS_SRQ_RECV, VERBS_AUXILIARY, VERBS_TAG_MASK = 3 };

static inline struct verbs_ia *verbs_ia_of(const struct dapl_object *object)
{
	return object->ia->impl;
}

/* The top bit of a partition key tells full membership from limited. */
static inline bool verbs_same_partition(uint32_t pkey, uint32_t other)
{
	return !((pkey ^ other) & 0x7fff);
}

#define VERBS_CLOSED (INT32_MIN / 2)

/* Nothing more is issued on a closed queue, whatever completes. */
static inline void verbs_queue_close(struct verbs_queue *queue)
{
	if (queue->room >= 0)
		queue->room += VERBS_CLOSED;
}

#define VERBS_NO_DEVICE DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE)
#define VERBS_NO_SUCH_ADDRESS DAPL_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE)

/* devices.c */
/* The host's devices, at least one, for ibv_free_device_list; or NULL and the cause. */
struct ibv_device **verbs_list_devices(char cause[DAPL_CAUSE_SIZE]);
struct ibv_device *verbs_device_named(struct ibv_device **devices, const char *name);
/* Sets the IA's address from ia_params that name no device; or writes the cause. */
DAT_RETURN verbs_resolve_local(struct verbs_ia *via, struct ibv_device **devices, const char *name,
			       unsigned int port, char cause[DAPL_CAUSE_SIZE]);

/* adapter.c */
DAT_RETURN verbs_open(struct dapl_ia *ia, const char *device, unsigned int port,
		      char cause[DAPL_CAUSE_SIZE]);
void verbs_close(struct dapl_ia *ia);
/* Writes what failed, and errno, as the cause of a failed open. */
DAT_RETURN verbs_open_failure(char cause[DAPL_CAUSE_SIZE], const char *what);
/* Keeps a descriptor of rdma-core's from forked children, until dapl_disown_fd. */
void verbs_own_fd(int fd);
/* Has the reactor's thread read the descriptor. 0, or sets errno. */
int verbs_watch(struct dapl_reactor *reactor, struct dapl_watch *watch, int fd);

/* attributes.c. Control. */
/* Sets the IA's limits, features and named attributes from the device's. */
void verbs_describe(struct verbs_ia *via);
void verbs_name_gid(struct verbs_ia *via, const union ibv_gid *gid);
void verbs_name_port_state(struct verbs_ia *via);
/* In open. Says why DAPL_IB_PKEY or DAPL_IB_SL has no effect: in an attribute, and once in the log.
 */
void verbs_warn_unapplied(const struct verbs_ia *via, enum dapl_setting_id id, const char *reason);

/* drivers.c. Control. */
verbs_post_send_fn *verbs_post_send_of(const struct verbs_ia *via);
/* As ibv_create_qp. */
struct ibv_qp *verbs_driver_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init);
/* DAPL_ACK_RETRY, lowered if the device would never give up at that count. */
uint32_t verbs_finite_retry_count(const struct verbs_ia *via);
bool verbs_can_allocate_window(const struct verbs_ia *via, enum ibv_mw_type type);

/* qp_size.c. Control. */
/* Creates qp->qp, as large as its queues ask or else as the device allows. 0 or an errno value. */
int verbs_qp_create_on_device(struct verbs_qp *qp);

/* events.c. Control. */
void verbs_async_ready(struct dapl_watch *watch, uint32_t events);
void verbs_removal_timer_expired(struct dapl_timer *timer);
/* The device is of no more use: tells the consumer, and breaks every connection. */
void verbs_ia_fail(struct verbs_ia *via, const char *cause);

/* cq.c */
/* Control. NULL, with errno set, on failure. */
struct verbs_cq *verbs_cq_reserve(struct verbs_ia *via, int entries);
/* Control. Accepts NULL. */
void verbs_cq_release(struct verbs_ia *via, struct verbs_cq *cq, int entries);
void verbs_completion_ready(struct dapl_watch *watch, uint32_t events);
void verbs_arm_timer_expired(struct dapl_timer *timer);
void verbs_arm(struct dapl_evd *evd);
void verbs_evd_destroy(struct dapl_evd *evd);
/* Data. The progress thread reaps completions for as long as any queue has a backlog. */
void verbs_set_backlogged(struct verbs_ia *via, struct verbs_queue *queue, bool backlogged);

/* post.c. Data. */
void verbs_post_request(struct dapl_conn *dat, struct dapl_work *work);
void verbs_post_recv(struct dapl_ep *ep);
void verbs_post_srq_recv(struct dapl_srq *srq);
/* If the reliable QP is idle, posts an empty write, which breaks it unless the peer's QP lives. */
void verbs_post_probe(struct verbs_qp *qp);
void verbs_issue_backlog(struct verbs_qp *qp);
void verbs_issue_recvs(struct verbs_qp *qp);

/* complete.c. Data. */
void verbs_poll(struct dapl_group *group);
DAPL_COLD void verbs_request_failed(struct verbs_qp *qp, struct dapl_work *work,
				    DAT_DTO_COMPLETION_STATUS status);
/* Reports everything that has completed. */
void verbs_drain(struct verbs_ia *via);

/* qp.c */
/*
 * Control. Gives the endpoint a QP, unless it has one: in the INIT state, or ready if it is for
 * datagrams. 0 or an errno value.
 */
int verbs_qp_create(struct dapl_ep *ep);
/* Control. Takes a new UD QP to RTS. 0 or an errno value. */
int verbs_start_datagram_qp(struct verbs_ia *via, struct ibv_qp *qp);
/* Control. One step of a reliable QP toward RTS; the settings add timers. 0 or an errno value. */
int verbs_qp_advance(struct verbs_qp *qp, struct ibv_qp_attr *attr, int mask);
/* Control. Whether the QP has failed, even if no completion has said so. */
bool verbs_qp_has_failed(struct verbs_qp *qp);
/* Control. Reports what has completed. Afterwards the device touches none of the EP's work. */
void verbs_qp_destroy(struct dapl_ep *ep);
/* Control. verbs_qp_destroy in two steps. NULL unless the device has flushed all work at once. */
struct verbs_qp *verbs_qp_detach(struct dapl_ep *ep);
void verbs_qp_free(struct verbs_qp *qp);
/* Data. The control thread is to end the QP's connections as broken. */
DAPL_COLD void verbs_qp_break(struct verbs_qp *qp);

/* Data. Reports an accepted connection as established, unless that has been done. */
void verbs_qp_report_established(struct verbs_qp *qp);

/* srq.c */
DAT_RETURN verbs_srq_create(struct dapl_srq *owner, DAT_COUNT depth);
void verbs_srq_destroy(struct dapl_srq *owner);
/* Data. Tells the consumer, and takes no more receives. */
DAPL_COLD void verbs_srq_fail(struct verbs_srq *srq);
/* The place in the hash chain of the QP with this number, or the chain's end. Either lock. */
struct verbs_qp **verbs_srq_slot(struct verbs_srq *srq, uint32_t qp_num);

/* memory.c */
DAT_RETURN verbs_pz_create(struct dapl_pz *pz);
void verbs_pz_destroy(struct dapl_pz *pz);
DAT_RETURN verbs_lmr_register(struct dapl_lmr *lmr);
void verbs_lmr_deregister(struct dapl_lmr *lmr);
/* The remote rights among DAT_MEM_PRIV_* flags, as IBV_ACCESS_* flags. */
unsigned int verbs_remote_access(const struct verbs_ia *via, unsigned int rights);
/* The registration that local segments and windows use. */
struct ibv_mr *verbs_local_mr(const struct dapl_lmr *lmr);

/* window.c */
DAT_RETURN verbs_rmr_create(struct dapl_rmr *rmr);
void verbs_rmr_destroy(struct dapl_rmr *rmr);
DAT_RETURN verbs_region_grant(struct dapl_region *region);
/* Data. */
void verbs_bind_posted(struct verbs_qp *qp, const struct dapl_work *work);
/* Data. Has the window unbound when the QP goes, as the common layer counts it as unbound. */
void verbs_bind_failed(struct verbs_qp *qp, const struct dapl_work *work);
/* Data. Posts a bind, as one request or two, on an empty queue. 0 or an errno value. */
int verbs_issue_bind(struct verbs_qp *qp, struct dapl_work *work, unsigned int send_flags);
/* Data. A peer's send has invalidated this key. */
void verbs_window_invalidated(struct verbs_qp *qp, uint32_t key);
/* Control. Unbinds the QP's windows, and those whose bind or unbind is about to be flushed. */
void verbs_release_windows(struct verbs_qp *qp);

#endif
