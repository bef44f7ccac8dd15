/* SPDX-License-Identifier: BSD-2-Clause */
/* Waiting for a receive to be posted. */
#include "dapl/soft/core/receive.h"

#include <limits.h>

void soft_await_recv(struct soft_conn *conn)
{
	struct dapl_srq *srq = conn->dat->ep->srq;

	conn->needs_recv = true;
	conn->dat->ep->recvs_for_notice = 0;
	if (srq && dapl_list_empty(&conn->srq_link))
		dapl_list_append(&srq->starved, &conn->srq_link);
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
	dapl_assert_group_locked(srq->object.group);
	while (unlikely(!dapl_list_empty(&srq->starved)) && srq->posted.head)
		resume(container_of(srq->starved.next, struct soft_conn, srq_link));
}
