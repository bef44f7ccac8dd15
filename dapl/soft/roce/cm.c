/* SPDX-License-Identifier: BSD-2-Clause */
/* The messages that this side's connects, accepts, rejects and disconnects send. */
#include "dapl/soft/roce/cm.h"

/* Every adapter takes this many reads at once, and some refuse a request for more. */
#define USUAL_READS 16
/* 1.1 s. An adapter gives up after eight of these, and a process may go unscheduled for long. */
#define USUAL_ACK_TIMEOUT 18
#define FIRST_EPHEMERAL_PORT 49152

/*
 * SIDR tells only the requester of the other's QP, and sends no length. So, as in the verbs
 * provider, the private data of a datagram path starts with a magic number, its length and a QPN.
 */
#define DATAGRAM_MAGIC 0x5544
#define DATAGRAM_HEADER_SIZE 8
#define DATAGRAM_PRIVATE_DATA (ROCE_PRIVATE_DATA + DAPL_REJECT_HEADER_SIZE)

/* A DREQ's private data: this number, the expected PSN, the refusal, and whether it is an error. */
#define OUTCOME_MAGIC 0x44415055
#define OUTCOME_SIZE 9

struct wrapping {
	uint8_t bytes[DATAGRAM_HEADER_SIZE + DATAGRAM_PRIVATE_DATA];
};

static void wrap(struct roce_mad *mad, struct wrapping *wrapping, uint32_t qpn)
{
	roce_put(wrapping->bytes, 2, DATAGRAM_MAGIC);
	roce_put(wrapping->bytes + 2, 2, mad->private_data_size);
	roce_put(wrapping->bytes + 4, 4, qpn);
	if (mad->private_data_size)
		memcpy(wrapping->bytes + DATAGRAM_HEADER_SIZE, mad->private_data,
		       mad->private_data_size);
	mad->private_data = wrapping->bytes;
	mad->private_data_size += DATAGRAM_HEADER_SIZE;
}

bool roce_cm_unwrap(struct roce_mad *mad, uint32_t *qpn)
{
	const uint8_t *bytes = mad->private_data;
	bool wrapped = roce_get(bytes, 2) == DATAGRAM_MAGIC &&
		       roce_get(bytes + 2, 2) <= DATAGRAM_PRIVATE_DATA;

	*qpn = roce_get(bytes + 4, 4) & ROCE_24_BITS;
	mad->private_data = bytes + DATAGRAM_HEADER_SIZE;
	mad->private_data_size = wrapped ? (size_t)roce_get(bytes + 2, 2) : 0;
	return wrapped;
}

bool roce_cm_read_terms(struct roce_id *id, struct roce_mad *mad)
{
	if (id->datagram) {
		id->qkey = mad->kind == ROCE_SIDR_REP ? mad->qkey : ROCE_UD_QKEY;
		return roce_cm_unwrap(mad, &id->terms.peer_qpn);
	}
	id->reads_in = (uint8_t)dapl_min(mad->reads_out, DAPL_MAX_READS);
	id->terms = (struct roce_qp_terms){
		.peer_qpn = mad->qpn,
		.send_psn = mad->psn,
		.mtu = id->active ? id->request.mtu : mad->mtu,
		.max_reads = (uint32_t)dapl_min(mad->reads_in, DAPL_MAX_READS),
		.rnr_retries = mad->rnr_retries,
		.peer_guid = mad->guid,
		/* As in Linux, the accepting side answers in the class that the request names. */
		.traffic_class = mad->traffic_class
					 ? mad->traffic_class
					 : (uint8_t)id->host->ia->settings[DAPL_SET_CM_TOS],
		.peer_is_ours = roce_guid_is_ours(mad->guid),
	};
	return true;
}

/* SIDR gives no GUID, but the top of a QP number tells the sockets of a peer of ours apart. */
int roce_cm_find_path(struct roce_id *id)
{
	const struct roce_qp_terms *terms = &id->terms;
	struct roce_path_key key = {
		.process = terms->peer_is_ours ? terms->peer_guid : 0,
		.traffic_class = (terms->traffic_class & ~ROCE_ECN_MASK) | ROCE_ECN_CAPABLE,
		.peer_is_ours = terms->peer_is_ours,
	};

	if (id->datagram)
		key = (struct roce_path_key){
			.process = 1 + (terms->peer_qpn >> ROCE_FEWEST_INDEX_BITS),
			.traffic_class = (uint8_t)id->host->ia->settings[DAPL_SET_CM_TOS],
		};
	return roce_path_get(id->host, &id->peer, key, &id->path);
}

void roce_cm_establish(struct roce_id *id, const void *private_data, size_t size)
{
	if (id->qp) {
		id->qp->path = id->path;
		roce_qp_open(id->qp, id->conn->dat->ep, &id->terms);
		if (id->active)
			roce_qp_ready(id->qp);
	}
	soft_conn_opened(id->conn, private_data, size);
}

static int create_qp(struct roce_id *id, struct dapl_ep *ep)
{
	int error;

	if (id->datagram)
		return roce_datagram_admit(id->host, ep, &id->peer, &id->local_qpn);
	error = roce_qp_create(id->host, &id->qp);
	if (!error)
		id->qp->id = id;
	return error;
}

/* What a REQ and a REP have in common. The counts of retries are for the peer's requester. */
static void offer_terms(const struct roce_id *id, const struct dapl_ep *ep, struct roce_mad *mad)
{
	const uint32_t *settings = id->host->ia->settings;

	mad->guid = id->host->guid;
	mad->qpn = id->qp->addressee.qpn;
	mad->psn = id->qp->responder.expected_psn;
	mad->has_srq = ep->srq != NULL;
	mad->rnr_retries = (uint8_t)settings[DAPL_SET_RNR_RETRY];
	mad->ack_retries = (uint8_t)settings[DAPL_SET_ACK_RETRY];
	mad->ack_timeout = (uint8_t)(settings[DAPL_SET_ACK_TIMER] ? settings[DAPL_SET_ACK_TIMER]
								  : USUAL_ACK_TIMEOUT);
	mad->cm_retries = (uint8_t)settings[DAPL_SET_MAX_CM_RETRIES];
	mad->cm_timeout = (uint8_t)settings[DAPL_SET_MAX_CM_RESPONSE_TIME];
	mad->traffic_class = (uint8_t)settings[DAPL_SET_CM_TOS];
}

static uint8_t read_depth(DAT_COUNT wanted)
{
	return (uint8_t)dapl_min(dapl_max((uint64_t)wanted, USUAL_READS), DAPL_MAX_READS);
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

int roce_cm_connect(struct roce_id *id, struct dapl_conn *dat)
{
	struct roce_mad *request = &id->request, sidr;
	struct wrapping wrapping;
	int error;

	id->datagram = dat->datagram;
	*request = (struct roce_mad){ .kind = id->datagram ? ROCE_SIDR_REQ : ROCE_REQ,
				      .source = id->host->ia->address,
				      .destination = id->peer,
				      .reads_in = read_depth(dat->ep->attr.max_rdma_read_in),
				      .reads_out = read_depth(dat->ep->attr.max_rdma_read_out),
				      .private_data = dat->private_data,
				      .private_data_size = dat->private_data_size };
	/* The port only names this end to the two applications, so it need not be reserved. */
	dapl_address_set_port(&request->source, (uint16_t)(FIRST_EPHEMERAL_PORT | id->local_id));
	error = roce_route_mtu(id->host, &id->peer, &request->mtu);
	if (!error)
		error = create_qp(id, dat->ep);
	if (error)
		return error;
	dapl_ia_lock(id->host->ia);
	dat->local = request->source;
	dapl_ia_unlock(id->host->ia);
	if (!id->datagram) {
		offer_terms(id, dat->ep, request);
		if (request->mtu > ROCE_ETHERNET_MTU &&
		    !dapl_address_same_host(&id->peer, &id->host->port.address))
			roce_id_probe_mtu(id);
		else
			roce_id_send(id, ROCE_ID_REQUESTING, request);
		return 0;
	}
	sidr = *request;
	wrap(&sidr, &wrapping, id->local_qpn);
	roce_id_send(id, ROCE_ID_REQUESTING, &sidr);
	return 0;
}

int roce_cm_accept(struct roce_id *id, struct dapl_ep *ep, const void *private_data, size_t size)
{
	struct roce_mad reply = { .kind = id->datagram ? ROCE_SIDR_REP : ROCE_REP,
				  .destination = id->request.destination,
				  .reads_in = id->reads_in,
				  .reads_out = (uint8_t)id->terms.max_reads,
				  .private_data = private_data,
				  .private_data_size = size };
	struct wrapping wrapping;
	int error = create_qp(id, ep);

	if (!error)
		error = roce_cm_find_path(id);
	if (error)
		return error;
	if (id->datagram) {
		reply.qpn = id->local_qpn;
		reply.qkey = ROCE_UD_QKEY;
		wrap(&reply, &wrapping, id->local_qpn);
	} else {
		offer_terms(id, ep, &reply);
	}
	/* As on the other links, the event comes at once. Posted work waits for the peer's RTU. */
	dapl_ia_lock(id->host->ia);
	roce_id_send(id, id->datagram ? ROCE_ID_ESTABLISHED : ROCE_ID_REPLYING, &reply);
	roce_cm_establish(id, NULL, 0);
	dapl_ia_unlock(id->host->ia);
	return 0;
}

void roce_cm_reject(struct roce_id *id, const void *private_data, size_t size)
{
	struct roce_mad refusal = roce_mad_refusal(&id->request, ROCE_REJ_CONSUMER);
	struct wrapping wrapping;

	refusal.private_data = private_data;
	refusal.private_data_size = size;
	if (id->datagram)
		wrap(&refusal, &wrapping, 0);
	roce_id_send(id, ROCE_ID_FINISHED, &refusal);
}

void roce_cm_send_disconnect_request(struct roce_id *id)
{
	uint8_t outcome[OUTCOME_SIZE];
	struct roce_mad request = { .kind = ROCE_DREQ,
				    .qpn = id->terms.peer_qpn,
				    .private_data = outcome,
				    .private_data_size = sizeof(outcome) };

	roce_put(outcome, 4, OUTCOME_MAGIC);
	roce_put(outcome + 4, 3, id->outcome.expected_psn);
	outcome[7] = id->outcome.refusal;
	outcome[8] = id->outcome.broken;
	roce_id_send(id, ROCE_ID_DISCONNECTING, &request);
}

static void leave_connection(struct roce_id *id)
{
	struct roce_qp *qp = id->qp;

	roce_qp_stop(qp);
	id->outcome = (struct roce_qp_outcome){ qp->responder.expected_psn, qp->responder.refusal,
						qp->broken };
	if (qp->peer_is_ready)
		roce_cm_send_disconnect_request(id);
	else
		roce_id_enter(id, ROCE_ID_LEAVING);
}

bool roce_cm_read_outcome(const struct roce_mad *dreq, struct roce_qp_outcome *outcome)
{
	const uint8_t *bytes = dreq->private_data;

	*outcome = (struct roce_qp_outcome){ .expected_psn = (uint32_t)roce_get(bytes + 4, 3),
					     .refusal = bytes[7],
					     .broken = bytes[8] };
	return roce_get(bytes, 4) == OUTCOME_MAGIC;
}

void roce_cm_disconnect(struct roce_id *id)
{
	struct roce_mad giving_up = { .kind = ROCE_REJ,
				      .answers = ROCE_ANSWERS_OTHER,
				      .reason = ROCE_REJ_TIMEOUT,
				      .guid = id->host->guid };

	if (roce_id_is_disconnecting(id) || id->state == ROCE_ID_FINISHED)
		return;
	if (id->state == ROCE_ID_REQUESTED)
		roce_cm_reject(id, NULL, 0);
	else if (id->datagram)
		roce_id_enter(id, ROCE_ID_FINISHED);
	else if (id->state == ROCE_ID_REQUESTING)
		roce_id_send(id, ROCE_ID_FINISHED, &giving_up);
	else
		leave_connection(id);
}

void roce_cm_probe(const struct roce_id *id)
{
	const struct roce_mad rtu = { .kind = ROCE_RTU,
				      .transaction = id->transaction,
				      .local_id = id->local_id,
				      .remote_id = id->remote_id };

	if (id->terms.peer_is_ours)
		roce_send_mad(id->host, &id->peer, &rtu);
}
