/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The core of the software provider: what every link needs, and the operations that a link gives.
 *
 * The core names no link; links.c lists them. "Control" and "data" name the locks as in
 * dapl/common/transport.h, and a connection's data lock is that of soft_group_of.
 */
#ifndef DAPL_SOFT_CORE_ENGINE_H
#define DAPL_SOFT_CORE_ENGINE_H

#include "dapl/common/transport.h"
#include "dapl/util/listener.h"
#include "dapl/util/log.h"

#define SOFT_FALLBACK_SIZE sizeof(((struct dapl_record *)0)->ep.fallback)
/* When a listener has no room, a connection that has been silent this long gives way to another. */
#define SOFT_EVICTION_AGE_NS DAPL_NS_PER_S

/* An IA has a link for peers on its host, which it prefers, and one for the network. */
enum soft_reach { SOFT_LOCAL, SOFT_NETWORK, SOFT_MAX_LINKS };

struct soft_acceptor;
struct soft_conn;
struct soft_poller;

/* An IA's impl. Fixed once the IA is open, unless a member says otherwise. */
struct soft_engine {
	struct dapl_ia *ia;
	/* By enum soft_reach. The local link and its state are NULL if it did not open. */
	const struct soft_link *links[SOFT_MAX_LINKS];
	void *hosts[SOFT_MAX_LINKS];	   /* each link's state for this IA */
	char fallback[SOFT_FALLBACK_SIZE]; /* why it did not, or "" */

	/* Control lock. */
	struct dapl_list conns;
	const struct dapl_group *stuck_at_exit; /* one whose lock an exit has given up on */

	/* The IA's lock. */
	uint32_t random_keys[64];
	unsigned int random_keys_left;
};

/* What a link knows of a connection's peer. ending.c decides from it how the connection ends. */
struct soft_peer_state {
	bool lacks_receive;   /* for one of our sends, as far as it has said */
	bool lacks_successes; /* it lives, and work that has succeeded has not reached its host */
	bool lacks_end;	      /* it lives, and its host has not acknowledged all our output */
	bool must_reply; /* to a disconnect, as nothing else shows that nothing is in transit */
	uint32_t requests_completed, input; /* counts that only show whether there is progress */
};

/* A way to reach peers. Functions that return an int return 0 or an errno value. */
struct soft_link {
	const char *name;  /* as dat_ep_query gives it */
	const char *title; /* as a sentence names it */
	/* The word of ia_params that selects it, "" for the default, or NULL for the local link. */
	const char *selector;
	bool needs_one_lock; /* all connections of an IA share state on the data path */

	/*
	 * Control. Returns the link's state for this IA, and may change the IA's attributes. On
	 * failure it writes the cause, sets errno and returns NULL.
	 */
	void *(*open)(struct soft_engine *engine, char cause[DAPL_CAUSE_SIZE]);
	/* No lock. The IA's threads have ended; control turns still work. */
	void (*close)(void *host);
	/* Control; optional, and only for the network's. As the transport's ep_release. */
	void (*release_ep)(void *host, struct dapl_ep *ep);
	/* Only for the network's. As dapl_ia_at_exit's step, for connections that linger. */
	bool (*exit)(void *host, uint64_t waited_ns);

	/* Control. The network's link binds first, and fills in a port of 0. */
	int (*bind)(struct soft_acceptor *acceptor, union dapl_address *address);
	/* Control. Only for one with no listening socket. Unbinding follows even a failed bind. */
	int (*listen)(struct soft_acceptor *acceptor);
	void (*unbind)(struct soft_acceptor *acceptor);
	/* Control. Only for a link with a listening socket: takes over one accepted from it. */
	int (*greet)(struct soft_conn *conn, int fd);
	/* Control. Only for the local link. */
	bool (*has_listener)(const union dapl_address *address);
	const char *(*explain)(int dial_error);

	/* Control. Makes *poller if it is NULL, and readies it for one more connection. */
	int (*add_conn)(void *host, struct soft_poller **poller);
	/* Control. The poller's last connection has gone. */
	void (*destroy_poller)(struct soft_poller *poller);
	/* Data. The poller's lease has begun or ended. */
	void (*lease_changed)(struct soft_poller *poller);

	/* Control. Sets conn->wire. A later failure goes to soft_dial_failed. */
	int (*dial)(struct soft_conn *conn);
	/* Control; may be NULL. Whether the host that owes a dial its reply has fallen silent. */
	bool (*is_silent)(const struct soft_conn *conn);
	/* Control. A failed accept goes to soft_request_failed. */
	void (*accept)(struct soft_conn *conn, const void *private_data, size_t size);
	void (*reject)(struct soft_conn *conn, const void *private_data, size_t size);
	/* Control. Frees conn->wire and clears it, at any stage but that of an open connection. */
	void (*release)(struct soft_conn *conn);

	/* Data. The work is last in its endpoint's requests. */
	void (*post)(struct soft_conn *conn, struct dapl_work *work);
	/* Data. Sends what soft_hold_burst has held back. */
	void (*transmit)(struct soft_conn *conn);
	/* Data. A receive has been posted since soft_await_recv. */
	void (*resume)(struct soft_conn *conn);
	/* Data. A receive has been posted, on a connection that gives_credits. */
	void (*give_credit)(struct soft_conn *conn);
	/* Data. At any stage. */
	struct soft_peer_state (*peer_state)(struct soft_conn *conn);
	/* Both locks; may be NULL. The process is exiting, so the connection sends no more. */
	void (*exit_conn)(struct soft_conn *conn);
	/* Both locks. As the transport's operations, except that abort does not report the end. */
	void (*shutdown)(struct soft_conn *conn);
	void (*abort)(struct soft_conn *conn);
	/* Data. As the transport's operation. */
	void (*free_address)(struct soft_conn *conn);
};

/* The provider defines this once. The local link comes first, and NULL last. */
extern DAPL_HIDDEN const struct soft_link *const soft_links[];

/* A run of posts that follow one another closely. Data lock. */
struct soft_burst {
	uint32_t length, first_held; /* in posts */
	uint32_t polls;		     /* the lane's, at the last post */
	uint64_t last_post_ns;
	bool is_held;	       /* some of its posts are */
	struct dapl_list link; /* in the lane's bursting, while posts or a status wait */
};

/* A connection's impl. */
struct soft_conn {
	struct soft_engine *engine;
	struct dapl_conn *dat; /* NULL until a request is reported */
	const struct soft_link *link;
	void *wire; /* the link's state; both locks */
	/* Control lock. Set from the dial or the accept until the wire is released. */
	struct soft_lane *lane;
	struct soft_poller *poller;

	/* Data lock. */
	bool needs_recv, gives_credits;
	struct dapl_list srq_link; /* in its SRQ's list of connections that need a receive */
	struct soft_burst burst;
	struct dapl_list writer_link; /* in its lane's writers */
	struct dapl_timer drain_check;
	struct soft_peer_state last_peer_state; /* when a disconnect last looked */

	struct dapl_list engine_link; /* control lock: in engine->conns */
	struct soft_dial *dial;	      /* control lock; NULL unless this side is connecting */
	bool version_was_refused;     /* control lock: the link's, from one attempt to the next */
	struct dapl_handshake handshake;   /* control lock */
	char fallback[SOFT_FALLBACK_SIZE]; /* control lock until it is open, then data lock */
};

static inline struct soft_engine *soft_engine_of(const struct dapl_ia *ia)
{
	return ia->impl;
}

static inline enum soft_reach soft_reach_of(const struct soft_link *link)
{
	return link->selector ? SOFT_NETWORK : SOFT_LOCAL;
}

/* What the link's open returned, or NULL for a local link that did not open. */
static inline void *soft_host_of(const struct soft_engine *engine, const struct soft_link *link)
{
	return engine->hosts[soft_reach_of(link)];
}

/* The answer holds while the caller has the control lock, the turn lock or that group's lock. */
DAPL_INLINE struct dapl_group *soft_group_of(const struct soft_conn *conn)
{
	return conn->dat ? conn->dat->object.group : conn->engine->ia->object.group;
}

/* The caller holds the control lock, or is on the progress thread. */
static inline void soft_conn_lock(const struct soft_conn *conn)
{
	dapl_group_lock(soft_group_of(conn));
}

static inline void soft_conn_unlock(const struct soft_conn *conn)
{
	dapl_group_unlock(soft_group_of(conn));
}

/* conn.c */

/* Control. */
struct soft_conn *soft_conn_create(struct soft_engine *engine);
void soft_conn_destroy(struct soft_conn *conn);
/* Control. Has the link free its wire, if there is one. */
void soft_conn_release(struct soft_conn *conn);

/* Data. The handshake is done. */
void soft_conn_opened(struct soft_conn *conn, const void *private_data, size_t size);
/* Data. An open connection carries no more traffic. The link then reports why, unless it aborts. */
void soft_conn_closed(struct soft_conn *conn);

/* Data. Has the link's resume called once a receive is posted. An SRQ serves its own in order. */
void soft_await_recv(struct soft_conn *conn);

DAPL_INLINE void soft_stop_awaiting_recv(struct soft_conn *conn)
{
	conn->needs_recv = false;
	dapl_list_remove(&conn->srq_link);
}

/* The transport's operations. */
void soft_post_recv(struct dapl_ep *ep);
void soft_post_srq_recv(struct dapl_srq *srq);

/* dial.c: finding a link to a peer. Control. */

/* Writes why a connection does not use a link that is preferred. */
void soft_explain_fallback(char fallback[SOFT_FALLBACK_SIZE], const struct soft_link *link,
			   const char *reason);

DAT_RETURN soft_connect(struct dapl_conn *dat);
/* Ends the search for a link, if one is under way. */
void soft_dial_finish(struct soft_conn *conn);

/* For a link, which must not touch its wire afterwards: this attempt has failed. */
void soft_dial_failed(struct soft_conn *conn, int error);
/* The error for a listener that hung up before the request was sent. */
#define SOFT_DROPPED ENETRESET
/* The error with which a link asks for another attempt at once. */
#define SOFT_DIAL_AGAIN ERESTART
/* The error for an ICMP "host unreachable" that a router or a firewall may have sent. */
#define SOFT_REPORTED_UNREACHABLE ECOMM
/* For a link: ends the connect with this event, and logs the cause. It frees the wire. */
DAPL_PRINTF(3)
void soft_dial_give_up(struct soft_conn *conn, DAT_EVENT_NUMBER why, const char *format, ...);
/* For a link: something listens there, so from here only the caller's time-out applies. */
void soft_dial_reached(struct soft_conn *conn);
/* Whether a listener has appeared on the local link since this attempt found none there. */
bool soft_dial_missed_listener(const struct soft_conn *conn);
/* For a link: the peer has rejected the request. It frees the wire. */
void soft_dial_rejected(struct soft_conn *conn, const void *private_data, size_t size);

/* listen.c: listening on all links at once. Control. */

/* A service point's impl. What is accepted from a link's socket goes to its greet. */
struct soft_acceptor {
	struct dapl_listener base; /* its sockets are by enum soft_reach */
	struct soft_engine *engine;
	struct dapl_sp *sp;
	char fallback[SOFT_FALLBACK_SIZE]; /* for the connections that come over the network */
	void *impl;			   /* the network link's */
};

/* For a link with no listening socket: conn is new, and soft_request_arrived follows. */
void soft_conn_arrives(struct soft_acceptor *acceptor, struct soft_conn *conn);

DAT_RETURN soft_listen(struct dapl_sp *sp);
void soft_unlisten(struct dapl_sp *sp);

/* For a link: an incoming connection has sent its request. False if conn is gone. */
bool soft_request_arrived(struct soft_conn *conn, struct dapl_conn_request *request);
/* For a link, which must not touch its wire afterwards: it cannot accept the request. */
void soft_request_failed(struct soft_conn *conn);
/* For a link, which must not touch conn afterwards: either side's handshake has broken off. */
void soft_handshake_failed(struct soft_conn *conn, int error);

/* ending.c */

/* The transport's operations. */
void soft_drain(struct dapl_conn *dat);
void soft_shutdown(struct dapl_conn *dat);
DAT_EVENT_NUMBER soft_shutdown_expired(struct dapl_conn *dat);
/* For dapl_ia_at_exit: sees completed sends on their way. */
bool soft_exit(struct dapl_ia *ia, uint64_t waited_ns);

/* Whether a close or an exit that began waited_ns ago has to go on waiting for this peer. */
bool soft_must_linger(struct soft_peer_state peer, uint64_t waited_ns);

/* memory.c: the transport's operations. */
DAT_RETURN soft_lmr_register(struct dapl_lmr *lmr);
DAT_RETURN soft_region_grant(struct dapl_region *region);

/* The local link defines the rest, as its peers reach a zone's memory without any message. */
DAT_RETURN soft_zone_create(struct dapl_pz *pz);
void soft_zone_destroy(struct dapl_pz *pz);
void soft_zone_publish(const struct dapl_region *region);
void soft_zone_revoke(struct dapl_region *region);
bool soft_stop_copies(struct dapl_object *object);
/* No lock. The memory of an LMR that owns it; where that cannot be shared, private memory. */
DAT_RETURN soft_zone_allocate(struct dapl_lmr *lmr);
void soft_zone_free(struct dapl_lmr *lmr);

#endif
