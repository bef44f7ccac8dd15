/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RMRs as memory windows: of type 1 for a zone, and of type 2 for one endpoint.
 *
 * The consumer learns a bind's key at the post, which may be long before the device sees it. So the
 * key is predicted, and checked when the bind is issued.
 */
#include "dapl/openib_common/verbs.h"

#include <errno.h>
#include <stdlib.h>

/* An RMR's impl. Data lock. */
struct verbs_window {
	struct dapl_rmr *rmr;
	struct ibv_mr *empty_mr; /* for unbinding type 1: rxe's library crashes without an MR */
	struct ibv_mw *mw;	 /* NULL if it could not be renewed */
	uint32_t last_key;	 /* once all that is posted has been done */
	struct dapl_list bound;	 /* in a QP's windows, while a window of type 2 is bound */
};

static struct ibv_mw *allocate(const struct dapl_rmr *rmr)
{
	struct ibv_mw *mw = ibv_alloc_mw(
		rmr->pz->impl, rmr->scope == DAT_RMR_SCOPE_EP ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1);

	if (!mw)
		dapl_log(DAPL_LOG_ERROR, "%s: cannot create a memory window: %s",
			 rmr->object.ia->attr.adapter_name, dapl_errno_text(errno));
	return mw;
}

/* Control. Freeing a window is the only way to unbind it without a working QP. */
static void replace(struct verbs_window *window, struct ibv_mw *mw)
{
	struct dapl_ia *ia = window->rmr->object.ia;
	struct ibv_mw *former;

	dapl_ia_lock(ia);
	former = window->mw;
	window->mw = mw;
	window->last_key = mw ? mw->rkey : 0;
	dapl_list_remove(&window->bound);
	dapl_ia_unlock(ia);
	if (former)
		ibv_dealloc_mw(former);
}

DAT_RETURN verbs_rmr_create(struct dapl_rmr *rmr)
{
	struct verbs_window *window = calloc(1, sizeof(*window));

	if (!window)
		return DAPL_NO_MEMORY;
	window->rmr = rmr;
	dapl_list_init(&window->bound);
	rmr->impl = window;
	if (rmr->scope != DAT_RMR_SCOPE_EP)
		window->empty_mr = ibv_reg_mr(rmr->pz->impl, window, 1, IBV_ACCESS_MW_BIND);
	if (rmr->scope == DAT_RMR_SCOPE_EP || window->empty_mr)
		replace(window, allocate(rmr));
	if (window->mw)
		return DAT_SUCCESS;
	verbs_rmr_destroy(rmr);
	return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION);
}

void verbs_rmr_destroy(struct dapl_rmr *rmr)
{
	struct verbs_window *window = rmr->impl;

	replace(window, NULL);
	if (window->empty_mr)
		ibv_dereg_mr(window->empty_mr);
	free(window);
}

DAT_RETURN verbs_region_grant(struct dapl_region *region)
{
	struct verbs_window *window = region->rmr ? region->rmr->impl : NULL;

	if (!window)
		return DAT_SUCCESS;
	if (!window->mw)
		return DAPL_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY_REGION);
	window->last_key = ibv_inc_rkey(window->last_key);
	region->key = window->last_key;
	return DAT_SUCCESS;
}

static struct verbs_window *window_of(const struct verbs_qp *qp, const struct dapl_work *work)
{
	const struct dapl_rmr *rmr = dapl_lookup(qp->via->ia, work->owner, DAPL_RMR);

	return rmr ? rmr->impl : NULL;
}

/* Unbinding a window of type 1 uses up a key too. */
void verbs_bind_posted(struct verbs_qp *qp, const struct dapl_work *work)
{
	struct verbs_window *window = window_of(qp, work);

	if (!work->bind.lmr && window->rmr->scope != DAT_RMR_SCOPE_EP)
		window->last_key = ibv_inc_rkey(window->last_key);
}

static int bind_for_ep(struct verbs_qp *qp, struct verbs_window *window, struct dapl_work *work,
		       const struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad, wr = { .wr_id = bind->wr_id, .send_flags = bind->send_flags };
	bool was_bound = !dapl_list_empty(&window->bound);
	int error = 0;

	if (was_bound) {
		struct ibv_send_wr invalidation = wr;

		invalidation.opcode = IBV_WR_LOCAL_INV;
		invalidation.invalidate_rkey = window->mw->rkey;
		if (work->bind.lmr) {
			invalidation.wr_id = (uintptr_t)qp | VERBS_AUXILIARY;
			qp->sends.room--;
		}
		error = qp->post_send(qp->qp, &invalidation, &bad);
		if (error)
			return error;
		dapl_list_remove(&window->bound);
	}
	if (work->bind.lmr) {
		wr.opcode = IBV_WR_BIND_MW;
		wr.bind_mw.mw = window->mw;
		wr.bind_mw.rkey = work->remote_key;
		wr.bind_mw.bind_info = bind->bind_info;
		error = qp->post_send(qp->qp, &wr, &bad);
		window->mw->rkey = work->remote_key;
		dapl_list_append(&qp->windows, &window->bound);
	} else if (!was_bound) {
		qp->sends.room++;
		dapl_request_done(qp->ep, work, DAT_DTO_SUCCESS);
	}
	return error;
}

/* The driver posts this itself, so it may ring a doorbell that is a cancellation point. */
static int bind_for_zone(struct verbs_qp *qp, struct verbs_window *window, struct ibv_mw_bind *bind)
{
	int cancel_state, error;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	error = ibv_bind_mw(qp->qp, window->mw, bind);
	pthread_setcancelstate(cancel_state, NULL);
	return error;
}

/*
 * Whether the bind will give the key that the consumer was told. It will not if the RMR's binds
 * went to different endpoints, and overtook one another or failed.
 */
static bool yields_promised_key(const struct ibv_mw *mw, uint32_t key)
{
	return mw->type == IBV_MW_TYPE_1 ? key == ibv_inc_rkey(mw->rkey)
					 : (key ^ mw->rkey) <= UINT8_MAX;
}

int verbs_issue_bind(struct verbs_qp *qp, struct dapl_work *work, unsigned int send_flags)
{
	const struct dapl_lmr *lmr = dapl_lookup(qp->via->ia, work->bind.lmr, DAPL_LMR);
	struct ibv_mw_bind bind = { .wr_id = (uintptr_t)work | VERBS_REQUEST,
				    .send_flags = send_flags };
	struct verbs_window *window = window_of(qp, work);

	if (!window || !window->mw ||
	    (work->bind.lmr && (!lmr || !yields_promised_key(window->mw, work->remote_key))))
		return ESTALE;
	if (lmr)
		bind.bind_info = (struct ibv_mw_bind_info){
			.mr = verbs_local_mr(lmr),
			.addr = work->segments[0].address,
			.length = work->segments[0].length,
			.mw_access_flags =
				verbs_remote_access(qp->via, work->bind.rights) |
				(work->bind.va_type == DAT_VA_TYPE_ZB ? IBV_ACCESS_ZERO_BASED : 0),
		};
	else
		bind.bind_info.mr = window->empty_mr;
	if (window->mw->type == IBV_MW_TYPE_2)
		return bind_for_ep(qp, window, work, &bind);
	return bind_for_zone(qp, window, &bind);
}

void verbs_window_invalidated(struct verbs_qp *qp, uint32_t key)
{
	dapl_list_for_each (link, &qp->windows) {
		struct verbs_window *window = container_of(link, struct verbs_window, bound);

		if (window->mw->rkey != key)
			continue;
		dapl_list_remove(link);
		if (window->rmr->region.key == key)
			dapl_rmr_unbind(window->rmr);
		return;
	}
}

void verbs_bind_failed(struct verbs_qp *qp, const struct dapl_work *work)
{
	struct verbs_window *window = window_of(qp, work);

	if (!window)
		return;
	dapl_list_remove(&window->bound);
	dapl_list_append(&qp->windows, &window->bound);
}

void verbs_release_windows(struct verbs_qp *qp)
{
	struct dapl_ia *ia = qp->via->ia;
	struct dapl_list *link;

	dapl_ia_lock(ia);
	for (struct dapl_node *node = qp->ep->requests.head; node; node = node->next)
		if (dapl_work_of(node)->op == DAPL_OP_BIND)
			verbs_bind_failed(qp, dapl_work_of(node));
	while ((link = dapl_list_pop(&qp->windows))) {
		struct verbs_window *window = container_of(link, struct verbs_window, bound);

		dapl_ia_unlock(ia);
		replace(window, allocate(window->rmr));
		dapl_ia_lock(ia);
	}
	dapl_ia_unlock(ia);
}
