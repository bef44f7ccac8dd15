#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# with-key.sh [COMMAND...]: runs the command with a new cluster key. By default that is the test in
# which the program has replaced malloc, as OpenSSL allocates on the data path.
set -euo pipefail

directory=$(mktemp -d)
trap 'rm -r "$directory"' EXIT
export DAPL_KEY_FILE=$directory/key DAPL_SOFT_SHM=0
"${top_builddir:?}/tools/dattool/.libs/dattool" key create "$DAPL_KEY_FILE" >/dev/null
"${@:-$top_builddir/test/api/replaced_malloc}"
