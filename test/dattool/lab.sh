#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# dattool on RDMA devices, in the lab's guest. Adds a second interface, and removes it again.
set -u
# shellcheck source=test/tools/tools.sh
. "${top_srcdir:?}/test/tools/tools.sh"
: "${LAB_DEVICE:?this runs in the lab: make check-lab}"
begin

PATH=$top_builddir/tools/dattool/.libs:$PATH
# Few lines, as each takes a while in the guest.
grep -E '^(lab|second|no-such-netdev|no-such-device) ' "$DAT_OVERRIDE" >"$work/dat.conf"
export DAT_OVERRIDE=$work/dat.conf

# routes ADDRESS NETDEV DEVICE PORT IA
routes() {
	gives_json 0 "[.netdev, .rdma_device, .rdma_port, .ias[0]] == [\"$2\", $3, $4, \"$5\"]" \
		dattool route "$1" --json
}

is_connected() {
	is_over client || dattool res --pid "${pids[client]}" | grep -q connected
}

res_shows_verbs() {
	start server dapltest -T S -D lab -n 7900
	await server 7900 || return
	start client nice dapltest -T P -D lab -s "$LAB_GUEST_ADDR" -n 7900 --time 3600 -p 1 RW 64
	eventually is_connected &&
		gives_json 0 ".ias[0] | .device == \"$LAB_DEVICE\" and (.endpoints[0] | .link == \"verbs\" and
			.peer == \"$LAB_GUEST_ADDR:7900\")" dattool res --json --pid "${pids[client]}"
}

ip link add lab1 up type dummy
ip address add 10.78.0.2/24 dev lab1
check 'route, with no RDMA device on the way' routes 10.78.0.9 lab1 null null soft-lab1
rdma link add rxe1 type rxe netdev lab1
check 'route through the second interface' routes 10.78.0.9 lab1 '"rxe1"' 1 second
check 'route through the first' routes "$LAB_HOST_ADDR" "$LAB_NETDEV" "\"$LAB_DEVICE\"" 1 lab
check 'route to a local address' routes 10.78.0.2 lab1 '"rxe1"' 1 second
check 'show' gives_json 0 '.port == 1 and .link.port_state == "ACTIVE" and .link.link_layer == "Ethernet"' \
	dattool show lab --json
ip link set lab1 down
check 'doctor' exits 0 env DAPL_IB_PKEY=0x8001 prlimit --memlock=8388608 dattool doctor lab
check 'names the ports, the limit and the link' says out "^ok +devices +$LAB_DEVICE port 1 .* ACTIVE" \
	'^warning +devices +rxe1 port 1 .* DOWN' '^warning +locked memory .* 8192 KiB' '^ok +transfer .* over verbs'
check 'and a partition that is not applied' says out '^warning +settings +DAPL_IB_PKEY=0x8001 is not applied on lab: rdma_cm'
check 'for a missing device, doctor offers those that are present' \
	gives 1 "-> Name an active port of an RDMA device \(\"$LAB_DEVICE 1\"" dattool doctor no-such-device
rdma link delete rxe1
ip link delete lab1
check 'res shows the verbs link' res_shows_verbs
stop client
stop server
finish
