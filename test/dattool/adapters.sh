#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# dattool list, show and route, its command line and its completion.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"

add_netdev east 192.0.2.1/24 192.0.2.2/24 2001:db8::1/64
add_netdev west 198.51.100.1/24
ip link set east mtu 1400
ip route add 203.0.113.0/25 via 198.51.100.254
ip route add blackhole 203.0.113.128/26
stub=$top_builddir/test/registry/.libs/libdatstub.so.2
{
	echo '# a comment'
	entry pick libabsent.so.2 'east 0'
	entry pick libdaplsoft.so.2 'east 0'
	entry pick libdaplsoft.so.2 'west 0'
	entry nowhere libdaplsoft.so.2 'north 0'
	entry off libdaplsoft.so.2 'lo 0' | sed 's/ default/ nondefault/'
	entry soft "$stub" absent
	entry mute "$stub" mute
	entry $'caf\xC3\xA9\e[1m\xFF' libdaplsoft.so.2 'lo 0'
	echo 'half a line'
} >"$conf"

listed() {
	gives_json 0 "[.ias[] | select($1)] | length == 1 and (.[0] | $2)" dattool list --json
}

columns_line_up() {
	exits 0 dattool list && says out '^pick +3  libdaplsoft.so.2 +soft-east +192.0.2.1 +opens$' \
		'^pick +4 .* an earlier line wins$' '^soft-lo +built-in ' ':10: expected 8 fields' &&
		[[ $(LC_ALL=C.UTF-8 sed -n '/ \(libdaplsoft.so.2\|PROVIDER\) /{s/ \(libdapl\|PROVIDER\).*//; s/./x/g; p}' \
			"$work/out" | sort -u | wc -l) == 1 ]]
}

a_crash_spoils_one_entry() {
	cp "$conf" "$work/more.conf"
	entry crash "$helpers/.libs/crashing.so" 'lo 0' >>"$work/more.conf"
	(ulimit -c 0 && DAT_OVERRIDE=$work/more.conf gives_json 0 \
		'[.ias[] | select(.name == "crash" or .name == "soft-lo") | .cause] ==
			["the attempt crashed: Aborted", null]' dattool -j list)
}

logs_only_if_asked() {
	entry stand-in /nonexistent/libdaplomcm.so.2 'mlx4_0 1' >"$work/more.conf"
	DAT_OVERRIDE=$work/more.conf gives 0 '^stand-in ' dattool list --all && counts out 0 trying &&
		DAT_OVERRIDE=$work/more.conf DAT_DBG_TYPE=2 gives 0 '^libdat2: .*trying' dattool list
}

sums_up_failures() {
	local more=$work/more.conf name

	for name in one two three; do entry "$name" libabsent.so.2 'lo 0'; done >"$more"
	entry other libdaplsoft.so.2 'north 0' >>"$more"
	DAT_OVERRIDE=$more gives 0 '^  one and 2 more: libabsent.so.2: ' dattool list &&
		says out '^  other: .*north' '^soft-lo .* opens$' && counts out 1 libabsent &&
		DAT_OVERRIDE=$more exits 0 dattool list --all && counts out 3 libabsent &&
		DAT_OVERRIDE=$more gives 0 '^two +2 .*libabsent' dattool list two && counts out 0 '^(one|soft-lo) '
}

check 'list sums up what does not open, unless asked for all or a name' sums_up_failures
check 'a name that list does not know' gives 1 "no IA is named 'nothing'" dattool list nothing
check 'the loader logs only if asked' logs_only_if_asked
check 'an entry that opens' listed '.line == 3' ".file == \"$conf\" and .opens and .chosen and
	.provider == \"soft\" and .netdev == \"east\" and .address == \"192.0.2.1\" and .cause == null"
check 'one that an earlier line hides' listed '.line == 4' '.opens and (.chosen | not)'
check 'a missing library' listed '.line == 2' '.failed_at == "library" and (.cause | test("libabsent.so.2"))'
check 'an unknown interface' listed '.name == "nowhere"' '.cause | test("north.*no such network interface")'
check 'a nondefault entry' listed '.name == "off"' '(.opens | not) and (.cause | test("nondefault"))'
check 'a line that takes over a built-in name' listed '.name == "soft"' \
	'.line == 7 and (.cause | test("does not accept the parameters"))'
check 'a provider that gives no cause' listed '.name == "mute"' '.cause | test("returned DAT_")'
check 'a built-in IA' listed '.name == "soft-west"' '.line == null and .address == "198.51.100.1"'
check 'any bytes make JSON' listed '.line == 9' '.name == "café\u001b[1m?"'
check 'and cannot drive a terminal' gives 0 $'^caf\xC3\xA9[?]\\[1m[?] ' dattool list
check 'columns line up' columns_line_up
check 'a provider that crashes' a_crash_spoils_one_entry
check 'a file that cannot be read' gives 1 'absent: No such file' env DAT_OVERRIDE="$work/absent" dattool list

check 'show' gives_json 0 '.line == 3 and .link == { netdev_state: "up", netdev_mtu: 1400 } and
	.limits.max_eps > 0 and .capabilities.srq_supported and .extensions.DAT_IB_RDMA_READ == "TRUE"' \
	dattool show pick --json
check 'show as text' gives 0 '^  netdev_mtu +1400$' dattool show soft-east
check 'show what does not open' gives 1 'nowhere does not open: .*no such network' dattool show nowhere
check 'show an unknown name' gives 1 "no IA is named 'other[?]'" dattool show $'other\e'

routes() {
	gives_json 0 "[.local, .gateway, .netdev, .source, .ias] == [$2]" dattool route "$1" --json
}

check 'route to a neighbour' routes 192.0.2.9 'false, null, "east", "192.0.2.1", ["pick", "auto", "soft-east", "roce-east"]'
check 'route through a gateway' routes 203.0.113.5 \
	'false, "198.51.100.254", "west", "198.51.100.1", ["soft-west", "roce-west"]'
check 'route to a local address' routes 198.51.100.1 'true, null, "west", "198.51.100.1", ["soft-west", "roce-west"]'
check 'route to a second local address' routes 192.0.2.2 'true, null, "east", "192.0.2.2", ["soft-192.0.2.2"]'
check 'route over IPv6' routes 2001:db8::9 'false, null, "east", "2001:db8::1", ["soft-2001:db8::1"]'
check 'route to a name' gives 0 '^netdev +lo$' dattool route localhost
check 'no route' gives 1 'no route to 203.0.113.200: Network is unreachable' dattool route 203.0.113.200
check 'a black hole' gives 1 'no route to 203.0.113.130: Network is unreachable' dattool route 203.0.113.130
check 'no such host' gives 1 "cannot resolve 'absent.invalid'" dattool route absent.invalid

check 'help' gives 0 '^Usage: dattool' dattool --help
check 'no command' gives 2 'no command' dattool
check 'an unknown command' gives 2 "no command 'lost'" dattool lost
check 'a missing operand' gives 2 'show needs the operand IA' dattool show
check 'a later one' gives 2 'add needs the operand LIBRARY' dattool config add x
check "and where its command's help is" says out 'dattool config --help'
for command in list show route res stat env config key doctor exec; do
	check "help for $command" gives 0 "^Usage: dattool $command" dattool "$command" --help
done
check 'help as a command' gives 0 '^Usage: dattool stat' dattool help stat
check 'an extra operand' gives 2 "unexpected operand 'x'" dattool list soft x
check "another command's option" gives 2 'list does not take --watch' dattool list --watch
check 'a bad number' gives 2 'pid' dattool res --pid x
check 'a full disk' gives 1 'cannot write' sh -c 'dattool env >/dev/full'

# completes EXPECTED WORD...
completes() {
	COMP_WORDS=(dattool "${@:2}") COMP_CWORD=$(($# - 1))
	_dattool dattool "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
	[[ ${COMPREPLY[*]} == "$1" ]] || ! echo "      got: ${COMPREPLY[*]}"
}

# shellcheck source=tools/dattool/completion/dattool
. "$top_srcdir/tools/dattool/completion/dattool"
# shellcheck disable=SC2016 # it must stay text
entry '$(pwd)' libdaplsoft.so.2 'lo 0' >>"$conf"
check 'commands complete' completes 'route res' --json r
check 'actions complete' completes 'add remove check' config ''
check 'options complete' completes --watch stat --pid 1 --w
check 'names complete' completes soft-west show soft-w
check 'and stay text' completes '\$\(pwd\)' doctor '$'
finish
