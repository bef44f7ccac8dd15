#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The UD CM on rxe, in the guest. It runs on RoCE, except where the stock programs need LIDs.
# shellcheck source=test/lab/common.sh
. "${top_srcdir:?}/test/lab/common.sh"
stock=$top_srcdir/test/stock/run
export DAPL_TEST_IA=ucm

# Its ranks find one another through rank 0, which they name by its host.
cluster_test() {
	mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 \
		"$top_builddir/test/dapltest/.libs/dapltest" -T C -D ucm -s lab-guest --size 4K --time 0.01
}

set_up_guest
# Only a request whose retries run out shows that a peer was killed, so make that quick.
DAPL_ACK_TIMER=16 check 'the API suite' quietly "$top_builddir/test/api/suite"
CK_INCLUDE_TAGS=ucm check "the provider's own tests" quietly "$top_builddir/test/lab/lab"
check "Debian's programs" quietly "$stock" --ud-cm ucm "$LAB_GUEST_ADDR" data api srq ud mixed
check 'our programs' quietly "$stock" --our-programs --ud-cm ucm "$LAB_GUEST_ADDR" data srq
check 'a cluster test' quietly cluster_test
finish
