# SPDX-License-Identifier: BSD-2-Clause
"""Programs that wait in awkward ways. Each row is what one rule of the lease or of yielding is for."""

from dataclasses import replace

from probes import LOOPBACK, SHM, Floor, Program, pingpong, versus
from row import Peers, Row, Unit


def rows(_: Peers) -> list[Row]:
    woken_thread = (Floor("tcp_thread"),)
    return [
        *(Row(route.name, "8 B send, one empty poll, and a reply written to memory", Unit.LATENCY,
              Program("scaling", route, "written-reply 2"),
              (Program("scaling", route, "written-reply 1", "ours with no such poll"),), 1.5)
          for route in (SHM, LOOPBACK)),
        *(versus("8 B write ping-pong, awaits each completion, then watches memory",
                 pingpong(route, "-m p -p 1 --watch memory RW 8"), woken_thread, None) for route in (SHM, LOOPBACK)),
        *(versus("8 B send ping-pong by polling, 2 ranks on 1 core", replace(pingpong(route), placements=((0, 0),)),
                 woken_thread, None) for route in (SHM, LOOPBACK)),
        versus("8 B send through dat_evd_wait, 2 ranks on 1 core",
               replace(pingpong(LOOPBACK, "-m b SR 8"), placements=((0, 0),)), woken_thread, None),
    ]
