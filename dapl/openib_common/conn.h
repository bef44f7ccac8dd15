/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connections of the verbs providers, and the table through which they reach a connection manager.
 *
 * A connection manager finds the peer and exchanges QP numbers and private data with it. The rest
 * of a connection's life is the same for every manager, and is in conn.c.
 */
#ifndef DAPL_OPENIB_COMMON_CONN_H
#define DAPL_OPENIB_COMMON_CONN_H

#include "dapl/openib_common/verbs.h"
#include "dapl/util/retry.h"

enum verbs_conn_state {
	VERBS_RESOLVING,  /* finding the way to the peer */
	VERBS_CONNECTING, /* the request has been sent */
	VERBS_ANSWERED,
	VERBS_PAUSED,	 /* refused, and about to try again */
	VERBS_REQUESTED, /* the consumer has not answered */
	VERBS_ACCEPTING,
	VERBS_CONNECTED,
	VERBS_DISCONNECTING,	  /* we have asked */
	VERBS_PEER_DISCONNECTING, /* the peer has asked, and acknowledgements may still be on their
				     way */
	VERBS_ENDED,
};

/*
 * A connection's impl, and the first member of the connection manager's own struct. Control lock,
 * apart from the timer.
 */
struct verbs_conn {
	struct verbs_ia *via;
	struct dapl_conn *dat;
	enum verbs_conn_state state;
	uint64_t give_up_ns;
	struct dapl_retry retry;
	struct dapl_timer timer;

	/* A datagram path. */
	struct ibv_ah *ah;
	uint32_t peer_qp_num;
	bool closed; /* data lock: takes no more datagrams */
};

/* Every operation is called with the control lock alone, and only optional ones may be NULL. */
struct verbs_cm {
	const char *name;
	size_t conn_size;
	uint32_t datagram_qkey;

	/*
	 * Finds what ia_params names among the host's devices. Sets *device, via->port, the IA's
	 * address and perhaps via->cm; or writes the cause. Once via->cm is set, close follows.
	 */
	DAT_RETURN(*locate)
	(struct verbs_ia *via, struct ibv_device **devices, const char *name, unsigned int port,
	 struct ibv_device **device, char cause[DAPL_CAUSE_SIZE]);
	/*
	 * The device is open and described. Sets the limits of private data, or writes the cause.
	 */
	DAT_RETURN (*open)(struct verbs_ia *via, char cause[DAPL_CAUSE_SIZE]);
	void (*close)(struct verbs_ia *via);

	/* What takes a new reliable QP to the INIT state. 0 or an errno value. */
	int (*initial_qp_attr)(struct verbs_ia *via, struct ibv_qp_attr *attr, int *mask);
	/* Optional. Destroys any QP of its own that uses this protection domain or SRQ. */
	void (*stop_using)(struct verbs_ia *via, const void *resource);

	/* As in dapl/common/transport.h. */
	uint16_t (*port_of)(DAT_CONN_QUAL qual);
	DAT_RETURN (*listen)(struct dapl_sp *sp);
	void (*unlisten)(struct dapl_sp *sp); /* optional */

	/*
	 * Starts one attempt to connect; the endpoint has its QP. Returns 0, perhaps after ending
	 * the connection; or an errno value, after which release follows.
	 */
	int (*connect)(struct verbs_conn *conn);
	/* Answers a request; the endpoint has its QP. A failure ends the connection. */
	void (*accept)(struct verbs_conn *conn, const void *private_data, size_t size);
	/*
	 * The data begins with a reject's header, or is empty if the refusal is not the consumer's.
	 */
	void (*reject)(struct verbs_conn *conn, const void *private_data, size_t size);
	/* Optional. A message has arrived on a connection that is still accepting. */
	void (*first_message)(struct verbs_conn *conn);
	/* Asks the peer to disconnect, or answers its request. False if no reply is to come. */
	bool (*disconnect)(struct verbs_conn *conn);
	/* Optional. Gives up a reliable connection's unanswered request. It may take the endpoint's
	 * QP away.
	 */
	void (*cancel)(struct verbs_conn *conn);
	/* Frees what the connection holds for one attempt. Harmless if it holds nothing. */
	void (*release)(struct verbs_conn *conn);
};

/* Each verbs provider library defines this once. */
extern DAPL_HIDDEN const struct verbs_cm verbs_cm;

/* conn.c. All of these need the control lock alone. */

/* Zeroed, with room for verbs_cm.conn_size; or NULL. */
struct verbs_conn *verbs_conn_create(struct verbs_ia *via, enum verbs_conn_state state);
void verbs_conn_free(struct verbs_conn *conn);
/* Tries again for a while, since servers publish their address before they listen. */
void verbs_conn_found_no_listener(struct verbs_conn *conn, const char *stage, int error);
/* Tries again, or ends the connection with the event that fits the error. */
void verbs_conn_connect_failed(struct verbs_conn *conn, const char *stage, int error);
void verbs_conn_rejected(struct verbs_conn *conn, const void *private_data, size_t size);
/* Call before the reply is sent: from then on a message may overtake the rest of the handshake. */
void verbs_conn_accepting(struct verbs_conn *conn);
/* local is the address that an active connection has connected from, and NULL for a passive one. */
void verbs_conn_establish(struct verbs_conn *conn, const struct sockaddr *local,
			  const void *private_data, size_t size);
/* The peer has asked to disconnect, has answered our request to, or has gone. */
void verbs_conn_disconnected(struct verbs_conn *conn);
void verbs_conn_end(struct verbs_conn *conn, DAT_EVENT_NUMBER why);
/* Logs the peer, the stage and the cause, and ends the connection. */
void verbs_conn_fail(struct verbs_conn *conn, DAT_EVENT_NUMBER why, const char *stage, int error);
void verbs_end_conns(struct dapl_ep *ep, DAT_EVENT_NUMBER why);

/* The transport's operations. */
DAT_RETURN verbs_connect(struct dapl_conn *dat);
DAT_RETURN verbs_accept(struct dapl_conn *dat, const void *private_data, size_t size);
void verbs_reject(struct dapl_conn *dat, const void *private_data, size_t size);
void verbs_shutdown(struct dapl_conn *dat);
void verbs_abort(struct dapl_conn *dat);
void verbs_conn_destroy(struct dapl_conn *dat);

/* datagram.c. Control. */
/* Gives a datagram path its address handle, unless it has one. 0 or an errno value. */
int verbs_datagram_make_ah(struct verbs_conn *conn, struct ibv_ah_attr *attr);
void verbs_datagram_stop(struct verbs_conn *conn);

#endif
