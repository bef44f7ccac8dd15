#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The data path on shared memory, with each way forced in turn.
set -euo pipefail

for way in 1 2 3 4 5; do
	echo "DAPL_SOFT_SHM_WAY=$way"
	DAPL_SOFT_SHM_WAY=$way "$(dirname "$0")/run-suite" shm data
done
