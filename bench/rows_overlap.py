# SPDX-License-Identifier: BSD-2-Clause
"""How much of a long transfer on a slow link each MPI leaves exposed while both ranks compute."""

import functools
from dataclasses import dataclass
from pathlib import Path

from launchers import DEBIAN_LAUNCHER, Mpi, Transport, identify
from network import FAST
from processes import Failure
from row import MIB, Peers, Row, Setup, Unit

SIZE = 24 * MIB
MOST_EXPOSED = 0.1


@functools.cache
def program(mpi: Mpi, setup: Setup) -> str:
    return mpi.compile(setup, Path(__file__).with_name("overlap.c"))


# One job gives the figures of both sides of a row. Each is used once, so the next round runs it again.
unused_figures: dict[tuple[Mpi, Transport], dict[str, float]] = {}


@dataclass(frozen=True)
class Figure:
    mpi: Mpi
    transport: Transport
    name: str  # as bench/overlap.c prints it

    def label(self) -> str:
        return "the transfer alone" if self.name == "alone" else self.transport.value

    def measure(self, setup: Setup) -> float:
        figures = unused_figures.setdefault((self.mpi, self.transport), {})
        if self.name not in figures:
            with setup.network.slowed(FAST):
                output = self.mpi.run(setup, self.transport, [program(self.mpi, setup), str(SIZE)])
            figures.update((words[0], float(words[1])) for words in map(str.split, output.splitlines())
                           if len(words) == 2 and words[0] in ("alone", "exposed"))
        if self.name not in figures:
            raise Failure(f"{self.mpi.name} on {self.transport.value} gave no figure")
        # Noise can make a transfer that is wholly hidden seem to take less than no time.
        return max(figures.pop(self.name) * 1e3, 1)


def row_of(mpi: Mpi, transport: Transport) -> Row:
    # Open MPI's ob1 matches messages in its own code, which runs only within its calls.
    has_goal = transport is Transport.OURS and not mpi.is_open_mpi
    work = "24 MiB, time not hidden" + ("" if transport is Transport.OURS else ", without us")
    return Row(f"{mpi.name}, 1 Gbit/s", work, Unit.LATENCY, Figure(mpi, transport, "exposed"),
               (Figure(mpi, transport, "alone"),), MOST_EXPOSED if has_goal else None)


def rows(peers: Peers) -> list[Row]:
    return [row_of(identify(launcher), transport) for launcher in (DEBIAN_LAUNCHER, *peers.mpi_launchers)
            for transport in (Transport.OURS, Transport.OWN)]
