/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Paths between datagram endpoints.
 *
 * A path is requested with rdma_cm's service ID resolution, which gives only the active side
 * the other's address. So the request also names the active side's QP, and the accepting side
 * resolves the route back before it replies.
 */
#include "dapl/openib_cma/cma.h"

#include <errno.h>
#include <string.h>

#define DATAGRAM_MAGIC 0x5544

void cma_datagram_pack(struct cma_datagram_message *message, uint32_t qp_num,
		       const void *private_data, size_t size)
{
	*message = (struct cma_datagram_message){ .magic = htobe16(DATAGRAM_MAGIC),
						  .size = htobe16(size),
						  .qp_num = htobe32(qp_num) };
	if (size)
		memcpy(message->private_data, private_data, size);
}

bool cma_datagram_unpack(const struct rdma_cm_event *event, uint32_t *qp_num,
			 const void **private_data, size_t *size)
{
	const char *bytes = event->param.ud.private_data;
	struct cma_datagram_message message;

	if (event->param.ud.private_data_len < sizeof(message))
		return false;
	memcpy(&message, bytes, sizeof(message));
	if (be16toh(message.magic) != DATAGRAM_MAGIC ||
	    be16toh(message.size) > sizeof(message.private_data))
		return false;
	*qp_num = be32toh(message.qp_num);
	*private_data = bytes + offsetof(struct cma_datagram_message, private_data);
	*size = be16toh(message.size);
	return true;
}

/* A RoCE port may list one GID for both RoCE v1 and v2. rdma_cm prefers v2. */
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

int cma_datagram_make_ah(struct cma_conn *conn)
{
	const struct ibv_sa_path_rec *path = conn->id->route.path_rec;
	const struct verbs_ia *via = conn->base.via;
	struct ibv_ah_attr attr = { .port_num = via->port };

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
	return verbs_datagram_make_ah(&conn->base, &attr);
}

void cma_datagram_accept(struct cma_conn *conn, const void *private_data, size_t size)
{
	const struct verbs_qp *qp = conn->base.dat->ep->impl;
	int error;

	cma_datagram_pack(&conn->reply, qp->number, private_data, size);
	conn->request_id = conn->id;
	conn->id = NULL;
	error = cma_connect(&conn->base);
	if (error)
		verbs_conn_fail(&conn->base, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
				"accepting", error);
}

void cma_datagram_reply(struct cma_conn *conn)
{
	struct rdma_conn_param param =
		cma_conn_param(conn->base.dat->ep->impl, &conn->reply, sizeof(conn->reply));

	if (rdma_accept(conn->request_id, &param))
		verbs_conn_fail(&conn->base, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR,
				"accepting", errno);
	else
		verbs_conn_establish(&conn->base, NULL, NULL, 0);
}
