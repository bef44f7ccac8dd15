#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# What dattool shows of software RoCE.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"
need_commands nft

has_repaired_losses() {
	[[ $(dattool res --json --pid "${pids[client]}" |
		jq 'any(.ias[].roce; .retransmissions > 0 and .naks_received > 0 and .sent > 0)') == true ]]
}

start_lossy_pair() {
	nft 'add table ip loss; add chain ip loss in { type filter hook input priority 0; };
		add rule ip loss in udp dport 4791 numgen inc mod 20 == 19 drop' || return
	DAPL_SOFT_SHM=0 start server dapltest -T S -D roce-lo -n 7000
	await server 7000 || return
	DAPL_SOFT_SHM=0 start client nice dapltest -T P -D roce-lo -s 127.0.0.1 -n 7000 --time 3600 -m b RW 256K
	eventually has_repaired_losses
}

prints() {
	"${@:2}" | grep -Eq "$1"
}

add_netdev cable 192.0.2.1/24
check 'list has a RoCE IA for each interface' gives_json 0 \
	'[.ias[] | select(.opens) | .name] | contains(["roce-lo", "roce-cable"])' dattool list --json
check 'doctor checks the port' finds 0 ok 'RoCE port' 4791 '' dattool doctor roce-lo
check 'doctor moves data over RoCE' finds 0 ok transfer 'over roce' '' dattool doctor roce-lo
check 'doctor gives the receive buffer' gives_json 0 \
	'any(.findings[]; .check == "RoCE buffer" and (.cause | test("[0-9]+ KiB")))' dattool doctor roce-lo --json

{
	entry named libdaplsoft.so.2 'cable 0 roce'
	entry misspelt libdaplsoft.so.2 'cable 0 rocky'
} >"$conf"
check 'a line of dat.conf selects RoCE' gives_json 0 \
	'.device == "roce-cable" and .limits.max_private_data_size == 56 and
	.extensions.DAT_IB_TRANSPORT_MTU == "1024"' dattool show named --json
check 'another third word is refused' finds 1 error adapter rocky '' dattool doctor misspelt
: >"$conf"

# Followed by a type and a command, for which an RDMA device has such a GID for the cable's address.
# shellcheck disable=SC2016 # for the inner shell
with_adapter=(unshare --mount sh -ec 'mount -t tmpfs none /sys/class
	port=/sys/class/infiniband/mlx5_0/ports/1
	mkdir -p $port/gids $port/gid_attrs/types
	echo 0000:0000:0000:0000:0000:ffff:c000:0201 >$port/gids/3
	echo "$0" >$port/gid_attrs/types/3
	exec "$@"')

check 'an address that an adapter serves is refused' gives 1 'mlx5_0 takes .*192.0.2.1:4791.*verbs provider' \
	"${with_adapter[@]}" 'RoCE v2' dtest -L -P roce-cable
check 'doctor says so' finds 1 error adapter 'mlx5_0 takes.*verbs provider' . \
	"${with_adapter[@]}" 'RoCE v2' dattool doctor roce-cable
check 'another address is not' gives 0 '' "${with_adapter[@]}" 'RoCE v2' dattool show roce-lo
check 'nor one with RoCE v1 alone' gives 0 '' "${with_adapter[@]}" 'IB/RoCE v1' dattool show roce-cable

nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; };
	add rule ip wall in udp dport 4791 reject'
check 'doctor finds a port that opens and carries nothing' finds 0 note 'RoCE port' 'transfer .* fails' firewall \
	dattool doctor
nft delete table ip wall

check 'losses are counted' start_lossy_pair
check 'res names the link' gives_json 0 '[.ias[].endpoints[].link] == ["roce"]' dattool res --json \
	--pid "${pids[client]}"
check 'stat has a table of packets' prints 'RETRANS.*NAK IN.*OVERFLOW' dattool stat --interval 0.01 --pid "${pids[client]}"
check 'Prometheus gets them' prints '^dapl_roce_retransmissions_total.* [1-9][0-9]*$' \
	dattool stat --prometheus --pid "${pids[client]}"
stop client
stop server
nft delete table ip loss

DAPL_ROCE_SLOTS=1 start server dapltest -T S -D roce-lo -n 7000
await server 7000
check 'doctor says why the port cannot be used' finds 1 error adapter 'UDP port.*DAPL_ROCE_SLOTS' . \
	dattool doctor roce-lo
check 'that is only a note unless RoCE is asked for' finds 0 note 'RoCE port' 'roce-lo does not open' . \
	dattool doctor
stop server
finish
