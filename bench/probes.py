# SPDX-License-Identifier: BSD-2-Clause
"""Runs one measurement of ours, of a peer, or of the floor."""

import functools
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from network import FAST, SLOW, Cable
from processes import PORTS, Failure, finish, run, run_pair, serving, start
from row import Peers, Probe, Row, Setup, Unit


@dataclass(frozen=True)
class Route:
    """How the two processes of a measurement reach each other."""

    name: str
    link: str  # as dapltest reports it
    cable: Cable | None = None  # None within one host
    settings: tuple[tuple[str, str], ...] = ()


def without_crc(route: Route) -> Route:
    return replace(route, name=f"{route.name}, no CRC", settings=(*route.settings, ("DAPL_SOFT_CRC", "0")))


SHM = Route("shm", "shm")
LOOPBACK = Route("loopback", "tcp", settings=(("DAPL_SOFT_SHM", "0"),))
VETH = Route("veth", "tcp", FAST)
ONE_PATH = Route("one 1 Gbit/s veth", "tcp", SLOW)
TWO_PATHS = Route("two 1 Gbit/s veths", "tcp", SLOW, (("DAPL_SOFT_MULTIPATH", "1"),))


@functools.cache
def build_settings(build: Path) -> dict[str, str]:
    """What makes a program load this build's libraries and no other's."""
    script = 'unset LD_LIBRARY_PATH; . "$1" && printf "%s\\n" "$DAT_OVERRIDE" "$LD_LIBRARY_PATH"'
    values = run(["sh", "-c", script, "-", str(build / "test/env.sh")]).splitlines()
    return dict(zip(("DAT_OVERRIDE", "LD_LIBRARY_PATH"), values))


@dataclass(frozen=True)
class Dapltest:
    route: Route
    options: str
    unit: Unit
    ia: str = "soft"  # the start of the IA's name, before that of the interface
    placements: tuple[tuple[int, int], ...] = ((0, 1),)  # within one host: the CPUs of each pair that runs at once
    name: str = field(default="ours", compare=False)

    def label(self) -> str:
        return self.name

    def reports(self, setup: Setup, seconds: float) -> list[str]:
        program, cable = str(setup.build / "test/dapltest/dapltest"), self.route.cable
        settings = build_settings(setup.build) | dict(self.route.settings)
        client = [program, "-T", "P", "--json", "--time", str(seconds)]
        if cable is None:
            return finish([start([*client, "-D", f"{self.ia}-lo", "-L", "--cpu", str(cpu), "--server-cpu",
                                  str(server_cpu), *self.options.split()], settings)
                           for cpu, server_cpu in self.placements])
        port = next(PORTS)
        server = [program, "-T", "S", "-D", f"{self.ia}-{cable.device('far')}", "-n", str(port)]
        return [run_pair(setup.network.far(server),
                         [*client, "-D", f"{self.ia}-{cable.device('near')}", "-n", str(port),
                          "-s", cable.address("far"), *self.options.split()], port, settings)]

    def results(self, setup: Setup, seconds: float) -> list[list[dict[str, Any]]]:
        reports = [json.loads(output) for output in self.reports(setup, seconds)]
        wanted = self.route.link if self.ia == "soft" else self.ia
        for report in reports:
            if report["link"] != wanted:
                raise Failure(f"wanted the link {wanted}, got {report['link']}: {report['fallback']}")
        return [report["results"] for report in reports]

    def value_of(self, result: dict[str, Any]) -> float:
        return float({Unit.LATENCY: result["latency_us"],
                      Unit.RATE: result["messages_per_second"] / 1e6,
                      Unit.BANDWIDTH: result["bytes_per_second"] / 1e9}[self.unit])

    def measure(self, setup: Setup) -> float:
        """Of several pairs, the slowest."""
        values = [self.value_of(results[0]) for results in self.results(setup, setup.seconds)]
        return max(values) if self.unit.lower_is_better else min(values)

    def sweep(self, setup: Setup) -> dict[int, float]:
        return {result["size"]: self.value_of(result) for result in self.results(setup, setup.seconds / 8)[0]}


def pingpong(route: Route, options: str = "-m p SR 8") -> Dapltest:
    return Dapltest(route, f"--pingpong {options}", Unit.LATENCY)


def stream(route: Route, options: str, size: int) -> Dapltest:
    return Dapltest(route, f"-m p {options} {size}", Unit.RATE if size == 8 else Unit.BANDWIDTH)


def versus(work: str, ours: Dapltest, rivals: tuple[Probe, ...], goal: float | None) -> Row:
    return Row(ours.route.name, work, ours.unit, ours, rivals, goal)


@dataclass(frozen=True)
class Ucx:
    program: str
    version: str
    route: Route
    test: str
    size: int
    per_second: int  # roughly, to size the run

    def label(self) -> str:
        return f"UCX {self.version} {self.test}"

    def command(self, end: str, port: int) -> list[str]:
        device = self.route.cable.device(end) if self.route.cable else "lo"
        settings = ["UCX_TLS=sm,self"] if self.route is SHM else ["UCX_TLS=tcp", f"UCX_NET_DEVICES={device}"]
        return ["env", *settings, self.program, "-p", str(port)]

    def measure(self, setup: Setup) -> float:
        port, count, cable = next(PORTS), int(self.per_second * setup.seconds) + 10, self.route.cable
        server = self.command("far", port)
        output = run_pair(setup.network.far(server) if cable else server,
                          [*self.command("near", port), cable.address("far") if cable else "127.0.0.1", "-t",
                           self.test, "-s", str(self.size), "-n", str(count), "-w", str(count // 5), "-f", "-v"],
                          port, {})
        columns = output.strip().splitlines()[-1].split(",")
        if self.test.endswith("_lat"):
            return float(columns[3])
        return float(columns[7]) * (1e-6 if self.size == 8 else self.size * 1e-9)


def ucx(peers: Peers, route: Route, test: str, size: int, per_second: int) -> tuple[Probe, ...]:
    return tuple(Ucx(program, version, route, test, size, per_second) for program, version in peers.ucx.items())


def ucx_version(program: str) -> str:
    info = Path(program).with_name("ucx_info") if "/" in program else Path("ucx_info")
    first_line = run([str(info), "-v"]).splitlines()[0]
    return next(word for word in first_line.replace("=", " ").split() if word[0].isdigit())


@dataclass(frozen=True)
class FiPingpong:
    provider: str
    size: int
    per_second: int

    def label(self) -> str:
        return "fi_pingpong"

    def measure(self, setup: Setup) -> float:
        port = next(PORTS)
        common = ["fi_pingpong", "-p", self.provider, "-e", "rdm" if self.provider == "shm" else "msg",
                  "-S", str(self.size), "-I", str(int(self.per_second * setup.seconds) + 10)]
        # The server has to end by itself, or it leaves its shared memory behind.
        with serving([*common, "-B", str(port)], port, {}) as server:
            output = finish([start(["taskset", "-c", "0", *common, "-P", str(port), "127.0.0.1"], {}), server])[0]
        return float(output.strip().splitlines()[-1].split()[6])


@dataclass(frozen=True)
class Budget:
    """The yardstick of a goal that is an amount, and no ratio."""

    amount: float

    def label(self) -> str:
        return "a fixed budget"

    def measure(self, _: Setup) -> float:
        return self.amount


@dataclass(frozen=True)
class Floor:
    name: str

    def label(self) -> str:
        return f"floor {self.name}"

    def measure(self, setup: Setup) -> float:
        return float(run([str(setup.build / "bench/floor"), self.name]).split()[1])


@dataclass(frozen=True)
class Program:
    """One of the benchmark's own programs, which takes a link and a time, and prints a number."""

    program: str
    route: Route
    arguments: str
    name: str = field(default="ours", compare=False)

    def label(self) -> str:
        return self.name

    def measure(self, setup: Setup) -> float:
        return float(run([str(setup.build / "bench" / self.program), self.route.link, str(setup.seconds),
                          *self.arguments.split()], build_settings(setup.build) | dict(self.route.settings)))
