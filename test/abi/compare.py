# SPDX-License-Identifier: BSD-2-Clause
"""compare.py INCLUDE_DIR LIBRARY: is this build a drop-in for the reference DAT library?

Compares every public constant, enumerator, type size, field offset and exported symbol.
libdat2.so.2 is held against the installed libdapl-dev, prototypes too, and libdat.so.1 against
dat-1.2.abi. Additions are fine. Lists what is missing or differs, and then exits with 1.
"""
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
HEADERS_20 = ["dat2/udat.h", "dat2/dat_registry.h", "dat2/dat_ib_extensions.h"]
HEADERS_12 = ["dat/udat.h", "dat/dat_registry.h"]

Facts = dict[str, str]


def run(*command: str, text: str = "") -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)}: {done.stderr[:2000]}")
    return done.stdout


@dataclass
class Headers:
    directory: str
    names: list[str]

    def source(self, rest: str = "") -> str:
        """Includes the headers. Lines of the rest count from 1."""
        includes = "".join(f"#include <{name}>\n" for name in ["netinet/in.h", *self.names])
        return f"{includes}#line 1\n{rest}"

    def command(self, *options: str) -> list[str]:
        return ["gcc", "-w", "-I", self.directory, "-xc", "-", *options]

    def errors(self, lines: list[str]) -> dict[int, str]:
        """Compiles these lines, and gives the error for the index of each bad one."""
        done = subprocess.run(
            self.command("-fsyntax-only"),
            input=self.source("\n".join(lines)),
            capture_output=True,
            text=True,
            check=False,
        )
        found = re.findall(r"^<stdin>:(\d+):\d+: [^:]+: (.*)", done.stderr, re.M)
        if done.returncode and not found:
            sys.exit(done.stderr)
        return {int(line) - 1: message for line, message in found}


def macro_facts(headers: Headers) -> Facts:
    macros = re.findall(r"^#define (\w+)(\(?)", run(*headers.command("-dM", "-E"), text=headers.source()), re.M)
    facts = {name: "macro" for name, call in macros if call and name.startswith("dat_")}
    probes = [
        f"const unsigned long long value_{name} = (unsigned long long)({name}) + 0;"
        for name, call in macros
        if not call and re.match("DAT_|DCNT_|dat_", name)
    ]
    # Macros that are not constants drop out. One error can hide another.
    while errors := headers.errors(probes):
        del probes[min(errors)]
    assembly = run(*headers.command("-S", "-o", "-"), text=headers.source("\n".join(probes)))
    for name, kind, value in re.findall(r"^value_(\w+):\s+\.(quad|xword|zero)\s+(-?\d+)$", assembly, re.M):
        facts[name] = "0" if kind == "zero" else str(int(value) % 2**64)
    return facts


def describe(headers: Headers, library: str) -> tuple[Facts, list[str]]:
    """Gives the ABI as a map from each name to its value, and the prototypes as C text."""
    with tempfile.TemporaryDirectory() as scratch:
        declarations, unit = f"{scratch}/declarations", f"{scratch}/unit.o"
        options = ["-g", "-fno-eliminate-unused-debug-types", "-aux-info", declarations, "-c", "-o", unit]
        run(*headers.command(*options), text=headers.source())
        types = run("gdb", "-batch", "-nx", "-x", str(HERE / "dump_types.py"), unit)
        prototypes = re.findall(r"(extern .* (dat_\w+) \(.*;)", Path(declarations).read_text())

    facts = dict(re.findall(r"^@ (\S+) (.*)", types, re.M))
    if not facts:
        sys.exit("gdb described no type; it needs its Python support")
    facts.update(macro_facts(headers))
    facts.update((f"{name}()", "declared") for _, name in prototypes)
    facts.update((name, "exported") for name in re.findall(r" T (\S+)", run("nm", "-D", library)))
    facts.update(re.findall(r"(SONAME)\s+(\S+)", run("objdump", "-p", library)))
    return facts, [text for text, _ in prototypes]


def main(include: str, library: str) -> int:
    if Path(library).name.startswith("libdat2"):
        ours = Headers(include, HEADERS_20)
        reference = run("gcc", "-print-file-name=libdat2.so.2").strip()
        wanted, prototypes = describe(Headers("/usr/include", HEADERS_20), reference)
    else:
        ours = Headers(include, HEADERS_12)
        wanted = dict(re.findall(r"^([^#\s]+) (.*)", (HERE / "dat-1.2.abi").read_text(), re.M))
        prototypes = []

    found, _ = describe(ours, library)
    faults = [
        f"{name}: want {value}, found {found.get(name, 'nothing')}"
        for name, value in wanted.items()
        if found.get(name) != value
    ]
    faults += ours.errors(prototypes).values()
    print(*faults, f"{len(faults)} differences in {len(wanted)} facts", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
