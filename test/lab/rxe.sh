#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The tests on rxe, in the guest.
# shellcheck source=test/lab/common.sh
. "${top_srcdir:?}/test/lab/common.sh"
stock=$top_srcdir/test/stock/run

# Its lines name interfaces that the guest does not have, so the guest's gets one of those names.
debians_dat_conf() {
	ip link set "$LAB_NETDEV" down && ip link set "$LAB_NETDEV" name eth2 && ip link set eth2 up &&
		DAT_OVERRIDE=$(dpkg -L libdapl2 | grep '/dat.conf$') \
			across ofa-v2-cma-roe-eth2 ofa-v2-iwarp 7300
}

set_up_guest
check 'the API suite' quietly "$top_builddir/test/api/suite"
CK_EXCLUDE_TAGS='siw ucm' check "the providers' own tests" quietly "$top_builddir/test/lab/lab"
check 'a program that replaces malloc' quietly "$top_builddir/test/api/replaced_malloc"
check 'a DAT 1.2 program' quietly "$top_builddir/test/dat12/dat12"
check 'the libfabric provider' quietly libfabric_suite
check 'an MPI job' quietly "$top_srcdir/test/mpi/lab.sh"
check dattool quietly "$top_srcdir/test/dattool/lab.sh"
check "Debian's programs" quietly "$stock" lab "$LAB_GUEST_ADDR" data api srq ud
check 'our programs' quietly "$stock" --our-programs lab "$LAB_GUEST_ADDR" api srq ud
check "Debian's provider serves ours, under our registry" across debian lab 7100
check "our provider serves Debian's, under Debian's registry" \
	with_debian_libraries across lab debian 7200
check "Debian's dat.conf" debians_dat_conf
finish
