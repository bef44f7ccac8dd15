# SPDX-License-Identifier: BSD-2-Clause
"""Bandwidth over all message sizes: the check for a size that is out of line, and the plot."""

import statistics
import subprocess
from pathlib import Path

from probes import SHM, VETH, Dapltest
from processes import Failure
from row import KIB, MIB, Unit

# No size may be this much slower per byte than the one before it.
CLIFF = 1.2

KINDS = {"send ping-pong": "--pingpong SR", "send stream": "SR", "write stream": "RW", "read stream": "RR"}
SWEEPS = {(route.name, kind): Dapltest(route, f"-m p --sizes 1:4M {options}", Unit.BANDWIDTH)
          for route in (SHM, VETH) for kind, options in KINDS.items()}

Curves = dict[tuple[str, str], list[dict[int, float]]]  # for each round, the bandwidth at each size


def largest_judged_size() -> int:
    """A source and a destination that outgrow a core's own cache slow any copy, which is no fault of ours."""
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip("K\n")) * KIB // 2
    except (OSError, ValueError):
        return MIB // 2


def worst_step(runs: list[dict[int, float]]) -> tuple[float, int, int]:
    """The largest rise in the time per byte from one size to the next, and those sizes."""
    sizes = sorted(size for size in runs[0] if size <= largest_judged_size())
    return max((statistics.median(run[a] / run[b] for run in runs), a, b) for a, b in zip(sizes, sizes[1:]))


def plot(curves: Curves, path: Path) -> None:
    medians = {(kind, route): {size: statistics.median(run[size] for run in runs) for size in runs[0]}
               for (route, kind), runs in curves.items()}
    draw(medians, "GB/s", "set logscale y 10\nset key bottom right\n", path)


def draw(curves: dict[tuple[str, str], dict[int, float]], label: str, settings: str, path: Path) -> None:
    """Over message sizes. The first part of a curve's name chooses its colour, and the second its dashes."""
    colours, dashes = (list(dict.fromkeys(names)) for names in zip(*curves))
    styles = ", ".join(f"'-' with lines lw 2 lc {1 + colours.index(first)} dt {1 + dashes.index(second)} "
                       f"title '{first}, {second}'" for first, second in curves)
    data = "".join("".join(f"{size} {value}\n" for size, value in sorted(curve.items())) + "e\n"
                   for curve in curves.values())
    script = ("set terminal svg size 800,480 background 'white'\nset logscale x 2\nset grid\nset xtics 1,4\n"
              f"set xlabel 'message size'\nset format x '%.0b %BB'\nset ylabel \"{label}\"\n"
              f"{settings}plot {styles}\n{data}")
    try:
        path.write_bytes(subprocess.run(["gnuplot"], input=script.encode(), stdout=subprocess.PIPE, check=True).stdout)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"cannot draw {path}: {error}") from error
