/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The socket CM: a connection manager that exchanges QP addresses over TCP, so it needs neither
 * IPoIB nor path queries. Everything here needs the control lock.
 *
 * The common layer's addresses have the qualifier as their port. Only the sockets add the offset.
 */
#ifndef DAPL_OPENIB_SCM_SCM_H
#define DAPL_OPENIB_SCM_SCM_H

#include "dapl/openib_common/path.h"
#include "dapl/openib_scm/wire.h"
#include "dapl/util/listener.h"
#include "dapl/util/socket.h"

/* via->cm */
struct scm_ia {
	union dapl_address reference_address; /* where listeners also accept; zero for nowhere */
};

struct scm_conn {
	struct verbs_conn base;
	struct dapl_watch socket;
	struct cm_message input; /* a request stays here until it is answered */
	size_t input_size;

	struct dapl_handshake handshake; /* of an accepted socket, until its request is whole */
};

static inline struct scm_ia *scm_ia_of(const struct verbs_ia *via)
{
	return via->cm;
}

static inline struct scm_conn *scm_conn_of(struct verbs_conn *conn)
{
	return container_of(conn, struct scm_conn, base);
}

/* locate.c. The operation of that name. */
DAT_RETURN scm_locate(struct verbs_ia *via, struct ibv_device **devices, const char *name,
		      unsigned int port, struct ibv_device **device, char cause[DAPL_CAUSE_SIZE]);

/* socket.c. Those that return int give 0 or an errno value. */
uint16_t scm_tcp_port(DAT_CONN_QUAL qual);
/* Where the listener for an address of the common layer's has its socket. */
union dapl_address scm_socket_address(const union dapl_address *address);
int scm_open_socket(const union dapl_address *address, int *fd);
/* Calls ready, in place of any earlier function, when the connection's socket has these events. */
int scm_watch(struct scm_conn *conn, void (*ready)(struct dapl_watch *, uint32_t), uint32_t events);
/* Adds the socket's address to a message that is otherwise filled in. */
int scm_send_message(struct scm_conn *conn, struct cm_message *message);
/* Sends a request or a reply, which describes the connection's QP. */
int scm_send_qp(struct scm_conn *conn, enum cm_op op, enum ibv_mtu mtu, const void *private_data,
		size_t size);
int scm_send_preamble(struct scm_conn *conn, uint16_t version, uint16_t op);
/*
 * Both read into conn->input, and give EAGAIN until all is there, or EPIPE if the peer has closed
 * the socket. A message of another protocol gives EPROTO, and one too old EPROTONOSUPPORT.
 */
int scm_receive_message(struct scm_conn *conn);
int scm_receive_preamble(struct scm_conn *conn);

/* conn.c */
/* The request and the reply have passed, and the QP is ready. */
void scm_await_end(struct scm_conn *conn);
void scm_accept(struct verbs_conn *base, const void *private_data, size_t size);
void scm_reject(struct verbs_conn *base, const void *private_data, size_t size);
bool scm_disconnect(struct verbs_conn *base);
void scm_release(struct verbs_conn *base);

/* connect.c */
int scm_connect(struct verbs_conn *base);

/* listen.c */
DAT_RETURN scm_listen(struct dapl_sp *sp);
void scm_unlisten(struct dapl_sp *sp);

#endif
