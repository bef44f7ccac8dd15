/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding a link to a peer, and listening on all links at once. All need the control lock alone. */
#ifndef DAPL_SOFT_CORE_CONNECT_H
#define DAPL_SOFT_CORE_CONNECT_H

#include "dapl/soft/core/engine.h"

/* When a listener has no room, a connection that has been silent this long gives way to another. */
#define SOFT_EVICTION_AGE_NS DAPL_NS_PER_S

/* dial.c */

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

/* listen.c */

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

#endif
