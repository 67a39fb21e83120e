"""Tells the processes of a run apart by a text that is the same in each run of a command, so that each gets its own seeds.

A seat is that of the Python process which started this one, then this one's program, and how many of its kind came
before it. The command's first process has the empty seat. So has a rank that a launcher starts, since its rank tells it
from its fellows, and rank 0 must draw what a twin on one process draws.
"""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Mapping

from . import settings
from .journal import text_digest

VARIABLE = "QUALIFY_SEAT"
"""A process's rank and seat, for those that it starts."""
# What tells the ranks apart under a launcher that sets no RANK.
_PLACES = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "NODE_RANK", "LOCAL_RANK")


def rank_in(variables: Mapping[str, str]) -> str:
    """Empty if they give none."""
    places = [variables[name] for name in _PLACES if name in variables]
    if set(places) == {"0"}:
        places = ["0"]
    return variables.get("RANK", "-".join(places))


def current() -> str:
    return os.environ.get(VARIABLE, "").partition(" ")[2]


def value_for(seat: str) -> str:
    return f"{rank_in(os.environ)} {seat}"


def _words(pid: int, file: str) -> list[str]:
    with open(f"/proc/{pid}/{file}", "rb") as source:
        return os.fsdecode(source.read()).split("\0")


def _program(arguments: list[str]) -> str | None:
    """Without what changes from run to run, such as folders and descriptors. None if the observer cannot be in it."""
    if "python" not in os.path.basename(arguments[0]):
        return None
    words = iter(arguments[1:])
    for word in words:
        if word in ("-I", "-E", "-S"):
            return None
        if word in ("-W", "-X"):
            next(words, "")
        elif word == "-c":
            return " ".join(re.findall(r"\bimport \w+", next(words, "")))
        elif not word.startswith("-"):
            return os.path.basename(word)
    return ""


def _kind(pid: int) -> tuple[str | None, ...]:
    """The processes of one kind are numbered in the order of their start."""
    variables = dict(entry.partition("=")[::2] for entry in _words(pid, "environ"))
    program, parent = _program(_words(pid, "cmdline")), variables.get(VARIABLE)
    if program and parent is None:  # A twin may be another script.
        program = ""
    return program, parent, rank_in(variables), variables.get(settings.VARIABLE)


def _older_siblings(kind: tuple[str | None, ...]) -> set[int]:
    """Those that were started at nearly the same time may not have taken their seats yet."""
    siblings, found = [], set()
    for path in glob.glob(f"/proc/{os.getppid()}/task/*/children"):
        with contextlib.suppress(OSError), open(path, encoding="ascii") as file:
            siblings += file.read().split()
    for pid in map(int, siblings):
        with contextlib.suppress(OSError):
            if pid < os.getpid() and _kind(pid) == kind:
                found.add(pid)
    return found


def _number(folder: str, kind: tuple[str | None, ...]) -> int:
    """Each number that is taken is a link to the process's id, which only one process can make."""
    stem = os.path.join(folder, f"seat-{text_digest(kind)}-")
    older = _older_siblings(kind)
    older |= {
        pid for pid in (int(os.readlink(path)) for path in glob.glob(glob.escape(stem) + "*")) if pid < os.getpid()
    }
    number = len(older)
    while True:
        try:
            os.symlink(str(os.getpid()), f"{stem}{number}")
            return number
        except FileExistsError:
            number += 1


def take(folder: str) -> str:
    """At the start of a process."""
    rank, inherited = rank_in(os.environ), os.environ.get(VARIABLE)
    if inherited is not None and rank != inherited.partition(" ")[0]:
        # The ranks that qualify makes of one process must all draw what that did.
        return current() if settings.RANKED_VARIABLE in os.environ else ""
    kind = _kind(os.getpid())
    number = _number(folder, kind)
    if inherited is None and not number:
        return ""
    return text_digest((current(), kind[0], number))
