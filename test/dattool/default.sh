#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The interface that "auto" and "soft" take, and the other names of an interface.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"
need_commands hostname mount

# The host's name has the addresses that $work/hosts gives it.
: >"$work/hosts"
named=(unshare --mount --uts sh -ec "mount --bind $work/hosts /etc/hosts; hostname node; exec \"\$@\"" -)

# takes NETDEV SEVERITY REASON
takes() {
	finds 0 "$2" interface "^soft takes $1 at .*$3" '' "${named[@]}" dattool doctor soft
}

# opens_at NAME ADDRESS
opens_at() {
	gives 0 "^Testing $1 against $2\$" "${named[@]}" dtest -P "$1" -L -b 8 -B 1 && counts out 0 libdat2
}

add_bridge() {
	ip link add name "$1" type bridge || lacking bridges
	add_netdev "$1-0"
	ip link set "$1-0" master "$1"
	ip address add "$2" dev "$1"
	ip link set "$1" addrgenmode none up
	eventually has_carrier "$1"
}

has_carrier() {
	ip link show "$1" | grep -q LOWER_UP
}

add_netdev unplugged 203.0.113.1/26
ip link set unplugged-peer down
add_netdev local6 fe80::1/64
check 'loopback, if nothing else leads anywhere' takes lo note 'no other interface'
add_bridge docker0 203.0.113.65/26
check "a container's bridge is a guess" takes docker0 warning guess
add_bridge other 203.0.113.129/26
check 'another bridge comes before it' takes other warning guess
add_netdev manager 169.254.0.2/16
add_netdev east 2001:db8::1/64 192.0.2.1/24
check 'a real interface comes before both' takes east warning guess
entry ofa-v2-ib0 libdaplofa.so.2 'ib0 0' >"$conf"
check "auto opens there, with a site's own dat.conf" opens_at auto 192.0.2.1
check 'and doctor tries it' finds 0 warning interface '^auto takes east' 'soft-<subnet>' "${named[@]}" dattool doctor
DAT_OVERRIDE=/dev/null check 'and with an empty one' opens_at auto 192.0.2.1

add_netdev west 198.51.100.1/24 198.51.100.7/24
echo '127.0.1.1 node' >"$work/hosts"
check "a host's name on loopback does not count" takes east warning guess
echo '198.51.100.7 node' >>"$work/hosts"
check 'on an interface it does' takes west ok "host's name"
check 'with its very address' opens_at soft 198.51.100.7
ip route add default dev other
check 'the default route comes first' takes other ok 'default route'
: >"$work/hosts"
for netdev in docker0 other manager west; do ip link delete "$netdev"; done
check 'the only interface is no guess' takes east ok 'only interface'

long=an-altname-longer-than-any-name
ip link property add dev east altname enp0s1 altname "$long" || lacking altnames
for name in soft-enp0s1 "soft-$long" roce-enp0s1; do
	check "$name opens" opens_at "$name" 192.0.2.1
done
check 'a long name of no interface' gives 1 'no such network interface' dtest -P "soft-$long-"
check 'a label that does not exist' gives 1 'no such network interface' dtest -P soft-east:1
ip link set east down
check 'the altname of an interface that is down' gives 1 'interface is down' dtest -P "soft-$long"
finish
