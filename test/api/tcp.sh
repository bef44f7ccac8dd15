#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The API tests on TCP, but for those that make no connection.
CK_EXCLUDE_TAGS="linkless ${CK_EXCLUDE_TAGS:-}" exec "$(dirname "$0")/run-suite" tcp
