#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# An MPI job on the verbs provider, in the lab's guest.
set -u
# shellcheck source=test/mpi/jobs.sh
. "${top_srcdir:?}/test/mpi/jobs.sh"
need_commands mpirun.openmpi
begin
patience=400
check 'data on 2 ranks' data_is_checked "${DAPL_TEST_IA:?}" verbs 2
finish
