/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection manager of libdaploscm: the table of the socket CM's operations. */
#include "dapl/openib_scm/scm.h"

#include <stdlib.h>

static void close_manager(struct verbs_ia *via)
{
	free(via->cm);
}

static uint16_t port_of(DAT_CONN_QUAL qual)
{
	return qual ? scm_tcp_port(qual) - SCM_PORT_OFFSET : 0;
}

/* TCP loses no RTU, and closing the socket withdraws a request. */
static void nothing_to_do(struct verbs_conn *conn DAPL_UNUSED)
{
}

static void has_no_qps(struct verbs_ia *via DAPL_UNUSED, const void *resource DAPL_UNUSED)
{
}

const struct verbs_cm verbs_cm = {
	.name = "socket",
	.conn_size = sizeof(struct scm_conn),
	.datagram_qkey = CM_DATAGRAM_QKEY,
	.locate = scm_locate,
	.open = verbs_choose_path,
	.close = close_manager,
	.initial_qp_attr = verbs_path_initial_qp_attr,
	.stop_using = has_no_qps,
	.port_of = port_of,
	.listen = scm_listen,
	.unlisten = scm_unlisten,
	.connect = scm_connect,
	.accept = scm_accept,
	.reject = scm_reject,
	.first_message = nothing_to_do,
	.disconnect = scm_disconnect,
	.cancel = nothing_to_do,
	.release = scm_release,
};
