/* SPDX-License-Identifier: BSD-2-Clause */
/* What the consumer's calls and the end of a connection do to its session. */
#include "dapl/openib_ucm/ucm.h"

#include <errno.h>

/* Says what an address lacks, or returns NULL. An IPv6 address has no QP number. */
static const char *check_address(const struct verbs_ia *via, const struct dapl_qp_address *peer)
{
	if (!peer->qp_num || be32toh(peer->qp_num) >> 24)
		return "the address has no QP number: the UD CM cannot reach an IP address";
	if (via->ethernet && IN6_IS_ADDR_UNSPECIFIED(&peer->gid))
		return "the address has no GID, which RoCE needs: pass on all 28 of its bytes";
	return via->ethernet || peer->lid ? NULL : "the address has no LID, which InfiniBand needs";
}

int ucm_connect(struct verbs_conn *base)
{
	struct dapl_conn *dat = base->dat;
	const char *fault = check_address(base->via, &dat->peer.qp);
	struct ucm_session *session;

	if (fault) {
		dapl_log(DAPL_LOG_ERROR, "cannot connect to %s: %s", DAPL_ADDRESS_TEXT(&dat->peer),
			 fault);
		return EADDRNOTAVAIL;
	}
	session = ucm_session_create_active(ucm_ia_of(base->via), &dat->peer.qp,
					    ucm_port_of(dat->qual));
	if (!session && errno == ENOMEM)
		return ENOMEM;
	if (!session) {
		verbs_conn_fail(base, DAT_CONNECTION_EVENT_UNREACHABLE, "making an address handle",
				errno);
		return 0;
	}
	session->conn = ucm_conn_of(base);
	session->conn->session = session;
	base->state = VERBS_CONNECTING;
	dat->awaited = "the reply";
	session->sent.mtu = base->via->path.mtu;
	verbs_path_describe_qp(base, &session->sent);
	ucm_session_enter(session, UCM_REQUEST_SENT);
	ucm_session_send(session, CM_REQUEST, dat->private_data, dat->private_data_size);
	return 0;
}

void ucm_accept(struct verbs_conn *base, const void *private_data, size_t size)
{
	struct ucm_session *session = ucm_conn_of(base)->session;
	int error;

	verbs_conn_accepting(base);
	error = verbs_path_connect(base, &session->request);
	if (error) {
		verbs_conn_fail(base, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
				"addressing the peer's QP", error);
		return;
	}
	session->sent.mtu = verbs_path_mtu(base->via, &session->request);
	verbs_path_describe_qp(base, &session->sent);
	ucm_session_enter(session, UCM_REPLY_SENT);
	ucm_session_send(session, CM_REPLY, private_data, size);
}

static void reject(struct ucm_session *session, const void *private_data, size_t size)
{
	verbs_fill_reject(&session->sent, private_data, size);
	ucm_session_enter(session, UCM_TIME_WAIT);
	ucm_channel_send(session->ucm->channel, session->route, &session->sent);
}

void ucm_reject(struct verbs_conn *base, const void *private_data, size_t size)
{
	reject(ucm_conn_of(base)->session, private_data, size);
}

void ucm_confirm(struct ucm_session *session)
{
	session->confirmed = true;
	ucm_session_enter(session, UCM_ESTABLISHED);
	verbs_conn_establish(&session->conn->base, NULL, NULL, 0);
}

void ucm_first_message(struct verbs_conn *base)
{
	struct ucm_session *session = ucm_conn_of(base)->session;

	if (session && session->state == UCM_REPLY_SENT)
		ucm_confirm(session);
}

/* Whether data has arrived, which proves that the peer has our reply. */
static bool has_had_message(const struct verbs_conn *conn)
{
	bool established;

	dapl_ia_lock(conn->via->ia);
	established = conn->dat->state != DAPL_CONN_OPENING;
	dapl_ia_unlock(conn->via->ia);
	return established;
}

void ucm_finish_disconnect(struct ucm_session *session)
{
	struct ucm_conn *conn = session->conn;

	/* The disconnect request is not to be sent again. */
	cm_message_fill(&session->sent, CM_DISCONNECT_REPLY, NULL, 0);
	ucm_session_enter(session, UCM_TIME_WAIT);
	if (conn)
		verbs_conn_disconnected(&conn->base);
}

void ucm_fail_handshake(struct ucm_session *session)
{
	struct verbs_conn *conn = &session->conn->base;

	if (session->active) {
		verbs_conn_fail(conn, DAT_CONNECTION_EVENT_UNREACHABLE, "waiting for the reply",
				ETIMEDOUT);
	} else if (has_had_message(conn)) {
		ucm_confirm(session);
	} else {
		verbs_conn_fail(conn, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
				"waiting for the peer to confirm", ETIMEDOUT);
	}
}

/* A datagram path ends without a message, since the peer's address handle goes on working. */
static void end_open_session(struct ucm_session *session)
{
	if (!cm_is_for_datagrams(&session->sent)) {
		ucm_session_enter(session, UCM_DISCONNECT_SENT);
		ucm_session_send(session, CM_DISCONNECT_REQUEST, NULL, 0);
	} else if (session->confirmed) {
		ucm_session_enter(session, UCM_TIME_WAIT);
	} else {
		reject(session, NULL, 0);
	}
}

void ucm_end_session(struct ucm_session *session)
{
	switch (session->state) {
	case UCM_REQUEST_SENT:
		/* If this withdrawal is lost, the reply finds no session and is rejected. */
		ucm_session_send_once(session, CM_SYSTEM_REJECT);
		ucm_session_free(session);
		break;
	case UCM_REQUEST_RECEIVED:
		reject(session, NULL, 0);
		break;
	case UCM_REPLY_SENT:
	case UCM_ESTABLISHED:
		end_open_session(session);
		break;
	case UCM_DISCONNECT_RECEIVED:
		ucm_session_enter(session, UCM_TIME_WAIT);
		ucm_session_send(session, CM_DISCONNECT_REPLY, NULL, 0);
		break;
	default:
		break;
	}
}

bool ucm_disconnect(struct verbs_conn *base)
{
	struct ucm_conn *conn = ucm_conn_of(base);

	if (conn->session)
		ucm_end_session(conn->session);
	return conn->session;
}

void ucm_release(struct verbs_conn *base)
{
	struct ucm_session *session = ucm_conn_of(base)->session;

	if (!session)
		return;
	ucm_session_detach(session);
	ucm_end_session(session);
}
