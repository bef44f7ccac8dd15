#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Faults and load on shared memory.
exec "$(dirname "$0")/run" shm
