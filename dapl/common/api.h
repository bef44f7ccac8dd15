/* SPDX-License-Identifier: BSD-2-Clause */
/* The provider's side of every DAT call: dapl_NAME fills NAME_func in the provider table. */
#ifndef DAPL_COMMON_API_H
#define DAPL_COMMON_API_H

#include <dat2/udat.h>

#include <dat2/dat_registry.h>

/* clang-format off */
#define DAPL_CALLS(X) \
	X(cno_create) \
	X(cno_fd_create) \
	X(cno_free) \
	X(cno_modify_agent) \
	X(cno_query) \
	X(cno_trigger) \
	X(cno_wait) \
	X(cr_accept) \
	X(cr_handoff) \
	X(cr_query) \
	X(cr_reject) \
	X(csp_create) \
	X(csp_free) \
	X(csp_query) \
	X(ep_common_connect) \
	X(ep_connect) \
	X(ep_create) \
	X(ep_create_with_srq) \
	X(ep_disconnect) \
	X(ep_dup_connect) \
	X(ep_free) \
	X(ep_get_status) \
	X(ep_modify) \
	X(ep_post_rdma_read) \
	X(ep_post_rdma_read_to_rmr) \
	X(ep_post_rdma_write) \
	X(ep_post_recv) \
	X(ep_post_send) \
	X(ep_post_send_with_invalidate) \
	X(ep_query) \
	X(ep_recv_query) \
	X(ep_reset) \
	X(ep_set_watermark) \
	X(evd_clear_unwaitable) \
	X(evd_create) \
	X(evd_dequeue) \
	X(evd_disable) \
	X(evd_enable) \
	X(evd_free) \
	X(evd_modify_cno) \
	X(evd_post_se) \
	X(evd_query) \
	X(evd_resize) \
	X(evd_set_unwaitable) \
	X(evd_wait) \
	X(get_consumer_context) \
	X(get_handle_type) \
	X(handle_extendedop) \
	X(ia_close) \
	X(ia_ha_related) \
	X(ia_open) \
	X(ia_query) \
	X(lmr_create) \
	X(lmr_free) \
	X(lmr_query) \
	X(lmr_sync_rdma_read) \
	X(lmr_sync_rdma_write) \
	X(psp_create) \
	X(psp_create_any) \
	X(psp_free) \
	X(psp_query) \
	X(pz_create) \
	X(pz_free) \
	X(pz_query) \
	X(rmr_bind) \
	X(rmr_create) \
	X(rmr_create_for_ep) \
	X(rmr_free) \
	X(rmr_query) \
	X(rsp_create) \
	X(rsp_free) \
	X(rsp_query) \
	X(set_consumer_context) \
	X(srq_create) \
	X(srq_free) \
	X(srq_post_recv) \
	X(srq_query) \
	X(srq_resize) \
	X(srq_set_lw)
/* clang-format on */

/* Declares a call with the type that DAT_PROVIDER gives its function pointer. */
#define DAPL_DECLARE_CALL(name) __typeof__(*((DAT_PROVIDER *)NULL)->name##_func) dapl_##name;
DAPL_CALLS(DAPL_DECLARE_CALL)
#undef DAPL_DECLARE_CALL

/* The provider table that handles point at. An open IA has a copy with its own device name. */
extern const DAT_PROVIDER dapl_provider;

#endif
