"""Finds the libraries that another opens by name only when a feature is asked for, such as a transport for MPI."""

import mmap
import os
import re
from collections.abc import Mapping

from qualification.stages.native.discover import Candidate
from qualification.stages.native.linker import loader
from qualification.stages.native.linker.loader import Load
from qualification.stages.native.records import ENVIRONMENT


def _family(path: str) -> tuple[str, str]:
    """Only relatives are searched, since a folder can hold gigabytes."""
    folder, name = os.path.split(path)
    return folder, re.split(r"[._-]", name.removeprefix("lib"))[0]


def _names(owner: str, plugin: str) -> bool:
    with open(owner, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(os.fsencode(os.path.basename(plugin).partition(".so")[0] + ".so")) >= 0


def owners(loads: Mapping[Candidate, Load]) -> dict[Candidate, str]:
    """Of each library that lacks another, that nothing links or imports, and whose name a working neighbour holds."""
    linked = {dependency.elf.path for load in loads.values() for dependency in load.closure[1:]}
    working = [candidate.path for candidate, load in loads.items() if load.succeeds]
    found = {}
    for candidate, load in loads.items():
        if candidate.origin == ENVIRONMENT and load.closure and any(e.kind == loader.MISSING for e in load.events):
            elf = load.closure[0].elf
            relatives = [path for path in working if _family(path) == _family(candidate.path)]
            if elf.path not in linked and not elf.mentions(b"PyInit_"):
                found[candidate] = next((path for path in relatives if _names(path, candidate.path)), "")
    return found
