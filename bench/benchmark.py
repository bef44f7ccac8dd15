# SPDX-License-Identifier: BSD-2-Clause
"""Measures us beside UCX, libfabric and the machine's floor, and prints a Markdown table.

Each round measures each row once, ours next to its yardsticks. A ratio is taken within a round, as
the machine changes between them; the table gives the medians.
Exits 1 if a goal is missed, and 2 if something could not be measured.
"""

import argparse
import importlib
import os
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import report
import summary
import sweeps
from network import two_hosts
from probes import Dapltest, ucx_version
from processes import Failure
from row import Peers, Probe, Row, Setup

BENCH = Path(__file__).resolve().parent
DOCS = BENCH.parent / "docs"
FIRST_GROUPS = ["veth", "loopback", "shm"]
ROW_GROUPS = FIRST_GROUPS + sorted({path.stem.removeprefix("rows_") for path in BENCH.glob("rows_*.py")}
                                   - set(FIRST_GROUPS))
# How much worse than another build a row may be.
TOLERANCE = 0.05
# Three rounds of the sweeps take as long as five of most other groups.
MOST_SWEEP_ROUNDS = 3


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from error


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--group", action="append", choices=[*ROW_GROUPS, "sweeps"],
                        help="only this group of rows; may be repeated")
    parser.add_argument("--only", type=pattern, default=pattern(""), metavar="REGEX",
                        help='only the rows whose path and work match, such as "shm 8 B"')
    parser.add_argument("--ucx", action="append", default=list(filter(None, [os.environ.get("BENCH_UCX")])),
                        metavar="PATH", help="a further ucx_perftest, as is $BENCH_UCX; the best is the yardstick")
    parser.add_argument("--mpi", action="append", default=os.environ.get("BENCH_MPI", "").split(), metavar="MPIEXEC",
                        help="a further MPI, with its mpicc in the same directory; $BENCH_MPI may list several")
    parser.add_argument("--against", type=Path, metavar="BUILD",
                        help="alternate with the build of this library in that directory, in place of the yardsticks")
    parser.add_argument("--rounds", type=int, default=5, help="default 5")
    parser.add_argument("--seconds", type=float, default=0.2, help="about this long for each run; default 0.2")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="draw the sweeps over sizes")
    parser.add_argument("--docs", action="store_true", help="put the tables and the plots into docs/performance.md")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not 0 < arguments.seconds <= 10:
        parser.error("--rounds must be at least 1, and --seconds above 0 and at most 10")
    if arguments.docs and (arguments.group or arguments.only.pattern or arguments.against or arguments.plot):
        parser.error("--docs needs a whole run: no --group, --only, --against or --plot")
    if arguments.against and not (arguments.against / "test/dapltest/dapltest").exists():
        parser.error(f"{arguments.against} is not a build directory in which make has run")
    if not {0, 1} <= os.sched_getaffinity(0):
        parser.error("CPUs 0 and 1 are needed")
    return arguments


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class OtherBuild:
    probe: Dapltest
    build: Path

    def label(self) -> str:
        return "the other build"

    def measure(self, setup: Setup) -> float:
        return self.probe.measure(replace(setup, build=self.build))


def against_build(rows: list[Row], build: Path) -> list[Row]:
    """One row for each measurement of shared memory or iWARP by dapltest, which every build can make."""
    compared = {row.ours: replace(row, rivals=(OtherBuild(row.ours, build),),
                                  goal=1 + TOLERANCE if row.unit.lower_is_better else 1 - TOLERANCE)
                for row in rows if isinstance(row.ours, Dapltest) and row.ours.ia == "soft"
                and "--no-batch" not in row.ours.options}
    return list(compared.values())


class Run:
    """What cannot be measured is reported and left out, so that it does not cost the rest of a long run."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.samples: dict[Row, list[list[float]]] = defaultdict(list)
        self.curves: sweeps.Curves = {}
        self.failed: set[Row | tuple[str, str]] = set()

    def fail(self, what: Row | tuple[str, str], name: str, failure: Failure) -> None:
        show_progress("")
        print(f"bench/run: {name}: {failure}", file=sys.stderr)
        self.failed.add(what)

    def measure_round(self, rows: list[Row], turn: int) -> None:
        """Odd rounds go backwards. A row shares the figures that it has in common with the one before it."""
        step = -1 if turn % 2 else 1
        figures: dict[Probe, float] = {}
        for row in (row for row in rows[::step] if row not in self.failed):
            show_progress(f"round {turn + 1}: {row.path} {row.work}")
            probes = (row.ours, *row.rivals)
            try:
                figures = {probe: figures[probe] if probe in figures else probe.measure(self.setup)
                           for probe in probes[::step]}
                self.samples[row].append([figures[probe] for probe in probes])
            except Failure as failure:
                self.fail(row, f"{row.path} {row.work}", failure)

    def measure_sweep(self, name: tuple[str, str], rounds: int) -> report.Line:
        show_progress(f"sweep: {' '.join(name)}")
        try:
            self.curves[name] = [sweeps.SWEEPS[name].sweep(self.setup) for _ in range(rounds)]
        except Failure as failure:
            self.fail(name, " ".join(name), failure)
            return report.failed_line(*name)
        return report.sweep_line(*name, self.curves[name])

    def line(self, row: Row) -> report.Line:
        if row in self.failed:
            return report.failed_line(row.path, row.work)
        return report.row_line(row, self.samples[row])


def choose(arguments: argparse.Namespace, peers: Peers) -> tuple[list[Row], list[tuple[str, str]]]:
    groups = arguments.group or [*ROW_GROUPS, "sweeps"]
    rows: list[Row] = [row for group in ROW_GROUPS if group in groups
                       for row in importlib.import_module(f"rows_{group}").rows(peers)
                       if arguments.only.search(f"{row.path} {row.work}")]
    if arguments.against:
        return against_build(rows, arguments.against.resolve()), []
    return rows, [name for name in sweeps.SWEEPS if "sweeps" in groups and arguments.only.search(" ".join(name))]


def compare(arguments: argparse.Namespace) -> int:
    peers = Peers({program: ucx_version(program) for program in ("ucx_perftest", *arguments.ucx)},
                  tuple(arguments.mpi))
    rows, sweep_names = choose(arguments, peers)
    if not rows and not sweep_names:
        raise Failure("no row matches")
    with two_hosts() as network:
        run = Run(Setup(arguments.build, arguments.seconds, network))
        for turn in range(arguments.rounds):
            run.measure_round(rows, turn)
        lines = [*map(run.line, rows),
                 *(run.measure_sweep(name, min(arguments.rounds, MOST_SWEEP_ROUNDS)) for name in sweep_names)]
    show_progress("")
    figures = "\n".join([report.conditions(arguments.rounds, list(peers.ucx.values())), "", report.HEADING,
                         *(line.text for line in lines)])
    print(figures, flush=True)
    if arguments.docs:
        measured = {row: run.samples[row] for row in rows if row not in run.failed}
        report.update_page(DOCS / "performance.md", "figures", figures)
        report.update_page(DOCS / "performance.md", "summary", summary.table(measured))
        summary.plot(measured, DOCS / "performance-mpi.svg")
    if run.curves and (arguments.docs or arguments.plot):
        sweeps.plot(run.curves, arguments.plot or DOCS / "performance.svg")
    return 2 if run.failed else 0 if all(line.holds for line in lines) else 1


def main() -> int:
    try:
        return compare(parse_arguments())
    except Failure as failure:
        print(f"\nbench/run: {failure}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
