#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# rpmbuild makes packages of the release tarball, and what they hold runs.
# shellcheck source=test/packages/common.sh
. "${top_srcdir:?source test/env.sh of the build directory first}/test/packages/common.sh"
need_commands rpmbuild rpm2cpio cpio

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/root" && cd "$scratch/root" || exit

# This host's libraries are not in rpm's database, so it cannot check the build's dependencies.
build() {
	rpmbuild -tb --nodeps --define "_topdir $scratch" --define "_dbpath $scratch/db" "$tarball"
}

# query PACKAGE OPTION PATTERN...: each pattern matches a line of the answer.
query() {
	local pattern

	rpm --dbpath "$scratch/db" -qp "$2" "$scratch"/RPMS/*/"$1-$version"-*.rpm >"$scratch/answer" || return
	for pattern in "${@:3}"; do
		grep -Eq "$pattern" "$scratch/answer" || ! echo "      nothing matches $pattern" || return
	done
}

programs_run() {
	local package

	for package in "$scratch"/RPMS/*/*.rpm; do
		rpm2cpio "$package" | cpio --quiet -id || return
	done
	! readelf -d usr/bin/* | grep -E 'RPATH|RUNPATH' &&
		LD_LIBRARY_PATH=$(dirname "$PWD"/usr/lib*/libdat2.so.2) DAT_OVERRIDE=etc/rdma/dat.conf \
			timeout 120 usr/bin/dtest -P soft-lo -L -b 64K -B 10
}

check 'rpmbuild succeeds' logged build
check 'dapl has the libraries' query dapl --provides '^libdat2\.so\.2' '^libdat\.so\.1' \
	'^libdaplofa\.so\.2' '^libdaploscm\.so\.2' '^libdaploucm\.so\.2'
check "and RHEL's dat.conf" query dapl --configfiles '^/etc/rdma/dat.conf$'
check 'dapl-devel has the headers' query dapl-devel --list '/dat2/udat.h$' '/libdat2.so$' '/dat2.pc$'
check 'dapl-utils has the programs' query dapl-utils --list bin/{dtest,dtestcm,dtestsrq,dtestx,dapltest,dattool}'$'
check 'and the documents' query dapl-utils --list '/README.md$' '/docs/roce.md$'
check 'dapl-libfabric has the provider' query dapl-libfabric --list '/dapl/libfabric/libdat-fi.so$'
check 'they run, with no run path' logged programs_run
finish
