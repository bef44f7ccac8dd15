#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# A system call that the kernel lacks, or that a filter forbids, costs speed only.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"

old=$helpers/old_kernel

meets_a_new_kernel() {
	start server "$old" dtestx -P soft-lo && await server ready &&
		gives 0 'immed/atomic test PASSED' dtestx -P soft-lo -h 127.0.0.1 && ends server 0
}

strict=(env DAPL_OPTIONAL_SYSCALLS=0 DAPL_WAIT_SPIN_US=0 "$helpers/strict_filter")
ulimit -c 0

meets_an_unfiltered_peer() {
	start server "${strict[@]}" dtest -P soft-lo -b 2M -B 4 && await server 'Waiting for a client' &&
		gives 0 '^Link: shm' dtest -P soft-lo -h 127.0.0.1 -b 2M -B 4 && ends server 0
}

check 'a strict filter kills by default' \
	exits $((128 + $(kill -l SYS))) "$helpers/strict_filter" dapltest -T F -D soft-lo
check 'DAPL_OPTIONAL_SYSCALLS=0 passes it' gives 0 '^Link: shm' "${strict[@]}" dtest -P soft-lo -L -b 2M -B 4
check 'and so does its peer without the setting' meets_an_unfiltered_peer
check 'transfers go over TCP' gives 0 '^Link: tcp .*Function not implemented' "$old" dtest -P soft-lo -L -b 100K -B 10
check "memory from the library" exits 0 "$old" dapltest -T P -D soft-lo -L --mappable -i 10 RW 64K
check 'every kind of object' exits 0 "$old" dapltest -T F -D soft-lo
check 'a peer that has the calls' meets_a_new_kernel
check 'doctor' finds 0 ok transfer 'over tcp' '^$' "$old" dattool doctor
finish
