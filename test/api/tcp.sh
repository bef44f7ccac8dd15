#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# All API tests on TCP.
exec "$(dirname "$0")/run-suite" tcp
