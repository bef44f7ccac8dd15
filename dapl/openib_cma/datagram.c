/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Paths between datagram endpoints.
 *
 * A path is asked for with rdma_cm's service lookup, which by itself tells only the asking side
 * where the other is. So the request also names the asker's QP, and the accepting side resolves
 * the route back before it replies.
 */
#include "dapl/openib_cma/link.h"

#include <errno.h>
#include <sched.h>
#include <string.h>

/* A datagram needs no answer, so only a failed device takes this long to send one. */
#define SEND_LIMIT_NS DAPL_NS_PER_S

void verbs_datagram_pack(struct verbs_datagram_message *message, uint32_t qp_num,
			 const void *private_data, size_t size)
{
	*message = (struct verbs_datagram_message){ .magic = htobe16(VERBS_DATAGRAM_MAGIC),
						    .size = htobe16(size),
						    .qp_num = htobe32(qp_num) };
	if (size)
		memcpy(message->private_data, private_data, size);
}

bool verbs_datagram_unpack(const struct rdma_cm_event *event, uint32_t *qp_num,
			   const void **private_data, size_t *size)
{
	const char *bytes = event->param.ud.private_data;
	struct verbs_datagram_message message;

	if (event->param.ud.private_data_len < sizeof(message))
		return false;
	memcpy(&message, bytes, sizeof(message));
	if (be16toh(message.magic) != VERBS_DATAGRAM_MAGIC ||
	    be16toh(message.size) > sizeof(message.private_data))
		return false;
	*qp_num = be32toh(message.qp_num);
	*private_data = bytes + offsetof(struct verbs_datagram_message, private_data);
	*size = be16toh(message.size);
	return true;
}

/* A RoCE port may have the same GID for both versions. rdma_cm prefers the second. */
static int find_gid(const struct verbs_ia *via, const union ibv_gid *gid)
{
	struct ibv_port_attr port;
	int found = -1;

	if (ibv_query_port(via->context, via->port, &port))
		return -1;
	for (int index = 0; index < port.gid_tbl_len; index++) {
		struct ibv_gid_entry entry;

		if (ibv_query_gid_ex(via->context, via->port, index, &entry, 0) ||
		    memcmp(entry.gid.raw, gid->raw, sizeof(gid->raw)) != 0)
			continue;
		found = index;
		if (entry.gid_type != IBV_GID_TYPE_ROCE_V1)
			break;
	}
	return found;
}

int verbs_datagram_make_ah(struct verbs_link *link)
{
	const struct ibv_sa_path_rec *path = link->id->route.path_rec;
	const struct verbs_ia *via = link->via;
	struct ibv_ah_attr attr = { .port_num = via->port };

	if (!link->conn->ep->impl)
		return ENODEV;
	if (link->ah)
		return 0;
	if (!path)
		return ENETUNREACH;
	attr.dlid = be16toh(path->dlid);
	attr.sl = path->sl;
	attr.static_rate = path->rate;
	if (via->ethernet || path->hop_limit > 1) {
		int index = find_gid(via, &path->sgid);

		if (index < 0)
			return EADDRNOTAVAIL;
		attr.is_global = 1;
		attr.grh = (struct ibv_global_route){ .dgid = path->dgid,
						      .flow_label = be32toh(path->flow_label),
						      .sgid_index = (uint8_t)index,
						      .hop_limit = path->hop_limit,
						      .traffic_class = path->traffic_class };
	}
	link->ah = ibv_create_ah(link->conn->ep->pz->impl, &attr);
	return link->ah ? 0 : errno;
}

DAT_RETURN verbs_datagram_accept(struct verbs_link *link, const void *private_data, size_t size)
{
	struct rdma_cm_id *request_id = link->id;
	int error = verbs_link_prepare(link, link->conn);
	const struct verbs_qp *qp = link->conn->ep->impl;

	if (error)
		return dapl_return_of_errno(error);
	link->request_id = request_id;
	verbs_datagram_pack(&link->reply, qp->number, private_data, size);
	verbs_resolve_address(link);
	return DAT_SUCCESS;
}

void verbs_datagram_reply(struct verbs_link *link)
{
	struct rdma_conn_param param =
		verbs_conn_param(link->conn->ep->impl, &link->reply, sizeof(link->reply));

	if (rdma_accept(link->request_id, &param))
		verbs_link_fail(link, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, "accepting",
				errno);
	else
		verbs_link_establish(link, NULL, 0);
}

static bool is_in_use(const struct dapl_conn *path)
{
	for (struct dapl_node *node = path->ep->requests.head; node; node = node->next)
		if (dapl_work_of(node)->path == path && !dapl_work_of(node)->done)
			return true;
	return false;
}

/* Data lock, which is released meanwhile. False if the QP has failed, or sends nothing. */
static bool see_off_datagrams(struct verbs_link *link, struct verbs_qp *qp)
{
	uint64_t deadline_ns = dapl_now_ns() + SEND_LIMIT_NS;

	for (verbs_drain(link->via); is_in_use(link->conn); verbs_drain(link->via)) {
		if (qp->broken || dapl_now_ns() > deadline_ns)
			return false;
		dapl_ia_unlock(link->via->ia);
		sched_yield();
		dapl_ia_lock(link->via->ia);
	}
	return !qp->broken;
}

/* The QP stays for as long as it works and has other paths to serve. */
void verbs_datagram_stop(struct verbs_link *link)
{
	struct dapl_ep *ep = link->conn->ep;
	struct dapl_ia *ia = link->via->ia;
	bool keep;

	dapl_ia_lock(ia);
	link->closed = true;
	keep = ep->impl && see_off_datagrams(link, ep->impl) && ep->conns.next != ep->conns.prev;
	dapl_ia_unlock(ia);
	if (!keep) {
		verbs_qp_destroy(ep);
		dapl_ia_lock(ia);
		while (ep->requests.head)
			dapl_request_done(ep, dapl_work_of(ep->requests.head), DAT_DTO_ERR_FLUSHED);
		dapl_ia_unlock(ia);
	}
	if (link->ah)
		ibv_destroy_ah(link->ah);
	link->ah = NULL;
}
