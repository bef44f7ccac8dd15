/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs transport's connections, over rdma_cm. */
#ifndef DAPL_OPENIB_CMA_LINK_H
#define DAPL_OPENIB_CMA_LINK_H

#include "dapl/openib_cma/verbs.h"

/* What InfiniBand's connection request leaves after rdma_cm's own header. */
#define VERBS_IB_PRIVATE_DATA 56
/* rdma_cm counts it in a byte, and siw adds MPA's read depths and we a reject's header to that. */
#define VERBS_IWARP_PRIVATE_DATA 240

enum verbs_link_state {
	VERBS_RESOLVING_ADDRESS,
	VERBS_RESOLVING_ROUTE,
	VERBS_CONNECTING,
	VERBS_ANSWERED,
	VERBS_PAUSED,	 /* refused, and about to try again */
	VERBS_REQUESTED, /* the consumer has not answered */
	VERBS_ACCEPTING,
	VERBS_CONNECTED,
	VERBS_DISCONNECTING, /* we have asked */
	VERBS_PEER_LEAVING, /* the peer has asked, and acknowledgements may still be on their way */
	VERBS_ENDED,
};

#define VERBS_DATAGRAM_MAGIC 0x5544

/* The private data of a datagram path's request, reply and reject. Big endian. */
struct verbs_datagram_message {
	uint16_t magic, size;
	uint32_t qp_num;
	char private_data[VERBS_IB_PRIVATE_DATA + DAPL_REJECT_HEADER_SIZE];
};
static_assert(sizeof(struct verbs_datagram_message) == 68, "the wire has no padding");

/* A connection's impl. Control lock, apart from the timer. */
struct verbs_link {
	struct verbs_cm_handler handler;
	struct verbs_ia *via;
	struct dapl_conn *conn;
	struct rdma_cm_id *id;
	enum verbs_link_state state;
	uint32_t retries; /* of the present stage */
	uint64_t give_up_ns;
	struct dapl_timer timer;
	uint8_t reads_in, reads_out;

	/* A datagram path. The accepting side finds its way back with an identifier of its own. */
	struct rdma_cm_id *request_id;
	struct verbs_datagram_message reply;
	struct ibv_ah *ah;
	uint32_t peer_qp_num;
	bool closed; /* data lock: takes no more datagrams */
};

/* A count of 7 retries after "receiver not ready" means no limit. */
static inline struct rdma_conn_param verbs_conn_param(const struct verbs_qp *qp,
						      const void *private_data, size_t size)
{
	return (struct rdma_conn_param){ .private_data = size ? private_data : NULL,
					 .private_data_len = (uint8_t)size,
					 .flow_control = 1,
					 .retry_count = 7,
					 .rnr_retry_count = 7,
					 .srq = qp->srq != NULL,
					 .qp_num = qp->number };
}

/* All of these need the control lock alone. */

/* link.c */
struct verbs_link *verbs_link_create(struct verbs_ia *via, enum verbs_link_state state);
void verbs_link_free(struct verbs_link *link);
void verbs_link_start_timer(struct verbs_link *link, uint64_t delay_ns);
void verbs_link_establish(struct verbs_link *link, const void *private_data, size_t size);
/* Tells the peer, and stops the device's use of the connection's work. */
void verbs_link_stop(struct verbs_link *link);
void verbs_link_end(struct verbs_link *link, DAT_EVENT_NUMBER why);
/* Logs the peer, the stage and the cause, and ends the connection. */
void verbs_link_fail(struct verbs_link *link, DAT_EVENT_NUMBER why, const char *stage, int error);
void verbs_end_links(struct dapl_ep *ep, DAT_EVENT_NUMBER why);
void verbs_shutdown(struct dapl_conn *conn);
void verbs_abort(struct dapl_conn *conn);
void verbs_conn_destroy(struct dapl_conn *conn);

/* connect.c */
DAT_RETURN verbs_connect(struct dapl_conn *conn);
/* Gives the link a bound identifier, and its endpoint a QP. 0 or an errno value. */
int verbs_link_prepare(struct verbs_link *link, struct dapl_conn *conn);
void verbs_resolve_address(struct verbs_link *link);
void verbs_connect_again(struct verbs_link *link);
/* An event for a link that is resolving or connecting. */
void verbs_connect_event(struct verbs_link *link, const struct rdma_cm_event *event);

/* listen.c */
DAT_RETURN verbs_listen(struct dapl_sp *sp);
void verbs_unlisten(struct dapl_sp *sp);
DAT_RETURN verbs_accept(struct dapl_conn *conn, const void *private_data, size_t size);
void verbs_reject(struct dapl_conn *conn, const void *private_data, size_t size);

/* datagram.c */
void verbs_datagram_pack(struct verbs_datagram_message *message, uint32_t qp_num,
			 const void *private_data, size_t size);
/* The sender's QP and private data. False if the event holds no such message. */
bool verbs_datagram_unpack(const struct rdma_cm_event *event, uint32_t *qp_num,
			   const void **private_data, size_t *size);
/* The route is known. 0 or an errno value. */
int verbs_datagram_make_ah(struct verbs_link *link);
DAT_RETURN verbs_datagram_accept(struct verbs_link *link, const void *private_data, size_t size);
void verbs_datagram_reply(struct verbs_link *link);
void verbs_datagram_stop(struct verbs_link *link);

#endif
