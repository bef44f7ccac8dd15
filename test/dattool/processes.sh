#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# dattool res and stat, on a running dapltest and on records that make no sense.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"
need_commands nft

is_writing() {
	is_over client || [[ $(dattool res --json --pid "${pids[client]}" |
		jq 'any(.ias[].endpoints[]; .counters.writes > 0)') == true ]]
}

# start_pair [WRAPPER...]
start_pair() {
	start server "$@" dapltest -T S -D soft-lo -n 7000
	await server '7000' || return
	start client nice "$@" dapltest -T P -D soft-lo -s 127.0.0.1 -n 7000 --time 3600 -p 4 RW 4096
	eventually is_writing && ! is_over client
}

stop_pair() {
	stop client
	stop server
}

# shows LINK FALLBACK: both ends are there, and each is the other's peer.
shows() {
	gives_json 0 "(.ias[] | select(.pid == ${pids[server]})) as \$server |
		(.ias[] | select(.pid == ${pids[client]})) as \$client |
		all(\$server, \$client; .name == \"soft-lo\" and .command == \"dapltest\" and
			(.endpoints | length == 1) and (.endpoints[0] | .state == \"connected\" and
			.link == \"$1\" and (.fallback // \"\" | test(\"$2\")))) and
		\$client.endpoints[0].peer == \"127.0.0.1:7000\" and
		\$server.endpoints[0].peer == \$client.endpoints[0].local and
		[\$server.listeners[].qualifier] == [7000] and \$client.listeners == [] and
		any(\$server.regions[]; .length >= 4096 and any(.rights[]; . == \"remote-write\")) and
		all(\$server.regions[]; keys == [\"id\", \"length\", \"rights\"])" dattool res --json
}

rate_is_positive() {
	[[ $(dattool stat --json --interval 0.1 --pid "${pids[client]}" |
		jq '.ias[0].endpoints[0].rates.write_bytes > 0') == true ]]
}

# The rate of the second sample is the growth of its counter over its time.
rates_follow_counters() {
	timeout "$patience" dattool stat --watch --json --count 2 --interval 0.1 --pid "${pids[client]}" \
		>"$work/json" && counts json 2 '^\{.*\}$' && [[ $(jq -s '
			map(.ias[0].endpoints[0]) as [$a, $b] | ($b.counters.writes - $a.counters.writes) as $grown |
			($b.rates.writes * .[1].seconds - $grown | fabs) <= 0.001 * $grown and
			$b.counters.write_bytes > 0 and $b.counters.reads == 0' "$work/json") == true ]]
}

is_stopped() {
	! grep -qv ') T ' /proc/"${pids[client]}"/task/*/stat
}

a_stopped_process_is_shown() {
	kill -STOP "${pids[client]}" && eventually is_stopped &&
		gives_json 0 '.ias[0].endpoints[0] | .counters.writes > 0 and all(.rates[]; . == 0)' \
			dattool stat --json --interval 0.01 --pid "${pids[client]}"
}

for link in shm tcp; do
	use_link $link
	check "dapltest runs on $link" start_pair
	check "res shows $link" shows $link "$([[ $link == shm ]] || echo 'DAPL_SOFT_SHM is 0')"
	check 'res as text' gives 0 "^ +${pids[client]} +soft-lo .* connected .* 127.0.0.1:7000 +$link" dattool res
	check 'stat shows a rate' eventually rate_is_positive
	check 'rates follow the counters' rates_follow_counters
	check 'stat as text' gives 0 "127.0.0.1:7000 +$link( +[0-9]+){5}( +[0-9]+\.[0-9]){3}$" \
		dattool stat --interval 0.01
	check 'a stopped process' a_stopped_process_is_shown
	stop_pair
done

# metric PID NAME: its value, or with several samples their number.
metric() {
	dattool stat --prometheus --pid "$1" >"$work/metrics" &&
		awk -v start="$2{" 'index($0, start) == 1 { samples++; value = $NF }
			END { print samples == 1 ? value : samples + 0 " samples" }' "$work/metrics"
}

has_round_trip() {
	[[ $(metric "${pids[client]}" dapl_tcp_round_trip_seconds) == *.*[1-9]* ]]
}

has_retransmitted() {
	[[ $(metric "${pids[$1]}" dapl_tcp_retransmissions_total) == [1-9]* ]]
}

retransmissions_are_counted() {
	nft 'add table ip test; add chain ip test in { type filter hook input priority 0; };
		add rule ip test in tcp sport 7000 numgen inc mod 4 == 0 drop' || lacking nftables
	eventually has_retransmitted server && nft 'delete table ip test'
}

has_no_endpoints() {
	[[ $(dattool res --json --pid "${pids[server]}" | jq '.ias[0].endpoints == []') == true ]]
}

# One client was killed. Two more send 50 messages of 10000 bytes each, and disconnect.
totals_outlive_connections() {
	local before after

	eventually has_no_endpoints && before=$(metric "${pids[server]}" dapl_receive_bytes_total) || return
	for _ in 1 2; do
		exits 0 dapltest -T P -D soft-lo -s 127.0.0.1 -n 7000 --warmup 0 -i 50 SR 10000 || return
	done
	eventually has_no_endpoints && after=$(metric "${pids[server]}" dapl_receive_bytes_total) &&
		((after - before >= 1000000 && after - before < 1010000)) &&
		says metrics '^dapl_accepted_total.* 3$' '^dapl_errors_total.* 0$'
}

only_a_fault_counts_as_broken() {
	local before run=(dapltest -T P -D soft-lo -s 127.0.0.1 -n 7000 -i 5 RW 1000)

	before=$(metric "${pids[server]}" dapl_broken_total) && exits 0 "${run[@]}" &&
		exits 1 "${faulty[@]}" DAMAGE=address "${run[@]}" && eventually has_no_endpoints &&
		(($(metric "${pids[server]}" dapl_broken_total) == before + 1))
}

# Each line but our own warnings is a comment or a sample, and each sample follows its own TYPE line.
is_text_format() {
	exits 0 dattool stat --prometheus --pid "$1" && says out '^dapl_sends_total' && LC_ALL=C awk '
		/^# HELP |^dattool: / { next }
		/^# TYPE [a-z_]+ (counter|gauge)$/ && !seen[$3]++ { name = $3; next }
		index($0, name "{") == 1 && /^[a-z_]+\{([a-z_]+="([^"\\]|\\["\\])*",?)+\} [0-9.]+$/ { next }
		{ print "      bad line: " $0; bad = 1 }
		END { exit bad }' "$work/out"
}

check 'dapltest runs without the CRC' start_pair env DAPL_SOFT_CRC=0
check 'res shows that the CRC is off' gives 0 ' tcp +no ' dattool res --pid "${pids[client]}"
stop_pair
check 'and with it' start_pair
check 'or on' gives_json 0 '.ias[0].endpoints[0].crc == true' dattool res --json --pid "${pids[client]}"
check 'metrics count the connections' gives 0 '^dapl_connections\{.*link="tcp",crc="on"\} 1$' \
	dattool stat --prometheus --pid "${pids[client]}"
check "and have TCP's round trip" eventually has_round_trip
check 'which res shows too' gives 0 ' tcp +yes +no +[1-9][0-9]* +[0-9]+ ' dattool res --pid "${pids[client]}"
check 'and its retransmissions' retransmissions_are_counted
check 'in the text format' is_text_format "${pids[client]}"
stop client
check 'totals outlive their connections' totals_outlive_connections
check 'that of retransmissions too' has_retransmitted server
check 'only a fault counts as broken' only_a_fault_counts_as_broken
stop server
printf '%s\n' '"a\"b\\c" u2.0 nonthreadsafe default libdaplsoft.so.2 dapl.2.0 "lo 0" ""' >"$conf"
start server dapltest -T S -D 'a"b\c'
await server 'Service Point Ready'
check 'a name stays inside its label' is_text_format "${pids[server]}"
stop server
check 'metrics have no interval' gives 2 '--prometheus excludes --watch' dattool stat --prometheus --watch

use_link shm
check 'dapltest runs without direct copy' start_pair "$helpers/refuse_copy"
check 'res shows why' shows shm 'no direct copy: Operation not permitted'
check 'a process that may not be inspected is left out' gives_json 0 \
	"all(.ias[]; .pid != ${pids[server]})" unshare --user dattool res --json
check 'or refused, if asked for' gives 1 'Permission denied' unshare --user dattool res --pid "${pids[server]}"
ended=${pids[client]}
stop_pair
check 'a process that has ended' gives 1 'No such process' dattool res --pid "$ended"
check 'one with no IA' gives 0 'No open IA' dattool res --pid $$

resident_blocks() {
	stat -L -c %b /proc/"${pids[garbled]}"/fd/* | tr '\n' ' '
}

start garbled "$helpers/garbled_records"
await garbled ready
blocks=$(resident_blocks)
check 'garbled records are only text' gives_json 0 '.ias | length == 1 and (.[0] |
	.name == "?" * 256 and .address == null and .listeners == [] and .regions == [] and
	(.endpoints | length == 1) and (.endpoints[0] | .state == "unknown" and .peer == null and
	.link == "\u001b" * 8 and .counters.reads > 9e18))' dattool res --json --pid "${pids[garbled]}"
check 'another version is pointed out' says out 'records of another version'
check 'they cannot drive a terminal' gives 0 'unknown +- +- +\?{8} ' dattool res --pid "${pids[garbled]}"
check 'stat takes them too' exits 0 dattool stat --interval 0.01 --pid "${pids[garbled]}"
check 'and makes metrics of them' is_text_format "${pids[garbled]}"
check 'holes stay holes' test "$blocks" = "$(resident_blocks)"
finish
