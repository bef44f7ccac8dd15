#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# dattool config and env.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"

mkdir "$work/etc"
conf=$work/etc/dat.conf DAT_OVERRIDE=$work/etc/dat.conf
one='one u2.0 nonthreadsafe default libdaplsoft.so.2 dapl.2.0 "lo 0" ""'
two='two u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "ib0 0" ""'

holds() {
	cmp <(printf %s "$1") "$conf" && [[ $(ls -A "$work/etc") == dat.conf ]] && return
	show etc/dat.conf
	return 1
}

# turns OLD NEW ARGUMENT...
turns() {
	printf %s "$1" >"$conf"
	exits 0 dattool config "${@:3}" && holds "$2"
}

# refuses OLD CAUSE ARGUMENT...
refuses() {
	printf %s "$1" >"$conf"
	gives 1 "$2" dattool config "${@:3}" && holds "$1"
}

makes_a_readable_file() {
	(umask 077 && exits 0 dattool config add one soft 'lo 0') && holds "$one"$'\n' &&
		[[ $(stat -c %a "$conf") == 644 ]] && exits 0 dattool show one
}

replaces_through_a_link() {
	local reader

	echo "$one" >"$conf" && chmod 640 "$conf" && ln -s "$conf" "$work/link"
	exec {reader}<"$conf"
	gives_json 0 '.lines == [2]' dattool config add two verbs 'ib0 0' --file "$work/link" --json &&
		holds "$one"$'\n'"$two"$'\n' && [[ -L $work/link && $(stat -c %a "$conf") == 640 ]] &&
		[[ $(cat <&"$reader") == "$one" ]]
}

keeps_awkward_text() {
	: >"$conf"
	exits 0 dattool config add '#a "b"' '/x y/lib\.so' $'\\ \t"' --threadsafe &&
		gives_json 0 '.ias[0] | [.name, .library, .ia_params, .thread_safe] ==
			["#a \"b\"", "/x y/lib\\.so", "\\ \t\"", true]' dattool list --json
}

loses_no_concurrent_edit() {
	local editor

	: >"$conf"
	for editor in {1..12}; do
		start "editor$editor" dattool config add "name$editor" soft 'lo 0'
	done
	for editor in {1..12}; do
		ends "editor$editor" 0 || return
	done
	gives_json 0 '.entries == 12' dattool config check --json
}

survives_a_failed_write() {
	local text

	text=$(printf '#%2000s' x)
	printf %s "$text" >"$conf"
	(ulimit -f 1 && gives 1 'cannot write: File too large' dattool config add one soft 'lo 0') &&
		holds "$text"
}

check 'add makes the file' makes_a_readable_file
check 'add keeps comments and bad lines' turns $'# top\n\nbad line\n'"$one # why"$'\n' \
	$'# top\n\nbad line\n'"$one # why"$'\n'"$two"$'\n' add two verbs 'ib0 0'
check 'add ends the last line' turns "$one" "$one"$'\n'"$two"$'\n' add two verbs 'ib0 0'
check 'add follows DOS' turns "$one"$'\r\n\x1A' "$one"$'\r\n'"$two"$'\r\n\x1A' add two verbs 'ib0 0'
check 'add a fallback' turns "$one"$'\n' "$one"$'\n'"$one"$'\n' add one soft 'lo 0' --fallback
check 'add quotes what needs it' keeps_awkward_text
check 'add refuses a name twice' refuses "$one" 'line 1 has that name' add one soft 'lo 0'
check 'add refuses a line end' refuses "$one" 'line end' add two soft $'lo 0\n'"$two"
check 'add refuses a misspelt provider' refuses "$one" "'sfot' is not soft, verbs" add two sfot 'lo 0'
check 'add refuses a no-break space' refuses "$one" 'no-break space' add two soft $'lo\xC2\xA00'
check 'add refuses a long name' refuses "$one" '1 to 255 bytes' add "$(printf %0256d 0)" soft 'lo 0'
check 'add refuses to continue a line' refuses "$one \\" 'expected 8 fields' add two soft 'lo 0'
check 'add refuses UTF-16' refuses $'\xFF\xFE#' 'UTF-16' add one soft 'lo 0'
check 'add refuses to pass the limit' refuses "$(printf '#%1048570s' x)" 'larger than' add one soft 'lo 0'
check 'add refuses a directory' gives 1 'not a regular file' dattool config add a soft b --file "$work/etc"
check 'remove takes each line of the name' turns \
	$'# a\n'"$one"$'\n# b\n'"$two"$'\n'"${one/ u2.0/$' \\\n'u2.0} # c"$'\n# d' \
	$'# a\n# b\n'"$two"$'\n# d' remove one
check 'remove takes one line' turns "$one # a"$'\n'"$one # b"$'\n' "$one # a"$'\n' remove one --line 2
check 'remove refuses an unknown name' refuses "$one" "no entry is named 'two'" remove two
check "remove refuses another entry's line" refuses "$one"$'\n'"$two" 'line 2' remove one --line 2
check 'an edit is atomic, and keeps the link and the mode' replaces_through_a_link
check 'concurrent edits' loses_no_concurrent_edit
check 'a failed write changes nothing' survives_a_failed_write
check 'check names a bad line' refuses "$one"$'\n'"${two/u2.0/2.0}" 'dat.conf:2: expected an API version' check
check 'check names a no-break space' refuses "${one/lo 0/$'lo\xC2\xA00'}" 'dat.conf:1: the field ia-params' check
check 'check counts the bad lines that it leaves out' refuses "$(seq 1000)" 'dat.conf: 900 more bad lines' check
check 'check passes the stock file' gives 0 'no bad lines' dattool config check --file "$top_srcdir/dat.conf"
check 'check needs the file' gives 1 'No such file' dattool config check --file "$work/absent"

every_variable_is_shown() {
	exits 0 dattool env && diff <(grep -Eo '^DA(T|PL)_\w+' "$work/out" | sort) <(setting_names | sort)
}

setting() {
	gives_json "$1" ".settings[] | select(.name == \"DAPL_CM_TOS\") | [.set, .value, .default] == $3" \
		env "DAPL_CM_TOS=$2" dattool env --json
}

check 'env shows every variable' every_variable_is_shown
check 'env shows a value' setting 0 0x10 '[true, 16, 0]'
check 'env shows the default in place of a bad one' setting 1 256 '[false, 0, 0]'
check 'and says why' gives 1 'DAPL_CM_TOS="x" is not a number from 0 to 255' env DAPL_CM_TOS=x dattool env
check 'a port range that is upside down' gives 1 'DAPL_PORT_MIN is above DAPL_PORT_MAX' \
	env DAPL_PORT_MIN=5001 DAPL_PORT_MAX=5000 dattool env
check 'a misspelt name' gives 1 'DAPL_SOFT_SMH is not a setting. Did you mean DAPL_SOFT_SHM' \
	env DAPL_SOFT_SMH=0 dattool env
check 'a name in lower case' gives 1 'mean DAT_OVERRIDE' env dat_overide=x dattool env
check "the libfabric provider's sizes" gives_json 0 '.settings[] | select(.name == "FI_DAT_EAGER_LIMIT") | .value == 4096' \
	env FI_DAT_EAGER_LIMIT=4K dattool env --json
check 'a bad one of them' gives 1 'FI_DAT_COPY_LIMIT="4X" is not a size' env FI_DAT_COPY_LIMIT=4X dattool env
check 'a misspelt one' gives 1 'mean FI_DAT_IA' env FI_DAT_AI=auto dattool env
check 'an unknown name' gives 1 'DAPL_GO_FASTER is not a setting. Unset' env DAPL_GO_FASTER=1 dattool env
check 'a name of DAPL 2.1' gives 0 'DAPL_UCM_TIMER is a setting of DAPL 2.1' env DAPL_UCM_TIMER=1 dattool env
check "other software's name" gives_json 0 '.problems == []' env DAT_DIRECTORY=x TOX_OVERRIDE=x dattool env --json
finish
