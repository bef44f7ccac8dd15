/* SPDX-License-Identifier: BSD-2-Clause */
/* The path to a peer's QP, for the socket CM and the UD CM. */
#include "dapl/openib_common/path.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* 4.3 s, as in the reference. */
#define DEFAULT_ACK_TIMER 20
/* On Ethernet the service level is a VLAN priority, which has three bits. */
#define HIGHEST_ETHERNET_SL 7

#define MTU_BYTES(mtu) (128U << (mtu))

static enum ibv_mtu choose_mtu(const struct verbs_ia *via)
{
	uint32_t asked = via->ia->settings[DAPL_SET_IB_MTU];
	enum ibv_mtu mtu = via->port_attr.active_mtu;

	while (asked && mtu > IBV_MTU_256 && MTU_BYTES(mtu) > asked)
		mtu--;
	if (asked && (asked < MTU_BYTES(IBV_MTU_256) || (asked & (asked - 1))))
		dapl_log(DAPL_LOG_WARN,
			 "DAPL_IB_MTU=%u is not 256, 512, 1024, 2048 or 4096; using %u", asked,
			 MTU_BYTES(mtu));
	return mtu;
}

/* Prefers the exact key, and otherwise takes the same partition with the other membership bit. */
static uint16_t choose_pkey_index(const struct verbs_ia *via)
{
	uint32_t asked = via->ia->settings[DAPL_SET_IB_PKEY];
	int found = -1;
	__be16 pkey;

	if (!asked)
		return 0;
	for (int index = 0; index < via->port_attr.pkey_tbl_len; index++) {
		if (ibv_query_pkey(via->context, via->port, index, &pkey) ||
		    !verbs_same_partition(asked, be16toh(pkey)))
			continue;
		found = index;
		if (be16toh(pkey) == asked)
			break;
	}
	if (found >= 0)
		return (uint16_t)found;
	verbs_warn_unapplied(via, DAPL_SET_IB_PKEY,
			     "the port is not in that partition, so its first is used");
	return 0;
}

static uint8_t choose_service_level(const struct verbs_ia *via)
{
	uint32_t asked = via->ia->settings[DAPL_SET_IB_SL];

	if (!via->ethernet || asked <= HIGHEST_ETHERNET_SL)
		return (uint8_t)asked;
	verbs_warn_unapplied(via, DAPL_SET_IB_SL, "Ethernet has only the levels 0 to 7");
	return 0;
}

DAT_RETURN verbs_choose_path(struct verbs_ia *via, char cause[DAPL_CAUSE_SIZE])
{
	const uint32_t *settings = via->ia->settings;
	struct verbs_path *path = &via->path;
	struct ibv_gid_entry entry;

	path->gid_index = (uint8_t)settings[DAPL_SET_SCM_GID_INDEX];
	if (ibv_query_gid_ex(via->context, via->port, path->gid_index, &entry, 0)) {
		(void)snprintf(cause, DAPL_CAUSE_SIZE,
			       "port %u of %s has no GID at index %u (DAPL_SCM_GID_INDEX)",
			       via->port, via->ia->attr.adapter_name, path->gid_index);
		return VERBS_NO_SUCH_ADDRESS;
	}
	verbs_name_gid(via, &entry.gid);
	path->global = via->ethernet || settings[DAPL_SET_GLOBAL_ROUTING] ||
		       (via->port_attr.flags & IBV_QPF_GRH_REQUIRED);
	path->mtu = choose_mtu(via);
	path->pkey_index = choose_pkey_index(via);
	path->service_level = choose_service_level(via);
	via->ia->datagram_size = MTU_BYTES(path->mtu);
	via->ia->max_private_data = CM_PRIVATE_DATA;
	return DAT_SUCCESS;
}

int verbs_path_initial_qp_attr(struct verbs_ia *via, struct ibv_qp_attr *attr, int *mask)
{
	attr->pkey_index = via->path.pkey_index;
	attr->port_num = via->port;
	attr->qp_access_flags = verbs_remote_access(via, UINT32_MAX);
	*mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	return 0;
}

/* A peer of version 8 names no MTU. It uses 2048, unless the job has set DAPL_IB_MTU. */
enum ibv_mtu verbs_path_mtu(const struct verbs_ia *via, const struct cm_message *peer)
{
	enum ibv_mtu ours = via->path.mtu;

	if (be16toh(peer->preamble.version) >= CM_VERSION)
		return (enum ibv_mtu)dapl_min(ours, peer->mtu);
	return via->ia->settings[DAPL_SET_IB_MTU] ? ours
						  : (enum ibv_mtu)dapl_min(ours, IBV_MTU_2048);
}

int verbs_path_query_port(const struct verbs_ia *via, struct dapl_qp_address *address)
{
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;
	int error = ibv_query_port(via->context, via->port, &port);

	if (!error)
		error = ibv_query_gid_ex(via->context, via->port, via->path.gid_index, &entry, 0);
	if (error)
		return error;
	address->lid = htobe16(port.lid);
	memcpy(&address->gid, entry.gid.raw, sizeof(address->gid));
	return 0;
}

int verbs_path_describe_qp(const struct verbs_conn *conn, struct cm_message *message)
{
	const struct dapl_ep *ep = conn->dat->ep;
	const struct verbs_qp *qp = ep->impl;

	if (!qp)
		return ENODEV;
	message->reads_in = (uint8_t)ep->attr.max_rdma_read_in;
	message->source.qp_num = htobe32(qp->number);
	message->source.qp_type = qp->qp->qp_type;
	return 0;
}

/* The reference's test programs pass on no GID, so such a peer is addressed by LID alone. */
struct ibv_ah_attr verbs_path_to(const struct verbs_ia *via, const struct dapl_qp_address *peer)
{
	const uint32_t *settings = via->ia->settings;
	struct ibv_ah_attr attr = {
		.dlid = be16toh(peer->lid),
		.sl = via->path.service_level,
		.is_global = via->path.global && !IN6_IS_ADDR_UNSPECIFIED(&peer->gid),
		.port_num = via->port,
	};

	if (attr.is_global) {
		memcpy(attr.grh.dgid.raw, &peer->gid, sizeof(peer->gid));
		attr.grh.sgid_index = via->path.gid_index;
		attr.grh.hop_limit = (uint8_t)settings[DAPL_SET_HOP_LIMIT];
		attr.grh.traffic_class =
			(uint8_t)(settings[DAPL_SET_TCLASS] ? settings[DAPL_SET_TCLASS]
							    : settings[DAPL_SET_CM_TOS]);
	}
	return attr;
}

static int start_qp(const struct dapl_ep *ep, const struct cm_message *peer)
{
	struct verbs_qp *qp = ep->impl;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR,
		.ah_attr = verbs_path_to(qp->via, &peer->source),
		.path_mtu = verbs_path_mtu(qp->via, peer),
		.dest_qp_num = be32toh(peer->source.qp_num),
		.rq_psn = CM_FIRST_PSN,
		.sq_psn = CM_FIRST_PSN,
		.max_dest_rd_atomic = (uint8_t)ep->attr.max_rdma_read_in,
		.max_rd_atomic = (uint8_t)dapl_min(ep->attr.max_rdma_read_out, peer->reads_in),
		.timeout = (uint8_t)dapl_max(DEFAULT_ACK_TIMER, qp->via->device.local_ca_ack_delay),
	};
	int error = verbs_qp_advance(qp, &attr,
				     IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
					     IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
					     IBV_QP_MIN_RNR_TIMER);

	if (error)
		return error;
	attr.qp_state = IBV_QPS_RTS;
	return verbs_qp_advance(qp, &attr,
				IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

int verbs_path_connect(struct verbs_conn *conn, const struct cm_message *peer)
{
	const struct dapl_conn *dat = conn->dat;
	const struct verbs_ia *via = conn->via;
	struct ibv_ah_attr address = verbs_path_to(via, &peer->source);

	if (cm_is_for_datagrams(peer) != dat->datagram || verbs_path_mtu(via, peer) < IBV_MTU_256)
		return EPROTO;
	/* A peer with no LID is on Ethernet, and the connection would fail at its first packet. */
	if (!via->ethernet && !peer->source.lid)
		return ENETUNREACH;
	if (!dat->datagram)
		return start_qp(dat->ep, peer);
	conn->peer_qp_num = be32toh(peer->source.qp_num);
	return verbs_datagram_make_ah(conn, &address);
}

void verbs_fill_reject(struct cm_message *message, const void *private_data, size_t size)
{
	if (size)
		cm_message_fill(message, CM_CONSUMER_REJECT,
				(const char *)private_data + DAPL_REJECT_HEADER_SIZE,
				size - DAPL_REJECT_HEADER_SIZE);
	else
		cm_message_fill(message, CM_SYSTEM_REJECT, NULL, 0);
}

/* The common layer knows a consumer's reject by the header that rdma_cm's wire has. */
void verbs_report_reject(struct verbs_conn *conn, const struct cm_message *message)
{
	uint8_t bytes[DAPL_REJECT_HEADER_SIZE + CM_PRIVATE_DATA] = { DAT_VERSION_MAJOR };
	size_t size = cm_private_data_size(message);

	memcpy(bytes + DAPL_REJECT_HEADER_SIZE, message->private_data, size);
	verbs_conn_rejected(conn, bytes,
			    cm_op_of(message) == CM_CONSUMER_REJECT ? DAPL_REJECT_HEADER_SIZE + size
								    : 0);
}
