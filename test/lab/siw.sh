#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The tests on siw, in the guest. siw-host.sh is the other end of the last ones.
# shellcheck source=test/lab/common.sh
. "${top_srcdir:?}/test/lab/common.sh"

set_up_guest
check 'the API suite' quietly "$top_builddir/test/api/suite"
CK_EXCLUDE_TAGS=rxe check "the provider's own tests" quietly "$top_builddir/test/lab/lab"
check 'the libfabric provider' quietly libfabric_suite

check "Debian's provider listens" with_debian_libraries serve debian 7000
lab-post guest-listens
lab-wait host-listens
for crc in 0 1; do
	check "siw connects to the software provider, DAPL_SOFT_CRC=$crc" \
		with_debian_libraries transact debian "$LAB_HOST_ADDR" "8${crc}00"
done
lab-post guest-done
finish
