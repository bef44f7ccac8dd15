/* SPDX-License-Identifier: BSD-2-Clause */
/* strict_filter COMMAND...: runs it under a seccomp filter that kills at any optional call. */
#include "test/dattool/filter.h"

/* Older headers lack these numbers, which are the same on every processor. */
#define PIDFD_OPEN 434
#define PIDFD_GETFD 438
#define FUTEX_WAITV 449

#define KILL_AT(call)                                    \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

int main(int argc, char *argv[])
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		KILL_AT(SYS_sched_getattr),
		KILL_AT(SYS_sched_setattr),
		KILL_AT(SYS_process_vm_readv),
		KILL_AT(SYS_process_vm_writev),
		KILL_AT(PIDFD_OPEN),
		KILL_AT(PIDFD_GETFD),
		KILL_AT(FUTEX_WAITV),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	(void)argc;
	return run_filtered(filter, sizeof(filter) / sizeof(filter[0]), argv);
}
