# SPDX-License-Identifier: BSD-2-Clause
"""The cost of dat_lmr_create and dat_lmr_free together."""

from dataclasses import dataclass, field

from probes import Budget, SHM, build_settings
from processes import run
from row import Peers, Row, Setup, Unit


@dataclass(frozen=True)
class Registration:
    kind: str
    connections: int = 2
    mappings: int = 0
    lmrs: int = 0
    name: str = field(default="ours", compare=False)

    def label(self) -> str:
        return self.name

    def measure(self, setup: Setup) -> float:
        return float(run([str(setup.build / "bench/registration"), str(setup.seconds), self.kind,
                          *map(str, (self.connections, self.mappings, self.lmrs))], build_settings(setup.build)))


def rows(_: Peers) -> list[Row]:
    def row(work: str, ours: Registration, rival: Registration | Budget, goal: float) -> Row:
        return Row(SHM.name, f"LMR create and free, {work}", Unit.LATENCY, ours, (rival,), goal)

    few = Registration("checked", name="ours with few")
    return [
        row("vouched for", Registration("vouched"), Budget(0.5), 1),
        row("2,000 connections", Registration("checked", connections=2000), few, 1.3),
        row("20,000 mappings", Registration("checked", mappings=20_000), few, 1.3),
        row("100,000 LMRs", Registration("checked", lmrs=100_000), few, 1.3),
    ]
