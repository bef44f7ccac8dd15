#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Every call that libdat2 exports is used by the API tests, or if it is the registry's own, by its.
set -euo pipefail
# shellcheck source=test/lib.sh
. "$(dirname "$0")/../lib.sh"

need_commands nm
cd "$top_builddir"

# calls NM_OPTION FILE...
calls() {
	nm --dynamic --without-symbol-versions "$@" | awk '$NF ~ /^dat_/ { print $NF }' | sort -u
}

exported=$(calls --defined-only dat/.libs/libdat2.so.2)
used=$(
	calls --undefined-only test/api/.libs/suite
	calls --undefined-only test/registry/.libs/{registry,libdatstub.so} | grep '^dat_registry_'
)
for call in $exported; do
	check "$call" grep -qx "$call" <<<"$used"
done
finish
