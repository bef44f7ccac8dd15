/* SPDX-License-Identifier: BSD-2-Clause */
/* Waiting for a receive to be posted. Data lock, unless it says otherwise. */
#ifndef DAPL_SOFT_CORE_RECEIVE_H
#define DAPL_SOFT_CORE_RECEIVE_H

#include "dapl/soft/core/engine.h"

/* Has the link's resume called once a receive is posted. Those on one SRQ are served in order. */
void soft_await_recv(struct soft_conn *conn);

DAPL_INLINE void soft_stop_awaiting_recv(struct soft_conn *conn)
{
	conn->needs_recv = false;
	dapl_list_remove(&conn->srq_link);
}

/* The transport's operations. */
void soft_post_recv(struct dapl_ep *ep);
void soft_post_srq_recv(struct dapl_srq *srq);

#endif
