/* SPDX-License-Identifier: BSD-2-Clause */
/* What the peer's connection manager messages do. Any of them may be lost, repeated or late. */
#include "dapl/soft/roce/cm.h"

/* An MRA asks the requester to wait this long for the reply: about a minute. */
#define SERVICE_TIMEOUT 24

/* If the route cannot be looked up, the peer is believed. */
static bool fits_route(const struct roce_host *host, const union dapl_address *peer, uint32_t mtu)
{
	uint32_t route_mtu;
	int error = roce_route_mtu(host, peer, &route_mtu);

	if (error)
		dapl_log(DAPL_LOG_WARN, "cannot check the MTU of the route to %s: %s",
			 DAPL_ADDRESS_TEXT(peer), dapl_errno_text(error));
	return error || mtu <= route_mtu;
}

/* Offers a request to its listener. Returns why it cannot, or 0. */
static enum roce_reject_reason offer(struct roce_host *host, const union dapl_address *peer,
				     const struct roce_mad *request)
{
	struct soft_acceptor *acceptor =
		host->listeners[dapl_address_port(&request->destination)].acceptor;
	struct dapl_conn_request offered = { .private_data = request->private_data,
					     .private_data_size = request->private_data_size };
	struct soft_conn *conn;
	struct roce_id *id;

	if (!acceptor || request->flaw)
		return acceptor ? request->flaw : ROCE_REJ_NO_LISTENER;
	if (!dapl_address_same_host(&request->source, peer) ||
	    !dapl_address_same_host(&request->destination, &host->port.address))
		return ROCE_REJ_BAD_GID;
	if (request->kind == ROCE_REQ && !fits_route(host, peer, request->mtu))
		return ROCE_REJ_BAD_MTU;
	conn = soft_conn_create(acceptor->engine);
	id = conn ? roce_id_create(conn, peer, request) : NULL;
	if (!id) {
		if (conn)
			soft_conn_destroy(conn);
		return ROCE_REJ_NO_RESOURCES;
	}
	offered.peer = id->peer;
	offered.datagram = id->datagram;
	soft_conn_arrives(acceptor, conn);
	soft_request_arrived(conn, &offered);
	return 0;
}

static void receive_request(struct roce_host *host, const union dapl_address *peer,
			    const struct roce_mad *request)
{
	enum roce_reject_reason flaw = offer(host, peer, request);
	struct roce_mad refusal = roce_mad_refusal(request, flaw);

	if (!flaw)
		return;
	dapl_log(flaw == ROCE_REJ_NO_LISTENER ? DAPL_LOG_CM : DAPL_LOG_WARN,
		 "refused a RoCE request from %s: %s", DAPL_ADDRESS_TEXT(peer),
		 roce_reject_text(flaw));
	roce_send_mad(host, peer, &refusal);
}

static void receive_repeated_request(const struct roce_id *id, const struct roce_mad *request)
{
	const struct roce_mad mra = { .kind = ROCE_MRA,
				      .transaction = id->transaction,
				      .local_id = id->local_id,
				      .remote_id = id->remote_id,
				      .answers = ROCE_ANSWERS_REQ,
				      .cm_timeout = SERVICE_TIMEOUT };
	struct roce_mad refusal = roce_mad_refusal(request, ROCE_REJ_CONSUMER);

	if (id->sent_is_final || roce_id_repeats_reply(id))
		roce_id_repeat(id);
	else if (id->state == ROCE_ID_REQUESTED && !id->datagram)
		roce_send_mad(id->host, &id->peer, &mra);
	else if (id->state == ROCE_ID_FINISHED)
		roce_send_mad(id->host, &id->peer, &refusal);
}

void roce_cm_note_first_packet(struct roce_id *id)
{
	dapl_ia_lock(id->host->ia);
	if (id->state == ROCE_ID_REPLYING && id->qp->peer_is_ready)
		roce_id_enter(id, ROCE_ID_ESTABLISHED);
	dapl_ia_unlock(id->host->ia);
}

static void complete_accept(struct roce_id *id)
{
	if (id->state == ROCE_ID_LEAVING)
		roce_id_send(id, ROCE_ID_DISCONNECTING, &id->request);
	if (id->state != ROCE_ID_REPLYING || !id->qp)
		return;
	dapl_ia_lock(id->host->ia);
	roce_qp_ready(id->qp);
	roce_qp_transmit(id->qp);
	dapl_ia_unlock(id->host->ia);
	roce_id_enter(id, ROCE_ID_ESTABLISHED);
}

static void fail_connect(struct roce_id *id, int error)
{
	roce_id_enter(id, ROCE_ID_FINISHED);
	soft_dial_failed(id->conn, error);
}

static void receive_reply(struct roce_id *id, struct roce_mad *reply)
{
	struct roce_mad answer = { .kind = ROCE_RTU };
	int error;

	id->remote_id = reply->local_id;
	id->terms = *reply;
	id->terms.mtu = id->request.mtu;
	error = reply->flaw ? EPROTO : roce_cm_find_path(id);
	if (error) {
		answer = roce_mad_refusal(reply, ROCE_REJ_NO_RESOURCES);
		if (!id->datagram)
			roce_id_send(id, ROCE_ID_FINISHED, &answer);
		fail_connect(id, error);
		return;
	}
	soft_dial_finish(id->conn);
	/*
	 * Under one lock, so that the RTU has gone by the event, and the peer's data finds the QP
	 * open.
	 */
	dapl_ia_lock(id->host->ia);
	if (id->datagram) {
		roce_id_enter(id, ROCE_ID_ESTABLISHED);
	} else {
		roce_id_send(id, ROCE_ID_ESTABLISHED, &answer);
		roce_qp_open(id->qp);
	}
	soft_conn_opened(id->conn, reply->private_data, reply->private_data_size);
	dapl_ia_unlock(id->host->ia);
}

/* The request itself says which MTU is to be used, so a lower one takes another request. */
static bool retry_with_lower_mtu(struct roce_id *id, const struct roce_mad *rejection)
{
	if (rejection->transaction != id->transaction)
		return true;
	if (id->request.mtu == ROCE_MIN_MTU)
		return false;
	id->request.mtu /= 2;
	id->transaction += UINT64_C(1) << 32;
	roce_id_send(id, ROCE_ID_REQUESTING, &id->request);
	return true;
}

static void receive_refusal(struct roce_id *id, struct roce_mad *refusal)
{
	if (refusal->reason == (id->datagram ? ROCE_SIDR_NO_LISTENER : ROCE_REJ_NO_LISTENER)) {
		roce_cm_undeliverable(id, ECONNREFUSED);
		return;
	}
	if (!id->datagram && refusal->reason != ROCE_REJ_CONSUMER) {
		if (refusal->reason == ROCE_REJ_BAD_MTU && retry_with_lower_mtu(id, refusal))
			return;
		dapl_log(DAPL_LOG_WARN, "%s refused the connection: %s (reason %u)",
			 DAPL_ADDRESS_TEXT(&id->peer), roce_reject_text(refusal->reason),
			 (unsigned int)refusal->reason);
		refusal->private_data_size = 0;
	}
	roce_id_enter(id, ROCE_ID_FINISHED);
	soft_dial_rejected(id->conn, refusal->private_data, refusal->private_data_size);
}

static void receive_while_requesting(struct roce_id *id, struct roce_mad *mad)
{
	if (id->is_probing && mad->kind == ROCE_DREP)
		roce_cm_request(id, (uint32_t)mad->transaction);
	if (id->is_probing || id->datagram != (mad->kind == ROCE_SIDR_REP))
		return;
	if (mad->kind == ROCE_REP || (id->datagram && mad->reason == ROCE_SIDR_OK))
		receive_reply(id, mad);
	else if (mad->kind == ROCE_REJ || id->datagram)
		receive_refusal(id, mad);
	else if (mad->kind == ROCE_MRA)
		id->silent_ns = 0;
	else if (mad->kind == ROCE_DREQ)
		roce_answer_for_nobody(id->host, &id->peer, mad);
}

/* The peer needs no more messages. With a cause, an open connection counts as broken. */
static void end(struct roce_id *id, const char *cause)
{
	struct dapl_ia *ia = id->host->ia;
	bool asked = roce_id_is_disconnecting(id);

	if (id->conn) {
		dapl_ia_lock(ia);
		if (id->qp && cause)
			roce_qp_break(id->qp, "%s", cause);
		if (id->qp)
			roce_qp_stop(id->qp);
		dapl_conn_ended(id->conn->dat, cause && !asked ? DAT_CONNECTION_EVENT_BROKEN
							       : DAT_CONNECTION_EVENT_DISCONNECTED);
		dapl_ia_unlock(ia);
	}
	roce_id_enter(id, ROCE_ID_FINISHED);
}

static void receive_disconnect_request(struct roce_id *id, const struct roce_mad *request)
{
	bool has_outcome = roce_guid_is_ours(id->terms.guid);
	struct roce_qp *qp = id->qp;

	if (qp && request->qpn != qp->addressee.qpn)
		return;
	if (qp) {
		dapl_ia_lock(id->host->ia);
		/* The peer's last ACKs came to the other socket. */
		roce_read_input(id->host);
		if (has_outcome && qp->state == ROCE_QP_OPEN)
			roce_requester_conclude(qp, request);
		dapl_ia_unlock(id->host->ia);
	}
	roce_answer_for_nobody(id->host, &id->peer, request);
	end(id, has_outcome && request->broken ? "it has ended the connection for an error" : NULL);
}

static void receive_on_connection(struct roce_id *id, struct roce_mad *mad)
{
	bool disconnecting = id->state == ROCE_ID_DISCONNECTING;

	roce_cm_note_first_packet(id);
	switch (mad->kind) {
	case ROCE_REP:
		if (id->active)
			roce_id_repeat(id);
		break;
	case ROCE_RTU:
		if (disconnecting)
			roce_id_repeat(id);
		complete_accept(id);
		break;
	case ROCE_MRA:
		id->silent_ns = 0;
		break;
	case ROCE_REJ:
		if (mad->reason == ROCE_REJ_STALE && id->state == ROCE_ID_ESTABLISHED &&
		    roce_guid_is_ours(id->terms.guid))
			roce_cm_undeliverable(id, ECONNREFUSED);
		/* A REJ of the request is a late answer to an earlier copy of it. */
		else if (!id->active || mad->answers != ROCE_ANSWERS_REQ)
			end(id, roce_reject_text(mad->reason));
		break;
	case ROCE_DREQ:
		receive_disconnect_request(id, mad);
		break;
	case ROCE_DREP:
		if (disconnecting)
			end(id, NULL);
		break;
	default:
		break;
	}
}

void roce_cm_receive(struct roce_host *host, const union dapl_address *peer, struct roce_mad *mad)
{
	struct roce_id *id = roce_id_find(host, peer, mad);

	if (roce_mad_is_request(mad) && id)
		receive_repeated_request(id, mad);
	else if (roce_mad_is_request(mad))
		receive_request(host, peer, mad);
	else if (!id || id->state == ROCE_ID_FINISHED)
		roce_answer_for_nobody(host, peer, mad);
	else if (id->state == ROCE_ID_REQUESTING)
		receive_while_requesting(id, mad);
	else if (!id->datagram)
		receive_on_connection(id, mad);
}

void roce_cm_undeliverable(struct roce_id *id, int error)
{
	roce_cm_note_first_packet(id);
	if (id->state == ROCE_ID_REQUESTING && error == ETIMEDOUT) {
		soft_dial_give_up(
			id->conn, DAT_CONNECTION_EVENT_UNREACHABLE,
			"no answer from UDP port %d; check the address, and any firewall or NAT on the way",
			ROCE_UDP_PORT);
	} else if (id->state == ROCE_ID_REQUESTING) {
		if (roce_id_take_refusal(id))
			fail_connect(id, error);
	} else if (id->state == ROCE_ID_ESTABLISHED && id->qp) {
		dapl_ia_lock(id->host->ia);
		roce_qp_suspect_peer(id->qp);
		dapl_ia_unlock(id->host->ia);
	} else if (id->state == ROCE_ID_REPLYING || roce_id_is_disconnecting(id)) {
		end(id, "it does not answer");
	}
}
