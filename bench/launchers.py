# SPDX-License-Identifier: BSD-2-Clause
"""Runs an MPI program on two ranks, each with a core: through dattool exec, or on the MPI's own transport."""

import enum
import functools
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from network import FAST
from probes import build_settings
from processes import Failure, run
from row import Setup

DEBIAN_LAUNCHER, DEBIAN_COMPILER = "mpirun.openmpi", "mpicc.openmpi"
SUBNET = f"{FAST.subnet}.0/24"


class Transport(enum.Enum):
    OURS = "ours"
    OWN = "its own"  # TCP between hosts
    UCX = "its UCX"  # over TCP, under Open MPI


OWN_SETTINGS = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader,tcp", "OMPI_MCA_osc": "^ucx",
                "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
UCX_SETTINGS = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_osc": "ucx", "OMPI_MCA_btl": "self", "OMPI_MCA_pml_ucx_tls": "any",
                "OMPI_MCA_pml_ucx_devices": "any", "UCX_TLS": "tcp,self"}
COMMON_SETTINGS = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "I_MPI_PIN": "0"}


def scratch(setup: Setup) -> Path:
    directory = setup.build.resolve() / "bench/scratch"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@functools.cache
def remote_shell(setup: Setup) -> str:
    """It stands in for ssh, and gives the far host CPU 1."""
    script = scratch(setup) / "remote-shell"
    script.write_text('#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\nshift\n'
                      f'exec {shlex.join(setup.network.far(["taskset", "-c", "1", "sh", "-c"]))} "$*"\n')
    script.chmod(0o755)
    return str(script)


@dataclass(frozen=True)
class Mpi:
    launcher: str
    name: str

    @property
    def is_open_mpi(self) -> bool:
        return self.name.startswith("Open MPI")

    def compile(self, setup: Setup, source: Path) -> str:
        compiler = DEBIAN_COMPILER if self.launcher == DEBIAN_LAUNCHER else str(Path(self.launcher).with_name("mpicc"))
        program = str(scratch(setup) / f"{source.stem}-{self.name.replace(' ', '-')}")
        run([compiler, "-O2", "-o", program, str(source)])
        return program

    def on_two_hosts(self, setup: Setup) -> list[str]:
        shell, near, far = remote_shell(setup), FAST.address("near"), FAST.address("far")
        if self.is_open_mpi:
            agent = ["--mca", "plm_rsh_agent"] if self.name.startswith("Open MPI 4") else ["--prtemca", "plm_ssh_agent"]
            options = [*agent, shell, "-H", "localhost,far", "--bind-to", "none"]
        else:
            method = "-bootstrap" if self.name.startswith("Intel") else "-launcher"
            options = [method, "ssh", f"{method}-exec", shell, "-localhost", near, "-hosts", f"{near},{far}", "-ppn", "1"]
        return ["taskset", "-c", "0", self.launcher, *options, "-n", "2"]

    def run(self, setup: Setup, transport: Transport, program: list[str], hosts: int = 2) -> str:
        settings = build_settings(setup.build) | COMMON_SETTINGS
        if hosts == 2:
            command = [*self.on_two_hosts(setup), *program]
        else:
            command = [self.launcher, *(["--bind-to", "none"] if self.is_open_mpi else []),
                       "-n", "1", "taskset", "-c", "0", *program, ":", "-n", "1", "taskset", "-c", "1", *program]
        if transport is not Transport.OURS:
            return run(command, settings | (OWN_SETTINGS if transport is Transport.OWN else UCX_SETTINGS))
        settings["FI_PROVIDER_PATH"] = str(setup.build / "libfabric/.libs")
        return run([str(setup.build / "tools/dattool/dattool"), "exec", "-P", f"soft-{SUBNET}", "--", *command], settings)


@functools.cache
def identify(launcher: str) -> Mpi:
    if launcher != DEBIAN_LAUNCHER:
        launcher = shutil.which(launcher) or launcher
    text = run([launcher, "--version"])
    version = re.search(r"\d+\.\d+", text)
    if not version:
        raise Failure(f"{launcher} does not give its version")
    family = "Intel MPI" if "Intel" in text else "MPICH" if "HYDRA" in text else "Open MPI"
    return Mpi(launcher, f"{family} {version[0]}")
