#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The static tracepoints of docs/tracing.md are in each provider, cost one no-op, and fire.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"
grep -q 'define HAVE_SYS_SDT_H' "$top_builddir/config.h" || lacking sys/sdt.h
need_commands readelf objdump gdb

# Prints "NAME ARGUMENTS ADDRESS" for each site.
sites() {
	readelf --notes "$1" | awk '
		$1 == "Provider:" { ours = $2 == "dapl" }
		$1 == "Name:" { name = $2 }
		$1 == "Location:" { address = $2; sub(",", "", address) }
		$1 == "Arguments:" && ours { print name, gsub("@", ""), address }'
}

has_the_probes() {
	diff <(sites "$1" | cut -d ' ' -f 1,2 | sort -u) <(printf '%s\n' 'complete 5' 'dequeue 2' 'post 4' 'state 3')
}

each_site_is_a_nop() {
	local address

	for address in $(sites "$1" | cut -d ' ' -f 3); do
		objdump -d --start-address="$address" --stop-address=$((address + 4)) "$1" |
			grep -m 1 -E '^ +[0-9a-f]+:' | grep -qw nop || return
	done
}

# gdb_says PATTERN...: runs the example program under the commands in $work/commands.
gdb_says() {
	exits 0 env ASAN_OPTIONS=detect_leaks=0 DEBUGINFOD_URLS= gdb -nx -batch -readnever \
		-x "$work/commands" "$top_builddir/examples/.libs/send_receive" &&
		says out 'exited normally' "$@"
}

the_example_holds() {
	local page=$top_srcdir/docs/tracing.md lines

	sed -n '/^set breakpoint/,/^run$/p' "$page" >"$work/commands"
	mapfile -t lines < <(grep -E '^(post|complete) +op ' "$page")
	gdb_says "${lines[@]}" && counts out 4 ' op '
}

# Both ends reach DAT_EP_STATE_CONNECTED, and the program takes their two ESTABLISHED events.
connections_are_traced() {
	cat >"$work/commands" <<'END'
set breakpoint pending on
break -probe-stap dapl:state
commands
printf "state %d\n", $_probe_arg2
continue
end
break -probe-stap dapl:dequeue
commands
printf "event %#x\n", $_probe_arg1
continue
end
run
END
	gdb_says && counts out 2 '^state 9$' && counts out 2 '^event 0x4001$'
}

for library in "$top_builddir"/dapl/*/.libs/libdapl*.so.2; do
	check "${library##*/} has the tracepoints" has_the_probes "$library"
	check 'each is a no-op' each_site_is_a_nop "$library"
done
check 'the documented example gives what it shows' the_example_holds
check 'connections are traced' connections_are_traced
finish
