/* SPDX-License-Identifier: BSD-2-Clause */
/* The UD QPs of datagram endpoints. */
#include <stdlib.h>

#include "dapl/soft/roce/cm.h"

#define FIRST_PEER_CAPACITY 4

/* It lasts until its endpoint is freed or reset, as peers keep its number. */
struct roce_datagram_qp {
	struct roce_addressee addressee;
	struct dapl_ep *ep;
	struct dapl_list link; /* control lock: in host->datagram_qps */
	/* Both locks. The hosts that it has had a path to, in order, which alone may send to it. */
	struct in6_addr *peers;
	size_t peer_count, peer_capacity;
};

static struct roce_datagram_qp *find_qp(struct roce_host *host, const struct dapl_ep *ep)
{
	dapl_list_for_each (link, &host->datagram_qps) {
		struct roce_datagram_qp *qp = container_of(link, struct roce_datagram_qp, link);

		if (qp->ep == ep)
			return qp;
	}
	return NULL;
}

static int compare_hosts(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct in6_addr));
}

static bool knows(const struct roce_datagram_qp *qp, const struct in6_addr *peer)
{
	return qp->peer_count &&
	       bsearch(peer, qp->peers, qp->peer_count, sizeof(*peer), compare_hosts);
}

static bool add_peer(struct roce_host *host, struct roce_datagram_qp *qp, struct in6_addr peer)
{
	struct in6_addr *former = qp->peers, *peers = former;
	size_t place = qp->peer_count;

	if (qp->peer_count == qp->peer_capacity) {
		size_t capacity = dapl_max(2 * qp->peer_capacity, FIRST_PEER_CAPACITY);

		peers = malloc(capacity * sizeof(*peers));
		if (!peers)
			return false;
		if (former)
			memcpy(peers, former, qp->peer_count * sizeof(*peers));
		qp->peer_capacity = capacity;
	}
	dapl_ia_lock(host->ia);
	for (; place && compare_hosts(&peers[place - 1], &peer) > 0; place--)
		peers[place] = peers[place - 1];
	peers[place] = peer;
	qp->peers = peers;
	qp->peer_count++;
	dapl_ia_unlock(host->ia);
	if (peers != former)
		free(former);
	return true;
}

int roce_datagram_admit(struct roce_host *host, struct dapl_ep *ep, const union dapl_address *peer,
			uint32_t *qpn)
{
	struct roce_datagram_qp *qp = find_qp(host, ep);
	struct in6_addr peer_host = roce_gid_of(peer);

	if (!qp) {
		int error;

		qp = malloc(sizeof(*qp));
		if (!qp)
			return ENOMEM;
		*qp = (struct roce_datagram_qp){ .addressee.datagram = true, .ep = ep };
		error = roce_host_add_qp(host, &qp->addressee);
		if (error) {
			free(qp);
			return error;
		}
		dapl_list_append(&host->datagram_qps, &qp->link);
	}
	*qpn = qp->addressee.qpn;
	return knows(qp, &peer_host) || add_peer(host, qp, peer_host) ? 0 : ENOMEM;
}

void roce_datagram_release(struct roce_host *host, const struct dapl_ep *ep)
{
	struct roce_datagram_qp *qp = find_qp(host, ep);

	if (!qp)
		return;
	roce_host_remove_qp(host, &qp->addressee);
	dapl_list_remove(&qp->link);
	free(qp->peers);
	free(qp);
}

bool roce_datagram_receive(struct roce_host *host, struct roce_addressee *addressee,
			   const union dapl_address *source, const struct roce_packet *packet)
{
	const struct roce_datagram_qp *qp =
		container_of(addressee, struct roce_datagram_qp, addressee);
	struct in6_addr sender = roce_gid_of(source);

	/* An endpoint whose only path has failed is unconnected, and may be changed at will. */
	if (packet->key != ROCE_UD_QKEY || !knows(qp, &sender) || !qp->ep->datagram ||
	    (qp->ep->state != DAT_EP_STATE_CONNECTED && dapl_list_empty(&qp->ep->conns)))
		return false;
	if (!soft_receive_datagram(qp->ep, packet->payload, packet->length, packet->solicited))
		host->counters[DAPL_PACKETS_UNCLAIMED]++;
	return true;
}

void roce_datagram_send(struct roce_id *id, struct dapl_ep *ep, struct dapl_work *work)
{
	const struct roce_packet packet = { .opcode = ROCE_UD_SEND,
					    .solicited = work->flags &
							 DAT_COMPLETION_SOLICITED_WAIT_FLAG,
					    .qpn = id->terms.peer_qpn,
					    .key = id->qkey,
					    .source_qpn = id->local_qpn,
					    .length = work->length };
	struct soft_cursor source = soft_cursor_at(work->segments, 0);

	id->host->counters[DAPL_PACKETS_UNSENT] += !roce_output(id->path, &packet, &source);
	roce_output_flush(id->host);
	dapl_request_done(ep, work, DAT_DTO_SUCCESS);
}
