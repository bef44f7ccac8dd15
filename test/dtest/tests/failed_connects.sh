#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# A connect that fails names its real stage and cause, once.
set -u
# shellcheck source=test/tools/tools.sh
. "${top_srcdir:?}/test/tools/tools.sh"
need_commands nsenter hostname nft
uses_multipath=1
enter_own_network "$@"
begin

add_host far
plug far 192.0.2.2/24 near
ip address add 192.0.2.1/24 dev near
ip route add default dev near
# With so many attempts allowed, only a failure that is recognized ends before the test's patience.
export DAPL_CM_ARP_RETRY_COUNT=1000000 DAPL_CM_ROUTE_RETRY_COUNT=1000000
client=(dapltest -T P -D soft-near -s 192.0.2.2 --timeout 600)

# fails_with PATTERN COMMAND...: the library's one line.
fails_with() {
	gives 1 "^dapl\\[.*$1" "${@:2}" && counts out 1 '^dapl\['
}

# far_firewall RULE: replaces the one before.
far_firewall() {
	"${on[@]}" nft "flush ruleset; add table inet wall
		add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in $1"
}

# over_multipath CHECK_ARGUMENT...
over_multipath() {
	if enable_multipath "${on[@]}"; then
		DAPL_SOFT_MULTIPATH=1 check "$@"
	else
		echo "SKIP: $1: needs Multipath TCP"
	fi
}

for type in admin-prohibited port-unreachable host-unreachable; do
	far_firewall "tcp dport 62000 reject with icmpx $type"
	check "a firewall rejects with $type" fails_with 'a firewall at 192.0.2.2 rejected' "${client[@]}" SR 8
done
far_firewall 'tcp dport 62000 reject with icmpx admin-prohibited'
over_multipath 'also over Multipath TCP' fails_with firewall "${client[@]}" SR 8
far_firewall 'tcp dport 62000 drop'
check 'a firewall drops' fails_with 'no answer to 2 attempts.*firewall' \
	env DAPL_CM_ARP_RETRY_COUNT=1 DAPL_CM_ARP_TIMEOUT_MS=50 "${client[@]}" SR 8
"${on[@]}" nft flush ruleset
check 'no firewall and no listener' fails_with 'nothing listens there' "${client[@]}" SR 8
ip ntable change name arp_cache dev near retrans 20
check 'no such host' fails_with 'address resolution failed' \
	env DAPL_CM_ARP_RETRY_COUNT=3 dapltest -T P -D soft-near -s 192.0.2.9 SR 8
check 'loopback dials another host' fails_with 'loopback.*cannot reach.*soft-near' dtest -P soft-lo -h 192.0.2.2

has_a_request() {
	"${on[@]}" ss -Htni state established '( sport 62000 )' | grep -q bytes_received
}

# dies_after_the_request PATTERN COMMAND...: the kernel takes the request for a stopped server.
dies_after_the_request() {
	"${on[@]}" nft flush ruleset
	start server "${on[@]}" dapltest -T S -D soft-eth0 && await server 'Service Point Ready' || return
	kill -STOP "${pids[server]}"
	start client "${@:2}"
	eventually has_a_request && far_firewall 'meta l4proto tcp drop' && ends client 1 &&
		says client "$1" && counts client 1 '^dapl\['
}

check 'the host dies after the request' dies_after_the_request 'waiting for the reply.*silent' \
	env DAPL_SOFT_PEER_TIMEOUT_MS=1000 "${client[@]}" SR 8
check "and the caller's time-out ends the wait" dies_after_the_request "caller's time-out.*waiting for the reply" \
	"${client[@]}" --timeout 1 SR 8
over_multipath 'over Multipath TCP too' dies_after_the_request 'waiting for the reply.*silent' \
	env DAPL_SOFT_PEER_TIMEOUT_MS=1000 "${client[@]}" SR 8

# reaches SERVER_IA CLIENT_IA HOST
reaches() {
	start server dtest -P "$1" && await server 'Waiting for a client' &&
		gives 0 "^Link: $link" dtest -P "$2" -h "$3" -b 64 -B 1 && ends server 0
}

for link in shm tcp; do
	use_link $link
	check "$link: localhost with the default IA" reaches soft soft 127.0.0.1
	check "$link: a host name that is 127.0.1.1" reaches soft soft 127.0.1.1
	check "$link: the same on loopback" reaches soft-lo soft-lo 127.0.1.1
	check "$link: a listener that is on loopback" reaches soft-lo soft 127.0.0.1
	check "$link: and is called 127.0.1.1" reaches soft-lo soft 127.0.1.1
done
finish
