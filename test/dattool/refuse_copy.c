/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * refuse_copy COMMAND...: runs it with process_vm_* refused, as some containers do. With LACKS_COPY
 * in the environment, the error is that of a kernel without those calls.
 */
#include "test/dattool/filter.h"

int main(int argc, char *argv[])
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K,
			 SECCOMP_RET_ERRNO | (getenv("LACKS_COPY") ? ENOSYS : EPERM)),
	};

	(void)argc;
	return run_filtered(filter, sizeof(filter) / sizeof(filter[0]), argv);
}
