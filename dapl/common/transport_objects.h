/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The objects behind DAT handles that a transport works with. It includes this through transport.h.
 * EVDs, CNOs and events are the common layer's alone, and are in objects.h.
 *
 * group.h describes the locks. An object's "data lock" is that of its group. A member with no lock
 * named is fixed once the object has its handle; one marked "both locks" changes under the control
 * lock and the data lock, and may be read under either. Each impl belongs to the transport.
 */
#ifndef DAPL_COMMON_TRANSPORT_OBJECTS_H
#define DAPL_COMMON_TRANSPORT_OBJECTS_H

#include <semaphore.h>

#include "dapl/common/group.h"
#include "dapl/common/pool.h"
#include "dapl/common/record.h"
#include "dapl/util/list.h"
#include "dapl/util/reactor.h"
#include "dapl/util/settings.h"

#define DAPL_ERROR(type, subtype) ((DAT_RETURN)(DAT_CLASS_ERROR | (type) | (subtype)))
#define DAPL_NO_MEMORY DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY)

/* Limits of the common layer. A transport may lower them in its IA's attributes. */
#define DAPL_MAX_IAS 1024
#define DAPL_MAX_OBJECTS 65536 /* of each kind but LMRs, per IA */
#define DAPL_MAX_LMRS ((1 << 20) - 1)
#define DAPL_MAX_PENDING_REQUESTS 16384
#define DAPL_MAX_EVD_LENGTH (1 << 22)
#define DAPL_MAX_DTOS 65536
#define DAPL_MAX_SEGMENTS 32
#define DAPL_MAX_MESSAGE (1 << 30)
#define DAPL_MAX_READS 128 /* in flight on an endpoint, each way */
#define DAPL_MAX_PRIVATE_DATA 256

/* A reject carries a version word before the consumer's private data. */
#define DAPL_REJECT_HEADER_SIZE 4
/* The room before a datagram in a receive buffer, where InfiniBand puts its routing header. */
#define DAPL_DATAGRAM_HEADROOM 40

/* In the order in which an abrupt close destroys them. */
enum dapl_kind {
	DAPL_FREE_SLOT,
	DAPL_CR,
	DAPL_PSP,
	DAPL_RSP,
	DAPL_CSP,
	DAPL_EP,
	DAPL_AH,
	DAPL_SRQ,
	DAPL_RMR,
	DAPL_LMR,
	DAPL_EVD,
	DAPL_CNO,
	DAPL_PZ,
	DAPL_IA,
	DAPL_KIND_COUNT
};

/*
 * What a transport and its device can do. ia_attr.c says which are named provider attributes.
 */
enum dapl_feature {
	DAPL_CAN_READ = 1 << 0,
	DAPL_CAN_ATOMICS = 1 << 1,
	DAPL_CAN_IMMEDIATE = 1 << 2,
	DAPL_CAN_DATAGRAMS = 1 << 3,
	DAPL_CAN_SEND_INVALIDATE = 1 << 4,
	DAPL_CAN_ORDER_PLACEMENT = 1 << 5,
	DAPL_CAN_HOLD_SENDS = 1 << 6,
	DAPL_CAN_SEND_FIRST_IF_PASSIVE = 1 << 7,
	DAPL_CAN_LEAVE_UNPINNED = 1 << 8,
	DAPL_CAN_RANDOMISE_KEYS = 1 << 9,
	DAPL_CAN_MAP_MEMORY = 1 << 10,
	DAPL_CAN_CHECK_ACCESS = 1 << 11,
	DAPL_CAN_TELL_SOLICITED = 1 << 12,
	DAPL_CAN_ZERO_BASE_ANYTHING = 1 << 13,
	DAPL_CAN_BIND_FOR_ZONE = 1 << 14, /* dat_rmr_create */
	DAPL_CAN_BIND_FOR_EP = 1 << 15,	  /* dat_rmr_create_for_ep */
	DAPL_READ_NEEDS_REMOTE_WRITE = 1 << 16,
	DAPL_CAN_SPLIT_LOCKS = 1 << 17, /* groups other than the root */
	/*
	 * Its addresses are not IP addresses, and have no port. The common layer passes them on
	 * unchanged, and the transport works with qualifiers.
	 */
	DAPL_OWNS_ADDRESSES = 1 << 18,
	DAPL_CAN_ENCRYPT = 1 << 19, /* with the cluster key; no other IA opens while one is set */
};

/* The first member of every object. */
struct dapl_object {
	DAT_HANDLE handle;
	struct dapl_ia *ia;
	/*
	 * Both locks and the turn lock. IAs, zones, LMRs and service points are in the root group.
	 */
	struct dapl_group *group;
	struct dapl_list member_link; /* control lock: in group->members, for the other kinds */
	enum dapl_kind kind;
	struct dapl_list link; /* the IA's lock: in ia->objects */
	DAT_CONTEXT context;   /* data lock */
};

#define DAPL_MAX_NAMED_ATTRS 32

struct dapl_ia {
	struct dapl_object object;
	struct dapl_locks *locks;
	void *impl;
	const struct dapl_registration *registration;
	uint32_t settings[DAPL_SETTING_COUNT];
	struct dapl_reactor reactor;  /* the control thread */
	struct dapl_reactor progress; /* the progress thread */
	/* The thread that calls CNOs' agents. Set once, under the control lock. */
	_Atomic(struct dapl_agents *) agents;

	char link_name[16]; /* the third word of ia_params, or "" */

	/* Set by the transport's open. */
	union dapl_address address;
	DAT_IA_ATTR attr;
	unsigned int features;
	DAT_COUNT max_private_data;
	DAT_COUNT max_accept_data, max_reject_data; /* if an answer has room for more */
	uint32_t datagram_size;
	char port_text[4]; /* the number of the device's port, or "" if it has none */

	DAT_NAMED_ATTR named_attrs[DAPL_MAX_NAMED_ATTRS];
	DAT_COUNT named_attr_count;
	char datagram_size_text[12];

	/* Both locks. */
	struct dapl_evd *async_evd;
	bool made_async_evd;
	bool closing;

	/* The IA's lock. */
	struct dapl_list objects[DAPL_KIND_COUNT];
	DAT_COUNT counts[DAPL_KIND_COUNT];
	struct dapl_keys *keys;
	struct dapl_pool *async_notices; /* those that connections set aside */
	struct dapl_records records;
	struct dapl_group *leased_groups; /* see dapl_group_note_lease */
	struct dapl_list ended_conns;
	struct dapl_timer conn_reaper;
	_Atomic(struct dapl_pool *) garbage; /* no lock */
	unsigned int pins;		     /* LMR calls that are under way with no lock */
	sem_t *unpinned;		     /* a close that waits for them */

	/* The lock of exit.c's list. */
	struct {
		bool (*step)(struct dapl_ia *ia, uint64_t waited_ns); /* NULL unless it is listed */
		struct dapl_list link;
		bool has_begun; /* step has been called before */
		bool is_closing;
		pthread_t closer;
	} exit;
};

struct dapl_pz {
	struct dapl_object object;
	void *impl;
	unsigned int users;    /* data lock */
	struct dapl_list rmrs; /* control lock */
};

/*
 * Memory that a key opens to peers: all of an LMR, or what an RMR is bound to. It changes under its
 * owner's data lock and the IA's lock, and only while it is closed.
 */
struct dapl_region {
	uint32_t key;
	unsigned int rights;   /* DAT_MEM_PRIV_* */
	uint64_t base, length; /* as peers address it */
	char *memory;	       /* what base stands for */
	struct dapl_pz *pz;
	struct dapl_lmr *lmr;  /* NULL while it opens nothing */
	struct dapl_rmr *rmr;  /* NULL for an LMR's own */
	DAT_EP_HANDLE only_ep; /* NULL if any endpoint of the zone will do */
	struct dapl_region *next_in_bucket;
};

#define DAPL_LISTED_LMR_USERS 4

struct dapl_lmr {
	struct dapl_object object;
	void *impl;
	struct dapl_pz *pz;
	struct dapl_region region;
	DAT_LMR_HANDLE issued_handle; /* unlike object.handle, not cleared when a free begins */
	DAT_LMR_CONTEXT context;      /* the key of region */
	uint32_t local_key;	      /* for segments: the context, unless the transport sets it */
	uint64_t local_offset;	      /* set by the transport: added to a triplet's address */
	uint64_t epoch;		      /* the IA's latest LMR epoch when it was made */
	DAT_MEM_TYPE type;
	DAT_REGION_DESCRIPTION description;
	DAT_VA_TYPE va_type;
	bool owns_memory;
	bool kernel_reaches;	    /* set by a transport that has made sure of it */
	bool vouched;		    /* the consumer answers for the memory */
	bool is_constant;	    /* while peers read it */
	struct dapl_record *record; /* may be NULL */
	uint64_t mapped_offset;	    /* for a transport that provides the memory from a file */

	/* The IA's lock. */
	unsigned int bound_rmrs;
	/* The groups that have looked it up, which its free has to visit; past the limit, all. */
	unsigned int user_count;
	struct dapl_group *users[DAPL_LISTED_LMR_USERS];
};

/* The data path binds and invalidates it, so it is in one group with all its zone's endpoints. */
struct dapl_rmr {
	struct dapl_object object;
	void *impl;
	struct dapl_pz *pz;
	DAT_RMR_SCOPE scope;
	struct dapl_list zone_link; /* control lock: in pz->rmrs */

	/* Data lock. */
	struct dapl_region region;
	DAT_LMR_TRIPLET triplet;
	DAT_VA_TYPE va_type;
};

/* Laid out as struct ibv_sge. */
struct dapl_segment {
	uint64_t address;
	uint32_t length;
	uint32_t key;
};

enum dapl_op {
	DAPL_OP_SEND,
	DAPL_OP_SEND_INVALIDATE,
	DAPL_OP_SEND_DATAGRAM,
	DAPL_OP_WRITE,
	DAPL_OP_WRITE_IMMEDIATE,
	DAPL_OP_READ,
	DAPL_OP_FETCH_ADD,
	DAPL_OP_COMPARE_SWAP,
	DAPL_OP_BIND,
	/* A receive is posted as the first of these, and completes as any. */
	DAPL_OP_RECV,
	DAPL_OP_RECV_INVALIDATE,
	DAPL_OP_RECV_IMMEDIATE,
	DAPL_OP_RECV_DATAGRAM,
	DAPL_OP_COUNT
};

/* A posted operation, and then its completion event. Data lock. */
struct dapl_work {
	struct dapl_node node;
	union { /* the transport's to use */
		struct dapl_work *next_issued;
		void *issuer;
	};
	DAT_HANDLE owner; /* the EP that the event names; for a bind, the RMR */
	DAT_DTO_COOKIE cookie;
	uint64_t lmr_epoch; /* its group's, when its LMRs were last known to live */
	uint64_t remote_address;
	union {
		struct {
			uint64_t compare_or_add, swap;
		} atomic;
		struct {
			DAT_LMR_HANDLE lmr; /* NULL to unbind */
			unsigned int rights;
			DAT_VA_TYPE va_type;
		} bind;			/* of segments[0], under remote_key */
		struct dapl_conn *path; /* of a datagram */
		uint32_t immediate;
	};
	uint32_t remote_key; /* also the key that a send invalidates */
	uint32_t length;
	uint8_t op;	/* enum dapl_op */
	uint8_t flags;	/* DAT_COMPLETION_FLAGS */
	uint8_t status; /* DAT_DTO_COMPLETION_STATUS */
	bool done;
	uint8_t link_state; /* the transport's to use */
	uint8_t segment_count;
	struct dapl_segment segments[];
};

struct dapl_srq {
	struct dapl_object object;
	void *impl;
	struct dapl_pz *pz;
	DAT_COUNT max_segments;
	unsigned int users; /* control lock */

	/* Data lock. */
	struct dapl_pool *pool;
	struct dapl_queue posted;
	DAT_COUNT available; /* not yet matched with a message */
	DAT_COUNT low_watermark;
	bool watermark_armed;
	bool takes_newest;
	struct dapl_list starved; /* for the transport: its connections that wait for a receive */
};

/* What dat_ep_query says of a connection's link. */
struct dapl_link_description {
	DAT_NAMED_ATTR attrs[4];
	char link[sizeof(((struct dapl_record *)0)->ep.link)];
	char fallback[sizeof(((struct dapl_record *)0)->ep.fallback)];
};

struct dapl_ep {
	struct dapl_object object;
	void *impl;
	struct dapl_record *record;
	struct dapl_pool *former_notices; /* control lock: retained for their private data */

	/* Both locks. */
	struct dapl_pz *pz;
	struct dapl_evd *recv_evd, *request_evd, *connect_evd;
	struct dapl_srq *srq;
	struct dapl_pool *request_pool, *recv_pool, *notices;
	DAT_EP_ATTR attr;
	DAT_COUNT max_request_segments;
	bool datagram;

	/* Data lock. */
	DAT_EP_STATE state;
	struct dapl_conn *conn;		/* of a reliable endpoint, until it ends */
	struct dapl_list conns;		/* that one, or every path of a datagram endpoint */
	struct dapl_queue requests;	/* not yet completed */
	struct dapl_queue posted_recvs; /* not yet taken by the transport */
	struct dapl_queue taken_recvs;	/* taken and not yet completed */
	DAT_COUNT recv_count;		/* in those two */
	DAT_COUNT soft_watermark, hard_watermark;
	bool has_watermark;
	/*
	 * The transport's post_recv is called only from this many posted receives on. The transport
	 * may raise it while it is connected, and it is 0 again afterwards.
	 */
	DAT_COUNT recvs_for_notice;
	DAT_CONN_QUAL local_qual, remote_qual;
	union dapl_address peer;
	bool was_active;
	/* The consumer may be reading the one that it was given, so a change goes to the other. */
	struct dapl_link_description descriptions[2];
	unsigned int description;
	bool is_described;
};

/* A PSP, RSP or CSP. Control lock. */
struct dapl_sp {
	struct dapl_object object;
	void *impl;
	struct dapl_evd *evd;
	DAT_CONN_QUAL qual;
	union dapl_address address;
	DAT_PSP_FLAGS flags;
	DAT_EP_HANDLE reserved_ep;
	bool made_ep; /* an RSP whose endpoint the provider made */
	bool spent;   /* an RSP that has had its one request */
	DAT_COMM comm;
	struct dapl_record *record; /* may be NULL */
};

enum dapl_conn_state {
	DAPL_CONN_REQUESTED, /* passive: the consumer has not answered */
	DAPL_CONN_OPENING,
	DAPL_CONN_ESTABLISHED,
	DAPL_CONN_DRAINING, /* a graceful disconnect waits for the posted requests */
	DAPL_CONN_CLOSING,  /* and then for the peer */
	DAPL_CONN_ENDED,
};

/*
 * A connection. While it waits for the consumer's answer it has a handle, a CR's, and is in the
 * root group. From then until it is freed it is in its endpoint's group.
 */
struct dapl_conn {
	struct dapl_object object;
	void *impl; /* both locks */
	bool active, datagram;
	/* The transport sets these before dapl_conn_describe. */
	enum dapl_crc crc;
	bool encrypted;

	/* Data lock. The transport keeps the addresses true up to dapl_conn_established. */
	enum dapl_conn_state state;
	union dapl_address local, peer;
	uint32_t source_port; /* with DAPL_OWNS_ADDRESSES: that of the side that connects */
	uint32_t peer_qp_num; /* of a datagram path, if the transport has such numbers */
	struct dapl_ep *ep;
	struct dapl_list link;	      /* in ep->conns */
	struct dapl_list ended_link;  /* the IA's lock: in ia->ended_conns */
	DAT_HANDLE path_handle;	      /* the address handle of a datagram path */
	DAT_EVENT_NUMBER abort_event; /* 0 for an end that the consumer does not hear of */
	uint64_t abort_due_ns;	      /* when the timer first wanted to abort it, or 0 */
	struct dapl_timer timer;      /* on the control thread */
	struct dapl_notice *outcome_notice, *end_notice, *async_notice;

	/* Control lock: what a connect is waiting for, if the transport says, for the log. */
	const char *awaited;

	/* Control lock: a request's own. */
	DAT_CONN_QUAL qual;
	DAT_EP_HANDLE offered_ep; /* reserved, or made by the provider */
	bool made_offered_ep;

	/* What this side sends with a connect, or what the peer sent with its request. */
	uint16_t private_data_size;
	char private_data[DAPL_MAX_PRIVATE_DATA];
};

/* A transport sees no more of an EVD than this, and its impl. */
DAPL_INLINE const struct dapl_object *dapl_evd_object(const struct dapl_evd *evd)
{
	return (const struct dapl_object *)(const void *)evd;
}

static inline struct dapl_work *dapl_work_of(struct dapl_node *node)
{
	return (struct dapl_work *)node;
}

DAPL_INLINE void dapl_ia_lock(struct dapl_ia *ia)
{
	dapl_group_lock(&ia->locks->root);
}

DAPL_INLINE void dapl_ia_unlock(struct dapl_ia *ia)
{
	dapl_group_unlock(&ia->locks->root);
}

static inline bool dapl_ia_has_ip_addresses(const struct dapl_ia *ia)
{
	return !(ia->features & DAPL_OWNS_ADDRESSES);
}

/* The qualifier of the side that connects. */
static inline DAT_CONN_QUAL dapl_conn_source_qual(const struct dapl_conn *conn)
{
	if (!dapl_ia_has_ip_addresses(conn->object.ia))
		return conn->source_port;
	return dapl_address_port(conn->active ? &conn->local : &conn->peer);
}

/* Any lock, or none. */
static inline void dapl_ia_count(struct dapl_ia *ia, DAT_IA_COUNTERS counter)
{
	__atomic_fetch_add(&ia->records.file->counters[counter], 1, __ATOMIC_RELAXED);
}

static inline uint64_t dapl_setting_ns(const struct dapl_ia *ia, enum dapl_setting_id milliseconds)
{
	return ia->settings[milliseconds] * DAPL_NS_PER_MS;
}

#endif
