# SPDX-License-Identifier: BSD-2-Clause
"""Measures us beside UCX, libfabric and the machine's floor, and prints Markdown tables.

Each round measures each row once, ours next to its yardsticks. A ratio is taken within a round, as
the machine changes between them; the tables give the medians.
Exits 1 if a goal is missed, and 2 if something could not be measured.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import goals
from probes import Failure, Ours, Probe, Setup, Unit, ucx_version

Samples = dict[tuple[goals.Row, Probe], list[float]]
Sweeps = dict[str, list[dict[int, float]]]  # for each round, the bandwidth at each size


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from error


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--ucx", action="append", default=[], metavar="PATH",
                        help="a further ucx_perftest; the best of all is the yardstick")
    parser.add_argument("--rounds", type=int, default=5, help="default 5")
    parser.add_argument("--seconds", type=float, default=0.25, help="about this long for each run; default 0.25")
    parser.add_argument("--only", type=pattern, default=pattern(""), metavar="REGEX",
                        help='only what matches, such as "shm 8 B" or "sweep"')
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the sweeps over sizes")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.seconds <= 10:
        parser.error("--rounds must be at least 1, and --seconds above 0 and at most 10")
    if not {0, 1} <= os.sched_getaffinity(0):
        parser.error("CPUs 0 and 1 are needed")
    return arguments


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def measure_rows(rows: list[goals.Row], setup: Setup, rounds: int) -> Samples:
    runs = [(row, probe) for row in rows for probe in (row.ours, *row.rivals)]
    samples: Samples = defaultdict(list)
    for turn in range(rounds):
        for index, (row, probe) in enumerate(reversed(runs) if turn % 2 else runs):
            show_progress(f"round {turn + 1} of {rounds}: {index + 1} of {len(runs)}")
            samples[row, probe].append(probe.measure(setup))
    return samples


def measure_sweeps(sweeps: dict[str, Ours], setup: Setup, rounds: int) -> Sweeps:
    runs: Sweeps = defaultdict(list)
    for turn in range(rounds):
        for name, probe in sweeps.items():
            show_progress(f"round {turn + 1} of {rounds}: {name}")
            runs[name].append(probe.sweep(setup))
    return runs


def figure(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g}–{max(values):.3g})"


def print_rows(rows: list[goals.Row], samples: Samples) -> bool:
    print("| Link | Work | Unit | Ours | Yardstick | Its figure | Ratio | Goal | Holds |\n" + "|---" * 9 + "|")
    all_hold = True
    for row in rows:
        lower_is_better = row.ours.unit is Unit.LATENCY
        ours = samples[row, row.ours]
        ratios = {rival: statistics.median(a / b for a, b in zip(ours, samples[row, rival])) for rival in row.rivals}
        rival = (max if lower_is_better else min)(ratios, key=ratios.__getitem__)
        ratio = ratios[rival]
        goal = verdict = ""
        if row.goal is not None:
            holds = ratio <= row.goal if lower_is_better else ratio >= row.goal
            goal, verdict = f"{'≤' if lower_is_better else '≥'} {row.goal:g}", "yes" if holds else "NO"
            all_hold &= holds
        yardstick = "ours without" if isinstance(rival, Ours) else rival.label()
        print(f"| {row.ours.link} | {row.work} | {row.ours.unit.value} | {figure(ours)} "
              f"| {yardstick} | {figure(samples[row, rival])} | {ratio:.2f} | {goal} | {verdict} |")
    return all_hold


def core_cache_size() -> int:
    """A source and a destination that outgrow a core's own cache slow any copy, which is no cliff of ours."""
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip("K\n")) * goals.KIB
    except (OSError, ValueError):
        return goals.MIB


def print_cliffs(sweeps: Sweeps) -> bool:
    largest = core_cache_size() // 2
    print(f"\n| Sweep, 1 B to {largest // goals.KIB} KiB | Worst step, bytes | Time per byte, ratio | Goal | Holds |\n" + "|---" * 5 + "|")
    all_hold = True
    for name, runs in sweeps.items():
        sizes = sorted(size for size in runs[0] if size <= largest)
        ratio, before, size = max((statistics.median(run[a] / run[b] for run in runs), a, b)
                                  for a, b in zip(sizes, sizes[1:]))
        holds = ratio <= goals.CLIFF
        all_hold &= holds
        print(f"| {name} | {before} to {size} | {ratio:.2f} | ≤ {goals.CLIFF:g} | {'yes' if holds else 'NO'} |")
    return all_hold


def plot(sweeps: Sweeps, path: Path) -> None:
    curves = {name: {size: statistics.median(run[size] for run in runs) for size in runs[0]}
              for name, runs in sweeps.items()}
    styles = ", ".join(f"'-' with lines lw 2 dt {1 if name.startswith('shm') else 2} lc {1 + index % 4} title '{name}'"
                       for index, name in enumerate(curves))
    data = "".join("".join(f"{size} {value}\n" for size, value in curve.items()) + "e\n" for curve in curves.values())
    script = ("set terminal svg size 800,480 background 'white'\nset logscale x 2\nset logscale y 10\nset grid\n"
              "set key bottom right\nset xlabel 'message size'\nset ylabel 'GB/s'\nset format x '%.0b %BB'\n"
              f"set xtics 1,4\nplot {styles}\n{data}")
    try:
        path.write_bytes(subprocess.run(["gnuplot"], input=script.encode(), stdout=subprocess.PIPE, check=True).stdout)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Failure(f"cannot draw {path}: {error}") from error


def compare(arguments: argparse.Namespace) -> bool:
    setup = Setup(arguments.build, arguments.seconds)
    programs = {program: ucx_version(program) for program in ("ucx_perftest", *arguments.ucx)}
    rows = [row for row in goals.rows(programs) if arguments.only.search(f"{row.ours.link} {row.work}")]
    sweeps = {name: probe for name, probe in goals.sweeps().items() if arguments.only.search(f"sweep {name}")}
    if not rows and not sweeps:
        raise Failure("--only matches nothing")
    samples = measure_rows(rows, setup, arguments.rounds)
    show_progress("")
    rows_hold = not rows or print_rows(rows, samples)
    sys.stdout.flush()
    curves = measure_sweeps(sweeps, setup, arguments.rounds)
    show_progress("")
    sweeps_hold = not curves or print_cliffs(curves)
    if arguments.plot and curves:
        plot(curves, arguments.plot)
    return rows_hold and sweeps_hold


def main() -> int:
    try:
        return 0 if compare(parse_arguments()) else 1
    except Failure as failure:
        print(f"\nbench/run: {failure}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
