# SPDX-License-Identifier: BSD-2-Clause
"""What a row of the benchmark is. Each file rows_NAME.py beside this one gives the group NAME."""

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from network import Network

KIB, MIB = 1 << 10, 1 << 20


class Unit(enum.Enum):
    LATENCY = "µs"
    RATE = "M/s"
    BANDWIDTH = "GB/s"
    MEMORY = "KiB"
    WAIT = "ms"  # judged by its difference from the yardstick, where the others are judged by ratio

    @property
    def lower_is_better(self) -> bool:
        return self in (Unit.LATENCY, Unit.MEMORY, Unit.WAIT)


@dataclass(frozen=True)
class Setup:
    build: Path
    seconds: float
    network: Network


class Probe(Protocol):
    """One measurement. Probes that compare equal are run once for neighbouring rows."""

    def label(self) -> str: ...

    def measure(self, setup: Setup) -> float: ...


@dataclass(frozen=True)
class Peers:
    ucx: dict[str, str]  # each ucx_perftest, with its version
    mpi_launchers: tuple[str, ...]  # beside that of Debian's Open MPI


@dataclass(frozen=True)
class Row:
    path: str
    work: str
    unit: Unit
    ours: Probe
    rivals: tuple[Probe, ...]  # the yardstick is the best of these
    goal: float | None  # the most that the score may be where lower is better, else the least

    def score(self, ours: float, theirs: float) -> float:
        return ours - theirs if self.unit is Unit.WAIT else ours / theirs

    def holds(self, score: float) -> bool:
        if self.goal is None:
            return True
        return score <= self.goal if self.unit.lower_is_better else score >= self.goal
