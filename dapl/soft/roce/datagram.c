/* SPDX-License-Identifier: BSD-2-Clause */
/* The UD QPs of datagram endpoints. */
#include <stdlib.h>

#include "dapl/soft/roce/cm.h"

#define MOST_PEER_HOSTS (1 << 18)

/*
 * An endpoint's impl. It lasts until the endpoint is freed or reset, as peers keep its number. It
 * is mapped as zeros, so its table takes memory only as it is used.
 */
struct roce_datagram_qp {
	struct roce_addressee addressee;
	struct dapl_ep *ep;
	/* Both locks. The hosts that it has had a path to, in order, which alone may send to it. */
	size_t peer_count;
	struct in6_addr peers[MOST_PEER_HOSTS];
};

static int compare_hosts(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct in6_addr));
}

static bool knows(const struct roce_datagram_qp *qp, struct in6_addr peer)
{
	return bsearch(&peer, qp->peers, qp->peer_count, sizeof(peer), compare_hosts);
}

static int add_peer(struct roce_host *host, struct roce_datagram_qp *qp, struct in6_addr peer)
{
	size_t place = qp->peer_count;

	if (place == MOST_PEER_HOSTS)
		return ENOMEM;
	dapl_ia_lock(host->ia);
	for (; place && compare_hosts(&qp->peers[place - 1], &peer) > 0; place--)
		qp->peers[place] = qp->peers[place - 1];
	qp->peers[place] = peer;
	qp->peer_count++;
	dapl_ia_unlock(host->ia);
	return 0;
}

int roce_datagram_admit(struct roce_id *id, struct roce_mad *offer)
{
	struct in6_addr peer = dapl_address_as_v6(&id->peer);
	struct dapl_ep *ep = id->conn->dat->ep;
	struct roce_datagram_qp *qp = ep->impl ? ep->impl : dapl_map_private(sizeof(*qp));

	if (!qp)
		return ENOMEM;
	if (!ep->impl) {
		qp->addressee.datagram = true;
		qp->ep = ep;
		if (!roce_host_add_qp(id->host, &qp->addressee)) {
			dapl_unmap(qp, sizeof(*qp));
			return ENOMEM;
		}
		ep->impl = qp;
	}
	offer->qpn = qp->addressee.qpn;
	offer->qkey = ROCE_UD_QKEY;
	return knows(qp, peer) ? 0 : add_peer(id->host, qp, peer);
}

void roce_datagram_release(void *host, struct dapl_ep *ep)
{
	struct roce_datagram_qp *qp = ep->impl;

	if (!qp)
		return;
	roce_host_remove_qp(host, &qp->addressee);
	dapl_unmap(qp, sizeof(*qp));
	ep->impl = NULL;
}

bool roce_datagram_receive(struct roce_host *host, struct roce_addressee *addressee,
			   const union dapl_address *source, const struct roce_packet *packet)
{
	const struct roce_datagram_qp *qp =
		container_of(addressee, struct roce_datagram_qp, addressee);

	/* An endpoint whose only path has failed is unconnected, and may be changed at will. */
	if (packet->key != ROCE_UD_QKEY || !knows(qp, dapl_address_as_v6(source)) ||
	    !qp->ep->datagram ||
	    (qp->ep->state != DAT_EP_STATE_CONNECTED && dapl_list_empty(&qp->ep->conns)))
		return false;
	if (!soft_receive_datagram(qp->ep, packet->payload, packet->length, packet->solicited))
		host->counters[DAPL_PACKETS_UNCLAIMED]++;
	return true;
}

void roce_datagram_send(struct roce_id *id, struct dapl_ep *ep, struct dapl_work *work)
{
	const struct roce_datagram_qp *qp = ep->impl;
	const struct roce_packet packet = { .opcode = ROCE_UD_SEND,
					    .solicited = work->flags &
							 DAT_COMPLETION_SOLICITED_WAIT_FLAG,
					    .qpn = id->terms.qpn,
					    .key = id->active ? id->terms.qkey : ROCE_UD_QKEY,
					    .source_qpn = qp->addressee.qpn,
					    .length = work->length };
	struct soft_cursor source = soft_cursor_at(work->segments, 0);

	id->host->counters[DAPL_PACKETS_UNSENT] += !roce_output(id->path, &packet, &source);
	roce_output_flush(id->host);
	dapl_request_done(ep, work, DAT_DTO_SUCCESS);
}
