#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Correct programs between two hosts, with what dattool exec chooses: "make check-mpi-cases".
#
# MPIEXEC is the launcher of Open MPI, MPICH or Intel MPI (default: Debian's Open MPI), and MPICC
# its compiler (default: the mpicc beside it).
set -u
# shellcheck source=test/mpi/jobs.sh
. "${top_srcdir:?}/test/mpi/jobs.sh"
launcher=${MPIEXEC:-mpirun.openmpi}
need_commands "$launcher" nsenter hostname
enter_own_network "$@"
begin
cd "$work" || exit
export TMPDIR=$work
join_two_hosts

launcher=$(command -v "$launcher")
compiler=${MPICC:-${MPIEXEC:+${launcher%/*}/mpicc}}
for program in cases check; do
	${compiler:-mpicc.openmpi} -std=c11 -D_GNU_SOURCE -O1 -I"$top_srcdir" -o $program \
		"$top_srcdir/test/mpi/$program.c" || exit
done

# Ranks go to the two hosts in turn.
version=$("$launcher" --version 2>&1)
case $version in
*Intel*) mpi=intel spread=(-bootstrap ssh -bootstrap-exec "$work/remote-shell") ;;
*HYDRA*) mpi=mpich spread=(-launcher ssh -launcher-exec "$work/remote-shell") ;;
*' 4.'*) mpi=openmpi4 spread=(--mca plm_rsh_agent "$work/remote-shell") ;;
*) mpi=openmpi5 spread=(--prtemca plm_ssh_agent "$work/remote-shell") ;;
esac
echo "$mpi: $launcher"
if [[ $mpi == openmpi* ]]; then
	launch=("$launcher" "${sharing_cores[@]}")
	spread+=(-H 'localhost:3,far:3' --map-by node)
else
	launch=("$launcher")
	spread+=(-localhost 192.0.2.1 -hosts '192.0.2.1,192.0.2.2' -ppn 1)
fi
job=("${exec[@]}" "${launch[@]}" "${spread[@]}")

left_the_host='DAT requests for messages over tcp to 192.0.2.[12]'
stayed_within='DAT requests for messages over shm'

# runs CASE RANKS [OPTION...]: it passes, and DAT carried messages to the other host.
runs() {
	gives 0 "$1 passed" "${job[@]}" "${@:3}" -n "$2" "$work/cases" "$1" && says out "$left_the_host"
}

# As runs, and DAT carried no message within a host. That is not so for the atomics of osc rdma, nor
# for what a rank that is alone on its host sends to itself.
passes() {
	runs "$@" && counts out 0 "$stayed_within"
}

on_one_host() {
	gives 0 "$1 passed" "${exec[@]}" "${launch[@]}" -n 2 "$work/cases" "$1"
}

# with NAME=VALUE COMMAND...
with() (
	export "${1?}"
	"${@:2}"
)

data_crosses() {
	gives 0 'all data checked on 4 ranks' "${job[@]}" -n 4 "$work/check" && says out "$left_the_host"
}

one_host_keeps_its_memory() {
	on_one_host strided_matched_receive && counts out 0 'DAT requests' &&
		gives 0 'all data checked on 2 ranks' "${exec[@]}" "${launch[@]}" -n 2 "$work/check"
}

# Open MPI 5 takes a round trip for each block on its own transport too.
accumulates_in_bulk() {
	runs strided_accumulate 2 && { [[ $mpi == openmpi5 ]] || counts out 0 'posted [0-9]{4,} DAT'; }
}

a_job_script_works() (
	eval "$("${exec[@]}" --print)"
	gives 0 "$left_the_host" "${launch[@]}" "${spread[@]}" -n 2 "$work/cases" environment
)

overrides_a_sites_provider() (
	export FI_PROVIDER=psm2 I_MPI_OFI_PROVIDER=psm2 OMPI_MCA_mtl_ofi_provider_include=psm2
	passes environment 2 && counts out 3 '^dattool: .*=psm2 is replaced'
)

# forwards VALUE OPTION...: the remote rank gets the user's variable, and one of ours with this value.
forwards() (
	export USERS_OWN=theirs FI_DAT_PROBE=$1
	passes environment 2 "${@:2}" && grep -Fq "<theirs> <$1>" "$work/out"
)

# Open MPI 4.1 takes either its list or -x, so the libraries of the build tree go in the list.
forwards_by_list() {
	local job=("${exec[@]}" "$launcher" "${spread[@]}")

	with OMPI_MCA_mca_base_env_list='USERS_OWN;LD_LIBRARY_PATH' forwards ours
}

check 'all kinds of data' data_crosses
check 'the ranks of one host keep their own shared memory' one_host_keeps_its_memory
for name in {strided,synchronous}_matched_receive shared_window; do
	check "$name" passes "$name" 4
done
for name in dynamic_window long_accumulate contended_atomics; do
	check "$name" runs "$name" 4
done
for name in atomic_accumulates swaps_at_a_waiting_rank send_to_a_busy_rank; do
	check "$name" runs "$name" 2
done
check 'window_after_spawn, on one host' on_one_host window_after_spawn
if [[ $mpi == intel ]]; then
	echo 'SKIP: window_after_spawn: between hosts it hangs on the own transport of Intel MPI too'
else
	check window_after_spawn runs window_after_spawn 2
fi
check strided_accumulate accumulates_in_bulk
check probe_the_finalized gives 0 passed "${job[@]}" -n 6 "$work/cases" probe_the_finalized
check 'threaded_window, on one host' on_one_host threaded_window
if [[ $mpi == openmpi4 ]]; then
	check 'threaded_window, with osc rdma' with OMPI_MCA_osc=sm,rdma runs threaded_window 4
else
	check threaded_window runs threaded_window 4
fi
check 'a job script with --print' a_job_script_works
check "a site's choice of provider" overrides_a_sites_provider
# shellcheck disable=SC2016 # it must arrive unexpanded
awkward='a  "b" $(c);d'
if [[ $mpi == openmpi* ]]; then
	echo '-x USERS_OWN' >tune
	check 'mca_base_env_list' forwards_by_list
	check '-x in a --tune file' forwards ours --tune "$work/tune"
	check '-x, and a value that a shell would change' forwards "$awkward" -x USERS_OWN
else
	check 'a value that a shell would change' forwards "$awkward"
fi
if [[ $mpi == openmpi4 ]]; then
	check '--launch-agent' forwards ours -x USERS_OWN --launch-agent 'nice orted'
fi
finish
