/* SPDX-License-Identifier: BSD-2-Clause */
/* The part of a connection that is the same on every link. */
#include <limits.h>
#include <stdlib.h>

#include "dapl/soft/core/progress.h"

struct soft_conn *soft_conn_create(struct soft_engine *engine)
{
	struct soft_conn *conn = dapl_allocate_apart(sizeof(*conn));

	if (!conn)
		return NULL;
	conn->engine = engine;
	dapl_list_init(&conn->burst.link);
	dapl_list_init(&conn->writer_link);
	dapl_list_init(&conn->srq_link);
	dapl_list_append(&engine->conns, &conn->engine_link);
	return conn;
}

void soft_conn_release(struct soft_conn *conn)
{
	if (conn->wire)
		conn->link->release(conn);
	soft_leave_lane(conn);
}

void soft_conn_destroy(struct soft_conn *conn)
{
	soft_conn_release(conn);
	dapl_list_remove(&conn->engine_link);
	free(conn);
}

void soft_conn_opened(struct soft_conn *conn, const void *private_data, size_t size)
{
	dapl_conn_describe(conn->dat, conn->link->name, conn->fallback);
	dapl_conn_established(conn->dat, private_data, size);
}

void soft_conn_closed(struct soft_conn *conn)
{
	soft_stop_awaiting_recv(conn);
	conn->gives_credits = false;
	conn->burst.is_held = false;
	dapl_list_remove(&conn->burst.link);
	dapl_list_remove(&conn->writer_link);
	dapl_group_timer_stop(soft_group_of(conn), &conn->drain_check);
}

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
