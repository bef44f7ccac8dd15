/* SPDX-License-Identifier: BSD-2-Clause */
/* The links of the software provider. A new link is a folder, and a row here. */
#include "dapl/soft/iwarp/tcp.h"
#include "dapl/soft/roce/host.h"
#include "dapl/soft/shm/shm.h"

const struct soft_link *const soft_links[] = {
	&shm_link,
	&tcp_link,
	&roce_link,
	NULL,
};
