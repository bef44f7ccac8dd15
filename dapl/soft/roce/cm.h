/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * InfiniBand's connection manager, as Linux's rdma_cm uses it. Control lock, unless it says
 * otherwise.
 *
 *   connection:     REQ ->   <- REP or REJ   RTU ->   ...   DREQ ->   <- DREP
 *   datagram path:  SIDR_REQ ->   <- SIDR_REP
 */
#ifndef DAPL_SOFT_ROCE_CM_H
#define DAPL_SOFT_ROCE_CM_H

#include "dapl/soft/core/connect.h"
#include "dapl/soft/roce/qp.h"

/*
 * A GUID with these top three bytes, which mark it as locally administered, is this library's. Then
 * come three random bytes, and the TCP port of liveness.c.
 */
#define ROCE_OUR_GUID UINT64_C(0x02da710000000000)

static inline uint64_t roce_make_guid(uint32_t random, uint16_t liveness_port)
{
	return ROCE_OUR_GUID | (uint64_t)(random & ROCE_24_BITS) << 16 | liveness_port;
}

static inline bool roce_guid_is_ours(uint64_t guid)
{
	return guid >> 40 == ROCE_OUR_GUID >> 40;
}

static inline uint16_t roce_liveness_port_of(uint64_t guid)
{
	return (uint16_t)guid;
}

/* The top bits of a local ID are the IA's slot, and the rest are random. */
#define ROCE_ID_SLOT_SHIFT (32 - ROCE_MOST_SLOT_BITS)

enum roce_id_state {
	ROCE_ID_REQUESTING, /* we repeat a REQ or SIDR_REQ */
	ROCE_ID_REQUESTED,  /* the consumer has not answered the peer's */
	ROCE_ID_REPLYING,   /* we repeat a REP */
	ROCE_ID_ESTABLISHED,
	ROCE_ID_LEAVING,       /* we still repeat the REP, as a DREQ must not overtake it */
	ROCE_ID_DISCONNECTING, /* we repeat a DREQ */
	ROCE_ID_FINISHED, /* kept for a while, so that a repeated request is not taken as new */
};

/* One side of a connection or datagram path. It may outlive its DAT connection. */
struct roce_id {
	/* Fixed once it is established, and read under the data lock from then on. */
	struct roce_host *host;
	bool active, datagram;
	uint32_t local_id, remote_id;
	uint64_t transaction;	 /* of the request */
	union dapl_address peer; /* with rdma_cm's port */
	struct roce_qp_terms terms;
	struct roce_path *path;
	struct roce_qp *qp;	  /* NULL for a datagram path */
	uint32_t local_qpn, qkey; /* of a datagram path */
	struct soft_conn *conn;	  /* NULL once the core has let go */

	enum roce_id_state state;
	bool is_probing;	     /* the REQ waits for the answer to an MTU probe */
	uint8_t reads_in;	     /* how many reads the requester wants to have in flight */
	struct roce_mad request;     /* an active side's, so that it can be sent with a lower MTU */
	uint8_t sent[ROCE_MAD_SIZE]; /* the last message, to repeat */
	bool sent_is_final;	     /* that one answers a repeated request for good */
	struct roce_qp_outcome outcome; /* of a QP that has stopped, for the DREQ */
	struct dapl_timer timer;
	uint64_t wait_ns, silent_ns;
	unsigned int copies; /* of the last message, that may still be on their way */
	bool awaits_copies;  /* the timer runs until those have all been answered or lost */
	struct roce_id *next_by_local, *next_by_remote;
	struct dapl_list finished_link;
};

struct roce_listener {
	struct dapl_list link; /* in host->listeners */
	struct soft_acceptor *acceptor;
	uint16_t port;
	int fd; /* a TCP socket that reserves the port's number */
};

static inline bool roce_id_is_disconnecting(const struct roce_id *id)
{
	return id->state == ROCE_ID_LEAVING || id->state == ROCE_ID_DISCONNECTING;
}

static inline bool roce_id_repeats_reply(const struct roce_id *id)
{
	return id->state == ROCE_ID_REPLYING || id->state == ROCE_ID_LEAVING;
}

/* id.c: finding IDs, repeating their messages, and their end */

/* A passive side is made from the request. NULL if memory runs out. */
struct roce_id *roce_id_create(struct roce_host *host, const union dapl_address *peer,
			       const struct roce_mad *request);
/* The ID that a message from this address is for, or NULL. */
struct roce_id *roce_id_find(struct roce_host *host, const union dapl_address *peer,
			     const struct roce_mad *mad);
struct roce_id *roce_id_find_local(struct roce_host *host, const union dapl_address *peer,
				   uint32_t local_id);
/* Enters a state with this message, which is filled in with the IDs. */
void roce_id_send(struct roce_id *id, enum roce_id_state state, struct roce_mad *mad);
/* Starts to request, with MTU probes in place of the REQ. roce_cm_request follows in any case. */
void roce_id_probe_mtu(struct roce_id *id);
/* A copy of the request has found no listener. True if no other copy can still find one. */
bool roce_id_take_refusal(struct roce_id *id);
void roce_id_repeat(const struct roce_id *id);
/* Enters a state without a message. The ID may be freed if it is finished and has no conn. */
void roce_id_enter(struct roce_id *id, enum roce_id_state state);
/*
 * After roce_cm_disconnect. Frees its QP and path, and the ID itself as soon as the peer needs no
 * more of it.
 */
void roce_id_orphan(struct roce_id *id);
void roce_id_destroy_all(struct roce_host *host);

/* cm.c: what this side does */

/* These return 0 or an errno value. After a failed connect, the ID is still to be released. */
int roce_cm_connect(struct roce_id *id, struct dapl_conn *dat);
int roce_cm_accept(struct roce_id *id, struct dapl_ep *ep, const void *private_data, size_t size);
/* Sends the REQ that has waited for the probes, with no larger MTU than this. */
void roce_cm_request(struct roce_id *id, uint32_t mtu);
void roce_cm_reject(struct roce_id *id, const void *private_data, size_t size);
/* Both locks. Stops the QP and tells the peer, at any stage. Harmless if that was done. */
void roce_cm_disconnect(struct roce_id *id);
/* Any lock. Repeats the RTU, which draws a REJ from a host where the connection is gone. */
void roce_cm_probe(const struct roce_id *id);
/* Takes the peer's terms from its REQ or REP, and its private data from a datagram path's. */
bool roce_cm_read_terms(struct roce_id *id, struct roce_mad *mad);
/* Data. Opens the QP, if there is one, and reports the connection. */
void roce_cm_establish(struct roce_id *id, const void *private_data, size_t size);
/* Returns 0 or an errno value. */
int roce_cm_find_path(struct roce_id *id);
void roce_cm_send_disconnect_request(struct roce_id *id);
bool roce_cm_read_outcome(const struct roce_mad *dreq, struct roce_qp_outcome *outcome);
/* A datagram path's private data has a header. False if it is not there. */
bool roce_cm_unwrap(struct roce_mad *mad, uint32_t *qpn);

/* cm_input.c: what the peer's messages do */

void roce_cm_receive(struct roce_host *host, const union dapl_address *peer, struct roce_mad *mad);
/* The message that the ID repeats cannot be delivered, or has had no answer in time. */
void roce_cm_undeliverable(struct roce_id *id, int error);
/* Enters ESTABLISHED if the data path has had the peer's first packet, which counts as its RTU. */
void roce_cm_catch_up(struct roce_id *id);

/* link.c */

void roce_link_attach(struct roce_id *id, struct soft_conn *conn);

#endif
