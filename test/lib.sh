# SPDX-License-Identifier: BSD-2-Clause
# What the tests that are shell scripts share.
# shellcheck shell=bash

: "${top_srcdir:?source test/env.sh of the build directory first}" "${top_builddir:?}"
passed=0 failed=0

# lacking WHAT: skips the test for want of something that CI must have.
lacking() {
	if [[ ${CI:-} == true ]]; then
		echo "FAIL: CI needs $1"
		exit 1
	fi
	echo "SKIP: needs $1"
	exit 77
}

need_commands() {
	local command

	for command; do
		command -v "$command" >/dev/null || lacking "$command"
	done
}

# enter_own_network "$@": runs the script again, in a network namespace with only loopback.
enter_own_network() {
	local namespaces=(--net --map-root-user)

	[[ -z ${DAPL_TEST_OWN_NETWORK:-} ]] || return 0
	need_commands unshare ip
	# Some kernels refuse Multipath TCP to a user namespace, and root needs none.
	if [[ -n ${uses_multipath:-} ]] && unshare --net true 2>/dev/null; then
		namespaces=(--net)
	fi
	unshare "${namespaces[@]}" true || lacking 'user and network namespaces'
	DAPL_TEST_OWN_NETWORK=1 exec unshare "${namespaces[@]}" \
		sh -c 'ip link set lo up && exec "$@"' - "$0" "$@"
}

# enable_multipath COMMAND...: on this host and the one that COMMAND enters, as it may be off by
# default. The test sets uses_multipath before it enters its own network.
enable_multipath() {
	local enable=(sh -c 'echo 1 >/proc/sys/net/mptcp/enabled')

	"${enable[@]}" && "$@" "${enable[@]}"
}

# Prints what a program that was built without sanitizers must preload to use this build.
sanitizer_runtime() {
	ldd "$top_builddir/dat/.libs/libdat2.so.2" | awk '$1 ~ /^lib[at]san/ { print $3 }'
}

# debian_library FILE: prints where Debian has installed a library of the reference, if it has.
debian_library() {
	local path

	for path in /usr/lib/*-linux-gnu*/"$1"; do
		[[ ! -e $path ]] || echo "$path"
	done | head -n 1
}

# The environment variables that the libraries read.
setting_names() {
	awk -F '[ (,]' '/^#define [A-Z]+_SETTINGS/ { prefix = $2; sub(/SETTINGS/, "", prefix) }
		/^\tX\(/ { print prefix $2 }' "$top_srcdir/dapl/util/settings.h"
	grep -rh --include='*.c' getenv "$top_srcdir"/{dat,dapl} | grep -oE 'DA(T|PL)_[A-Z_]+' | sort -u
}

# check NAME COMMAND...: one case.
check() {
	if "${@:2}"; then
		passed=$((passed + 1))
		echo "ok    $1"
	else
		failed=$((failed + 1))
		echo "FAIL  $1"
	fi
}

# The last command of a test: prints the count of its cases, and gives its exit status.
finish() {
	echo "$passed passed, $failed failed"
	((failed == 0 && passed > 0))
}
