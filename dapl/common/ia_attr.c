/* SPDX-License-Identifier: BSD-2-Clause */
/* What an IA and its provider report of themselves. */
#include <stdio.h>
#include <string.h>

#include <dat2/dat_dapl_extensions.h>

#include "dapl/common/internal.h"
#include "dapl/common/provider.h"

static const struct feature_name {
	unsigned int feature; /* 0 if every transport has it */
	const char *name;
} feature_names[] = {
	{ 0, "DAT_EXTENSION_INTERFACE" },
	{ 0, DAT_IB_ATTR_COUNTERS },
	{ DAPL_CAN_READ, "DAT_IB_RDMA_READ" },
	{ DAPL_CAN_ATOMICS, DAT_IB_ATTR_FETCH_AND_ADD },
	{ DAPL_CAN_ATOMICS, DAT_IB_ATTR_CMP_AND_SWAP },
	{ DAPL_CAN_IMMEDIATE, DAT_IB_ATTR_IMMED_DATA },
	{ DAPL_CAN_DATAGRAMS, DAT_IB_ATTR_UD },
	{ DAPL_CAN_SEND_INVALIDATE, DAT_DAPL_ATTR_SEND_INVALIDATE },
	{ DAPL_CAN_ORDER_PLACEMENT, DAT_DAPL_ATTR_ORDERED_PLACEMENT },
	{ DAPL_CAN_HOLD_SENDS, DAT_DAPL_ATTR_SEND_WAITS },
	{ DAPL_CAN_SEND_FIRST_IF_PASSIVE, DAT_DAPL_ATTR_PASSIVE_SENDS_FIRST },
	{ DAPL_CAN_LEAVE_UNPINNED, DAT_DAPL_ATTR_UNPINNED_MEMORY },
	{ DAPL_CAN_RANDOMISE_KEYS, DAT_DAPL_ATTR_RANDOM_KEYS },
	{ DAPL_CAN_MAP_MEMORY, DAT_DAPL_ATTR_MAPPABLE_MEMORY },
	{ DAPL_CAN_CHECK_ACCESS, DAT_DAPL_ATTR_OWN_CHECKS },
	{ DAPL_CAN_TELL_SOLICITED, DAT_DAPL_ATTR_SOLICITED_WAIT },
	{ DAPL_CAN_ZERO_BASE_ANYTHING, DAT_DAPL_ATTR_ANY_ZERO_BASE },
	{ DAPL_CAN_ENCRYPT, DAT_DAPL_ATTR_ENCRYPTS },
};

void dapl_ia_preset_attributes(struct dapl_ia *ia)
{
	ia->max_private_data = DAPL_MAX_PRIVATE_DATA;
	ia->attr = (DAT_IA_ATTR){
		.ia_address_ptr = &ia->address.any,
		.max_eps = DAPL_MAX_OBJECTS,
		.max_dto_per_ep = DAPL_MAX_DTOS,
		.max_rdma_read_per_ep_in = DAPL_MAX_READS,
		.max_rdma_read_per_ep_out = DAPL_MAX_READS,
		.max_evds = DAPL_MAX_OBJECTS,
		.max_evd_qlen = DAPL_MAX_EVD_LENGTH,
		.max_iov_segments_per_dto = DAPL_MAX_SEGMENTS,
		.max_lmrs = DAPL_MAX_LMRS,
		.max_lmr_block_size = UINT32_MAX, /* all that the field can say */
		.max_lmr_virtual_address = UINTPTR_MAX,
		.max_pzs = DAPL_MAX_OBJECTS,
		.max_message_size = DAPL_MAX_MESSAGE,
		.max_rdma_size = DAPL_MAX_MESSAGE,
		.max_rmrs = DAPL_MAX_OBJECTS,
		.max_rmr_target_address = UINTPTR_MAX,
		.max_srqs = DAPL_MAX_OBJECTS,
		.max_ep_per_srq = DAPL_MAX_OBJECTS,
		.max_recv_per_srq = DAPL_MAX_DTOS,
		.max_iov_segments_per_rdma_read = DAPL_MAX_SEGMENTS,
		.max_iov_segments_per_rdma_write = DAPL_MAX_SEGMENTS,
		.max_rdma_read_in = DAPL_MAX_OBJECTS * DAPL_MAX_READS,
		.max_rdma_read_out = DAPL_MAX_OBJECTS * DAPL_MAX_READS,
		.max_rdma_read_per_ep_in_guaranteed = DAT_TRUE,
		.max_rdma_read_per_ep_out_guaranteed = DAT_TRUE,
		.zb_supported = DAT_TRUE,
		.extension_supported = DAT_EXTENSION_IB,
		.extension_version = DAT_IB_EXTENSION_VERSION,
	};
}

void dapl_ia_name_attribute(struct dapl_ia *ia, const char *name, const char *value)
{
	for (DAT_COUNT i = 0; i < ia->named_attr_count; i++) {
		if (!strcmp(ia->named_attrs[i].name, name)) {
			ia->named_attrs[i].value = value;
			return;
		}
	}
	assert(ia->named_attr_count < DAPL_MAX_NAMED_ATTRS);
	ia->named_attrs[ia->named_attr_count++] = (DAT_NAMED_ATTR){ name, value };
}

void dapl_ia_name_features(struct dapl_ia *ia)
{
	(void)snprintf(ia->datagram_size_text, sizeof(ia->datagram_size_text), "%u",
		       ia->datagram_size);
	dapl_ia_name_attribute(ia, "DAT_IB_PROVIDER_NAME", dapl_ops.name);
	dapl_ia_name_attribute(ia, "DAT_IB_DEVICE_NAME", ia->attr.adapter_name);
	if (ia->port_text[0])
		dapl_ia_name_attribute(ia, "DAT_IB_PORT_NUMBER", ia->port_text);
	dapl_ia_name_attribute(ia, "DAT_IB_TRANSPORT_MTU", ia->datagram_size_text);
	for (size_t i = 0; i < ARRAY_SIZE(feature_names); i++)
		if (!(feature_names[i].feature & ~ia->features))
			dapl_ia_name_attribute(ia, feature_names[i].name, "TRUE");
}

static DAT_RMR_SCOPE rmr_scope(unsigned int features)
{
	if (!(features & DAPL_CAN_BIND_FOR_EP))
		return DAT_RMR_SCOPE_PZ;
	return features & DAPL_CAN_BIND_FOR_ZONE ? DAT_RMR_SCOPE_ANY : DAT_RMR_SCOPE_EP;
}

static void query_provider(struct dapl_ia *ia, DAT_PROVIDER_ATTR *out)
{
#define ALL_MERGE                                                          \
	{                                                                  \
		DAT_TRUE, DAT_TRUE, DAT_TRUE, DAT_TRUE, DAT_TRUE, DAT_TRUE \
	}
	const DAT_PROVIDER_INFO *info = &ia->registration->info;
	const bool has_srqs = ia->attr.max_srqs > 0;
	DAT_PROVIDER_ATTR attr = {
		.provider_version_major = DAPL_VERSION_MAJOR,
		.provider_version_minor = DAPL_VERSION_MINOR,
		/* The reference registry finds the provider to close by this version. */
		.dapl_version_major = info->dapl_version_major,
		.dapl_version_minor = info->dapl_version_minor,
		.is_thread_safe = info->is_thread_safe,
		.lmr_mem_types_supported = DAT_MEM_TYPE_LMR | DAT_MEM_TYPE_SHARED_VIRTUAL,
		.iov_ownership_on_return = DAT_IOV_CONSUMER,
		.dat_qos_supported = DAPL_ALL_QOS,
		.completion_flags_supported = DAPL_ALL_COMPLETION_FLAGS,
		.max_private_data_size = ia->max_private_data,
		.ep_creator = DAT_PSP_CREATES_EP_IFASKED,
		.pz_support = DAT_PZ_UNIQUE,
		.optimal_buffer_alignment = DAPL_CACHE_LINE,
		.evd_stream_merging_supported = { ALL_MERGE, ALL_MERGE, ALL_MERGE, ALL_MERGE,
						  ALL_MERGE, ALL_MERGE },
		.srq_supported = has_srqs,
		/*
		 * One bit each for the low, soft high and hard high marks, and for the two counts.
		 */
		.srq_watermarks_supported = has_srqs ? 0x111 : 0,
		.srq_ep_pz_difference_supported = has_srqs,
		.srq_info_supported = has_srqs ? 0x11 : 0,
		.ep_recv_info_supported = 0x11,
		.rdma_write_for_rdma_read_req = !!(ia->features & DAPL_READ_NEEDS_REMOTE_WRITE),
		.rdma_read_lmr_rmr_context_exposure =
			!!(ia->features & DAPL_READ_NEEDS_REMOTE_WRITE),
		.rmr_scope_supported = rmr_scope(ia->features),
		.num_provider_specific_attr = ia->named_attr_count,
		.provider_specific_attr = ia->named_attrs,
	};
#undef ALL_MERGE

	memcpy(attr.provider_name, info->ia_name, sizeof(attr.provider_name));
	memcpy(out, &attr, sizeof(attr));
}

static DAT_RETURN query(struct dapl_ia *ia, DAT_EVD_HANDLE *async_evd, DAT_IA_ATTR_MASK ia_mask,
			DAT_IA_ATTR *ia_attr, DAT_PROVIDER_ATTR_MASK provider_mask,
			DAT_PROVIDER_ATTR *provider_attr)
{
	if (ia_mask & ~DAT_IA_FIELD_ALL)
		return dapl_bad_argument(3);
	if (ia_mask && !ia_attr)
		return dapl_bad_argument(4);
	if (provider_mask & ~DAT_PROVIDER_FIELD_ALL)
		return dapl_bad_argument(5);
	if (provider_mask && !provider_attr)
		return dapl_bad_argument(6);
	if (async_evd)
		*async_evd = ia->async_evd ? ia->async_evd->object.handle : DAT_EVD_OUT_OF_SCOPE;
	if (ia_mask)
		*ia_attr = ia->attr;
	if (provider_mask)
		query_provider(ia, provider_attr);
	return DAT_SUCCESS;
}

DAT_RETURN dapl_ia_query(DAT_IA_HANDLE handle, DAT_EVD_HANDLE *async_evd, DAT_IA_ATTR_MASK ia_mask,
			 DAT_IA_ATTR *ia_attr, DAT_PROVIDER_ATTR_MASK provider_mask,
			 DAT_PROVIDER_ATTR *provider_attr)
{
	struct dapl_ia *ia = dapl_data_begin(handle, DAPL_IA);

	if (!ia)
		return dapl_bad_handle(DAPL_IA);
	return dapl_data_end(ia->object.group,
			     query(ia, async_evd, ia_mask, ia_attr, provider_mask, provider_attr));
}
