# SPDX-License-Identifier: BSD-2-Clause
"""The longest that one call takes while something slow goes on in the same IA."""

from probes import LOOPBACK, SHM, Program
from row import Peers, Row, Unit


def rows(_: Peers) -> list[Row]:
    cases = [
        (SHM, "1 ms wait beside a 1 GiB write to mappable memory", "wait", "mappable-write"),
        (SHM, "1 ms wait beside a 1 GiB write to heap memory", "wait", "heap-write"),
        (LOOPBACK, "8 B read beside another peer's 256 MiB reads", "read", "large-reads"),
        (SHM, "10 ms wait beside a CNO agent that runs for 1 s", "long-wait", "agent"),
    ]
    return [Row(route.name, work, Unit.WAIT, Program("concurrency", route, f"{call} {load}"),
                (Program("concurrency", route, f"{call} alone", "ours alone"),), 10) for route, work, call, load in cases]
