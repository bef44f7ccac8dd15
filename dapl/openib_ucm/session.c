/* SPDX-License-Identifier: BSD-2-Clause */
/* An IA's sessions: finding the one that a message is for, and sending until the peer answers. */
#include "dapl/openib_ucm/ucm.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A wait doubles at each retransmission, as in the reference, but only so often. */
#define MAX_DOUBLINGS 10

static int compare_numbers(uint64_t one, uint64_t other)
{
	return (one > other) - (one < other);
}

static int compare_ids(const void *a, const void *b)
{
	const struct ucm_session *one = a, *other = b;

	return compare_numbers(one->id, other->id);
}

/* Orders requests by their sender's channel, its session and its endpoint's QP. */
static int compare_requests(const void *a, const void *b)
{
	const struct cm_message *one = &((const struct ucm_session *)a)->request;
	const struct cm_message *other = &((const struct ucm_session *)b)->request;
	int order = compare_numbers(one->source_id, other->source_id);

	if (!order)
		order = compare_numbers(one->source_qp_num, other->source_qp_num);
	return order ? order : memcmp(&one->source, &other->source, sizeof(one->source));
}

/* An InfiniBand peer may be known by its LID alone. */
static bool is_from_peer(const struct ucm_session *session, const struct cm_message *message)
{
	if (message->source_qp_num != session->peer.qp_num)
		return false;
	if (session->ucm->via->ethernet)
		return IN6_ARE_ADDR_EQUAL(&message->source.gid, &session->peer.gid);
	return message->source.lid == session->peer.lid;
}

struct ucm_session *ucm_session_find(struct ucm_ia *ucm, const struct cm_message *message)
{
	struct ucm_session key = { .id = be32toh(message->target_id) }, **found;

	/* A request, or the withdrawal of one, comes from a peer that has not learnt our
	 * identifier. */
	if (cm_op_of(message) == CM_REQUEST || (!message->target_id && message->source_id)) {
		key.request = *message;
		found = tfind(&key, &ucm->sessions_by_request, compare_requests);
		return found ? *found : NULL;
	}
	/* When the reference has no listener, its reject names only our port. */
	if (!message->target_id)
		key.id = ucm_target_port(message);
	found = tfind(&key, &ucm->sessions_by_id, compare_ids);
	if (!found || !is_from_peer(*found, message))
		return NULL;
	/* Repeated requests can start two sessions at a peer. Only the first to reply is ours. */
	if ((*found)->sent.target_id && (*found)->sent.target_id != message->source_id)
		return NULL;
	return *found;
}

static uint64_t first_wait_ns(const struct ucm_session *session)
{
	const struct ucm_ia *ucm = session->ucm;

	switch (session->state) {
	case UCM_REQUEST_SENT:
		return ucm->limits.reply_ns;
	case UCM_REPLY_SENT:
		return ucm->limits.ready_ns;
	case UCM_DISCONNECT_SENT:
		return ucm->limits.disconnect_ns;
	case UCM_TIME_WAIT:
		return dapl_setting_ns(ucm->via->ia, DAPL_SET_UCM_WAIT_TIME);
	default:
		return UINT64_MAX;
	}
}

static void start_timer(struct ucm_session *session)
{
	struct dapl_reactor *reactor = &session->ucm->via->ia->reactor;
	uint64_t wait_ns = first_wait_ns(session);

	if (wait_ns == UINT64_MAX)
		dapl_timer_stop(reactor, &session->timer);
	else
		dapl_timer_start(reactor, &session->timer,
				 wait_ns << dapl_min(session->retransmissions, MAX_DOUBLINGS));
}

void ucm_session_detach(struct ucm_session *session)
{
	if (session->conn)
		session->conn->session = NULL;
	session->conn = NULL;
}

void ucm_session_enter(struct ucm_session *session, enum ucm_state state)
{
	session->state = state;
	session->retransmissions = 0;
	if (!session->answered_ns && (session->confirmed || state == UCM_TIME_WAIT))
		session->answered_ns = dapl_now_ns();
	if (state == UCM_ESTABLISHED)
		ucm_keepalive_start(session->ucm);
	if (state == UCM_TIME_WAIT) {
		ucm_session_detach(session);
		dapl_list_remove(&session->link);
		dapl_list_append(&session->ucm->time_wait_sessions, &session->link);
	}
	start_timer(session);
}

void ucm_session_send(struct ucm_session *session, enum cm_op op, const void *private_data,
		      size_t size)
{
	cm_message_fill(&session->sent, op, private_data, size);
	session->sent.retransmissions = 0;
	ucm_channel_send(session->ucm->channel, session->route, &session->sent);
}

/* The reference takes any request for a new one unless it is marked as a retransmission. */
void ucm_session_send_again(struct ucm_session *session)
{
	if (session->sent.retransmissions < UINT8_MAX)
		session->sent.retransmissions++;
	ucm_channel_send(session->ucm->channel, session->route, &session->sent);
}

void ucm_session_send_once(struct ucm_session *session, enum cm_op op)
{
	struct cm_message message = session->sent;

	cm_message_fill(&message, op, NULL, 0);
	ucm_channel_send(session->ucm->channel, session->route, &message);
}

static void retransmit(struct ucm_session *session)
{
	struct dapl_ia *ia = session->ucm->via->ia;
	bool disconnects = session->state == UCM_DISCONNECT_SENT;

	if (session->retransmissions >=
	    ia->settings[disconnects ? DAPL_SET_UCM_DREQ_RETRY : DAPL_SET_UCM_RETRY]) {
		(disconnects ? ucm_finish_disconnect : ucm_fail_handshake)(session);
		return;
	}
	if (disconnects)
		dapl_ia_count(ia, DCNT_IA_CM_ERR_DREQ_RETRY);
	else
		dapl_ia_count(ia, session->active ? DCNT_IA_CM_ERR_REQ_RETRY
						  : DCNT_IA_CM_ERR_REP_RETRY);
	session->retransmissions++;
	ucm_session_send_again(session);
	start_timer(session);
}

static void timer_expired(struct dapl_timer *timer)
{
	struct ucm_session *session = container_of(timer, struct ucm_session, timer);
	struct dapl_ia *ia = session->ucm->via->ia;

	dapl_ia_unlock(ia);
	if (session->state == UCM_TIME_WAIT)
		ucm_session_free(session);
	else
		retransmit(session);
	dapl_ia_lock(ia);
}

uint32_t ucm_repeat_disconnects(struct ucm_ia *ucm)
{
	uint32_t count = 0;

	dapl_list_for_each (link, &ucm->open_sessions) {
		struct ucm_session *session = container_of(link, struct ucm_session, link);

		if (session->state == UCM_DISCONNECT_SENT) {
			ucm_session_send_again(session);
			count++;
		}
	}
	return count;
}

/* The header of every message to this port of a peer's channel, from that port of ours. */
static struct cm_message header_for(const struct ucm_ia *ucm, const struct dapl_qp_address *peer,
				    uint32_t peer_port, uint32_t port)
{
	const struct dapl_qp_address *own = &ucm->via->ia->address.qp;

	return (struct cm_message){
		.source_port = htobe16((uint16_t)port),
		.source_port_high = (uint8_t)(port >> 16),
		.target_port = htobe16((uint16_t)peer_port),
		.target_port_high = (uint8_t)(peer_port >> 16),
		.source_qp_num = own->qp_num,
		.target_qp_num = peer->qp_num,
		.flags = CM_WIDE_PORTS,
		.source = { .family = AF_INET6, .lid = own->lid, .gid = own->gid },
		.target.qp = { .family = AF_INET6, .lid = peer->lid, .gid = peer->gid },
	};
}

/* The reference chooses the event that it reports by the type of QP that an answer names. */
static struct cm_message header_to_answer(const struct ucm_ia *ucm,
					  const struct cm_message *message)
{
	const struct dapl_qp_address peer = ucm_sender(message);
	struct cm_message header =
		header_for(ucm, &peer, ucm_source_port(message), ucm_target_port(message));

	header.source_id = message->target_id;
	header.target_id = message->source_id;
	header.source.qp_type = message->source.qp_type;
	header.target.qp = message->source;
	return header;
}

void ucm_answer_stray(struct ucm_ia *ucm, const struct cm_message *message, enum cm_op op)
{
	struct ucm_route *route = ucm_route_get(ucm->channel, &message->source);
	struct cm_message answer = header_to_answer(ucm, message);

	if (!route)
		return;
	cm_message_fill(&answer, op, NULL, 0);
	ucm_channel_send(ucm->channel, route, &answer);
	ucm_route_put(ucm->channel, route);
}

/* A full table gives up its oldest session in time-wait. */
static bool make_room(struct ucm_ia *ucm)
{
	if (ucm->session_count < ucm->limits.max_sessions)
		return true;
	if (!dapl_list_empty(&ucm->time_wait_sessions)) {
		ucm_session_free(
			container_of(ucm->time_wait_sessions.next, struct ucm_session, link));
		return true;
	}
	dapl_log(DAPL_LOG_ERROR, "the UD CM has its %u connections (DAPL_UCM_ARRAY_BITS)",
		 ucm->limits.max_sessions);
	return false;
}

/* Identifiers go round, so a late message does not meet a new session. Each is a valid port. */
static bool assign_id(struct ucm_ia *ucm, struct ucm_session *session)
{
	struct ucm_session **holder;

	do {
		do
			session->id = ++ucm->last_id & UCM_PORT_MASK;
		while (!(session->id & UCM_NARROW_PORT_MASK));
		holder = tsearch(session, &ucm->sessions_by_id, compare_ids);
	} while (holder && *holder != session);
	return holder;
}

static struct ucm_session *create(struct ucm_ia *ucm, const struct dapl_qp_address *peer)
{
	struct ucm_route *route = ucm_route_get(ucm->channel, peer);
	struct ucm_session *session;

	if (!route)
		return NULL;
	session = make_room(ucm) ? malloc(sizeof(*session)) : NULL;
	if (session) {
		*session = (struct ucm_session){
			.ucm = ucm, .peer = *peer, .route = route, .timer.expired = timer_expired
		};
		if (assign_id(ucm, session)) {
			dapl_list_append(&ucm->open_sessions, &session->link);
			ucm->session_count++;
			return session;
		}
	}
	free(session);
	ucm_route_put(ucm->channel, route);
	errno = ENOMEM;
	return NULL;
}

struct ucm_session *ucm_session_create_active(struct ucm_ia *ucm,
					      const struct dapl_qp_address *peer, uint32_t port)
{
	struct ucm_session *session = create(ucm, peer);

	if (!session)
		return NULL;
	session->active = true;
	session->sent = header_for(ucm, peer, port, session->id);
	session->sent.source_id = htobe32(session->id);
	return session;
}

struct ucm_session *ucm_session_create_passive(struct ucm_ia *ucm, const struct cm_message *request)
{
	const struct dapl_qp_address peer = ucm_sender(request);
	struct ucm_session *session = create(ucm, &peer);

	if (!session)
		return NULL;
	session->state = UCM_REQUEST_RECEIVED;
	session->request = *request;
	session->sent = header_to_answer(ucm, request);
	session->sent.source_id = htobe32(session->id);
	if (tsearch(session, &ucm->sessions_by_request, compare_requests))
		return session;
	ucm_session_free(session);
	errno = ENOMEM;
	return NULL;
}

void ucm_session_forget_request(struct ucm_session *session)
{
	void **tree = &session->ucm->sessions_by_request;
	struct ucm_session **found = tfind(session, tree, compare_requests);

	if (found && *found == session)
		tdelete(session, tree, compare_requests);
}

void ucm_session_free(struct ucm_session *session)
{
	struct ucm_ia *ucm = session->ucm;

	ucm_session_detach(session);
	dapl_timer_stop(&ucm->via->ia->reactor, &session->timer);
	ucm_session_forget_request(session);
	tdelete(session, &ucm->sessions_by_id, compare_ids);
	dapl_list_remove(&session->link);
	ucm->session_count--;
	ucm_route_put(ucm->channel, session->route);
	free(session);
}
