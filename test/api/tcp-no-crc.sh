#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The data path on TCP, without the MPA CRC.
DAPL_SOFT_CRC=0 exec "$(dirname "$0")/run-suite" tcp data
