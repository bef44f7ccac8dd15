# SPDX-License-Identifier: BSD-2-Clause
"""iWARP between two network namespaces, with an MTU of 1500."""

from probes import VETH, pingpong, stream, ucx, versus, without_crc
from row import KIB, MIB, Peers, Row


def rows(peers: Peers) -> list[Row]:
    tag_bw = ucx(peers, VETH, "tag_bw", MIB, 3000)
    return [
        versus("8 B send ping-pong", pingpong(VETH), ucx(peers, VETH, "tag_lat", 8, 50_000), 0.9),
        versus("8 B send rate", stream(VETH, "SR", 8), ucx(peers, VETH, "tag_bw", 8, 150_000), 5),
        versus("1 MiB write", stream(VETH, "RW", MIB), tag_bw, 0.95),
        versus("1 MiB send", stream(VETH, "SR", MIB), tag_bw, 0.95),
        versus("1 MiB read", stream(VETH, "RR", MIB), tag_bw, 0.95),
        versus("1 MiB send", stream(without_crc(VETH), "SR", MIB), tag_bw, 1.05),
        versus("64 KiB send", stream(without_crc(VETH), "SR", 64 * KIB),
               ucx(peers, VETH, "tag_bw", 64 * KIB, 30_000), 1.05),
    ]
