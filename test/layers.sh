#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Includes point only downward, a transport sees only transport.h, and the core names no link.
set -uo pipefail
# shellcheck source=test/lib.sh
. "${top_srcdir:?}/test/lib.sh"

transport='dapl/util/|dapl/common/transport\.h'

# For each folder, what its files may include besides one another.
declare -A may_include=(
	[dapl/util]=''
	[dapl/tls]='dapl/util/'
	[dapl/common]='dapl/util/|dat/provider_hooks\.h'
	[dapl/openib_common]=$transport
	[dapl/openib_cma]="$transport|dapl/openib_common/"
	[dapl/openib_scm]="$transport|dapl/openib_common/"
	[dapl/openib_ucm]="$transport|dapl/openib_common/"
	[dapl/soft/core]=$transport
	[dapl/soft/rdmap]="$transport|dapl/soft/core/"
	[dapl/soft/shm]="$transport|dapl/soft/(core|rdmap)/"
	[dapl/soft/iwarp]="$transport|dapl/tls/tls\.h|dapl/soft/(core|rdmap)/"
	[dapl/soft/roce]="$transport|dapl/soft/core/"
	[dapl/soft]='dapl/soft/'
	[dat]='dapl/util/'
	[dat/dat12]='dat/private\.h'
	[dat/include/dat]=''
	[dat/include/dat2]=''
	[libfabric]='dapl/util/copy\.h'
	[tools/lib]=''
	[tools/dattool]='tools/lib/|dat/|dapl/util/|dapl/common/record\.h|libfabric/settings\.h'
	[test/dtest]='tools/lib/'
	[test/dapltest]='tools/lib/'
)

# breaches TREE: prints each include that its folder's rule does not allow.
breaches() (
	cd "$1" || exit
	while read -r file; do
		folder=${file%/*}
		if [[ ! -v may_include[$folder] ]]; then
			echo "$file: test/layers.sh has no rule for its folder"
			continue
		fi
		allowed="$folder/[^/]+\$${may_include[$folder]:+|${may_include[$folder]}}"
		sed -nE 's,^#\s*include\s*("([^"]+)"|<((dapl|tools|test|libfabric)/[^>]+)>).*,\2\3,p' "$file" |
			grep -vE "^($allowed)" | sed "s,^,$file may not include ,"
	done < <(find dapl dat libfabric tools test/dtest test/dapltest -name '*.[ch]' 2>/dev/null)
	grep -rl 'isa-l/' dapl | grep -vx dapl/soft/core/crc.h | sed 's,$, must call ISA-L through core/crc.h,'
	grep -nE '\b(shm|tcp|mpa|rdmap|roce)_\w+' dapl/soft/core/*.[ch] | sed 's/^/the core names a link: /'
)

the_tree_keeps_its_layers() {
	local found

	found=$(breaches "$top_srcdir")
	echo "$found"
	[[ -z $found ]]
}

# is_caught FILE LINE
is_caught() {
	local tree found

	tree=$(mktemp -d)
	mkdir -p "$tree/dapl/soft/core" "$tree/${1%/*}"
	touch "$tree/dapl/soft/core/empty.c"
	echo "$2" >"$tree/$1"
	found=$(breaches "$tree")
	rm -r "$tree"
	[[ $found == *"$1"* ]]
}

breaches_are_caught() {
	is_caught dapl/soft/core/a.c '#include "dapl/soft/shm/shm.h"' &&
		is_caught dapl/soft/core/a.c 'shm_poll(host);' &&
		is_caught dapl/soft/shm/a.c '#include "dapl/common/objects.h"' &&
		is_caught dapl/util/a.c '#include <dapl/common/transport.h>' &&
		is_caught tools/lib/a.c '#include "test/api/harness/harness.h"' &&
		is_caught dapl/soft/roce/a.c '#include <isa-l/crc.h>' &&
		is_caught dapl/new/a.c ''
}

check 'the tree keeps its layers' the_tree_keeps_its_layers
check 'breaches are caught' breaches_are_caught
finish
