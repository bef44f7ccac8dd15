#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Every mode of dapltest's performance test. Nothing here depends on how fast it is.
set -u
# shellcheck source=test/tools/tools.sh
. "${top_srcdir:?}/test/tools/tools.sh"
need_commands jq script
enter_own_network "$@"
begin

# The figures of a result agree with its count and time.
# shellcheck disable=SC2016
consistent='def near($x): (. / $x - 1 | fabs) < 0.001;
	(if .pattern == "pingpong" then 2 else 1 end) as $trips | all(.results[]; . as $r |
		(.latency_us | near($r.seconds * 1e6 / $r.iterations / $trips)) and
		(.messages_per_second | near(1e6 / $r.latency_us)) and
		(.bytes_per_second | near($r.messages_per_second * $r.size)))'

# measures CONDITION ARGUMENT...
measures() {
	check "$link: ${*:2}" gives_json 0 "($consistent) and .link == \"$link\" and $1" \
		dapltest -T P -D soft-lo -L --json "${@:2}"
}

cpu=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
# shellcheck disable=SC2016
for link in shm tcp; do
	use_link $link
	measures '.operation == "send" and .pattern == "stream" and .window == 64 and
		.results[0].size == 4096 and .results[0].iterations == 1000' SR
	measures '.operation == "write" and .server == "blocking" and .client == "polling"' \
		-m p --target asleep -i 70 RW 256K
	measures '.operation == "read" and .server == "polling"' --target polling -i 70 RR 64K 4
	measures '.operation == "fetch-add" and .results[0].size == 8' -i 300 FA
	measures '.operation == "compare-swap" and .window == 1' --pingpong -i 100 CS
	measures '[.results[].size] == [1, 2, 4, 8, 100, 65536]' --pingpong -i 50 --sizes 1:9,100,64K SR
	measures '.pattern == "pingpong" and .client == "polling"' --pingpong -m p -i 100 SR 8
	measures '.watch == "both"' --pingpong -m p -i 100 RW 8
	measures '.watch == "memory"' --pingpong --watch memory -i 100 --warmup 0 RW 1
	measures '.mappable' --mappable --pingpong -i 100 RW 8
	measures '.mappable' --mappable -i 70 RR 64K
	measures '.idle_connections == 50' --idle 50 --pingpong -i 100 SR 8
	measures '.results[0].seconds >= 0.05' --time 0.05 SR 8
	measures '.window == 1' -p 1 -i 100 --cpu "$cpu" --server-cpu "$cpu" SR 8
	measures '(.results[0] | .latency_us as $mean | .percentiles_us | [.[]] == ([.[]] | sort) and
		length == 6 and .min > 0 and .min <= $mean and $mean <= .max)' \
		--pingpong --percentiles -i 100 SR 8
done
use_link shm

pins() {
	start server dapltest -D soft-lo --cpu "$cpu" && await server Ready &&
		grep -Eq "^Cpus_allowed_list:\s+$cpu$" "/proc/${pids[server]}/status" && stop server
}

# The run is long enough for any machine. It ends with its terminal, once the progress has been seen.
shows_progress() {
	start terminal script -qec 'exec dapltest -T P -D soft-lo -L --time 60 RW 8' /dev/null
	await terminal 'write of 8 bytes: [0-9]+%' && stop terminal
}

is_quiet() {
	exits 0 dapltest -T P -D soft-lo -L --time 1.3 RW 8 && counts out 0 %
}

# Those of the help that need no launcher, with a server of their own.
examples_run() {
	local words count=0

	while read -ra words; do
		exits 0 dapltest "${words[@]:0:2}" -D soft-lo -L -i 2 "${words[@]:2}" || return
		count=$((count + 1))
	done < <(dapltest --help | sed -En 's/^  dapltest (-T [PT] )(-s node1|-L) (([^ ]+ )*[^ ]+)  .*/\1\3/p')
	((count == 4))
}

check "the help's examples" examples_run
check 'the help explains the operations' gives 0 '^  FA, CS +atomic fetch-and-add' dapltest --help
check "a ping-pong's time is one-way" gives 0 ' us one-way ' dapltest -T P -D soft-lo -L -i 10 --pingpong SR 8
check 'a table' gives 0 'bytes +iterations +us/message +MB/s +messages/s +min +p50' \
	dapltest -T P -D soft-lo -L --percentiles -i 10 RR
check 'pinning' pins
check 'an absent CPU' gives 1 'cannot run on CPU 1023' dapltest -T P -D soft-lo -L --cpu 1023 RW
check 'progress on a terminal' shows_progress
check 'no progress in a log' is_quiet
check 'a full disk' gives 1 'cannot write' sh -c 'exec dapltest -T P -D soft-lo -L RW >/dev/full'
check 'an atomic has 8 bytes' gives 2 'one segment of 8 bytes' dapltest -T P -L FA 16
check 'a stream watches nothing' gives 2 'only a write ping-pong' dapltest -T P -L --watch memory RW
check 'a backward range' gives 2 'the end of a range' dapltest -T P -L --sizes 8:4 RW
finish
