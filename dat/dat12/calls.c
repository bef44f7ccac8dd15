/* SPDX-License-Identifier: BSD-2-Clause */
/* The DAT 1.2 calls whose arguments need little or no translation. */
#include "dat/dat12/translate.h"

DAT_RETURN dat_registry_list_providers(DAT_COUNT max, DAT_COUNT *count, DAT_PROVIDER_INFO *list[])
{
	return dat12_status(dats_calls.list_providers_12(max, count, list));
}

DAT_RETURN dat_ia_openv(DAT_NAME_PTR name, DAT_COUNT async_qlen, DAT_EVD_HANDLE *async_evd,
			DAT_IA_HANDLE *ia, DAT_UINT32 major, DAT_UINT32 minor,
			DAT_BOOLEAN thread_safe)
{
	return dat12_status(
		dats_calls.ia_openv(name, async_qlen, async_evd, ia, major, minor, thread_safe));
}

/*
 * The reference's 2.0 providers name the next three with no version, and find these first in a
 * program that links libdat. A table that was built for 1.2 is refused: nothing could call it.
 */
DAT_RETURN dat_registry_add_provider(const DAT_PROVIDER *provider, const DAT_PROVIDER_INFO *info)
{
	if (info && info->dapl_version_major < 2)
		return DAT12_ERROR(DAT_MODEL_NOT_SUPPORTED, DAT_NO_SUBTYPE);
	return dat12_status(dats_calls.add_provider(provider, info));
}

DAT_RETURN dat_registry_remove_provider(const DAT_PROVIDER *provider, const DAT_PROVIDER_INFO *info)
{
	return dat12_status(dats_calls.remove_provider(provider, info));
}

DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE *other)
{
	return dat12_status(dats_calls.get_ia_handle(handle, other));
}

/* Undoes what dat12_status does to the subtype. */
DAT_RETURN dat_strerror(DAT_RETURN code, const char **type, const char **subtype)
{
	DAT_UINT32 number = DAT_GET_SUBTYPE(code);

	number += number >= DAT_INVALID_HANDLE_CSP;
	number += number >= DAT_INVALID_STATE_SRQ_SHUTDOWN;
	if (number > DAT_SUBTYPE_MASK)
		number = DAT_SUBTYPE_MASK;
	return dat12_status(dats_calls.strerror(DAT_GET_TYPE(code) | number, type, subtype));
}

DAT12_CALL(lmr_create, DAT_IA_HANDLE ia, DAT_MEM_TYPE type, DAT_REGION_DESCRIPTION region,
	   DAT_VLEN length, DAT_PZ_HANDLE pz, DAT_MEM_PRIV_FLAGS privileges, DAT_LMR_HANDLE *lmr,
	   DAT_LMR_CONTEXT *lmr_context, DAT_RMR_CONTEXT *rmr_context, DAT_VLEN *registered_size,
	   DAT_VADDR *registered_address)
{
	return CALL_20(lmr_create, ia, type, region, length, pz, privileges, DAT_VA_TYPE_VA, lmr,
		       lmr_context, rmr_context, registered_size, registered_address);
}

DAT12_CALL(cr_reject, DAT_CR_HANDLE cr)
{
	return CALL_20(cr_reject, cr, 0, NULL);
}

DAT_RETURN dat_ia_close(DAT_IA_HANDLE ia, DAT_CLOSE_FLAGS flags)
{
	return CALL_20(ia_close, ia, flags);
}

DAT_RETURN dat_set_consumer_context(DAT_HANDLE handle, DAT_CONTEXT context)
{
	return CALL_20(set_consumer_context, handle, context);
}

DAT_RETURN dat_get_consumer_context(DAT_HANDLE handle, DAT_CONTEXT *context)
{
	return CALL_20(get_consumer_context, handle, context);
}

DAT_RETURN dat_get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE *type)
{
	return CALL_20(get_handle_type, handle, type);
}

DAT_RETURN dat_pz_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE *pz)
{
	return CALL_20(pz_create, ia, pz);
}

DAT_RETURN dat_pz_query(DAT_PZ_HANDLE pz, DAT_PZ_PARAM_MASK mask, DAT_PZ_PARAM *param)
{
	return CALL_20(pz_query, pz, mask, param);
}

DAT_RETURN dat_pz_free(DAT_PZ_HANDLE pz)
{
	return CALL_20(pz_free, pz);
}

DAT_RETURN dat_lmr_free(DAT_LMR_HANDLE lmr)
{
	return CALL_20(lmr_free, lmr);
}

DAT_RETURN dat_rmr_create(DAT_PZ_HANDLE pz, DAT_RMR_HANDLE *rmr)
{
	return CALL_20(rmr_create, pz, rmr);
}

DAT_RETURN dat_rmr_free(DAT_RMR_HANDLE rmr)
{
	return CALL_20(rmr_free, rmr);
}

DAT_RETURN dat_evd_create(DAT_IA_HANDLE ia, DAT_COUNT min_qlen, DAT_CNO_HANDLE cno,
			  DAT_EVD_FLAGS flags, DAT_EVD_HANDLE *evd)
{
	return CALL_20(evd_create, ia, min_qlen, cno, flags, evd);
}

DAT_RETURN dat_evd_resize(DAT_EVD_HANDLE evd, DAT_COUNT min_qlen)
{
	return CALL_20(evd_resize, evd, min_qlen);
}

DAT_RETURN dat_evd_modify_cno(DAT_EVD_HANDLE evd, DAT_CNO_HANDLE cno)
{
	return CALL_20(evd_modify_cno, evd, cno);
}

DAT_RETURN dat_evd_enable(DAT_EVD_HANDLE evd)
{
	return CALL_20(evd_enable, evd);
}

DAT_RETURN dat_evd_disable(DAT_EVD_HANDLE evd)
{
	return CALL_20(evd_disable, evd);
}

DAT_RETURN dat_evd_set_unwaitable(DAT_EVD_HANDLE evd)
{
	return CALL_20(evd_set_unwaitable, evd);
}

DAT_RETURN dat_evd_clear_unwaitable(DAT_EVD_HANDLE evd)
{
	return CALL_20(evd_clear_unwaitable, evd);
}

DAT_RETURN dat_evd_query(DAT_EVD_HANDLE evd, DAT_EVD_PARAM_MASK mask, DAT_EVD_PARAM *param)
{
	return CALL_20(evd_query, evd, mask, param);
}

DAT_RETURN dat_evd_free(DAT_EVD_HANDLE evd)
{
	return CALL_20(evd_free, evd);
}

DAT_RETURN dat_cno_create(DAT_IA_HANDLE ia, DAT_OS_WAIT_PROXY_AGENT agent, DAT_CNO_HANDLE *cno)
{
	return CALL_20(cno_create, ia, agent, cno);
}

DAT_RETURN dat_cno_modify_agent(DAT_CNO_HANDLE cno, DAT_OS_WAIT_PROXY_AGENT agent)
{
	return CALL_20(cno_modify_agent, cno, agent);
}

DAT_RETURN dat_cno_wait(DAT_CNO_HANDLE cno, DAT_TIMEOUT timeout, DAT_EVD_HANDLE *evd)
{
	return CALL_20(cno_wait, cno, timeout, evd);
}

DAT_RETURN dat_cno_free(DAT_CNO_HANDLE cno)
{
	return CALL_20(cno_free, cno);
}

DAT_RETURN dat_psp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd,
			  DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *psp)
{
	return CALL_20(psp_create, ia, qualifier, evd, flags, psp);
}

DAT_RETURN dat_psp_create_any(DAT_IA_HANDLE ia, DAT_CONN_QUAL *qualifier, DAT_EVD_HANDLE evd,
			      DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *psp)
{
	return CALL_20(psp_create_any, ia, qualifier, evd, flags, psp);
}

DAT_RETURN dat_psp_query(DAT_PSP_HANDLE psp, DAT_PSP_PARAM_MASK mask, DAT_PSP_PARAM *param)
{
	return CALL_20(psp_query, psp, mask, param);
}

DAT_RETURN dat_psp_free(DAT_PSP_HANDLE psp)
{
	return CALL_20(psp_free, psp);
}

DAT_RETURN dat_rsp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EP_HANDLE ep,
			  DAT_EVD_HANDLE evd, DAT_RSP_HANDLE *rsp)
{
	return CALL_20(rsp_create, ia, qualifier, ep, evd, rsp);
}

DAT_RETURN dat_rsp_query(DAT_RSP_HANDLE rsp, DAT_RSP_PARAM_MASK mask, DAT_RSP_PARAM *param)
{
	return CALL_20(rsp_query, rsp, mask, param);
}

DAT_RETURN dat_rsp_free(DAT_RSP_HANDLE rsp)
{
	return CALL_20(rsp_free, rsp);
}

DAT_RETURN dat_cr_query(DAT_CR_HANDLE cr, DAT_CR_PARAM_MASK mask, DAT_CR_PARAM *param)
{
	return CALL_20(cr_query, cr, mask, param);
}

DAT_RETURN dat_cr_accept(DAT_CR_HANDLE cr, DAT_EP_HANDLE ep, DAT_COUNT private_data_size,
			 DAT_PVOID private_data)
{
	return CALL_20(cr_accept, cr, ep, private_data_size, private_data);
}

DAT_RETURN dat_cr_handoff(DAT_CR_HANDLE cr, DAT_CONN_QUAL qualifier)
{
	return CALL_20(cr_handoff, cr, qualifier);
}

DAT_RETURN dat_ep_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_CONN_QUAL qualifier,
			  DAT_TIMEOUT timeout, DAT_COUNT private_data_size, DAT_PVOID private_data,
			  DAT_QOS qos, DAT_CONNECT_FLAGS flags)
{
	return CALL_20(ep_connect, ep, address, qualifier, timeout, private_data_size, private_data,
		       qos, flags);
}

DAT_RETURN dat_ep_dup_connect(DAT_EP_HANDLE ep, DAT_EP_HANDLE connected_ep, DAT_TIMEOUT timeout,
			      DAT_COUNT private_data_size, DAT_PVOID private_data, DAT_QOS qos)
{
	return CALL_20(ep_dup_connect, ep, connected_ep, timeout, private_data_size, private_data,
		       qos);
}

DAT_RETURN dat_ep_disconnect(DAT_EP_HANDLE ep, DAT_CLOSE_FLAGS flags)
{
	return CALL_20(ep_disconnect, ep, flags);
}

DAT_RETURN dat_ep_reset(DAT_EP_HANDLE ep)
{
	return CALL_20(ep_reset, ep);
}

DAT_RETURN dat_ep_get_status(DAT_EP_HANDLE ep, DAT_EP_STATE *state, DAT_BOOLEAN *recv_idle,
			     DAT_BOOLEAN *request_idle)
{
	return CALL_20(ep_get_status, ep, state, recv_idle, request_idle);
}

DAT_RETURN dat_ep_recv_query(DAT_EP_HANDLE ep, DAT_COUNT *allocated, DAT_COUNT *span)
{
	return CALL_20(ep_recv_query, ep, allocated, span);
}

DAT_RETURN dat_ep_set_watermark(DAT_EP_HANDLE ep, DAT_COUNT soft_high, DAT_COUNT hard_high)
{
	return CALL_20(ep_set_watermark, ep, soft_high, hard_high);
}

DAT_RETURN dat_ep_free(DAT_EP_HANDLE ep)
{
	return CALL_20(ep_free, ep);
}

DAT_RETURN dat_srq_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_SRQ_ATTR *attr,
			  DAT_SRQ_HANDLE *srq)
{
	return CALL_20(srq_create, ia, pz, attr, srq);
}

DAT_RETURN dat_srq_resize(DAT_SRQ_HANDLE srq, DAT_COUNT max_recv_dtos)
{
	return CALL_20(srq_resize, srq, max_recv_dtos);
}

DAT_RETURN dat_srq_set_lw(DAT_SRQ_HANDLE srq, DAT_COUNT low_watermark)
{
	return CALL_20(srq_set_lw, srq, low_watermark);
}

DAT_RETURN dat_srq_free(DAT_SRQ_HANDLE srq)
{
	return CALL_20(srq_free, srq);
}
