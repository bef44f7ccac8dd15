#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# dtestcm, dtestx and dtestsrq on both software links, and their failures.
set -u
# shellcheck source=test/tools/tools.sh
. "${top_srcdir:?}/test/tools/tools.sh"
enter_own_network "$@"
begin

serve() {
	start server "$@" -P soft-lo && await server 'erver ready'
}

# both PATTERN COMMAND...: server and client have the same options, and both print the line.
both() {
	local role=()

	[[ $2 != dtestx ]] || role=(-c)
	serve "${@:2}" && gives 0 "$1" "${@:2}" -P soft-lo "${role[@]}" -h 127.0.0.1 && ends server 0 &&
		says server "$1" "^Link: $link" && counts out 0 '^dapl\[' && counts server 0 '^dapl\['
}

# fails PATTERN SERVER_COMMAND CLIENT_COMMAND...: the server's output or the client's has the cause.
fails() {
	serve "$2" && exits 1 "${@:3}" -P soft-lo -h 127.0.0.1 && ends server 1 &&
		cat "$work/server" >>"$work/out" && says out "$1" && counts out 0 'Complete|test PASSED'
}

notices_a_dead_client() {
	serve dtestsrq && start client dtestsrq -P soft-lo -h 127.0.0.1 -t 1G -T 3600 "$@" &&
		await server CONNECTED && stop client && ends server 1 && says server 'peer was lost'
}

for link in shm tcp; do
	use_link $link
	check "$link: connections" both '^Connections: .*Num=130$' dtestcm -c 130 -w
	check "$link: many listeners, polled" both 'Num=20$' dtestcm -c 20 -b 7 -m -p 7000
	check "$link: datagram addresses" both 'Num=20$' dtestcm -c 20 -u -w
	check "$link: immediate data and atomics" both 'immed/atomic test PASSED' dtestx -b 100000
	check "$link: datagrams to many endpoints" both 'UD test PASSED' dtestx -U 30
	check "$link: datagrams to one" both 'UD test PASSED' dtestx -u -m -b 1
	check "$link: a shared queue" both '^Checked 1200 messages of 333 bytes' dtestsrq -c 30 -B 10 -t 4 -b 333
	check "$link: a queue each" both 'RC none SRQ Test Complete' dtestsrq -S 0 -c 5 -B 10
	check "$link: datagrams and a shared queue" both 'UD SRQ Test Complete' dtestsrq -u -c 5 -B 10
	check "$link: datagrams and a queue each" both 'UD none SRQ Test Complete' dtestsrq -u -S 0 -c 5 -B 10
	check "$link: a dead client" notices_a_dead_client
	check "$link: a dead client of datagrams" notices_a_dead_client -u
done

prints_counters() {
	serve dtestx && gives 0 'DCNT_EP_POST_FETCH_ADD = 2' dtestx -P soft-lo -h 127.0.0.1 -p && ends server 0
}

refuses_another_program() {
	serve dtestcm && gives 1 'this is a dtestcm server' dtestx -P soft-lo -h 127.0.0.1 &&
		gives 0 'Num=3$' dtestcm -P soft-lo -h 127.0.0.1 -c 3 && ends server 0
}

a_taken_qualifier_is_named() {
	start other dtest -P soft-lo -n 7001 && await other Waiting && serve dtestcm -p 7000 &&
		gives 1 'peer reports: cannot listen at qualifier 7001' dtestcm -P soft-lo -h 127.0.0.1 -p 7000 -c 2 -m &&
		ends server 1
}

check 'counters' prints_counters
check 'attributes' gives 0 'Attribute.* DAT_IB_UD=TRUE' dtestx -q -P soft-lo
check 'a damaged message is found' fails 'wrong data' dtestsrq "${faulty[@]}" DAMAGE=send dtestsrq -b 1000
check "another program's client" refuses_another_program
check 'a listener that cannot start' a_taken_qualifier_is_named
check 'a datagram that is too large' gives 1 'a datagram holds at most' dtestsrq -P soft-lo -h 127.0.0.1 -u -b 1M
check 'a round that is too large' gives 1 'exceeds the limit' dtestsrq -P soft-lo -h 127.0.0.1 -c 64K -B 4K
check 'no server' gives 1 'nobody listens' dtestx -P soft-lo -h 127.0.0.1
check 'a QP for another provider' gives 1 'name the host with -h' dtestcm -P soft-lo -q 5 -l 3
check 'a QP without a LID' gives 2 'must be given together' dtestsrq -q 5
for program in dtestcm dtestx dtestsrq; do
	check "$program: help" gives 0 "^Usage: $program" $program --help
	check "$program: an unknown option" gives 2 'unknown option -Z' $program -Z
done
for program in dtest dtestcm dtestx dtestsrq dapltest "$top_builddir/tools/dattool/.libs/dattool"; do
	check "${program##*/}: version" gives 0 "^${program##*/} [0-9]+\.[0-9]+\.[0-9]+$" "$program" --version
done
finish
