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

const struct verbs_cm verbs_cm = {
	.name = "socket",
	.conn_size = sizeof(struct scm_conn),
	.datagram_qkey = CM_DATAGRAM_QKEY,
	.locate = scm_locate,
	.open = verbs_choose_path,
	.close = close_manager,
	.initial_qp_attr = verbs_path_initial_qp_attr,
	.port_of = port_of,
	.listen = scm_listen,
	.unlisten = scm_unlisten,
	.connect = scm_connect,
	.accept = scm_accept,
	.reject = scm_reject,
	.disconnect = scm_disconnect,
	.release = scm_release,
};
