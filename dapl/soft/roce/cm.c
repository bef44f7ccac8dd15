/* SPDX-License-Identifier: BSD-2-Clause */
/* The messages that this side's connects, accepts, rejects and disconnects send. */
#include "dapl/soft/roce/cm.h"

/* Every adapter takes this many reads at once, and some refuse a request for more. */
#define USUAL_READS 16
/* 1.1 s. An adapter gives up after eight of these, and a process may go unscheduled for long. */
#define USUAL_ACK_TIMEOUT 18
#define FIRST_EPHEMERAL_PORT 49152

/* As in Linux, the accepting side answers in the class that the request names. */
int roce_cm_find_path(struct roce_id *id)
{
	const struct roce_mad *terms = &id->terms;
	struct roce_path_key key = {
		.traffic_class = terms->traffic_class ? terms->traffic_class
						      : id->host->ia->settings[DAPL_SET_CM_TOS],
		.peer_is_ours = roce_guid_is_ours(terms->guid),
	};

	if (id->datagram) {
		/* SIDR gives no GUID, but the top of a QP number tells the peer's sockets apart. */
		key.process = 1 + (terms->qpn >> ROCE_FEWEST_INDEX_BITS);
	} else {
		key.process = key.peer_is_ours ? terms->guid : 0;
		key.traffic_class = (key.traffic_class & ~ROCE_ECN_MASK) | ROCE_ECN_CAPABLE;
	}
	return roce_path_get(id->host, &id->peer, key, &id->path);
}

/*
 * Makes the QP, and fills in what a request and a reply have in common. The counts of retries are
 * for the peer's requester. Returns 0 or an errno value.
 */
static int offer_qp(struct roce_id *id, struct roce_mad *mad)
{
	const uint32_t *settings = id->host->ia->settings;
	struct dapl_ep *ep = id->conn->dat->ep;
	int error = id->datagram ? roce_datagram_admit(id, mad) : roce_qp_create(id);

	if (error || id->datagram)
		return error;
	mad->guid = id->host->guid;
	mad->qpn = id->qp->addressee.qpn;
	mad->psn = id->qp->responder.expected_psn;
	mad->has_srq = ep->srq != NULL;
	mad->rnr_retries = settings[DAPL_SET_RNR_RETRY];
	mad->ack_retries = settings[DAPL_SET_ACK_RETRY];
	mad->ack_timeout =
		settings[DAPL_SET_ACK_TIMER] ? settings[DAPL_SET_ACK_TIMER] : USUAL_ACK_TIMEOUT;
	mad->cm_retries = settings[DAPL_SET_MAX_CM_RETRIES];
	mad->cm_timeout = settings[DAPL_SET_MAX_CM_RESPONSE_TIME];
	mad->traffic_class = settings[DAPL_SET_CM_TOS];
	return 0;
}

static uint64_t read_depth(DAT_COUNT wanted)
{
	return dapl_min(dapl_max((uint64_t)wanted, USUAL_READS), DAPL_MAX_READS);
}

void roce_cm_request(struct roce_id *id, uint32_t mtu)
{
	uint32_t route_mtu;

	if (!roce_route_mtu(id->host, &id->peer, &route_mtu))
		mtu = (uint32_t)dapl_min(mtu, route_mtu);
	while (id->request.mtu > dapl_max(mtu, ROCE_MIN_MTU))
		id->request.mtu /= 2;
	id->is_probing = false;
	roce_id_send(id, ROCE_ID_REQUESTING, &id->request);
}

/*
 * For our own address the directory says whether anything listens. A listener that has appeared
 * since shared memory was tried should be reached that way, so that also counts as a refusal.
 * The request is repeated under one ID, so the core must not time the attempt and start another.
 */
int roce_cm_dial(struct soft_conn *conn)
{
	struct roce_host *host = roce_host_of(conn->engine);
	struct dapl_conn *dat = conn->dat;
	bool is_local = dapl_address_same_host(&dat->peer, &host->port.address);
	struct roce_mad *request;
	struct roce_id *id;
	int error;

	if (is_local && (!host->port.directory->slot_of_listener[dapl_address_port(&dat->peer)] ||
			 soft_dial_missed_listener(conn)))
		return ECONNREFUSED;
	id = roce_id_create(conn, &dat->peer, NULL);
	if (!id)
		return ENOMEM;
	soft_dial_reached(conn);
	id->datagram = dat->datagram;
	request = &id->request;
	*request = (struct roce_mad){ .kind = id->datagram ? ROCE_SIDR_REQ : ROCE_REQ,
				      .source = host->ia->address,
				      .destination = id->peer,
				      .reads_in = read_depth(dat->ep->attr.max_rdma_read_in),
				      .reads_out = read_depth(dat->ep->attr.max_rdma_read_out),
				      .private_data = dat->private_data,
				      .private_data_size = dat->private_data_size };
	/* The port only names this end to the two applications, so it need not be reserved. */
	dapl_address_set_port(&request->source, (uint16_t)(FIRST_EPHEMERAL_PORT | id->local_id));
	error = roce_route_mtu(host, &id->peer, &request->mtu);
	if (error || (error = offer_qp(id, request)))
		return error;
	dapl_ia_lock(host->ia);
	dat->local = request->source;
	dapl_ia_unlock(host->ia);
	if (!id->datagram && !is_local && request->mtu > ROCE_ETHERNET_MTU)
		roce_id_probe_mtu(id);
	else
		roce_id_send(id, ROCE_ID_REQUESTING, request);
	return 0;
}

void roce_cm_accept(struct soft_conn *conn, const void *private_data, size_t size)
{
	struct roce_id *id = conn->wire;
	struct roce_mad reply = { .kind = id->datagram ? ROCE_SIDR_REP : ROCE_REP,
				  .destination = id->terms.destination,
				  .reads_in = dapl_min(id->terms.reads_out, DAPL_MAX_READS),
				  .reads_out = dapl_min(id->terms.reads_in, DAPL_MAX_READS),
				  .private_data = private_data,
				  .private_data_size = size };
	int error = offer_qp(id, &reply);

	if (error || (error = roce_cm_find_path(id))) {
		dapl_log(DAPL_LOG_ERROR, "cannot accept %s: %s", DAPL_ADDRESS_TEXT(&id->peer),
			 dapl_errno_text(error));
		soft_request_failed(conn);
		return;
	}
	/* As on the other links, the event comes at once. Posted work waits for the peer's RTU. */
	dapl_ia_lock(id->host->ia);
	roce_id_send(id, id->datagram ? ROCE_ID_ESTABLISHED : ROCE_ID_REPLYING, &reply);
	if (id->qp)
		roce_qp_open(id->qp);
	soft_conn_opened(conn, NULL, 0);
	dapl_ia_unlock(id->host->ia);
}

void roce_cm_reject(struct soft_conn *conn, const void *private_data, size_t size)
{
	struct roce_id *id = conn->wire;
	struct roce_mad refusal = roce_mad_refusal(&id->terms, ROCE_REJ_CONSUMER);

	refusal.private_data = private_data;
	refusal.private_data_size = size;
	roce_id_send(id, ROCE_ID_FINISHED, &refusal);
}

/* The DREQ says how far the responder got, in case its last ACK or NAK was lost. */
static void leave_connection(struct roce_id *id)
{
	struct roce_qp *qp = id->qp;

	roce_qp_stop(qp);
	id->request = (struct roce_mad){ .kind = ROCE_DREQ,
					 .qpn = qp->peer_qpn,
					 .psn = qp->responder.expected_psn,
					 .refusal = qp->responder.refusal,
					 .broken = qp->broken };
	if (qp->peer_is_ready)
		roce_id_send(id, ROCE_ID_DISCONNECTING, &id->request);
	else
		roce_id_enter(id, ROCE_ID_LEAVING);
}

void roce_cm_disconnect(struct soft_conn *conn)
{
	struct roce_id *id = conn->wire;
	struct roce_mad giving_up = { .kind = ROCE_REJ,
				      .answers = ROCE_ANSWERS_OTHER,
				      .reason = ROCE_REJ_TIMEOUT,
				      .guid = id->host->guid };

	dapl_assert_group_locked(soft_group_of(conn));
	if (roce_id_is_disconnecting(id) || id->state == ROCE_ID_FINISHED)
		return;
	if (id->state == ROCE_ID_REQUESTED)
		roce_cm_reject(conn, NULL, 0);
	else if (id->datagram)
		roce_id_enter(id, ROCE_ID_FINISHED);
	else if (id->state == ROCE_ID_REQUESTING)
		roce_id_send(id, ROCE_ID_FINISHED, &giving_up);
	else
		leave_connection(id);
}
