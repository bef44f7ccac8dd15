#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The data path on shared memory, without direct copies.
DAPL_SOFT_DIRECT=0 exec "$(dirname "$0")/run-suite" shm data
