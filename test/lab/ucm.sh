#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The UD CM on rxe, in the guest. It runs on RoCE, except where the stock programs need LIDs.
# shellcheck source=test/lab/common.sh
. "${top_srcdir:?}/test/lab/common.sh"
stock=$top_srcdir/test/stock/run
dapltest=$top_builddir/test/dapltest/.libs/dapltest
export DAPL_TEST_IA=ucm

# Its ranks find one another through rank 0, which they name by its host.
cluster_test() {
	mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 \
		"$dapltest" -T C -D ucm -s lab-guest --size 4K --time 0.01
}

dapltest_by_name() {
	"$dapltest" -T S -D ucm &>"$scratch/server" &
	until grep -qs 'Service Point Ready' "$scratch/server" || ! kill -0 $!; do
		sleep 0.1
	done
	"$dapltest" -T T -D ucm -s lab-guest -i 10 -V client SR 4096 server RW 4096 &&
		"$dapltest" -T Q -D ucm -s localhost && wait $!
}

set_up_guest
# By default a killed peer takes most of a minute to notice.
DAPL_UCM_KEEPALIVE_MS=500 DAPL_ACK_TIMER=16 CK_EXCLUDE_TAGS=data \
	check 'the API suite' quietly "$top_builddir/test/api/suite"
CK_INCLUDE_TAGS=ucm check "the provider's own tests" quietly "$top_builddir/test/lab/lab"
check "Debian's programs" quietly "$stock" --ud-cm ucm "$LAB_GUEST_ADDR" api srq ud mixed
check 'our dtestsrq, by LID and QP number' quietly "$stock" --our-programs --ud-cm ucm "$LAB_GUEST_ADDR" srq
check 'our dapltest, by host name' quietly dapltest_by_name
check 'a cluster test' quietly cluster_test
finish
