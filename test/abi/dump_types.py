# SPDX-License-Identifier: BSD-2-Clause
"""Runs inside gdb: prints the size, members and enumerators of each DAT type, after an "@"."""
import re

import gdb

AGGREGATES = (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION)


def print_members(outer: gdb.Type, prefix: str, base: int) -> None:
    for member in outer.fields():
        inner = member.type.strip_typedefs()
        offset = base + member.bitpos // 8
        path = f"{prefix}.{member.name}" if member.name else prefix
        if member.name:
            print("@", path, f"offset {offset} size {inner.sizeof}")
        if inner.code in AGGREGATES and not inner.tag:
            print_members(inner, path, offset)


def print_type(name: str) -> None:
    try:
        found = gdb.lookup_type(name).strip_typedefs()
    except gdb.error:
        return
    print("@", name, f"size {found.sizeof}")
    if found.code == gdb.TYPE_CODE_ENUM:
        for enumerator in found.fields():
            print("@", enumerator.name, enumerator.enumval % 2**64)
    elif found.code in AGGREGATES:
        print_members(found, name, 0)


for word in sorted(set(re.findall(r"\bDAT_\w+", gdb.execute("info types DAT_", to_string=True)))):
    print_type(word)
