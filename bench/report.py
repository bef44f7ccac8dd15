# SPDX-License-Identifier: BSD-2-Clause
"""Turns samples into the lines of a Markdown table, and puts that into the manual."""

import os
import platform
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

import sweeps
from processes import Failure
from row import Row, Unit

HEADING = "| Path | Work | Unit | Ours | Yardstick | Its figure | Ratio | Goal | Holds |\n" + "|---" * 9 + "|"


@dataclass(frozen=True)
class Line:
    text: str
    holds: bool


def line(cells: list[str], goal: str, holds: bool) -> Line:
    verdict = "" if not goal else "yes" if holds else "NO"
    return Line(f"| {' | '.join((*cells, goal, verdict))} |", holds)


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def figure(values: list[float]) -> str:
    return f"{number(statistics.median(values))} ({number(min(values))}–{number(max(values))})"


def worst_score(row: Row, samples: list[list[float]]) -> tuple[float, int]:
    """With the rival that it is against. Each sample is a round's figures: ours, and then each rival's."""
    ours, *theirs = zip(*samples)
    scores = [statistics.median(map(row.score, ours, values)) for values in theirs]
    score = max(scores) if row.unit.lower_is_better else min(scores)
    return score, scores.index(score)


def row_line(row: Row, samples: list[list[float]]) -> Line:
    ours, *theirs = (list(values) for values in zip(*samples))
    score, best = worst_score(row, samples)
    by_difference = row.unit is Unit.WAIT
    goal = ""
    if row.goal is not None:
        goal = f"≤ +{row.goal:g} ms" if by_difference else f"{'≤' if row.unit.lower_is_better else '≥'} {row.goal:g}"
    return line([row.path, row.work, row.unit.value, figure(ours), row.rivals[best].label(), figure(theirs[best]),
                 f"{score:+.1f} ms" if by_difference else f"{score:.2f}"], goal, row.holds(score))


def failed_line(path: str, work: str) -> Line:
    return Line(f"| {path} | {work} | | not measured | | | | | NO |", False)


def sweep_line(path: str, kind: str, runs: list[dict[int, float]]) -> Line:
    ratio, before, size = sweeps.worst_step(runs)
    return line([path, f"{kind}, worst doubling of size: {size} B", Unit.BANDWIDTH.value,
                 figure([run[size] for run in runs]), f"ours at {before} B", figure([run[before] for run in runs]),
                 f"{1 / ratio:.2f}"], f"≥ {1 / sweeps.CLIFF:.2f}", ratio <= sweeps.CLIFF)


def conditions(rounds: int, ucx_versions: list[str]) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    kernel = platform.release().partition("-")[0]
    return (f"{rounds} rounds on {model[1] if model else platform.machine()} ({os.cpu_count()} CPUs), "
            f"Linux {kernel}, with UCX {' and '.join(ucx_versions)}.")


def update_page(page: Path, part: str, figures: str) -> None:
    text, count = re.subn(rf"(?s)(?<=<!-- bench/run --docs writes the {part} from here -->\n).*?(?=<!-- to here -->)",
                          lambda _: f"\n{figures}\n\n", page.read_text(), count=1)
    if not count:
        raise Failure(f"{page} has lost the comments that mark the place of the {part}")
    page.write_text(text)
