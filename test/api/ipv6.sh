#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The data path on TCP over IPv6, and connecting over IPv6 on both links.
set -euo pipefail
# shellcheck source=test/lib.sh
. "$(dirname "$0")/../lib.sh"

grep -qs '^0\{31\}1 ' /proc/net/if_inet6 || lacking 'the address ::1'
export DAT_OVERRIDE=$top_srcdir/test/api/ipv6.conf DAPL_TEST_IA=loopback6
"$top_srcdir/test/api/run-suite" tcp 'data addresses'
"$top_srcdir/test/api/run-suite" shm addresses
