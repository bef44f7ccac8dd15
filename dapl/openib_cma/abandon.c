/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connects that were given up before iWARP had answered them.
 *
 * The kernel cannot cancel such a connect: destroying its identifier or its QP waits for the
 * answer, which would stall the whole IA. So both are kept, with no endpoint, until it comes.
 */
#include "dapl/openib_cma/verbs.h"

#include <stdlib.h>

/* Control lock. */
struct abandoned {
	struct verbs_cm_handler handler;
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

static void answered(struct verbs_cm_handler *handler, const struct rdma_cm_event *event)
{
	if (event->event != RDMA_CM_EVENT_ADDR_CHANGE)
		finish(container_of(handler, struct abandoned, handler));
}

bool verbs_abandon(struct dapl_ep *ep, struct rdma_cm_id *id)
{
	struct abandoned *attempt = malloc(sizeof(*attempt));
	struct verbs_qp *qp = attempt ? verbs_qp_detach(ep) : NULL;

	if (!qp) {
		free(attempt);
		return false;
	}
	*attempt = (struct abandoned){ .handler.handle = answered, .id = id, .qp = qp };
	id->context = &attempt->handler;
	dapl_list_append(&qp->via->abandoned, &attempt->link);
	return true;
}

void verbs_finish_abandoned(struct verbs_ia *via, const void *resource)
{
	dapl_list_for_each (link, &via->abandoned) {
		struct abandoned *attempt = container_of(link, struct abandoned, link);

		if (attempt->qp->qp->pd == resource || attempt->qp->qp->srq == resource)
			finish(attempt);
	}
}
