/* SPDX-License-Identifier: BSD-2-Clause */
/* What each message from a peer does to its session. Any may be a repeat, or be late. */
#include "dapl/openib_ucm/ucm.h"

#include <errno.h>

/* How long a copy of a request may still be on its way once its sender has had the answer. */
#define PACKET_LIFETIME_NS (2 * DAPL_NS_PER_S)

static void offer(struct ucm_ia *ucm, struct dapl_sp *sp, const struct cm_message *message)
{
	struct verbs_conn *base = verbs_conn_create(ucm->via, VERBS_REQUESTED);
	struct ucm_session *session = base ? ucm_session_create_passive(ucm, message) : NULL;
	const struct dapl_conn_request request = {
		.impl = base,
		.peer.qp = ucm_sender(message),
		.source_port = ucm_source_port(message),
		.datagram = cm_is_for_datagrams(message),
		.private_data = message->private_data,
		.private_data_size = cm_private_data_size(message),
	};

	if (session) {
		session->conn = ucm_conn_of(base);
		session->conn->session = session;
		base->dat = dapl_conn_requested(sp, &request);
	} else {
		/* The peer repeats its request, so a passing shortage only delays it. */
		dapl_log(DAPL_LOG_WARN, "dropped a request from %s: %s",
			 DAPL_ADDRESS_TEXT(&request.peer), dapl_errno_text(errno));
	}
	if (base && !base->dat)
		verbs_conn_free(base);
}

/* The reference reuses its identifiers after some two thousand connections, and at each start. */
static bool is_new_request(const struct ucm_session *session, const struct cm_message *message)
{
	if ((message->flags & CM_WIDE_PORTS) || !session->answered_ns ||
	    dapl_now_ns() - session->answered_ns < PACKET_LIFETIME_NS)
		return false;
	return session->confirmed || !message->retransmissions;
}

static void take_request(struct ucm_ia *ucm, struct ucm_session *session,
			 const struct cm_message *message)
{
	struct dapl_sp *sp;

	if (session && !is_new_request(session, message)) {
		dapl_ia_count(ucm->via->ia, DCNT_IA_CM_ERR_REQ_DUP);
		/* Our answer may have been lost. */
		if (!session->confirmed && session->state != UCM_REQUEST_RECEIVED)
			ucm_session_send_again(session);
		return;
	}
	if (session)
		ucm_session_forget_request(session);
	sp = ucm_find_listener(ucm, message);
	if (sp)
		offer(ucm, sp, message);
	else
		ucm_answer_stray(ucm, message, CM_SYSTEM_REJECT);
}

static void accepted(struct ucm_session *session, const struct cm_message *reply)
{
	struct verbs_conn *conn = &session->conn->base;
	int error = verbs_path_connect(conn, reply);

	session->sent.target_id = reply->source_id;
	session->sent.target.qp = reply->source;
	conn->state = VERBS_ANSWERED;
	if (error) {
		verbs_conn_fail(conn, DAT_CONNECTION_EVENT_NON_PEER_REJECTED,
				"addressing the peer's QP", error);
		return;
	}
	session->confirmed = true;
	ucm_session_enter(session, UCM_ESTABLISHED);
	ucm_session_send(session, CM_READY, NULL, 0);
	dapl_ia_lock(conn->via->ia);
	conn->dat->peer.qp = ucm_sender(reply);
	conn->dat->source_port = session->id;
	dapl_ia_unlock(conn->via->ia);
	verbs_conn_establish(conn, NULL, reply->private_data, cm_private_data_size(reply));
}

static void take_reply(struct ucm_session *session, const struct cm_message *message)
{
	if (session->state == UCM_REQUEST_SENT) {
		accepted(session, message);
	} else if (session->active) {
		/* Our RTU was lost, and until it has one the reference ignores a disconnect. */
		ucm_session_send_once(session, CM_READY);
		if (cm_op_of(&session->sent) == CM_DISCONNECT_REQUEST)
			ucm_session_send_again(session);
	}
}

/* A reject that names no session of the peer's means that nothing listens. */
static void connect_refused(struct ucm_session *session, const struct cm_message *message)
{
	struct verbs_conn *conn = &session->conn->base;

	ucm_session_free(session);
	conn->state = VERBS_ANSWERED;
	if (cm_op_of(message) == CM_SYSTEM_REJECT && !message->source_id)
		verbs_conn_found_no_listener(conn, "connecting", ECONNREFUSED);
	else
		verbs_report_reject(conn, message);
}

static void take_reject(struct ucm_session *session, const struct cm_message *message)
{
	if (session->state == UCM_REQUEST_SENT) {
		connect_refused(session, message);
	} else if (session->state == UCM_REQUEST_RECEIVED || session->state == UCM_REPLY_SENT) {
		struct verbs_conn *conn = &session->conn->base;

		/* The peer has withdrawn its request. */
		cm_message_fill(&session->sent, CM_SYSTEM_REJECT, NULL, 0);
		ucm_session_enter(session, UCM_TIME_WAIT);
		verbs_conn_end(conn, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
	}
}

static void take_disconnect_request(struct ucm_session *session, const struct cm_message *message)
{
	if (cm_is_for_datagrams(&session->sent))
		return;
	/* The request may overtake the RTU, or take the place of a lost one. */
	if (session->state == UCM_REPLY_SENT)
		ucm_confirm(session);
	switch (session->state) {
	case UCM_REQUEST_SENT:
		ucm_answer_stray(session->ucm, message, CM_DISCONNECT_REPLY);
		connect_refused(session, message);
		break;
	case UCM_ESTABLISHED:
		ucm_session_enter(session, UCM_DISCONNECT_RECEIVED);
		verbs_conn_disconnected(&session->conn->base);
		break;
	case UCM_DISCONNECT_SENT:
		ucm_session_send_once(session, CM_DISCONNECT_REPLY);
		ucm_finish_disconnect(session);
		break;
	case UCM_TIME_WAIT:
		ucm_session_send_once(session, CM_DISCONNECT_REPLY);
		break;
	default:
		break;
	}
}

static void take_stray(struct ucm_ia *ucm, const struct cm_message *message)
{
	if (cm_op_of(message) == CM_REPLY)
		ucm_answer_stray(ucm, message, CM_SYSTEM_REJECT);
	else if (cm_op_of(message) == CM_DISCONNECT_REQUEST)
		ucm_answer_stray(ucm, message, CM_DISCONNECT_REPLY);
}

void ucm_receive(struct ucm_ia *ucm, const struct cm_message *message)
{
	struct ucm_session *session = ucm_session_find(ucm, message);
	unsigned int op = cm_op_of(message);

	/* Only a system reject may come from no session, and a request has no target yet. */
	if ((!message->source_id && op != CM_SYSTEM_REJECT) ||
	    (op == CM_REQUEST && message->target_id))
		return;
	if (op == CM_REQUEST)
		take_request(ucm, session, message);
	else if (!session)
		take_stray(ucm, message);
	else if (op == CM_REPLY)
		take_reply(session, message);
	else if (op == CM_CONSUMER_REJECT || op == CM_SYSTEM_REJECT)
		take_reject(session, message);
	else if (op == CM_DISCONNECT_REQUEST)
		take_disconnect_request(session, message);
	else if (op == CM_READY && session->state == UCM_REPLY_SENT)
		ucm_confirm(session);
	else if (op == CM_DISCONNECT_REPLY && session->state == UCM_DISCONNECT_SENT)
		ucm_finish_disconnect(session);
}
