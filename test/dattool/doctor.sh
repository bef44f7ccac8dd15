#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# dattool doctor names the cause of each kind of fault, and a remedy.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"

with_stock_conf() {
	DAT_OVERRIDE=$stock_conf "$@"
}

check 'a sound host passes a transfer' with_stock_conf finds 0 ok transfer '^auto .* over shm' '^$' dattool doctor
check 'and one over the wire' with_stock_conf finds 0 ok transfer '^auto .* over tcp$' '^$' dattool doctor
check 'over TCP' finds 0 ok transfer '^soft-lo .* over tcp .*DAPL_SOFT_SHM' '^$' \
	env DAPL_SOFT_SHM=0 dattool doctor soft-lo
check 'a transfer that fails' finds 1 error transfer 'soft-lo failed' dtest \
	env DAPL_PORT_MIN=1 DAPL_PORT_MAX=1 unshare --user dattool doctor soft-lo

entry lost libabsent.so.2 'lo 0' >"$conf"
check 'a missing library' finds 1 error library 'dat.conf:1.*libabsent.so.2: cannot open' \
	'Install libabsent.so.2' dattool doctor
check 'as text' gives 1 '^ +-> Install libabsent' dattool doctor lost
entry lost libdaplsoft.so.2 'lo 0' >>"$conf"
check 'is only a note if a later line serves' finds 0 note library libabsent Install dattool doctor lost

printf '# good\nbad u2.0 nonthreadsave default x dapl.2.0 "" ""\n' >"$conf"
check 'a bad line' finds 1 error dat.conf 'dat.conf:2 is ignored.*nonthreadsave' Correct dattool doctor
check 'an unreadable file' finds 1 error dat.conf 'No such file' DAT_OVERRIDE \
	env DAT_OVERRIDE="$work/absent" dattool doctor
check 'an unknown name' finds 1 error adapter 'no IA is named' 'dattool list' dattool doctor other

entry pasted libdaplsoft.so.2 $'lo\xC2\xA00' >"$conf"
check 'a no-break space' finds 1 warning dat.conf 'dat.conf:1: .*no-break space' 'Type the line' dattool doctor
check 'which a failed open names too' gives 1 'ia-params holds a no-break space' dtest -P pasted

entry far libdaplsoft.so.2 'eth9 0' >"$conf"
check 'an unknown netdev' finds 1 error adapter 'eth9.: no such network interface' '[(]lo[)]' dattool doctor
entry odd libdaplsoft.so.2 'lo one' >"$conf"
check 'bad parameters' finds 1 error adapter 'not a name followed by a port' 'eth0 0' dattool doctor

: >"$conf"
check 'an unknown built-in netdev' finds 1 error adapter 'eth9.: no such' '[(]lo[)]' dattool doctor soft-eth9
if compgen -G '/sys/class/infiniband/*' >/dev/null; then
	echo 'SKIP: no RDMA device: this host has one'
else
	check 'no RDMA device' with_stock_conf finds 1 error adapter 'ofa-v2-ib0.*no RDMA device' driver \
		dattool doctor ofa-v2-ib0
	ln -s "$top_builddir/test/registry/.libs/libdatstub.so.2" "$work/libdaplother.so.2"
	entry foreign "$work/libdaplother.so.2" mute >"$work/foreign.conf"
	check "is the cause that list gives for another implementation's provider" \
		gives 0 '^  foreign: this host has no RDMA device$' env DAT_OVERRIDE="$work/foreign.conf" dattool list
	check 'is only a note if nobody asks for one' with_stock_conf finds 0 note devices \
		'no RDMA device' driver dattool doctor
fi

check 'refused direct copy' finds 0 warning 'direct copy' 'process_vm_readv: Operation not permitted' \
	seccomp "$helpers/refuse_copy" dattool doctor
check 'a call that the kernel lacks' finds 0 warning 'direct copy' 'Function not implemented' \
	'^Use a kernel with CONFIG_CROSS_MEMORY_ATTACH[^.]*filter.$' env LACKS_COPY=1 "$helpers/refuse_copy" dattool doctor
check 'a filter that kills' finds 0 note 'direct copy' DAPL_OPTIONAL_SYSCALLS=0 '^$' \
	env DAPL_OPTIONAL_SYSCALLS=0 "$helpers/strict_filter" dattool doctor
check 'a partition that is not applied' finds 0 warning settings 'DAPL_IB_PKEY=0x8001 is not applied on soft-lo' \
	'socket CM' env DAPL_IB_PKEY=0x8001 dattool doctor soft-lo
check 'a refusal leaves the rings' finds 0 ok transfer 'shm .no direct copy' '^$' "$helpers/refuse_copy" dattool doctor
check 'few descriptors' finds 0 warning descriptors 'is 200;' 'ulimit -n' prlimit --nofile=200 dattool doctor
check 'little locked memory is enough for software' finds 0 ok 'locked memory' '0 KiB' '^$' \
	prlimit --memlock=0 unshare --mount sh -c 'mount -t tmpfs none /sys/class && exec "$@"' - dattool doctor
check 'a misspelt setting' finds 0 warning settings DAPL_SOFT_CRK DAPL_SOFT_CRC env DAPL_SOFT_CRK=0 dattool doctor
finish
