#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# All API tests on shared memory.
exec "$(dirname "$0")/run-suite" shm
