#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Loads the loop transport as any provider is loaded, and runs the examples and its cases on it.
set -u
# shellcheck source=test/lib.sh
. "${top_srcdir:?}/test/lib.sh"

export DAT_OVERRIDE=$top_srcdir/test/transport/dat.conf
export LD_LIBRARY_PATH=$top_builddir/test/transport/.libs:$LD_LIBRARY_PATH

for name in send_receive one_sided epoll_cno; do
	check "$name" timeout 120 "$top_builddir/examples/$name" loop
done
check cases env DAPL_TEST_IA=loop DAPL_TEST_LINK=loop "$top_builddir/test/transport/cases"
finish
