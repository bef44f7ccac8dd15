#!/bin/sh
# Generates the configure script in a fresh checkout.
set -eu
cd "$(dirname "$0")"
mkdir -p m4
exec autoreconf --install
