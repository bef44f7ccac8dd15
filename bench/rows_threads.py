# SPDX-License-Identifier: BSD-2-Clause
"""Threads that share an IA."""

from probes import LOOPBACK, SHM, Program
from row import Peers, Row, Unit


def rows(_: Peers) -> list[Row]:
    cases = [
        ("2 threads in one IA", "own-evds", 1.8),
        ("2 threads with one connection EVD", "connection-evd", 1.8),
        ("2 threads with one lock", "one-lock", 0.7),
    ]
    return [Row(route.name, f"8 B send rate, {work}", Unit.RATE, Program("scaling", route, f"{sharing} 2"),
                (Program("scaling", route, f"{sharing} 1", "ours with 1 thread"),), goal)
            for route in (SHM, LOOPBACK) for work, sharing, goal in cases]
