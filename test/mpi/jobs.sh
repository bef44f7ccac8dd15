# SPDX-License-Identifier: BSD-2-Clause
# Runs MPI jobs on the provider of the build tree, and checks which way they went.
# shellcheck shell=bash

# shellcheck source=test/tools/tools.sh
. "${top_srcdir:?}/test/tools/tools.sh"

export FI_PROVIDER_PATH=$top_builddir/libfabric/.libs FI_LOG_LEVEL=info FI_LOG_PROV=dat FI_LOG_SUBSYS=ep_ctrl
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Debian's libfabric links PSM, which would handle the signals of a crash and leave files.
export IPATH_NO_BACKTRACE=1 HFI_NO_BACKTRACE=1
checker=$top_builddir/test/mpi/check
# "${exec[@]}" [-P IA] "${mpirun[@]}" is what a user types, but for the libraries of the build tree.
exec=("$top_builddir/tools/dattool/.libs/dattool" exec)
sharing_cores=(--oversubscribe --bind-to none --mca mpi_yield_when_idle 1 -x LD_LIBRARY_PATH)
mpirun=(mpirun.openmpi "${sharing_cores[@]}")
# Open MPI's other paths to libfabric, within a host too: tagged messages, as MPICH and Intel MPI
# use them, and RMA that needs no call from the target.
tagged=(--mca pml cm --mca osc rdma --mca btl 'self,ofi')

# went_through LOG LINK CHANNEL...: DAT carried each kind of traffic, on that link and no other.
went_through() {
	local channel

	for channel in "${@:3}"; do
		says "$1" "posted [0-9]{2,} DAT requests for $channel over $2 " || return
	done
	! grep 'DAT requests' "$work/$1" | grep -v " over $2 "
}

# data_is_checked IA LINK RANKS
data_is_checked() {
	gives 0 "all data checked on $3 ranks" "${exec[@]}" -P "$1" "${mpirun[@]}" "${tagged[@]}" \
		-n "$3" "$checker" one-sided && went_through out "$2" messages RMA
}

# This host and "far", with no default route. Both call their interface eth0, as the ranks of a job
# share the name of their IA. $work/remote-shell stands in for ssh, and passes on no environment.
join_two_hosts() {
	add_host far
	plug far 192.0.2.2/24 eth0
	ip address add 192.0.2.1/24 dev eth0
	cat >"$work/remote-shell" <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
shift
exec ${on[*]} env -i HOME="$work" PATH="$PATH" TMPDIR="$work" sh -c "\$*"
END
	chmod +x "$work/remote-shell"
}
