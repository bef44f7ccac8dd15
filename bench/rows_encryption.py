# SPDX-License-Identifier: BSD-2-Clause
"""iWARP with a cluster key between two network namespaces: against no key, and against the bare cipher."""

import tempfile
from dataclasses import dataclass, replace

from probes import VETH, Dapltest, build_settings, pingpong, stream
from processes import run
from row import MIB, Peers, Row, Setup, Unit
from rows_roce import UdpFloor

PATH = "veth, cluster key"


@dataclass(frozen=True)
class WithKey:
    probe: Dapltest

    def label(self) -> str:
        return self.probe.label()

    def measure(self, setup: Setup) -> float:
        with tempfile.TemporaryDirectory() as directory:
            key = f"{directory}/key"
            run([str(setup.build / "tools/dattool/dattool"), "key", "create", key], build_settings(setup.build))
            return replace(self.probe, route=replace(VETH, settings=(("DAPL_KEY_FILE", key),))).measure(setup)


def rows(_: Peers) -> list[Row]:
    floor = UdpFloor("aes_stream")
    return [
        Row(PATH, "8 B send ping-pong", Unit.LATENCY, WithKey(pingpong(VETH)),
            (replace(pingpong(VETH), name="ours without a key"),), 1.2),
        *(Row(PATH, f"1 MiB {work}", Unit.BANDWIDTH, WithKey(stream(VETH, operation, MIB)), (floor,), 0.8)
          for work, operation in (("write", "RW"), ("send", "SR"), ("read", "RR"))),
    ]
