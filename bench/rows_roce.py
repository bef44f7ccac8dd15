# SPDX-License-Identifier: BSD-2-Clause
"""Software RoCE between two network namespaces: against plain UDP, with loss, many senders, and delay."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from network import FAST
from probes import VETH, Dapltest, build_settings
from processes import PORTS, finish, run, serving, start
from row import Peers, Probe, Row, Setup, Unit

SENDERS = 16
ROUND_TRIP_MS = 50
PINGPONG = Dapltest(VETH, "--pingpong -m p SR 8", Unit.LATENCY, ia="roce")
WRITES = Dapltest(VETH, "-m p RW 1M", Unit.BANDWIDTH, ia="roce")


@dataclass(frozen=True)
class UdpFloor:
    name: str

    def label(self) -> str:
        return f"floor {self.name}"

    def measure(self, setup: Setup) -> float:
        return float(run([str(setup.build / "bench/floor"), "--across", f"/proc/{setup.network.far_pid}/ns/net",
                          FAST.address("near"), FAST.address("far"), self.name]).split()[1])


@contextmanager
def changed_at_both_ends(setup: Setup, change: str, undo: str) -> Iterator[None]:
    """{} in a command stands for the interface."""
    for end in ("near", "far"):
        setup.network.configure(end, change.replace("{}", FAST.device(end)))
    try:
        yield
    finally:
        for end in ("near", "far"):
            setup.network.configure(end, undo.replace("{}", FAST.device(end)))


@dataclass(frozen=True)
class Jumbo:
    probe: Probe

    def label(self) -> str:
        return self.probe.label()

    def measure(self, setup: Setup) -> float:
        with changed_at_both_ends(setup, "ip link set {} mtu 9000", "ip link set {} mtu 1500"):
            return self.probe.measure(setup)


@dataclass(frozen=True)
class Lossy:
    """The link cuts each batch into its packets, so that they are lost one at a time."""

    percent: int

    def label(self) -> str:
        return f"ours with {self.percent}% lost"

    def measure(self, setup: Setup) -> float:
        rules = ("nft add table ip loss ; add chain ip loss in { type filter hook prerouting priority 0 ; } ; "
                 f"add rule ip loss in udp dport 4791 numgen random mod 100 < {self.percent} drop")
        with changed_at_both_ends(setup, "ip link set {} gso_max_segs 1", "ip link set {} gso_max_segs 65535"), \
                changed_at_both_ends(setup, rules, "nft delete table ip loss"):
            return WRITES.measure(setup)


@dataclass(frozen=True)
class Incast:
    """The sum over the senders, which sleep while they wait, as they share a core."""

    senders: int

    def label(self) -> str:
        return f"ours with {self.senders} sender{'s' * (self.senders > 1)}"

    def measure(self, setup: Setup) -> float:
        program, port = str(setup.build / "test/dapltest/dapltest"), next(PORTS)
        settings = build_settings(setup.build) | {"DAPL_WAIT_SPIN_US": "0"}
        client = ["taskset", "-c", "0", program, "-T", "P", "--json", "--time", str(5 * setup.seconds), "-D",
                  "roce-near", "-n", str(port), "-s", FAST.address("far"), "-m", "b", "-p", "2", "RW", "1M"]
        with serving(setup.network.far([program, "-T", "S", "-D", "roce-far", "-n", str(port)]), port, settings):
            outputs = finish([start(client, settings) for _ in range(self.senders)])
        return sum(WRITES.value_of(json.loads(output)["results"][0]) for output in outputs)


@dataclass(frozen=True)
class Delayed:
    """Through the delay line of the tests, after enough writes for the window to have grown."""

    ia: str

    def label(self) -> str:
        return "ours" if self.ia == "roce" else "ours over TCP"

    def measure(self, setup: Setup) -> float:
        output = run([str(setup.build / "test/roce/bad_wire"), "-t", "-d", str(ROUND_TRIP_MS * 1000 // 2),
                      str(setup.build / "test/dapltest/dapltest"), "-T", "P", "--json", "-D", f"{self.ia}-lo", "-L",
                      "--warmup", "16", "--time", str(max(setup.seconds, 1.0)), "-m", "b", "-p", "8", "RW", "1M"],
                     build_settings(setup.build) | {"DAPL_SOFT_SHM": "0"})
        return WRITES.value_of(json.loads(output)["results"][0])


def rows(_: Peers) -> list[Row]:
    latency, bandwidth = UdpFloor("udp_poll"), UdpFloor("udp_stream")
    return [
        Row("RoCE, MTU 1500", "8 B send ping-pong", Unit.LATENCY, PINGPONG, (latency,), 1.2),
        Row("RoCE, MTU 1500", "1 MiB write", Unit.BANDWIDTH, WRITES, (bandwidth,), 0.8),
        Row("RoCE, MTU 9000", "8 B send ping-pong", Unit.LATENCY, Jumbo(PINGPONG), (Jumbo(latency),), 1.2),
        Row("RoCE, MTU 9000", "1 MiB write", Unit.BANDWIDTH, Jumbo(WRITES), (Jumbo(bandwidth),), 0.8),
        Row("RoCE, MTU 1500", "1 MiB write, 1% of packets lost", Unit.BANDWIDTH, Lossy(1), (Lossy(0),), 0.33),
        Row("RoCE, MTU 1500", f"1 MiB write, {SENDERS} senders", Unit.BANDWIDTH, Incast(SENDERS), (Incast(1),), 0.5),
        Row("RoCE, MTU 1500", f"1 MiB write, round trip of {ROUND_TRIP_MS} ms", Unit.BANDWIDTH, Delayed("roce"),
            (Delayed("soft"),), 0.33),
    ]
