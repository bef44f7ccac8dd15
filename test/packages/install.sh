#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The release tarball holds the tree, builds with clang, installs, serves pkg-config, and uninstalls.
# shellcheck source=test/packages/common.sh
. "${top_srcdir:?source test/env.sh of the build directory first}/test/packages/common.sh"
need_commands clang pkg-config

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prefix=$scratch/prefix
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
tar -xf "$tarball" -C "$scratch" && mkdir "$scratch/build" && cd "$scratch/build" || exit

holds_every_tracked_file() {
	local missing

	missing=$(comm -23 <(git -C "$top_srcdir" ls-files | grep -v '\.git\(ignore\|keep\)$' | sort) \
		<(tar -tf "$tarball" | sed "s|^$release/||" | sort))
	[[ -z $missing ]] || ! echo "      missing: $missing"
}

build() {
	"../$release/configure" --prefix="$prefix" --enable-werror --disable-dependency-tracking \
		CC=clang CFLAGS=-O1 && make -j"$(nproc)" install
}

# compile PACKAGE SOURCE: the result must use this installation, whatever the system has.
compile() {
	local flags

	read -ra flags <<<"$(pkg-config --cflags --libs "$1")"
	clang -Wall -Werror -MD -MF program.d -o program "$2" "${flags[@]}" -Wl,-rpath,"$prefix/lib" &&
		grep -q "$prefix/include/$1/udat.h" program.d && ldd program | grep -q "=> $prefix/lib/lib$1.so"
}

example_runs() {
	compile dat2 "$prefix/share/doc/dapl/examples/send_receive.c" && timeout 120 ./program soft-lo
}

dat12_program_runs() {
	cat >dat12.c <<'END'
#include <dat/udat.h>

int main(void)
{
	DAT_EVD_HANDLE evd = DAT_HANDLE_NULL;
	DAT_IA_HANDLE ia;

	return DAT_VERSION_MAJOR != 1 || dat_ia_open("soft-lo", 8, &evd, &ia) != DAT_SUCCESS;
}
END
	compile dat dat12.c && timeout 120 ./program
}

readme_names_the_prerequisites() {
	local package

	while read -r package; do
		grep -qw -- "$package" "../$release/README.md" || ! echo "      not named: $package" || return
	done < <(awk '$1 == "build" { for (i = 2; i <= NF; i++) print $i }' "../$release/scripts/packages")
}

# The README's own command, and then no variable to help the program.
readmes_program_finds_the_library() {
	mkdir "../$release/build-local" && (
		cd "../$release/build-local" && sed -n '/^cc /,/-o send_receive$/p' ../README.md | bash &&
			env -i ldd send_receive | grep "=> $prefix/lib/libdat2.so" &&
			env -i timeout 120 ./send_receive soft-lo
	)
}

# Debian's packaging warns of any.
providers_have_no_unresolved_symbol() {
	! ldd -r "$prefix"/lib/libdapl*.so.2 2>&1 | grep 'undefined symbol'
}

tools_use_the_prefix() {
	"$prefix/bin/dattool" doctor soft-lo | tee doctor && grep -q "$prefix/etc/dat.conf has no bad" doctor &&
		grep -q '^ok  *transfer' doctor && grep -q "^ok  *libfabric .* $prefix/lib/dapl/libfabric" doctor
}

# leaves FILE...: all that is under the prefix.
leaves() {
	diff <(cd "$prefix" && find . ! -type d) <(for file; do echo "./$file"; done)
}

uninstall_leaves_nothing() {
	make uninstall && leaves
}

a_sites_conf_is_kept() {
	echo '# ours' >"$prefix/etc/dat.conf"
	make install-data && make uninstall && leaves etc/dat.conf &&
		[[ $(cat "$prefix/etc/dat.conf") == '# ours' ]]
}

if [[ -e $top_srcdir/.git ]]; then
	check 'the tarball holds every tracked file' holds_every_tracked_file
else
	echo 'SKIP: the list of files needs a git checkout'
fi
check 'debian/changelog has this version' grep -q "^dapl ($version)" "../$release/debian/changelog"
check 'so has dapl.spec' grep -Eq "^Version: +$version$" "../$release/dapl.spec"
check 'it builds with clang, and installs' logged build
check 'an example builds with pkg-config, and runs' logged example_runs
check 'so does a DAT 1.2 program' logged dat12_program_runs
check 'the README names what the build needs' readme_names_the_prerequisites
check 'and its program runs in a new shell' logged readmes_program_finds_the_library
check 'the providers link all that they use' providers_have_no_unresolved_symbol
check 'dattool finds the installation' logged tools_use_the_prefix
check 'uninstall leaves nothing' logged uninstall_leaves_nothing
check "install and uninstall keep a site's dat.conf" logged a_sites_conf_is_kept
finish
