/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns the attributes of a device and its port into DAT's. */
#include "dapl/openib_common/conn.h"

#include <stdio.h>
#include <stdlib.h>

#define RNR_RETRY_FOR_EVER 7

static void lower(DAT_COUNT *limit, int64_t device_limit)
{
	if (device_limit < *limit)
		*limit = (DAT_COUNT)device_limit;
}

static void lower_size(DAT_SEG_LENGTH *limit, uint64_t device_limit)
{
	/* siw reports no largest message as 0 or as -1, depending on its age. */
	if (device_limit && device_limit < *limit)
		*limit = (DAT_SEG_LENGTH)device_limit;
}

static void describe_identity(struct verbs_ia *via)
{
	DAT_IA_ATTR *attr = &via->ia->attr;
	char *rest;

	(void)snprintf(attr->adapter_name, sizeof(attr->adapter_name), "%s",
		       ibv_get_device_name(via->context->device));
	(void)snprintf(attr->vendor_name, sizeof(attr->vendor_name), "vendor 0x%06x, part %u",
		       via->device.vendor_id, via->device.vendor_part_id);
	(void)snprintf(via->ia->port_text, sizeof(via->ia->port_text), "%u", via->port);
	attr->hardware_version_major = via->device.hw_ver;
	attr->hardware_version_minor = 0;
	attr->firmware_version_major = (DAT_UINT32)strtoul(via->device.fw_ver, &rest, 10);
	attr->firmware_version_minor = *rest ? (DAT_UINT32)strtoul(rest + 1, NULL, 10) : 0;
}

/* Queue depths are not lowered: work that finds no room on the device is issued later. */
static void describe_limits(struct verbs_ia *via)
{
	const struct ibv_port_attr *port = &via->port_attr;
	const struct ibv_device_attr *device = &via->device;
	uint32_t depth_setting = via->ia->settings[DAPL_SET_WR_MAX];
	DAT_IA_ATTR *attr = &via->ia->attr;

	via->max_depth = (int)dapl_min(device->max_qp_wr, device->max_cqe);
	if (depth_setting)
		lower(&via->max_depth, depth_setting);
	lower(&attr->max_eps, device->max_qp);
	lower(&attr->max_rdma_read_per_ep_in, device->max_qp_rd_atom);
	lower(&attr->max_rdma_read_per_ep_out, device->max_qp_init_rd_atom);
	lower(&attr->max_rdma_read_in, device->max_res_rd_atom);
	lower(&attr->max_iov_segments_per_dto, device->max_sge);
	lower(&attr->max_iov_segments_per_rdma_write, device->max_sge);
	lower(&attr->max_iov_segments_per_rdma_read, device->max_sge);
	if (device->max_sge_rd)
		lower(&attr->max_iov_segments_per_rdma_read, device->max_sge_rd);
	lower(&attr->max_lmrs, device->max_mr);
	lower(&attr->max_pzs, device->max_pd);
	lower(&attr->max_rmrs, device->max_mw);
	lower(&attr->max_srqs, device->max_srq);
	lower(&attr->max_ep_per_srq, device->max_qp);
	lower(&attr->max_recv_per_srq, device->max_srq ? DAPL_MAX_DTOS : 0);
	lower_size(&attr->max_lmr_block_size, device->max_mr_size);
	lower_size(&attr->max_message_size, port->max_msg_sz);
	lower_size(&attr->max_rdma_size, port->max_msg_sz);
	via->ia->datagram_size = 128U << port->active_mtu;
}

static void describe_features(struct verbs_ia *via)
{
	const struct ibv_device_attr *device = &via->device;
	unsigned int flags = device->max_mw ? device->device_cap_flags : 0;
	unsigned int features = 0;

	if (device->max_qp_rd_atom)
		features |= DAPL_CAN_READ;
	if (device->atomic_cap != IBV_ATOMIC_NONE)
		features |= DAPL_CAN_ATOMICS;
	if ((flags & IBV_DEVICE_MEM_WINDOW) && verbs_can_allocate_window(via, IBV_MW_TYPE_1))
		features |= DAPL_CAN_BIND_FOR_ZONE;
	if ((flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) &&
	    verbs_can_allocate_window(via, IBV_MW_TYPE_2))
		features |= DAPL_CAN_BIND_FOR_EP | DAPL_CAN_SEND_INVALIDATE;
	if (via->iwarp)
		features |= DAPL_READ_NEEDS_REMOTE_WRITE;
	else
		features |=
			DAPL_CAN_IMMEDIATE | DAPL_CAN_DATAGRAMS | DAPL_CAN_SEND_FIRST_IF_PASSIVE;
	if (!via->iwarp && via->ia->settings[DAPL_SET_RNR_RETRY] == RNR_RETRY_FOR_EVER)
		features |= DAPL_CAN_HOLD_SENDS;
	if (!(features & (DAPL_CAN_BIND_FOR_ZONE | DAPL_CAN_BIND_FOR_EP)))
		via->ia->attr.max_rmrs = 0;
	via->ia->features = features;
	/* siw accepts a base address and ignores it, and no flag tells it from other iWARP. */
	via->ia->attr.zb_supported = via->iwarp ? DAT_FALSE : DAT_TRUE;
}

/* Groups of four hexadecimal digits, as the reference writes a GUID and a GID. */
static void write_groups(char *text, const void *big_endian, size_t size)
{
	const uint8_t *bytes = big_endian;

	for (size_t i = 0; i < size; i += 2)
		text += snprintf(text, sizeof(":0000"), "%s%02x%02x", i ? ":" : "", bytes[i],
				 bytes[i + 1]);
}

void verbs_name_gid(struct verbs_ia *via, const union ibv_gid *gid)
{
	write_groups(via->gid_text, gid->raw, sizeof(gid->raw));
	dapl_ia_name_attribute(via->ia, "DAT_IB_GID", via->gid_text);
}

void verbs_name_port_state(struct verbs_ia *via)
{
	static const char *const names[] = {
		[IBV_PORT_NOP] = "NOP",	      [IBV_PORT_DOWN] = "DOWN",
		[IBV_PORT_INIT] = "INIT",     [IBV_PORT_ARMED] = "ARMED",
		[IBV_PORT_ACTIVE] = "ACTIVE", [IBV_PORT_ACTIVE_DEFER] = "DEFER",
	};
	struct ibv_port_attr port;
	bool known =
		!ibv_query_port(via->context, via->port, &port) && port.state < ARRAY_SIZE(names);

	dapl_ia_lock(via->ia);
	dapl_ia_name_attribute(via->ia, "DAT_IB_PORT_STATUS",
			       known ? names[port.state] : "UNKNOWN");
	dapl_ia_unlock(via->ia);
}

void verbs_describe(struct verbs_ia *via)
{
	union ibv_gid gid;

	describe_identity(via);
	describe_limits(via);
	describe_features(via);
	write_groups(via->guid_text, &via->device.node_guid, sizeof(via->device.node_guid));
	dapl_ia_name_attribute(via->ia, "DAT_IB_NODE_GUID", via->guid_text);
	if (!ibv_query_gid(via->context, via->port, 0, &gid))
		verbs_name_gid(via, &gid);
	verbs_name_port_state(via);
	/* The reference's other mode is a proxy for Xeon Phi cards. */
	dapl_ia_name_attribute(via->ia, "DAT_IB_CONNECTIVITY_MODE", "DIRECT");
	dapl_ia_name_attribute(via->ia, "DAPL_CONNECTION_MANAGER", verbs_cm.name);
}

void verbs_warn_unapplied(const struct verbs_ia *via, enum dapl_setting_id id, const char *reason)
{
	static atomic_bool warned[DAPL_SETTING_COUNT];

	dapl_ia_name_attribute(
		via->ia, id == DAPL_SET_IB_PKEY ? "DAPL_PKEY_NOT_APPLIED" : "DAPL_SL_NOT_APPLIED",
		reason);
	if (!atomic_exchange(&warned[id], true))
		dapl_log(DAPL_LOG_WARN,
			 id == DAPL_SET_IB_PKEY ? "%s=%#x is not applied on port %u of %s: %s"
						: "%s=%u is not applied on port %u of %s: %s",
			 dapl_setting_table[id].name, via->ia->settings[id], via->port,
			 via->ia->attr.adapter_name, reason);
}
