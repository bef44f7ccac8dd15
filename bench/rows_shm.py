# SPDX-License-Identifier: BSD-2-Clause
"""Shared memory."""

from dataclasses import replace

from probes import SHM, Budget, Dapltest, FiPingpong, Floor, Program, pingpong, stream, ucx, versus
from row import KIB, MIB, Peers, Row, Unit


def rows(peers: Peers) -> list[Row]:
    tag_lat = ucx(peers, SHM, "tag_lat", 8, 2_000_000)
    send, waiting = pingpong(SHM), pingpong(SHM, "-m b SR 8")
    one_copy, woken_thread = (Floor("cross_one_core"),), (Floor("tcp_thread"),)

    def send_stream(work: str, size: int, ucx_per_second: int, goal: float) -> Row:
        return versus(work, stream(SHM, "SR", size), ucx(peers, SHM, "tag_bw", size, ucx_per_second), goal)

    def unbatched_stream(work: str, size: int, ucx_per_second: int) -> Row:
        return versus(f"{work}, one completion at a time", stream(SHM, "--no-batch SR", size),
                      ucx(peers, SHM, "tag_bw", size, ucx_per_second), 1)

    def fetch(operation: str, name: str = "ours") -> Dapltest:
        return Dapltest(SHM, f"-m p -p 1 --mappable --target asleep {operation} 8", Unit.LATENCY, name=name)

    return [
        versus("8 B send ping-pong, 1,000 idle connections", pingpong(SHM, "-m p --idle 1000 SR 8"),
               (replace(send, name="ours with none"),), 1.2),
        versus("8 B send ping-pong", send, (FiPingpong("shm", 8, 500_000),), 1),
        versus("8 B send ping-pong", send, (Floor("cache_line"),), None),
        versus("8 B send ping-pong", send, tag_lat, 0.9),
        versus("8 B write ping-pong, target polls", pingpong(SHM, "-m p --watch both RW 8"), tag_lat, 1),
        versus("8 B send ping-pong through dat_evd_wait", waiting, tag_lat, 1.5),
        versus("8 B write ping-pong, target watches memory only", pingpong(SHM, "-m p --watch memory RW 8"),
               (Floor("cross_write"),), 1.2),
        versus("8 B write ping-pong, mappable memory", pingpong(SHM, "-m p --mappable --watch memory RW 8"),
               ucx(peers, SHM, "ucp_put_lat", 8, 3_000_000), 1.1),
        versus("8 B send through dat_evd_wait, 2 ranks on 1 core", replace(waiting, placements=((0, 0),)),
               woken_thread, 1),
        versus("8 B send through dat_evd_wait, 4 ranks on 2 cores", replace(waiting, placements=((0, 1), (1, 0))),
               woken_thread, 1),
        Row(SHM.name, "8 B send ping-pong through dat_cno_wait, 4,000 EVDs", Unit.LATENCY,
            Program("scaling", SHM, "cno 4000"), (Program("scaling", SHM, "cno 10", "ours with 10"),), 1.2),
        versus("fetch-and-add, mappable memory, target asleep", fetch("FA"), (fetch("RR", "our 8 B read"),), 1.5),
        Row(SHM.name, "shared memory of a connection, one 4 KiB message in flight", Unit.MEMORY,
            Program("scaling", SHM, "memory 8"), (Budget(160),), 1),
        versus("1 MiB send ping-pong", pingpong(SHM, "-m p SR 1M"), (FiPingpong("shm", MIB, 3000),), 1),
        send_stream("8 B send rate", 8, 6_000_000, 1.1),
        send_stream("1 KiB send", KIB, 3_000_000, 1.1),
        send_stream("4 KiB send", 4 * KIB, 1_500_000, 1.1),
        unbatched_stream("8 B send rate", 8, 6_000_000),
        unbatched_stream("1 KiB send", KIB, 3_000_000),
        unbatched_stream("4 KiB send", 4 * KIB, 1_500_000),
        send_stream("64 KiB send", 64 * KIB, 100_000, 1.5),
        send_stream("1 MiB send", MIB, 8000, 1.5),
        versus("1 MiB send", stream(SHM, "SR", MIB), (Floor("ring_two_copies"),), None),
        versus("1 MiB write, target asleep", stream(SHM, "--target asleep RW", MIB), one_copy, 0.95),
        versus("1 MiB read, target asleep", stream(SHM, "--target asleep RR", MIB), one_copy, 0.95),
        versus("1 MiB write, mappable memory", stream(SHM, "--mappable RW", MIB),
               ucx(peers, SHM, "ucp_put_bw", MIB, 20_000), 0.9),
    ]
