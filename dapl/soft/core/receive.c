/* SPDX-License-Identifier: BSD-2-Clause */
/* Waiting for a receive to be posted. An SRQ's impl is the list of connections that wait for it. */
#include "dapl/soft/core/receive.h"

#include <limits.h>
#include <stdlib.h>

void soft_await_recv(struct soft_conn *conn)
{
	struct dapl_srq *srq = conn->dat->ep->srq;

	conn->needs_recv = true;
	conn->dat->ep->recvs_for_notice = 0;
	if (srq && dapl_list_empty(&conn->srq_link))
		dapl_list_append(srq->impl, &conn->srq_link);
}

static void resume(struct soft_conn *conn)
{
	soft_stop_awaiting_recv(conn);
	conn->link->resume(conn);
}

void soft_post_recv(struct dapl_ep *ep)
{
	struct soft_conn *conn = ep->conn ? ep->conn->impl : NULL;

	dapl_assert_group_locked(ep->object.group);
	if (!conn)
		return;
	if (unlikely(conn->needs_recv))
		resume(conn);
	else if (conn->gives_credits)
		conn->link->give_credit(conn);
	else
		ep->recvs_for_notice = INT_MAX;
}

void soft_post_srq_recv(struct dapl_srq *srq)
{
	struct dapl_list *waiting = srq->impl;

	dapl_assert_group_locked(srq->object.group);
	while (unlikely(!dapl_list_empty(waiting)) && srq->posted.head)
		resume(container_of(waiting->next, struct soft_conn, srq_link));
}

DAT_RETURN soft_srq_create(struct dapl_srq *srq, DAT_COUNT depth DAPL_UNUSED)
{
	srq->impl = malloc(sizeof(struct dapl_list));
	if (!srq->impl)
		return DAPL_NO_MEMORY;
	dapl_list_init(srq->impl);
	return DAT_SUCCESS;
}

void soft_srq_destroy(struct dapl_srq *srq)
{
	free(srq->impl);
}
