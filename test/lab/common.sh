# SPDX-License-Identifier: BSD-2-Clause
# What the scripts that run in the lab share, in the guest and beside it.
# shellcheck shell=bash

set -u
: "${LAB_DIR:?this runs in the lab: make check-lab}"
# shellcheck source=test/lib.sh
. "${top_srcdir:?}/test/lib.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
debian_provider=$(debian_library libdaplofa.so.2)
debian_libraries=$(dirname "$debian_provider")
export CK_TIMEOUT_MULTIPLIER=3 DAPL_TEST_IA=lab DAPL_TEST_LINK=verbs

# entry NAME LIBRARY IA_PARAMS
entry() {
	echo "$1 u2.0 nonthreadsafe default \"$2\" dapl.2.0 \"$3\" \"\""
}

# Gives the guest an IPv6 address, and the IAs that the tests open.
set_up_guest() {
	local ours=$top_builddir/dapl/openib_cma/.libs/libdaplofa.so.2
	local scm=$top_builddir/dapl/openib_scm/.libs/libdaploscm.so.2
	local ucm=$top_builddir/dapl/openib_ucm/.libs/libdaploucm.so.2

	ip address add fd77::2/64 dev "$LAB_NETDEV" nodad
	{
		entry lab "$ours" "$LAB_NETDEV 0"
		entry by-address "$ours" "$LAB_GUEST_ADDR 0"
		entry by-host "$ours" 'lab-guest 0'
		entry by-device "$ours" "$LAB_DEVICE 1"
		entry by-any "$ours" 'any 0'
		entry by-ipv6 "$ours" 'fd77::2 0'
		entry absent-scm /nonexistent/libdaploscm.so.2 "$LAB_DEVICE 1"
		entry second "$ours" 'lab1 0'
		entry no-such-port "$ours" "$LAB_DEVICE 2"
		entry no-such-netdev "$ours" 'absent0 0'
		entry no-rdma "$ours" 'lo 0'
		entry by-subnet "$ours" "${LAB_GUEST_ADDR%.*}.0/24 0"
		entry no-such-device "$ours" 'mlx4_0 1'
		entry bonded "$ours" 'bond1 0'
		entry absent-ucm /nonexistent/libdaploucm.so.2 "$LAB_DEVICE 1"
		entry scm "$scm" "$LAB_DEVICE 1"
		entry scm-by-netdev "$scm" "$LAB_NETDEV 0"
		entry scm-by-subnet "$scm" "${LAB_GUEST_ADDR%.*}.0/24 0"
		entry scm-by-any "$scm" 'any 0'
		entry scm-by-ipv6 "$scm" 'fd77::2 0'
		entry scm-no-such-port "$scm" "$LAB_DEVICE 2"
		entry scm-no-such-device "$scm" 'mlx4_0 1'
		entry scm-no-rdma "$scm" 'lo 0'
		entry ucm "$ucm" "$LAB_DEVICE 1"
		entry ucm-by-netdev "$ucm" "$LAB_NETDEV 0"
		entry absent-mcm libdaplomcm.so.2 "$LAB_DEVICE 1"
		entry debian-ucm "$debian_libraries/libdaploucm.so.2" "$LAB_DEVICE 1"
		entry debian-scm "$debian_libraries/libdaploscm.so.2" "$LAB_DEVICE 1"
		entry debian "$debian_provider" "$LAB_NETDEV 0"
		grep '^auto ' "$DAT_OVERRIDE"
	} >"$scratch/dat.conf"
	export DAT_OVERRIDE=$scratch/dat.conf
}

# A test of it opens every IA, which Debian's providers do not survive: they leave threads, or crash.
libfabric_suite() {
	grep -v '^debian' "$DAT_OVERRIDE" >"$scratch/ours.conf"
	DAT_OVERRIDE=$scratch/ours.conf CK_EXCLUDE_TAGS=large "$top_srcdir/test/libfabric/run-suite" verbs
}

# quietly COMMAND...: shows all its output if it fails, and otherwise its skips and its count.
quietly() {
	local start=$SECONDS

	if "$@" &>"$scratch/output"; then
		grep -E '^SKIP|[0-9]+ passed, ' "$scratch/output" | sed "s/^/      /; \$s/\$/ ($((SECONDS - start)) s)/"
	else
		sed 's/^/      /' "$scratch/output"
		return 1
	fi
}

# stock_dapltest OPTION...: Debian's program, on the libraries that the environment selects.
stock_dapltest() {
	timeout -k 1 "${limit:-60}" stdbuf -oL /usr/bin/dapltest "$@"
}

with_debian_libraries() {
	LD_LIBRARY_PATH=$debian_libraries "$@"
}

# serve IA QUALIFIER: starts a dapltest server, and returns once it listens. Its tests take the
# qualifiers that follow.
serve() {
	local log=$scratch/server-$2

	limit=300 stock_dapltest -T S -D "$1" -n "$2" &>"$log" &
	until grep -qs 'Service Point Ready' "$log"; do
		kill -0 $! || {
			cat "$log"
			return 1
		}
		sleep 0.1
	done
}

# transact IA SERVER QUALIFIER: sends, writes and reads both ways, with the data verified.
transact() {
	# It exits with 0 after a failure too.
	stock_dapltest -T T -D "$1" -s "$2" -n "$3" -i 10 -V \
		client RW 70000 1 server RW 2048 4 client RR 70000 1 server RR 4096 1 \
		client SR 1023 4 server SR 70000 2 &>"$scratch/client" &&
		grep -q 'Total WQE' "$scratch/client" && return
	tail -n 20 "$scratch/client" | sed 's/^/      /'
	return 1
}

# across SERVER_IA CLIENT_IA QUALIFIER
across() {
	serve "$1" "$3" && transact "$2" "$LAB_GUEST_ADDR" "$3"
}
