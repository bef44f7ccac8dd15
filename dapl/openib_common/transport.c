/* SPDX-License-Identifier: BSD-2-Clause */
/* The transport operations of a verbs provider. */
#include "dapl/openib_common/conn.h"

static uint16_t port_of(DAT_CONN_QUAL qual)
{
	return verbs_cm.port_of(qual);
}

static DAT_RETURN start_listening(struct dapl_sp *sp)
{
	return verbs_cm.listen(sp);
}

static void stop_listening(struct dapl_sp *sp)
{
	if (verbs_cm.unlisten)
		verbs_cm.unlisten(sp);
}

const struct dapl_transport dapl_transport = {
	.name = "verbs",
	.open = verbs_open,
	.close = verbs_close,
	.pz_create = verbs_pz_create,
	.pz_destroy = verbs_pz_destroy,
	.srq_create = verbs_srq_create,
	.srq_destroy = verbs_srq_destroy,
	.rmr_create = verbs_rmr_create,
	.rmr_destroy = verbs_rmr_destroy,
	.evd_destroy = verbs_evd_destroy,
	.ep_release = verbs_qp_destroy,
	.lmr_register = verbs_lmr_register,
	.lmr_deregister = verbs_lmr_deregister,
	.region_grant = verbs_region_grant,
	.port_of = port_of,
	.listen = start_listening,
	.unlisten = stop_listening,
	.connect = verbs_connect,
	.accept = verbs_accept,
	.reject = verbs_reject,
	.shutdown = verbs_shutdown,
	.abort = verbs_abort,
	.conn_destroy = verbs_conn_destroy,
	.post_request = verbs_post_request,
	.post_recv = verbs_post_recv,
	.post_srq_recv = verbs_post_srq_recv,
	.poll = verbs_poll,
	.arm = verbs_arm,
};
