#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Debian's provider loads and registers under our registry. With no device, it gets no further.
set -u
# shellcheck source=test/lib.sh
. "${top_srcdir:?}/test/lib.sh"

provider=$(debian_library libdaplofa.so.2)
[[ $provider ]] || lacking "Debian's provider (libdapl2)"
enter_own_network "$@"

# reaches_open LIBRARY SCOPE MAJOR MINOR
reaches_open() {
	DAT_OVERRIDE=/dev/stdin ASAN_OPTIONS=detect_leaks=0 "$top_builddir/test/registry/probe" \
		"$top_builddir/dat/.libs/$1" "${@:2}" ia 2>&1 \
		<<<"ia u2.0 nonthreadsafe default $provider dapl.2.0 \"lo 0\" \"\"" |
		grep 'cannot open "ia": the provider returned'
}

check 'libdat2, local' reaches_open libdat2.so.2 local 2 0
check 'libdat, local' reaches_open libdat.so.1 local 1 2
check 'libdat, global' reaches_open libdat.so.1 global 1 2
finish
