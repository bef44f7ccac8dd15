# SPDX-License-Identifier: BSD-2-Clause
"""What is measured, and what it is held against."""

from dataclasses import dataclass, replace

from probes import Fabric, Floor, Ours, Probe, Ucx, Unit

KIB, MIB = 1 << 10, 1 << 20
LATENCY, RATE, BANDWIDTH = Unit.LATENCY, Unit.RATE, Unit.BANDWIDTH

# No size may be this much slower per byte than the one before it.
CLIFF = 1.2


@dataclass(frozen=True)
class Row:
    work: str
    ours: Ours
    rivals: tuple[Probe, ...]  # the yardstick is the best of these
    goal: float | None  # the most that the ratio may be for a latency, else the least


def rows(ucx_programs: dict[str, str]) -> list[Row]:
    def ucx(link: str, test: str, size: int, unit: Unit, per_second: int) -> tuple[Probe, ...]:
        return tuple(Ucx(program, version, link, test, size, unit, per_second)
                     for program, version in ucx_programs.items())

    def send(link: str, size: int = 8, mode: str = "p") -> Ours:
        return Ours(link, f"-m {mode} --pingpong SR {size}", LATENCY)

    def stream(link: str, options: str, size: int) -> Ours:
        return Ours(link, f"-m p {options} {size}", RATE if size == 8 else BANDWIDTH)

    def write(link: str, options: str) -> Ours:
        return Ours(link, f"-m p --pingpong {options} RW 8", LATENCY)

    def on_both_links(link: str) -> list[Row]:
        shm = link == "shm"
        return [
            Row("8 B send ping-pong", send(link), (Fabric(link, 8, 500_000 if shm else 50_000),), 1),
            Row("1 MiB send ping-pong", send(link, MIB), (Fabric(link, MIB, 5000 if shm else 2000),), 1),
            Row("8 B send ping-pong, 1,000 idle connections",
                Ours(link, "-m p --pingpong --idle 1000 SR 8", LATENCY), (send(link),), 1.2),
        ]

    shm_lat = ucx("shm", "tag_lat", 8, LATENCY, 2_000_000)
    tcp_send, tcp_write = stream("tcp", "SR", MIB), stream("tcp", "RW", MIB)
    woken = (Floor("tcp_thread"),)
    return [
        Row("8 B send ping-pong", send("shm"), shm_lat, 0.9),
        Row("8 B send ping-pong", send("shm"), (Floor("cache_line"),), None),
        Row("8 B send ping-pong through dat_evd_wait", send("shm", mode="b"), shm_lat, 1.5),
        Row("8 B write ping-pong, target polls", write("shm", "--watch both"), shm_lat, 1.25),
        Row("8 B write ping-pong, target watches memory only", write("shm", "--watch memory"),
            (Floor("cross_write"),), 1.2),
        Row("8 B send rate", stream("shm", "SR", 8), ucx("shm", "tag_bw", 8, RATE, 10_000_000), 1.1),
        Row("64 KiB send", stream("shm", "SR", 64 * KIB), ucx("shm", "tag_bw", 64 * KIB, BANDWIDTH, 100_000), 1.5),
        Row("1 MiB send", stream("shm", "SR", MIB), ucx("shm", "tag_bw", MIB, BANDWIDTH, 10_000), 1.5),
        Row("1 MiB send", stream("shm", "SR", MIB), (Floor("ring_two_copies"),), None),
        Row("1 MiB write, target asleep", stream("shm", "--target asleep RW", MIB), (Floor("cross_one_core"),), 0.95),
        Row("1 MiB read, target asleep", stream("shm", "--target asleep RR", MIB), (Floor("cross_one_core"),), 0.95),
        Row("8 B write ping-pong, mappable memory", write("shm", "--mappable --watch memory"),
            ucx("shm", "ucp_put_lat", 8, LATENCY, 3_000_000), 1.1),
        Row("1 MiB write, mappable memory", stream("shm", "--mappable RW", MIB),
            ucx("shm", "ucp_put_bw", MIB, BANDWIDTH, 30_000), 0.9),
        *on_both_links("shm"),
        Row("8 B send through dat_evd_wait, 2 ranks on 1 core",
            replace(send("shm", mode="b"), placements=((0, 0),)), woken, 1),
        Row("8 B send through dat_evd_wait, 4 ranks on 2 cores",
            replace(send("shm", mode="b"), placements=((0, 1), (1, 0))), woken, 1),
        Row("8 B send ping-pong", send("tcp"), ucx("tcp", "tag_lat", 8, LATENCY, 60_000), 0.9),
        Row("8 B send ping-pong", send("tcp"), (Floor("tcp_poll"),), 1.15),
        Row("8 B write ping-pong, target polls", write("tcp", "--watch both"),
            ucx("tcp", "ucp_put_lat", 8, LATENCY, 30_000), 0.6),
        Row("8 B write ping-pong, target watches memory only", write("tcp", "--watch memory"), woken, 1.5),
        Row("8 B send rate", stream("tcp", "SR", 8), ucx("tcp", "tag_bw", 8, RATE, 200_000), 3),
        Row("1 MiB send", tcp_send, ucx("tcp", "tag_bw", MIB, BANDWIDTH, 4000), 1.1),
        Row("1 MiB write", tcp_write, (Floor("tcp_stream"),), 0.9),
        Row("1 MiB send with CRC", replace(tcp_send, crc=True), (tcp_send,), 0.75),
        Row("1 MiB write with CRC", replace(tcp_write, crc=True), (tcp_write,), 0.75),
        *on_both_links("tcp"),
    ]


def sweeps() -> dict[str, Ours]:
    kinds = {"send ping-pong": "--pingpong SR", "send stream": "SR", "write stream": "RW", "read stream": "RR"}
    return {f"{link} {kind}": Ours(link, f"-m p --sizes 1:4M {options}", BANDWIDTH)
            for link in ("shm", "tcp") for kind, options in kinds.items()}
