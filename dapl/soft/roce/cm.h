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

#include "dapl/soft/roce/qp.h"

/*
 * A GUID with these top three bytes, which mark it as locally administered, is this library's. Then
 * come three random bytes, and the TCP port of liveness.c.
 */
#define ROCE_OUR_GUID UINT64_C(0x02da710000000000)

static inline bool roce_guid_is_ours(uint64_t guid)
{
	return guid >> 40 == ROCE_OUR_GUID >> 40;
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
	struct roce_mad terms;	 /* the peer's request or reply, whose private data has gone */
	struct roce_path *path;
	struct roce_qp *qp;	/* NULL for a datagram path */
	struct soft_conn *conn; /* NULL once the core has let go */

	enum roce_id_state state;
	bool is_probing; /* the REQ waits for the answer to an MTU probe */
	struct roce_mad
		request; /* this side's REQ or DREQ, which may go later or with a lower MTU */
	uint8_t sent[ROCE_MAD_SIZE]; /* the last message, to repeat */
	bool sent_is_final;	     /* that one answers a repeated request for good */
	struct dapl_timer timer;
	uint64_t wait_ns, silent_ns;
	unsigned int copies; /* of the last message, that may still be on their way */
	bool awaits_copies;  /* the timer runs until those have all been answered or lost */
	LIST_ENTRY(roce_id) by_local, by_remote;
	struct dapl_list finished_link;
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

/* Becomes the connection's wire. A passive side is made from the request. NULL if memory runs out.
 */
struct roce_id *roce_id_create(struct soft_conn *conn, const union dapl_address *peer,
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
/* The link's release operation. The ID lasts until the peer needs no more of it. */
void roce_id_release(struct soft_conn *conn);
void roce_id_destroy_all(struct roce_host *host);

/* cm.c: what this side does */

/* The link's operations. A disconnect stops the QP and tells the peer, at any stage and only once.
 */
int roce_cm_dial(struct soft_conn *conn);
void roce_cm_accept(struct soft_conn *conn, const void *private_data, size_t size);
void roce_cm_reject(struct soft_conn *conn, const void *private_data, size_t size);
void roce_cm_disconnect(struct soft_conn *conn);

/* Sends the REQ that has waited for the probes, with no larger MTU than this. */
void roce_cm_request(struct roce_id *id, uint32_t mtu);
/* Returns 0 or an errno value. */
int roce_cm_find_path(struct roce_id *id);

/* cm_input.c: what the peer's messages do */

void roce_cm_receive(struct roce_host *host, const union dapl_address *peer, struct roce_mad *mad);
/* The message that the ID repeats cannot be delivered, or has had no answer in time. */
void roce_cm_undeliverable(struct roce_id *id, int error);
/* Enters ESTABLISHED if the QP has had the peer's first packet, which counts as its RTU. */
void roce_cm_note_first_packet(struct roce_id *id);

#endif
