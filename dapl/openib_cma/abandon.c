/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connects that were given up before iWARP had answered them.
 *
 * The kernel cannot cancel such a connect: destroying its identifier or its QP waits for the
 * answer, which would stall the whole IA. So both are kept, with no endpoint, until it comes.
 */
#include "dapl/openib_cma/cma.h"

#include <stdlib.h>

/* Control lock. */
struct abandoned {
	struct cma_handler handler;
	struct dapl_list link;
	struct rdma_cm_id *id;
	struct verbs_qp *qp;
};

static void finish(struct abandoned *attempt)
{
	dapl_list_remove(&attempt->link);
	rdma_destroy_id(attempt->id);
	verbs_qp_free(attempt->qp);
	free(attempt);
}

static void answered(struct cma_handler *handler, const struct rdma_cm_event *event)
{
	if (event->event != RDMA_CM_EVENT_ADDR_CHANGE)
		finish(container_of(handler, struct abandoned, handler));
}

void cma_cancel(struct verbs_conn *base)
{
	struct cma_conn *conn = cma_conn_of(base);
	struct abandoned *attempt = base->via->iwarp ? malloc(sizeof(*attempt)) : NULL;
	struct verbs_qp *qp = attempt ? verbs_qp_detach(base->dat->ep) : NULL;

	if (!qp) {
		free(attempt);
		return;
	}
	*attempt = (struct abandoned){ .handler.handle = answered, .id = conn->id, .qp = qp };
	conn->id->context = &attempt->handler;
	conn->id = NULL;
	dapl_list_append(&cma_ia_of(base->via)->abandoned, &attempt->link);
}

void cma_finish_abandoned(struct verbs_ia *via, const void *resource)
{
	dapl_list_for_each (entry, &cma_ia_of(via)->abandoned) {
		struct abandoned *attempt = container_of(entry, struct abandoned, link);

		if (attempt->qp->qp->pd == resource || attempt->qp->qp->srq == resource)
			finish(attempt);
	}
}
