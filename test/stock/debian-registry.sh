#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause
# Debian's DAT programs and its registry, on our software provider.
exec "${top_srcdir:?}/test/stock/run" --debian-registry soft-lo 127.0.0.1 data
