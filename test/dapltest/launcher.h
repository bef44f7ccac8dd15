/* SPDX-License-Identifier: BSD-2-Clause */
/* What mpirun, mpiexec or srun tells a process through its environment. */
#ifndef DAPLTEST_LAUNCHER_H
#define DAPLTEST_LAUNCHER_H

#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>

struct launch {
	uint32_t rank;
	uint32_t ranks;
	bool one_host;		     /* all ranks are known to run here */
	char first_host[NI_MAXHOST]; /* where rank 0 runs, or "" if that is not known */
};

bool launch_read(struct launch *launch);

#endif
