/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The UD CM: a connection manager that exchanges QP addresses in datagrams. An IA has one UD QP for
 * them, the channel, so it needs no IP address, no path query and no descriptor for a connection.
 *
 * An IA's address is that of its channel. Datagrams may be lost, repeated or reordered, so whoever
 * awaits an answer retransmits, and a repeated message gets the same answer again.
 *
 * Everything here needs the control lock. Functions that return int give 0 or an errno value.
 */
#ifndef DAPL_OPENIB_UCM_UCM_H
#define DAPL_OPENIB_UCM_UCM_H

#include "dapl/openib_common/path.h"

/* A port is the low 24 bits of a qualifier. The reference looks at only 16 of them. */
#define UCM_PORT_MASK 0xffffffU
#define UCM_NARROW_PORT_MASK 0xffffU

/* The settings, with their defaults resolved for the size of the job. */
struct ucm_limits {
	uint64_t reply_ns, ready_ns, disconnect_ns; /* the first waits for each answer */
	uint32_t receives, sends, max_sessions;
};

/* via->cm */
struct ucm_ia {
	struct verbs_ia *via;
	struct ucm_limits limits;
	struct ucm_channel *channel;
	uint32_t last_id, last_port;
	struct dapl_timer keepalive; /* runs while there are reliable connections */

	/* Each session is in one of these lists. Those in time-wait are oldest first. */
	struct dapl_list open_sessions, time_wait_sessions;
	uint32_t session_count;
	/* Trees of tsearch(3). Only passive sessions are found by their request. */
	void *sessions_by_id, *sessions_by_request;
};

enum ucm_state {
	UCM_REQUEST_SENT,
	UCM_REQUEST_RECEIVED, /* the consumer has not answered */
	UCM_REPLY_SENT,
	UCM_ESTABLISHED,
	UCM_DISCONNECT_SENT,
	UCM_DISCONNECT_RECEIVED, /* we reply once the outstanding work has completed */
	UCM_TIME_WAIT,		 /* ended, and kept to recognise repeated messages */
};

/* The protocol's state for one attempt to connect. It outlives its connection. */
struct ucm_session {
	struct ucm_ia *ucm;
	struct ucm_conn *conn; /* NULL once that has ended */
	struct dapl_list link;
	enum ucm_state state;
	bool active;
	bool confirmed;		     /* the active side has taken the reply */
	uint32_t id;		     /* also the source port of an active session */
	struct dapl_qp_address peer; /* its channel */
	struct ucm_route *route;
	struct cm_message sent;	   /* the latest message, whose header the next one keeps */
	struct cm_message request; /* of a passive session */
	uint64_t answered_ns;	   /* when that request was confirmed or the session ended, or 0 */
	uint32_t retransmissions;
	struct dapl_timer timer; /* for the next retransmission, or the end of time-wait */
};

struct ucm_conn {
	struct verbs_conn base;
	struct ucm_session *session; /* NULL between attempts, and after the end */
};

static inline struct ucm_ia *ucm_ia_of(const struct verbs_ia *via)
{
	return via->cm;
}

static inline struct ucm_conn *ucm_conn_of(struct verbs_conn *conn)
{
	return container_of(conn, struct ucm_conn, base);
}

/* 0 is no port, so a qualifier whose low bits are all 0 gets the highest. */
static inline uint32_t ucm_port_of(DAT_CONN_QUAL qual)
{
	return qual & UCM_PORT_MASK ? (uint32_t)(qual & UCM_PORT_MASK) : UCM_PORT_MASK;
}

static inline uint32_t ucm_source_port(const struct cm_message *message)
{
	return (uint32_t)message->source_port_high << 16 | be16toh(message->source_port);
}

static inline uint32_t ucm_target_port(const struct cm_message *message)
{
	return (uint32_t)message->target_port_high << 16 | be16toh(message->target_port);
}

/* The address of the IA that sent a message. */
static inline struct dapl_qp_address ucm_sender(const struct cm_message *message)
{
	return (struct dapl_qp_address){ .family = AF_INET6,
					 .lid = message->source.lid,
					 .qp_num = message->source_qp_num,
					 .gid = message->source.gid,
					 .qp_type = IBV_QPT_UD };
}

/* channel.c */
/* Sets ucm->channel even if it fails, and the QP number in the IA's address. */
int ucm_channel_open(struct ucm_ia *ucm);
/* Accepts NULL. No session is left. */
void ucm_channel_close(struct ucm_channel *channel);
/* Does the control thread's work for the channel, waiting for some until the deadline. */
void ucm_channel_serve(struct ucm_channel *channel, uint64_t deadline_ns);
bool ucm_channel_is_sending(const struct ucm_channel *channel);
/* A reference to the address handle for a peer's port; or NULL, with errno set. */
struct ucm_route *ucm_route_get(struct ucm_channel *channel, const struct dapl_qp_address *peer);
void ucm_route_put(struct ucm_channel *channel, struct ucm_route *route);
/* A message that cannot be sent counts as lost on the way. */
void ucm_channel_send(struct ucm_channel *channel, struct ucm_route *route,
		      const struct cm_message *message);

/* session.c */
/* Both return NULL and set errno on failure. Nothing is sent yet. */
struct ucm_session *ucm_session_create_active(struct ucm_ia *ucm,
					      const struct dapl_qp_address *peer, uint32_t port);
struct ucm_session *ucm_session_create_passive(struct ucm_ia *ucm,
					       const struct cm_message *request);
void ucm_session_free(struct ucm_session *session);
/* The session that a message is for, or NULL. */
struct ucm_session *ucm_session_find(struct ucm_ia *ucm, const struct cm_message *message);
/* Lets a new session take the place of this one for requests that look the same. */
void ucm_session_forget_request(struct ucm_session *session);
/* Separates the session from its connection, if it has one. */
void ucm_session_detach(struct ucm_session *session);
/* Starts the timer that the state needs, and stops any other. Time-wait detaches the session. */
void ucm_session_enter(struct ucm_session *session, enum ucm_state state);
/* Sends a message, and keeps it for retransmission. */
void ucm_session_send(struct ucm_session *session, enum cm_op op, const void *private_data,
		      size_t size);
void ucm_session_send_again(struct ucm_session *session);
/* Sends a message without private data, and does not keep it. */
void ucm_session_send_once(struct ucm_session *session, enum cm_op op);
/* Answers a message that is for no session. */
void ucm_answer_stray(struct ucm_ia *ucm, const struct cm_message *message, enum cm_op op);
/* Repeats the disconnect requests that have had no reply, and returns how many there are. */
uint32_t ucm_repeat_disconnects(struct ucm_ia *ucm);

/* conn.c: the operations of verbs_cm on a connection. */
int ucm_connect(struct verbs_conn *base);
void ucm_accept(struct verbs_conn *base, const void *private_data, size_t size);
void ucm_reject(struct verbs_conn *base, const void *private_data, size_t size);
void ucm_first_message(struct verbs_conn *base);
bool ucm_disconnect(struct verbs_conn *base);
void ucm_release(struct verbs_conn *base);
/* The passive side's session is established. */
void ucm_confirm(struct ucm_session *session);
/* Our disconnect request has been answered, or its retransmissions have run out. */
void ucm_finish_disconnect(struct ucm_session *session);
/* The retransmissions of a request or a reply have run out. */
void ucm_fail_handshake(struct ucm_session *session);
/* Tells the peer that the session is over, as its state requires. It may be freed. */
void ucm_end_session(struct ucm_session *session);

/* input.c */
void ucm_receive(struct ucm_ia *ucm, const struct cm_message *message);

/* keepalive.c */
/* Starts the timer, unless it runs. */
void ucm_keepalive_start(struct ucm_ia *ucm);
void ucm_keepalive_expired(struct dapl_timer *timer);

/* listen.c */
DAT_RETURN ucm_listen(struct dapl_sp *sp);
/* The service point that a request is for, or NULL. */
struct dapl_sp *ucm_find_listener(const struct ucm_ia *ucm, const struct cm_message *request);

/* exit.c */
/* Gives peers a little time to take the last messages. The IA's threads need not be running. */
void ucm_linger(struct ucm_ia *ucm);
/* For dapl_ia_at_exit: disconnects the IA's peers. */
bool ucm_exit(struct dapl_ia *ia, uint64_t waited_ns);

#endif
