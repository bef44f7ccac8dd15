# SPDX-License-Identifier: BSD-2-Clause
# What the checks of the packages share. They work in packages/ of the build directory.
# shellcheck shell=bash

set -u
# shellcheck source=test/lib.sh
. "${top_srcdir:?source test/env.sh of the build directory first}/test/lib.sh"

# Nothing of the build tree may help what is installed.
unset LD_LIBRARY_PATH MAKEFLAGS MAKELEVEL MFLAGS "${!DAT_@}" "${!DAPL_@}"
work=$top_builddir/packages
release=$(sed -n 's/^#define PACKAGE_TARNAME "\(.*\)"/\1/p' "$top_builddir/config.h")
version=$(sed -n 's/^#define PACKAGE_VERSION "\(.*\)"/\1/p' "$top_builddir/config.h")
release+=-$version
# shellcheck disable=SC2034 # for the scripts that source this
tarball=$top_builddir/$release.tar.gz
mkdir -p "$work"

# logged COMMAND...: shows the end of its output if it fails, and otherwise only its counts.
logged() {
	local log status=0

	log=$(mktemp "$work/log.XXXXXX")
	"$@" &>"$log" || status=$?
	if ((status == 0)); then
		grep -E '^SKIP|[0-9]+ passed, ' "$log" | sed 's/^/      /'
	else
		tail -n 40 "$log" | sed 's/^/      /'
	fi
	rm -f "$log"
	return "$status"
}
