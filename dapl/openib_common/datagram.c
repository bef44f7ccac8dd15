/* SPDX-License-Identifier: BSD-2-Clause */
/* The address handle of a path between datagram endpoints, and the end of the path. */
#include "dapl/openib_common/conn.h"

#include <errno.h>
#include <sched.h>

/* A datagram needs no answer, so only a failed device takes this long to send one. */
#define SEND_LIMIT_NS DAPL_NS_PER_S

int verbs_datagram_make_ah(struct verbs_conn *conn, struct ibv_ah_attr *attr)
{
	if (!conn->dat->ep->impl)
		return ENODEV;
	if (!conn->ah)
		conn->ah = ibv_create_ah(conn->dat->ep->pz->impl, attr);
	return conn->ah ? 0 : errno;
}

static bool is_in_use(const struct dapl_conn *path)
{
	for (struct dapl_node *node = path->ep->requests.head; node; node = node->next)
		if (dapl_work_of(node)->path == path && !dapl_work_of(node)->done)
			return true;
	return false;
}

/* Waits for the path's posted datagrams to complete. False if the QP has failed or is stuck.
 * Data lock, which is released meanwhile. */
static bool flush_datagrams(struct verbs_conn *conn, struct verbs_qp *qp)
{
	uint64_t deadline_ns = dapl_now_ns() + SEND_LIMIT_NS;

	for (verbs_drain(conn->via); is_in_use(conn->dat); verbs_drain(conn->via)) {
		if (qp->broken || dapl_now_ns() > deadline_ns)
			return false;
		dapl_ia_unlock(conn->via->ia);
		sched_yield();
		dapl_ia_lock(conn->via->ia);
	}
	return !qp->broken;
}

/* The QP stays for as long as it works and has other paths to serve. */
void verbs_datagram_stop(struct verbs_conn *conn)
{
	struct dapl_ep *ep = conn->dat->ep;
	struct dapl_ia *ia = conn->via->ia;
	bool keep;

	dapl_ia_lock(ia);
	conn->closed = true;
	keep = ep->impl && flush_datagrams(conn, ep->impl) && ep->conns.next != ep->conns.prev;
	dapl_ia_unlock(ia);
	if (!keep) {
		verbs_qp_destroy(ep);
		dapl_ia_lock(ia);
		while (ep->requests.head)
			dapl_request_done(ep, dapl_work_of(ep->requests.head), DAT_DTO_ERR_FLUSHED);
		dapl_ia_unlock(ia);
	}
	if (conn->ah)
		ibv_destroy_ah(conn->ah);
	conn->ah = NULL;
}
