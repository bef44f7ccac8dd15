#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Cross-builds for arm64 in a Debian root, and runs the API tests of the data path under qemu-user.
# That tests the code generation and the ABI, but on this machine's memory model.
# shellcheck source=test/packages/debootstrap.sh
. "${top_srcdir:?source test/env.sh of the build directory first}/test/packages/debootstrap.sh"

cross_build() {
	make_minimal_root && copy_root minimal arm64 && unpack_in arm64 &&
		in_root arm64 'dpkg --add-architecture arm64 && apt-get update' &&
		install_in arm64 make gcc-aarch64-linux-gnu qemu-user systemtap-sdt-dev:arm64 \
			{pkgconf,check,lib{c6,isal,jansson,mnl,ssl,ibverbs,rdmacm}-dev}:arm64 &&
		in_root arm64 'cd /src && ./configure --host=aarch64-linux-gnu --enable-werror --with-verbs &&
			make && make test/api/suite'
}

# emulate "VARIABLE=VALUE..." PROGRAM ARGUMENT...
emulate() {
	in_root arm64 "cd /src && . test/env.sh && export $1 && qemu-aarch64 ${*:2}"
}

suite() {
	emulate "DAPL_TEST_IA=soft-lo CK_INCLUDE_TAGS=data CK_TIMEOUT_MULTIPLIER=10 $*" test/api/.libs/suite
}

check 'it cross-builds' logged cross_build
((failed == 0)) || exit
check 'the rings' logged suite DAPL_TEST_LINK=shm DAPL_SOFT_DIRECT=0
check 'TCP' logged suite DAPL_TEST_LINK=tcp DAPL_SOFT_SHM=0
if emulate DAPL_SOFT_SHM=1 tools/dattool/.libs/dattool doctor soft-lo | grep 'direct copy.*not implemented'; then
	echo 'SKIP: direct copies: this qemu-user lacks process_vm_readv'
else
	check 'direct copies' logged suite DAPL_TEST_LINK=shm
fi
((failed > 0)) || remove_root arm64
finish
