#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Which library a name reaches, in a copy of the registry with the stub beside it as each provider.
set -u
# shellcheck source=test/lib.sh
. "${top_srcdir:?}/test/lib.sh"

lib=$(mktemp -d)
trap 'rm -rf "$lib"' EXIT
cp "$top_builddir"/dat/.libs/{libdat2.so.2,libdat.so.1} "$lib"
for provider in libdaplofa.so.2 libdaploscm.so.2 libdaploucm.so.2 libdaplsoft.so.2; do
	cp "$top_builddir/test/registry/.libs/libdatstub.so.2" "$lib/$provider"
done
cat "$top_srcdir/dat.conf" - >"$lib/dat.conf" <<'END'
scm u2.0 nonthreadsafe default /nonexistent/libdaploscm.so.2 dapl.2.0 "scm 1" ""
ucm u2.0 nonthreadsafe default /nonexistent/libdaploucm.so.2 dapl.2.0 "ucm 1" ""
mcm u2.0 nonthreadsafe default libdaplomcm.so.2 dapl.2.0 "mcm 1" ""
cma1 u1.2 nonthreadsafe default libdaplcma.so.1 dapl.1.2 "cma1 0" ""
scm1 u1.2 nonthreadsafe default /usr/lib64/libdaplscm.so.1 dapl.1.2 "scm1 1" ""
END
export DAT_OVERRIDE=$lib/dat.conf

# gives OUTPUT PROBE_ARGUMENT...: the stub prints its ia_params, and nothing else is said.
gives() {
	local output

	output=$("$top_builddir/test/registry/probe" "${@:2}" 2>&1)
	# shellcheck disable=SC2053 # the expected output is a pattern
	[[ $output == $1 ]] || ! echo "got: $output"
}

v20=("$lib/libdat2.so.2" local 2 0)
check 'the providers beside the registry come first' gives 'any 0' "${v20[@]}" auto
check 'a stock name' gives 'ib0 0' "${v20[@]}" ofa-v2-ib0
DAT_OVERRIDE=/dev/null check 'auto needs no line' gives 'any 0' "${v20[@]}" auto
check 'soft' gives 'default 0' "${v20[@]}" soft
check 'soft-<interface>' gives 'eth7 0' "${v20[@]}" soft-eth7
for name in soft- 'soft-a b' softer; do
	check "\"$name\" is not built in" gives '*no such name*' "${v20[@]}" "$name"
done
for name in scm ucm mcm; do
	check "an absent $name provider is replaced" gives "$name 1" "${v20[@]}" $name
done

# Only now may the dynamic loader look in that directory, for the libdat2 that libdat needs.
export LD_LIBRARY_PATH=$lib
for scope in local global; do
	v12=("$lib/libdat.so.1" "$scope" 1 2)
	check "$scope libdat opens a 2.0 line" gives 'any 0' "${v12[@]}" auto
	check "$scope libdat opens a built-in name" gives 'lo 0' "${v12[@]}" soft-lo
	check "$scope libdat replaces libdaplcma" gives 'cma1 0' "${v12[@]}" cma1
	check "$scope libdat replaces libdaplscm" gives 'scm1 1' "${v12[@]}" scm1
done

echo 'not a library' >"$lib/libdaplofa.so.2"
check 'auto falls back to software' gives 'default 0' "${v20[@]}" auto
DAT_OVERRIDE=/dev/null check 'with no line too' gives 'default 0' "${v20[@]}" auto
for name in ofa-v2-{mlx4_0-1,mlx5_0-1s,qib1-2s,hfi1_1-1s} scm; do
	check "$name needs only the socket CM" gives '[a-z]* [12]' "${v20[@]}" "$name"
done
check 'and so does libdaplscm' gives 'scm1 1' "${v12[@]}" scm1
echo 'not a library' >"$lib/libdaploscm.so.2"
for name in ofa-v2-mlx{4_0-2,5_0-1}u ucm mcm; do
	check "$name needs only the UD CM" gives '[a-z]* [12]' "${v20[@]}" "$name"
done
check 'a hardware name does not fall back' gives "*cannot open*$lib/libdaplofa.so.2*" "${v20[@]}" ofa-v2-ib0

install_conf() {
	MAKEFLAGS='' make -s -C "$top_builddir" "$1-dat-conf" DESTDIR="$lib/root" sysconfdir=/etc >/dev/null
}

install_conf install
check 'dat.conf is installed' cmp "$top_srcdir/dat.conf" "$lib/root/etc/dat.conf"
echo '# edited' >"$lib/root/etc/dat.conf"
install_conf install
install_conf uninstall
check "a site's dat.conf is kept" grep -qx '# edited' "$lib/root/etc/dat.conf"
finish
