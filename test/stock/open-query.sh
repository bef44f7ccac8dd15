#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Debian's registry leaves the open query to the provider, where ours does it itself.
set -u
# shellcheck source=test/lib.sh
. "${top_srcdir:?}/test/lib.sh"

registry=$(debian_library libdat2.so.2)
[[ -n $registry ]] || lacking "Debian's libdapl2"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
ln -s "$registry" "$scratch"
echo 'queried u2.0 nonthreadsafe default libdaplsoft.so.2 dapl.2.0 "lo 0" ""' >"$scratch/dat.conf"
export DAT_OVERRIDE=$scratch/dat.conf LD_LIBRARY_PATH=$scratch:$LD_LIBRARY_PATH
program=$top_builddir/test/stock/open_query

check "Debian's registry is the one loaded" grep -qF "$scratch/libdat2.so.2" <(ldd "$program")
check 'open query' test "$("$program" queried && echo closed)" = $'soft-lo\nsoft-lo\nclosed'
finish
