#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause
# Debian's DAT programs over TCP.
DAPL_SOFT_SHM=0 exec "${top_srcdir:?}/test/stock/run" soft-lo 127.0.0.1 data api srq ud
