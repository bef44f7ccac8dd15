/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * rdma_cm as the connection manager of the verbs data path. Everything here needs the control lock.
 */
#ifndef DAPL_OPENIB_CMA_CMA_H
#define DAPL_OPENIB_CMA_CMA_H

#include <rdma/rdma_cma.h>

#include "dapl/openib_common/conn.h"

/* What InfiniBand's connection request leaves after rdma_cm's own header. */
#define CMA_IB_PRIVATE_DATA 56

/* The context of every rdma_cm identifier. The event is a copy, already acknowledged. */
struct cma_handler {
	void (*handle)(struct cma_handler *handler, const struct rdma_cm_event *event);
};

/* via->cm */
struct cma_ia {
	struct verbs_ia *via;
	struct rdma_event_channel *channel;
	struct dapl_watch watch;
	struct rdma_cm_id *address_id; /* bound to the IA's address, for its fail-over events */
	struct cma_handler address_handler;
	struct dapl_list abandoned; /* see abandon.c */
};

/* The private data of a datagram path's request, reply and reject. Big endian. */
struct cma_datagram_message {
	uint16_t magic, size;
	uint32_t qp_num;
	char private_data[CMA_IB_PRIVATE_DATA + DAPL_REJECT_HEADER_SIZE];
};
static_assert(sizeof(struct cma_datagram_message) == 68, "the wire has no padding");

struct cma_conn {
	struct verbs_conn base;
	struct cma_handler handler;
	struct rdma_cm_id *id;
	uint32_t retries; /* of the present stage */
	uint64_t request_ns;
	uint8_t reads_in, reads_out;

	/* A datagram path. The accepting side resolves the route back with a second identifier. */
	struct rdma_cm_id *request_id;
	struct cma_datagram_message reply;
};

static inline struct cma_ia *cma_ia_of(const struct verbs_ia *via)
{
	return via->cm;
}

static inline struct cma_conn *cma_conn_of(struct verbs_conn *conn)
{
	return container_of(conn, struct cma_conn, base);
}

/*
 * The retry counts apply to the peer's QP. An RNR count of 7 means for ever.
 */
static inline struct rdma_conn_param cma_conn_param(const struct verbs_qp *qp,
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

/* locate.c */
/* Sets the IA's address, address_id and the port; or writes the cause. */
DAT_RETURN cma_find_port(struct cma_ia *cma, struct ibv_device **devices, const char *name,
			 unsigned int port, char cause[DAPL_CAUSE_SIZE]);
void cma_address_event(struct cma_handler *handler, const struct rdma_cm_event *event);
/* Whether the identifier is bound to the device that the IA has open. */
bool cma_is_on_our_device(const struct verbs_ia *via, const struct rdma_cm_id *id);

/* conn.c */
void cma_conn_event(struct cma_handler *handler, const struct rdma_cm_event *event);
/* Takes a reliable QP to RTS. Negative depths leave those of rdma_cm. 0 or an errno value. */
int cma_start_qp(struct cma_conn *conn, int reads_in, int reads_out);
void cma_first_message(struct verbs_conn *base);
bool cma_disconnect(struct verbs_conn *base);
void cma_release(struct verbs_conn *base);

/* connect.c */
/* Gives the connection a new identifier, and starts to find the peer. 0 or an errno value. */
int cma_connect(struct verbs_conn *base);
/* An event for a connection that is resolving or connecting. */
void cma_connect_event(struct cma_conn *conn, const struct rdma_cm_event *event);

/* listen.c */
DAT_RETURN cma_listen(struct dapl_sp *sp);
void cma_unlisten(struct dapl_sp *sp);
void cma_accept(struct verbs_conn *base, const void *private_data, size_t size);
void cma_reject(struct verbs_conn *base, const void *private_data, size_t size);

/* datagram.c */
void cma_datagram_pack(struct cma_datagram_message *message, uint32_t qp_num,
		       const void *private_data, size_t size);
/* The sender's QP and private data. False if the event holds no such message. */
bool cma_datagram_unpack(const struct rdma_cm_event *event, uint32_t *qp_num,
			 const void **private_data, size_t *size);
/* Makes the address handle of a path whose route is resolved. 0 or an errno value. */
int cma_datagram_make_ah(struct cma_conn *conn);
void cma_datagram_accept(struct cma_conn *conn, const void *private_data, size_t size);
void cma_datagram_reply(struct cma_conn *conn);

/* abandon.c */
void cma_cancel(struct verbs_conn *base);
/* Waits for the abandoned connects that use this protection domain or SRQ. */
void cma_finish_abandoned(struct verbs_ia *via, const void *resource);

#endif
