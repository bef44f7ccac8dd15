#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Multipath TCP as an administrator meets it: doctor's advice, and the subflows in res.
uses_multipath=1
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"
need_commands nsenter hostname

add_host far
enable_multipath "${on[@]}" || lacking 'Multipath TCP'
plug far 192.0.2.2/24 near
ip address add 192.0.2.1/24 dev near
doctor=(dattool doctor soft-near)
check 'doctor is silent unless multipath is asked for' \
	gives_json 0 'all(.findings[]; .check != "multipath")' "${doctor[@]}" --json
export DAPL_SOFT_MULTIPATH=1
echo 0 >/proc/sys/net/mptcp/enabled
check 'a kernel without it' finds 0 warning multipath 'plain TCP' 'net.mptcp.enabled=1' "${doctor[@]}"
echo 1 >/proc/sys/net/mptcp/enabled
check 'one interface' finds 0 warning multipath '^near is the only' 'second' "${doctor[@]}"

ip link add name near2 type veth peer name eth1 netns "${pids[far]}"
ip address add 198.51.100.1/24 dev near2
ip link set near2 up
"${on[@]}" sh -ec 'ip address add 198.51.100.2/24 dev eth1; ip link set eth1 up'
check 'a second interface' finds 0 warning multipath '^near2 is not offered' \
	'ip mptcp endpoint add 198.51.100.1 dev near2 signal' "${doctor[@]}"

# follows_advice COMMAND...: runs the commands that this doctor prints, and it is then content.
follows_advice() {
	local words

	while read -ra words; do
		"${@:1:$#-3}" "${words[@]}" || return
	done < <("$@" | sed -n "s/.*As root, run '\(ip mptcp [^']*\)'.*/\1/p")
	finds 0 ok multipath 'can use 2 paths' '^$' "$@"
}

check 'its commands are enough here' follows_advice env "${doctor[@]}"
check 'and there' follows_advice "${on[@]}" dattool doctor soft-eth0

start server "${on[@]}" dapltest -T S -D soft-eth0
await server 'Service Point Ready'
start client dapltest -T P -D soft-near -s 192.0.2.2 --time 600 --pingpong SR 64K

# subflows_are JSON: the client's, as pairs of the peer's address and whether it answers.
subflows_are() {
	[[ $(dattool res --pid "${pids[client]}" --json |
		jq -c '[.ias[].endpoints[].subflows[] | [.peer, .answers]] | sort') == "$1" ]]
}

check 'res shows both subflows' eventually subflows_are '[["192.0.2.2",true],["198.51.100.2",true]]'
check 'in a table too' gives 0 ' 198.51.100.1 +198.51.100.2 +yes' dattool res --pid "${pids[client]}"
check 'with a round-trip time' gives_json 0 '.ias[0].endpoints[0].round_trip_us > 0' \
	dattool res --pid "${pids[client]}" --json
ip link set near down
check 'and which has stopped answering' eventually subflows_are '[["192.0.2.2",false],["198.51.100.2",true]]'
stop client
ip link set near up
ip link set near2 down
check 'an endpoint whose link is down' finds 0 warning multipath '198.51.100.1 is on no' Mend "${doctor[@]}"
ip link set near2 up

check 'a listener takes no connection at its other address' gives 1 'cannot connect' \
	dapltest -T P -D soft-near2 -s 198.51.100.2 SR 8
check 'a peer without multipath' gives 0 'Link: tcp' \
	env DAPL_SOFT_MULTIPATH=0 dapltest -T T -D soft-near -s 192.0.2.2 -i 5 -V -w 3 client SR 4K
check 'draws one warning' counts server 1 'using plain TCP with 192.0.2.1.*does not use Multipath TCP'
finish
