# SPDX-License-Identifier: BSD-2-Clause
"""Debian's LAMMPS, GROMACS and NWChem between two hosts, under dattool exec and on Open MPI's own TCP.

A figure is one time step, or all of NWChem's task, by the program's own clock.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from launchers import DEBIAN_LAUNCHER, Transport, identify, scratch
from processes import Failure, run
from row import Peers, Row, Setup, Unit

LAMMPS_STEPS = 400
MELT = Path(__file__).resolve().parent.parent / "test/mpi/melt.lammps"
# GROMACS fills a cube with copies of a box of 216 molecules of water, which has this side in nanometres.
WATER_BOX_SIDE = 1.86206
WATER_TOPOLOGY = '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spc.itp"\n[ system ]\nwater\n[ molecules ]\n'
WATER_PARAMETERS = "dt = 0.002\ncoulombtype = PME\nrcoulomb = 0.9\nrvdw = 0.9\ngen-vel = yes\ngen-seed = 1\n"
# In ångströms.
WATER_MOLECULE = (("O", 0, 0), ("H", 0.76, 0.59), ("H", -0.76, 0.59))


def seconds_in(text: str, pattern: str) -> float:
    match = re.search(pattern, text, re.MULTILINE)
    if not match:
        raise Failure(f"the program gave no time: {text[-300:]}")
    return float(match[1])


def lammps(setup: Setup, transport: Transport, cells: int) -> float:
    output = identify(DEBIAN_LAUNCHER).run(setup, transport, [
        "lmp", "-in", str(MELT), "-var", "cells", str(cells), "-var", "steps", str(LAMMPS_STEPS), "-log", "none"])
    return seconds_in(output, r"^Loop time of ([\d.]+)") / LAMMPS_STEPS


@functools.cache
def water(setup: Setup, cells: int) -> str:
    """Returns the name that its files share."""
    name = str(scratch(setup) / f"water-{cells}")
    Path(f"{name}.top").write_text(WATER_TOPOLOGY)
    Path(f"{name}.mdp").write_text(WATER_PARAMETERS)
    for command in (["solvate", "-cs", "spc216", "-box", str(cells * WATER_BOX_SIDE), "-o", f"{name}.gro"],
                    ["grompp", "-f", f"{name}.mdp", "-c", f"{name}.gro", "-o", f"{name}.tpr", "-po", f"{name}-full.mdp"]):
        run(["env", "-C", str(scratch(setup)), "gmx", "-nobackup", *command, "-p", f"{name}.top"])
    return name


def gromacs(setup: Setup, transport: Transport, cells: int) -> float:
    name, steps = water(setup, cells), 3000 // cells**3
    identify(DEBIAN_LAUNCHER).run(setup, transport, [
        "gmx_mpi", "-nobackup", "mdrun", "-deffnm", name, "-nsteps", str(steps), "-ntomp", "1", "-pin", "off",
        "-dlb", "no", "-notunepme", "-noconfout"])
    return seconds_in(Path(f"{name}.log").read_text(), r"^ +Time: +[\d.]+ +([\d.]+)") / steps


def nwchem(setup: Setup, transport: Transport, cells: int) -> float:
    """Density functional theory for a row of water molecules. Its arrays are in MPI's windows."""
    atoms = "".join(f"{element} {x} {y} {3 * cell}\n" for cell in range(cells) for element, x, y in WATER_MOLECULE)
    job = scratch(setup) / "water.nw"
    job.write_text(f"start water\ngeometry noautoz\nsymmetry c1\n{atoms}end\nbasis\n* library 6-31g*\nend\ntask dft\n")
    output = identify(DEBIAN_LAUNCHER).run(setup, transport, ["env", "-C", str(job.parent), "nwchem.openmpi", job.name])
    return seconds_in(output, r"^ Task +times +cpu: +[\d.]+s +wall: +([\d.]+)s")


@dataclass(frozen=True)
class Application:
    time_step: Callable[[Setup, Transport, int], float]
    cells: int  # along a side
    transport: Transport

    def label(self) -> str:
        return self.transport.value

    def measure(self, setup: Setup) -> float:
        return self.time_step(setup, self.transport, self.cells) * 1e6


def rows(_: Peers) -> list[Row]:
    return [Row(f"{identify(DEBIAN_LAUNCHER).name}, veth", work, Unit.LATENCY, Application(step, cells, Transport.OURS),
                (Application(step, cells, Transport.OWN),), 1)
            for work, step, cells in (("LAMMPS, 6,912 atoms", lammps, 12), ("GROMACS, 17,496 atoms", gromacs, 3),
                                      ("GROMACS, 5,184 atoms", gromacs, 2), ("NWChem, 9 atoms", nwchem, 3))]
