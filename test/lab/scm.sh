#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The socket CM on rxe, in the guest.
# shellcheck source=test/lab/common.sh
. "${top_srcdir:?}/test/lab/common.sh"
export DAPL_TEST_IA=scm

set_up_guest
# The providers share one data path, which the guests with rdma_cm test in full.
CK_EXCLUDE_TAGS=data check 'the API suite' quietly "$top_builddir/test/api/suite"
check 'a program that replaces malloc' quietly "$top_builddir/test/api/replaced_malloc"
check "Debian's programs" quietly "$top_srcdir/test/stock/run" scm "$LAB_GUEST_ADDR" api srq ud
check 'our programs' quietly "$top_srcdir/test/stock/run" --our-programs scm "$LAB_GUEST_ADDR" api srq ud
check "Debian's provider serves ours, under our registry" across debian-scm scm 7100
check "our provider serves Debian's, under Debian's registry" \
	with_debian_libraries across scm debian-scm 7200
finish
