#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The headers and libraries are binary compatible with the reference's.
set -u
# shellcheck source=test/lib.sh
. "${top_srcdir:?}/test/lib.sh"

need_commands gcc gdb nm objdump python3
[[ -f /usr/include/dat2/udat.h ]] || lacking "the reference's headers (libdapl-dev)"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

compare() {
	python3 "$top_srcdir/test/abi/compare.py" "$1" "$top_builddir/dat/.libs/$2"
}

# Changes a constant, a layout and a prototype in a copy of the headers.
notices_changes() {
	cp -r --no-preserve=mode "$top_srcdir/dat/include/." "$scratch"
	sed -i -e 's/DAT_LMR_COOKIE_SIZE 40/DAT_LMR_COOKIE_SIZE 41/' \
		-e 's/DAT_BOOLEAN truncate_flag/DAT_UINT64 truncate_flag/' \
		-e 's/dat_pz_free(DAT_PZ_HANDLE pz/&, int extra/' "$scratch"/dat2/*.h
	[[ $(compare "$scratch" libdat2.so.2) == *truncate_flag*DAT_LMR_COOKIE_SIZE*dat_pz_free* ]]
}

check libdat2.so.2 compare "$top_srcdir/dat/include" libdat2.so.2
if [[ $(uname -m) == x86_64 ]]; then
	check libdat.so.1 compare "$top_srcdir/dat/include" libdat.so.1
else
	echo 'SKIP: libdat.so.1: the table of DAT 1.2 is for x86-64'
fi
check 'a difference would be noticed' notices_changes
finish
