# SPDX-License-Identifier: BSD-2-Clause
"""Runs one measurement of ours, of a peer, or of the floor. Results are in µs, M/s or GB/s."""

import enum
import itertools
import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TIME_LIMIT = 120
PORTS = itertools.cycle(range(20000, 30000))


class Unit(enum.Enum):
    LATENCY = "µs"
    RATE = "M/s"
    BANDWIDTH = "GB/s"


class Failure(Exception):
    """A measurement could not be made."""


@dataclass(frozen=True)
class Setup:
    build: Path
    seconds: float


def start(command: list[str], settings: dict[str, str]) -> "subprocess.Popen[str]":
    try:
        return subprocess.Popen(command, env=os.environ | settings, text=True,
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    except OSError as error:
        raise Failure(f"{command[0]}: {error.strerror}") from error


def finish(processes: list["subprocess.Popen[str]"]) -> list[str]:
    """Returns each one's output. None is left running, whatever happens."""
    outputs = []
    try:
        for process in processes:
            output, errors = process.communicate(timeout=TIME_LIMIT)
            if process.returncode:
                raise Failure(f"{process.args!r} failed: {(errors or output).strip()}")
            outputs.append(output)
    except subprocess.TimeoutExpired as error:
        raise Failure(str(error)) from error
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return outputs


def run_pair(server: list[str], client: list[str], port: int, settings: dict[str, str]) -> str:
    """Returns the client's output. A trial connect would use up the server's only accept."""
    listener = start(["taskset", "-c", "1", *server], settings)
    listening = f":{port:04X} 00000000:0000 0A"
    deadline = time.monotonic() + TIME_LIMIT
    while listening not in Path("/proc/net/tcp").read_text():
        if listener.poll() is not None or time.monotonic() > deadline:
            finish([listener])
            raise Failure(f"{server[0]} ended without listening")
        time.sleep(0.01)
    return finish([start(["taskset", "-c", "0", *client], settings), listener])[0]


@dataclass(frozen=True)
class Ours:
    link: str
    options: str
    unit: Unit
    crc: bool = False
    placements: tuple[tuple[int, int], ...] = ((0, 1),)  # the CPUs of each pair that runs at once

    def label(self) -> str:
        return "ours"

    def results(self, setup: Setup, seconds: float) -> list[list[dict[str, Any]]]:
        settings = {"DAPL_SOFT_SHM": str(int(self.link == "shm")), "DAPL_SOFT_CRC": str(int(self.crc))}
        command = [str(setup.build / "test/dapltest/dapltest"), "-T", "P", "-D", "soft-lo", "-L",
                   "--json", "--time", str(seconds)]
        pairs = [start([*command, "--cpu", str(client), "--server-cpu", str(server),
                        *self.options.split()], settings) for client, server in self.placements]
        reports = [json.loads(output) for output in finish(pairs)]
        for report in reports:
            if report["link"] != self.link:
                raise Failure(f"wanted {self.link}, got {report['link']}: {report['fallback']}")
        return [report["results"] for report in reports]

    def value_of(self, result: dict[str, Any]) -> float:
        return float({Unit.LATENCY: result["latency_us"],
                      Unit.RATE: result["messages_per_second"] / 1e6,
                      Unit.BANDWIDTH: result["bytes_per_second"] / 1e9}[self.unit])

    def measure(self, setup: Setup) -> float:
        """Of several pairs, the slowest."""
        values = [self.value_of(results[0]) for results in self.results(setup, setup.seconds)]
        return max(values) if self.unit is Unit.LATENCY else min(values)

    def sweep(self, setup: Setup) -> dict[int, float]:
        return {result["size"]: self.value_of(result)
                for result in self.results(setup, setup.seconds / 8)[0]}


@dataclass(frozen=True)
class Ucx:
    program: str
    version: str
    link: str
    test: str
    size: int
    unit: Unit
    per_second: int  # roughly, to size the run

    def label(self) -> str:
        return f"UCX {self.version} {self.test}"

    def measure(self, setup: Setup) -> float:
        settings = {"UCX_TLS": "sm,self"} if self.link == "shm" else {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
        port, count = next(PORTS), int(self.per_second * setup.seconds) + 10
        server = [self.program, "-p", str(port)]
        output = run_pair(server, [*server, "127.0.0.1", "-t", self.test, "-s", str(self.size), "-n", str(count),
                                   "-w", str(count // 5), "-f", "-v"], port, settings)
        columns = output.strip().splitlines()[-1].split(",")
        if self.unit is Unit.LATENCY:
            return float(columns[3])
        return float(columns[7]) * (1e-6 if self.unit is Unit.RATE else self.size * 1e-9)


@dataclass(frozen=True)
class Fabric:
    link: str
    size: int
    per_second: int

    def label(self) -> str:
        return "fi_pingpong"

    def measure(self, setup: Setup) -> float:
        port = next(PORTS)
        common = ["fi_pingpong", "-p", self.link, "-e", "rdm" if self.link == "shm" else "msg",
                  "-S", str(self.size), "-I", str(int(self.per_second * setup.seconds) + 10)]
        output = run_pair([*common, "-B", str(port)], [*common, "-P", str(port), "127.0.0.1"], port, {})
        return float(output.strip().splitlines()[-1].split()[6])


@dataclass(frozen=True)
class Floor:
    name: str

    def label(self) -> str:
        return f"floor {self.name}"

    def measure(self, setup: Setup) -> float:
        return float(finish([start([str(setup.build / "bench/floor"), self.name], {})])[0].split()[1])


Probe = Ours | Ucx | Fabric | Floor


def ucx_version(program: str) -> str:
    info = Path(program).with_name("ucx_info") if "/" in program else Path("ucx_info")
    first_line = finish([start([str(info), "-v"], {})])[0].splitlines()[0]
    return next(word for word in first_line.replace("=", " ").split() if word[0].isdigit())
