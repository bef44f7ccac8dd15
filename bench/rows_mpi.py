# SPDX-License-Identifier: BSD-2-Clause
"""Each MPI under dattool exec, against the same MPI on its own transport."""

import functools
import statistics
from dataclasses import dataclass
from pathlib import Path

from launchers import DEBIAN_LAUNCHER, Mpi, Transport, identify
from processes import Failure
from row import KIB, MIB, Peers, Row, Setup, Unit

Work = tuple[str, int]


def sweep(sizes: dict[str, tuple[int, ...]]) -> tuple[Work, ...]:
    return tuple((kind, size) for kind in sizes for size in sizes[kind])


# The kinds of bench/mpi.c. These make the mean.
BETWEEN_HOSTS = sweep({
    "ping-pong": (0, 8, 1000, 6000, 16 * KIB, 50_000, 256 * KIB, 1_500_000, 16 * MIB),
    "exchange": (256, 32 * KIB, 512 * KIB), "halo": (2000, 100_000), "stream": (8, KIB, 64 * KIB),
    "synchronous": (8, 20_000), "strided": (4 * KIB, 128 * KIB), "cold": (128 * KIB,),
    "barrier": (0,), "broadcast": (100_000,), "allreduce": (8, 16 * KIB, MIB), "allgather": (10_000,),
    "all-to-all": (KIB, 64 * KIB), "put": (8, 64 * KIB), "get": (8, 64 * KIB), "accumulate": (8, 64 * KIB),
    "fetch-and-add": (8,),
})
# A gain of several hundredfold would swamp the mean.
OVERLAPPED = sweep({"overlapped-put": (8,), "overlapped-get": (8,)})
WITHIN_A_HOST = sweep({"ping-pong": (8, MIB)})
MEAN = ("geometric mean", 0)


@functools.cache
def program(mpi: Mpi, setup: Setup) -> str:
    return mpi.compile(setup, Path(__file__).with_name("mpi.c"))


@dataclass(frozen=True)
class Job:
    """Starting an MPI takes longer than a measurement, so one job makes many. Each is the best of the transports."""

    mpi: Mpi
    transports: tuple[Transport, ...]
    works: tuple[Work, ...]
    hosts: int

    def run_on(self, transport: Transport, setup: Setup) -> dict[Work, float]:
        names = {f"{kind}:{size}": (kind, size) for kind, size in self.works}
        output = self.mpi.run(setup, transport, [program(self.mpi, setup), str(setup.seconds / 4), *names], self.hosts)
        figures = {names[words[0]]: float(words[1]) for words in map(str.split, output.splitlines())
                   if len(words) == 2 and words[0] in names}
        if len(figures) < len(names):
            raise Failure(f"{self.mpi.name} on {transport.value} gave {len(figures)} of {len(names)} figures")
        return figures

    def run(self, setup: Setup) -> dict[Work, float]:
        runs = [self.run_on(transport, setup) for transport in self.transports]
        figures = {work: min(figures[work] for figures in runs) for work in self.works}
        return figures | {MEAN: statistics.geometric_mean(figures.values())}


# Each figure is used once, so the next round runs the job again. A job that failed is not tried for each of its rows.
unused_figures: dict[Job, dict[Work, float]] = {}
failed_jobs: set[Job] = set()


@dataclass(frozen=True)
class Figure:
    job: Job
    work: Work

    def label(self) -> str:
        return " or ".join(transport.value for transport in self.job.transports)

    def measure(self, setup: Setup) -> float:
        if self.job in failed_jobs:
            raise Failure("its job has failed")
        if self.work not in unused_figures.get(self.job, {}):
            failed_jobs.add(self.job)
            unused_figures[self.job] = self.job.run(setup)
            failed_jobs.remove(self.job)
        return unused_figures[self.job].pop(self.work)


def describe(work: Work) -> str:
    kind, size = work
    if work == MEAN or kind == "barrier":
        return kind
    unit, name = next((unit, name) for unit, name in ((MIB, "MiB"), (KIB, "KiB"), (1, "B"))
                      if unit == 1 or (size and size % unit == 0))
    return f"{size // unit:,} {name} {kind.replace('overlapped-', 'overlapped ')}"


def compare(mpi: Mpi, works: tuple[Work, ...], hosts: int, rivals: tuple[Transport, ...],
            goals: dict[Work, float | None]) -> list[Row]:
    ours, theirs = Job(mpi, (Transport.OURS,), works, hosts), Job(mpi, rivals, works, hosts)
    return [Row(f"{mpi.name}, {'veth' if hosts == 2 else 'one host'}", describe(work), Unit.LATENCY,
                Figure(ours, work), (Figure(theirs, work),), goal) for work, goal in goals.items()]


def rows_of(mpi: Mpi) -> list[Row]:
    own = (Transport.OWN,)
    # Open MPI's ofi BTL fixes its fragments at 4 KiB, so its single rows have no goal.
    mean_goal = 0.9 if mpi.name.startswith("Open MPI 4") else 0.8 if mpi.is_open_mpi else 0.65
    each_goal = None if mpi.is_open_mpi else 1.05
    return [*compare(mpi, BETWEEN_HOSTS, 2, (*own, Transport.UCX) if mpi.is_open_mpi else own,
                     {MEAN: mean_goal} | dict.fromkeys(BETWEEN_HOSTS, each_goal)),
            *compare(mpi, OVERLAPPED, 2, own, dict.fromkeys(OVERLAPPED)),
            *compare(mpi, WITHIN_A_HOST, 1, own, dict.fromkeys(WITHIN_A_HOST, 1.1))]


def rows(peers: Peers) -> list[Row]:
    return [row for launcher in (DEBIAN_LAUNCHER, *peers.mpi_launchers) for row in rows_of(identify(launcher))]
