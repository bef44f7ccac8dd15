/* SPDX-License-Identifier: BSD-2-Clause */
/* Where rdma-core's drivers differ in ways that no device attribute tells. */
#include "dapl/openib_common/verbs.h"

#include <stdlib.h>

#ifdef HAVE_MLX5DV
#include <infiniband/mlx5dv.h>
#endif

#define RXE_VENDOR 0xffffff
#define RXE_ENDLESS_RETRIES 7

/* The values of vendor_id whose drivers ring a doorbell with a store to the adapter. */
static const uint32_t kernel_bypass_vendors[] = {
	0x02c9, 0x15b3, /* Mellanox: mlx4, mlx5 */
	0x1425,		/* Chelsio: cxgb4 */
	0x14e4,		/* Broadcom: bnxt_re */
	0x8086,		/* Intel: irdma */
};

static int post_send_uncancelled(struct ibv_qp *qp, struct ibv_send_wr *wr,
				 struct ibv_send_wr **bad)
{
	int cancel_state, error;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	error = ibv_post_send(qp, wr, bad);
	pthread_setcancelstate(cancel_state, NULL);
	return error;
}

/*
 * rxe, siw, hfi1 and qib ring their doorbell with write(2), where a cancelled thread would end with
 * the data lock held. No driver makes a system call to post a receive.
 */
verbs_post_send_fn *verbs_post_send_of(const struct verbs_ia *via)
{
	for (size_t i = 0; i < ARRAY_SIZE(kernel_bypass_vendors); i++)
		if (via->device.vendor_id == kernel_bypass_vendors[i])
			return via->context->ops.post_send;
	return post_send_uncancelled;
}

/*
 * mlx5 puts a small message into its completion, and the poll copies it to the receive's address
 * without looking at the key. That would write to memory whose LMR has been freed, so it is turned
 * off, unless the user has chosen with the driver's own variable.
 */
struct ibv_qp *verbs_driver_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
#ifdef HAVE_MLX5DV
	if (mlx5dv_is_supported(pd->context->device) && !getenv("MLX5_SCATTER_TO_CQE")) {
		struct mlx5dv_qp_init_attr options = {
			.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
			.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE,
		};
		struct ibv_qp_init_attr_ex extended = { .qp_context = init->qp_context,
							.send_cq = init->send_cq,
							.recv_cq = init->recv_cq,
							.srq = init->srq,
							.cap = init->cap,
							.qp_type = init->qp_type,
							.comp_mask = IBV_QP_INIT_ATTR_PD,
							.pd = pd };

		return mlx5dv_create_qp(pd->context, &extended, &options);
	}
#endif
	return ibv_create_qp(pd, init);
}

/* rxe takes the highest count for "for ever", which InfiniBand means only for RNR retries. */
uint32_t verbs_finite_retry_count(const struct verbs_ia *via)
{
	uint32_t count = via->ia->settings[DAPL_SET_ACK_RETRY];

	return via->device.vendor_id == RXE_VENDOR && count == RXE_ENDLESS_RETRIES ? count - 1
										   : count;
}

/* bnxt_re advertises windows, and its library cannot allocate them. */
bool verbs_can_allocate_window(const struct verbs_ia *via, enum ibv_mw_type type)
{
	struct ibv_pd *pd = ibv_alloc_pd(via->context);
	struct ibv_mw *mw = pd ? ibv_alloc_mw(pd, type) : NULL;
	bool allocated = mw;

	if (mw)
		ibv_dealloc_mw(mw);
	if (pd)
		ibv_dealloc_pd(pd);
	return allocated;
}
