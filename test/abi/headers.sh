#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Every header compiles alone and without warnings, as old and new C and C++.
set -u
# shellcheck source=test/lib.sh
. "${top_srcdir:?}/test/lib.sh"

need_commands gcc g++
include=$top_srcdir/dat/include
flags=(-I "$include" -Wall -Wextra -Wundef -Werror)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# each_compiles LANGUAGE STANDARD
each_compiles() {
	local header

	for header in "$include"/dat*/*.h; do
		# That one gives other declarations unless udat.h has chosen the version.
		[[ $header == */dat/dat_layouts.h ]] ||
			echo "#include <${header#"$include/"}>" |
			gcc "${flags[@]}" -x "$1" -std="$2" -fsyntax-only - || return
	done
}

# macros_work COMPILER LANGUAGE
macros_work() {
	"$1" "${flags[@]}" -x "$2" "$top_srcdir/test/abi/macros.c" -o "$scratch/macros" \
		-L "$top_builddir/dat/.libs" -ldat2 &&
		LD_PRELOAD=$(sanitizer_runtime) "$scratch/macros"
}

check C89 each_compiles c gnu89
check C11 each_compiles c c11
check C++98 each_compiles c++ gnu++98
check C++17 each_compiles c++ c++17
check 'macros in C' macros_work gcc c
check 'macros and linkage in C++' macros_work g++ c++
finish
