#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The software provider, on the host, against the guest kernel's siw under Debian's provider.
# shellcheck source=test/lab/common.sh
. "${top_srcdir:?}/test/lab/common.sh"
ia=soft-$LAB_NETDEV

lab-wait guest-listens
for crc in 0 1; do
	export DAPL_SOFT_CRC=$crc
	check "the software provider connects to siw, DAPL_SOFT_CRC=$crc" \
		transact "$ia" "$LAB_GUEST_ADDR" 7000
	check "the software provider listens, DAPL_SOFT_CRC=$crc" serve "$ia" "8${crc}00"
done
lab-post host-listens
lab-wait guest-done
finish
