#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# dattool exec, and what doctor says of the libfabric provider. test/mpi/ has real jobs.
# shellcheck source=test/dattool/common.sh
. "${top_srcdir:?}/test/dattool/common.sh"
[[ -e $top_builddir/libfabric/.libs/libdat-fi.so ]] || lacking 'the libfabric provider'
provider=$(realpath "$top_builddir/libfabric/.libs")
export FI_PROVIDER_PATH=$work:$provider

unset "${!OMPI_@}" "${!I_MPI_@}" "${!MPIR_CVAR_@}" "${!SLURM_@}" "${!PBS_@}" "${!LSB_@}" FI_PROVIDER

sets_the_variables() {
	DAPL_SOFT_CRC=0 exits 0 dattool exec -P soft-lo -- env && counts out 0 '^dattool: ' &&
		says out '^FI_PROVIDER=dat$' '^FI_DAT_IA=soft-lo$' "^FI_PROVIDER_PATH=$provider:$work:" \
			'^OMPI_MCA_pml=ob1$' '^MPIR_CVAR_CH4_NETMOD=ofi$' '^I_MPI_FABRICS=shm:ofi$' \
			'^OMPI_MCA_orte_launch_agent=env .*'{FI_DAT_IA=soft-lo,DAPL_SOFT_CRC=0}' .*orted$'
}

# replaces NAME
replaces() {
	gives 0 "^$1=dat\$" env "$1=psm2" dattool exec env && says out "^dattool: $1=psm2 is replaced" &&
		counts out 1 '^dattool: '
}

# keeps LINES NAME=VALUE
keeps() {
	exits 0 env "$2" dattool exec env && grep -Fqx -- "$2" "$work/out" && counts out "$1" '^dattool: ' &&
		counts out "$1" "^dattool: ${2%=*}=.* off DAT"
}

# lacks PATTERN COMMAND...
lacks() {
	gives 0 '^FI_PROVIDER=dat$' "${@:2}" && counts out 0 "$1"
}

prints_what_it_sets() (
	export FI_PROVIDER_PATH=$provider:"/it's \$(a) \"path\""
	dattool exec -P soft-lo env | grep -v '^_=' | sort >"$work/run"
	eval "$(dattool exec -P soft-lo --print)"
	env | grep -v '^_=' | sort | sort_words | diff - <(sort_words <"$work/run")
)

# The variables in front of Open MPI's daemon come in the order of the environment.
sort_words() {
	tr ' ' '\n' | sort
}

twice_is_as_once() {
	diff <(dattool exec env | sort) <(dattool exec dattool exec env 2>&1 | sort)
}

a_broken_provider_is_an_error() {
	echo 'not a library' >"$work/libdat-fi.so"
	FI_PROVIDER_PATH=$work finds 1 error libfabric 'does not load: .*libdat-fi.so: ' FI_LOG_LEVEL \
		dattool doctor soft-lo
}

check 'it sets the variables of each MPI, and forwards ours' sets_the_variables
for name in FI_PROVIDER I_MPI_OFI_PROVIDER OMPI_MCA_{mtl,btl,opal_common}_ofi_provider_include; do
	check "it replaces $name" replaces "$name"
done
for value in OMPI_MCA_{pml=^ucx,pml=cm,btl=^openib,btl=,osc=rdma} I_MPI_FABRICS=ofi FI_DAT_EARLY_SENDS=0; do
	check "it keeps $value" keeps 0 "$value"
done
for value in OMPI_MCA_{pml=ucx,btl=self\,tcp,btl=^uct\,ofi,btl_ofi_mode=0,osc=ucx} I_MPI_FABRICS=shm \
	MPIR_CVAR_CH4_NETMOD=ucx; do
	check "it keeps $value, with a warning" keeps 1 "$value"
done
dattool key create "$work/key" >/dev/null
check 'with a cluster key, such a value is an error' gives 1 'OMPI_MCA_btl=self,tcp takes .*DAPL_KEY_FILE' \
	env DAPL_KEY_FILE="$work/key" OMPI_MCA_btl=self,tcp dattool exec true
check 'and so is one that could fall back to TCP' gives 1 'allows tcp.*DAPL_KEY_FILE' \
	env DAPL_KEY_FILE="$work/key" OMPI_MCA_btl=^openib dattool exec true
check "it warns of the launcher's option" gives 0 'OMPI_MCA_pml=ucx is kept' dattool exec true --mca pml ucx
check "it keeps the user's launch agent" gives 0 '^OMPI_MCA_orte_launch_agent=env FI_.* wrap orted$' \
	env OMPI_MCA_orte_launch_agent='wrap orted' dattool exec env
printf '#!/bin/sh\nexec env\n' >"$work/orterun" && chmod +x "$work/orterun"
ln -s orterun "$work/mpirun" && cp "$work/orterun" "$work/mpiexec"
PATH=$work:$PATH check 'Open MPI 4 on one host keeps its own windows' gives 0 'btl_ofi_mode=1$' dattool exec mpirun -n 2
check 'another launcher needs RMA' gives 0 'btl_ofi_mode=2$' dattool exec "$work/mpiexec" -n 2
check 'so does Open MPI 4 with a host file' gives 0 'btl_ofi_mode=2$' dattool exec "$work/mpirun" --hostfile hosts
check 'and under Slurm' gives 0 'btl_ofi_mode=2$' env SLURM_JOB_NUM_NODES=2 dattool exec "$work/mpirun"
mkdir "$work/v5" && cp "$work/orterun" "$work/v5/mpirun" && cp "$work/orterun" "$work/v5/prterun"
check 'any launcher may be that of Open MPI 4' gives 0 'btl_ofi_progress_threshold=0$' dattool exec env
check 'but not that of version 5' lacks progress_threshold dattool exec "$work/v5/mpirun"
check 'Intel MPI sends its RMA as messages' gives 0 'OFI_ENABLE_RMA=0$' env I_MPI_ROOT=/opt dattool exec env
cp "$work/orterun" "$work/v5/impi_info"
check 'its launcher is known without I_MPI_ROOT' gives 0 'OFI_ENABLE_RMA=0$' dattool exec "$work/v5/mpirun"
check 'MPICH keeps its RMA' lacks OFI_ENABLE_RMA dattool exec env
check '--print gives a shell the same variables' prints_what_it_sets
check 'exec within exec changes nothing' twice_is_as_once
check 'it raises the limit on descriptors' gives 0 "^$(ulimit -Hn)\$" \
	sh -c 'ulimit -Sn 64 && dattool exec sh -c "ulimit -Sn"'
check "the command's options and words stay its own" gives 0 '^-P\|a b;c\|--json\|$' \
	dattool exec printf '%s|' -P 'a b;c' --json
check "the command's status is passed on" exits 7 dattool exec -- sh -c 'exit 7'
check 'a command that is not there' gives 127 'cannot run no-such-command: No such file' \
	dattool exec no-such-command
check 'no command' gives 2 'exec needs a command' dattool exec -P soft-lo
check 'an option before exec' gives 2 'no option before it' dattool --json exec true
check 'an IA that does not exist' gives 1 'no IA is named "no-such-ia"' dattool exec -P no-such-ia true
check 'an IA that does not open' gives 1 '"nope": no such network interface' dattool exec -P soft-nope true
check 'doctor has libfabric load the provider' \
	finds 0 ok libfabric "loads the provider in $provider, on soft-lo" '' dattool doctor soft-lo
check 'doctor names a broken provider' a_broken_provider_is_an_error
finish
