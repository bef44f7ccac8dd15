#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Faults and load on TCP.
exec "$(dirname "$0")/run" tcp
