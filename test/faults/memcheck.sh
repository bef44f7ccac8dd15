#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# A correct program that a peer on its host writes to draws no report from valgrind.
set -euo pipefail
# shellcheck source=test/lib.sh
. "${top_srcdir:?source test/env.sh of the build directory first}/test/lib.sh"
need_commands valgrind
if grep -q '^CFLAGS = .*-fsanitize' "$top_builddir/Makefile"; then
	echo 'SKIP: valgrind cannot run a build with a sanitizer'
	exit 77
fi

export DAPL_TEST_LINK=shm CK_RUN_CASE=what_a_peer_writes_counts_as_initialised CK_TIMEOUT_MULTIPLIER=10
exec "$top_builddir/libtool" --mode=execute valgrind --quiet --error-exitcode=1 "$top_builddir/test/faults/faults"
