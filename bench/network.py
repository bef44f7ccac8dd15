# SPDX-License-Identifier: BSD-2-Clause
"""A second host for the benchmark: a network namespace, joined to ours by veth pairs of MTU 1500."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from processes import TIME_LIMIT, Failure, run


@dataclass(frozen=True)
class Cable:
    """Its ends are the interfaces near<suffix> and far<suffix>."""

    suffix: str
    subnet: str

    def device(self, end: str) -> str:
        return end + self.suffix

    def address(self, end: str) -> str:
        return f"{self.subnet}.{1 if end == 'near' else 2}"


FAST = Cable("", "192.0.2")
# These two are slower than the processors, so that a second one can add to the first.
SLOW, SECOND_SLOW = Cable("1", "198.51.100"), Cable("2", "203.0.113")
SLOW_RATE = "1gbit"


@dataclass(frozen=True)
class Network:
    far_pid: int

    def far(self, command: list[str]) -> list[str]:
        return ["nsenter", "--target", str(self.far_pid), "--net", "--mount", "--uts", "--wd", *command]

    def configure(self, end: str, command: str) -> str:
        return run(command.split() if end == "near" else self.far(command.split()))

    def lay(self, cable: Cable) -> None:
        self.configure("near", f"ip link add {cable.device('near')} mtu 1500 type veth "
                               f"peer name {cable.device('far')} mtu 1500 netns {self.far_pid}")
        for end in ("near", "far"):
            self.configure(end, f"ip address add {cable.address(end)}/24 dev {cable.device(end)}")
            self.configure(end, f"ip link set {cable.device(end)} up")
        # The kernel may take a second to report the carrier, and until then UCX passes the interface over.
        deadline = time.monotonic() + TIME_LIMIT
        while not all("state UP" in self.configure(end, f"ip link show {cable.device(end)}")
                      for end in ("near", "far")):
            if time.monotonic() > deadline:
                raise Failure(f"{cable.device('near')} has no carrier")
            time.sleep(0.02)

    def limit_rate(self, cable: Cable) -> None:
        for end in ("near", "far"):
            self.configure(end, f"tc qdisc add dev {cable.device(end)} root tbf rate {SLOW_RATE} burst 256k latency 5ms")

    @contextmanager
    def slowed(self, cable: Cable) -> Iterator[None]:
        self.limit_rate(cable)
        try:
            yield
        finally:
            for end in ("near", "far"):
                self.configure(end, f"tc qdisc delete dev {cable.device(end)} root")

    @contextmanager
    def two_slow_paths(self) -> Iterator[None]:
        """Multipath TCP learns of the second path from the far end's announcement."""
        for cable in (SLOW, SECOND_SLOW):
            self.lay(cable)
            self.limit_rate(cable)
        try:
            for end in ("near", "far"):
                self.configure(end, "ip mptcp limits set subflows 2 add_addr_accepted 2")
            self.configure("far", f"ip mptcp endpoint add {SECOND_SLOW.address('far')} "
                                  f"dev {SECOND_SLOW.device('far')} signal")
            yield
        finally:
            for cable in (SLOW, SECOND_SLOW):
                self.configure("near", f"ip link delete {cable.device('near')}")
            self.configure("far", "ip mptcp endpoint flush")


@contextmanager
def two_hosts() -> Iterator[Network]:
    """The far namespace lasts as long as a cat in it, which ends with us because its input does."""
    script = "mount -t sysfs sysfs /sys && ip link set lo up && hostname far && echo ready && exec cat"
    with subprocess.Popen(["unshare", "--net", "--mount", "--uts", "sh", "-c", script],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if holder.stdout is None or not holder.stdout.readline():
            raise Failure("cannot make a second network namespace")
        network = Network(holder.pid)
        # Where BBR is the default, its pacing slows some yardsticks far more than us, which would flatter.
        for end in ("near", "far"):
            network.configure(end, "sysctl net.ipv4.tcp_congestion_control=reno")
        network.lay(FAST)
        yield network
