# SPDX-License-Identifier: BSD-2-Clause
"""The rows and the plot that open the manual's page: when we win, and when we do not."""

import re
from collections import defaultdict
from pathlib import Path

import report
import rows_mpi
import sweeps
from row import Row

Samples = dict[Row, list[list[float]]]

# Each finds rows by their path and work.
CHOSEN = ("veth (LAMMPS|NWChem)", "veth geometric mean", "^MPICH.*veth (8 B stream|256 KiB ping-pong)$",
          "^veth (8 B send ping-pong|8 B send rate|1 MiB send)$", "^shm 1 MiB send$")
HEADING = "| Path | Work | Against | Our speed over its |\n" + "|---" * 4 + "|"
PLOTTED = ("ping-pong", "stream")


def speed_up(row: Row, score: float) -> float:
    return 1 / score if row.unit.lower_is_better else score


def table_line(row: Row, samples: list[list[float]]) -> str:
    score, best = report.worst_score(row, samples)
    return f"| {row.path} | {row.work} | {row.rivals[best].label()} | {speed_up(row, score):.2f} |"


def table(samples: Samples) -> str:
    return "\n".join([HEADING, *(table_line(row, samples[row]) for pattern in CHOSEN for row in samples
                                 if re.search(pattern, f"{row.path} {row.work}") and row.goal is not None)])


def plot(samples: Samples, path: Path) -> None:
    curves: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for row in samples:
        if isinstance(row.ours, rows_mpi.Figure) and row.ours.job.hosts == 2:
            kind, size = row.ours.work
            if kind in PLOTTED and size:
                curves[row.ours.job.mpi.name, kind][size] = speed_up(row, report.worst_score(row, samples[row])[0])
    sweeps.draw(curves, "speed over the MPI's own transport", "set logscale y 2\nset key top right\n"
                "set arrow from graph 0, first 1 to graph 1, first 1 nohead\n", path)
