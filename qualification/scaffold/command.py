"""The plan for one training command, as `qualify check` runs it."""

import itertools
import os
import re
import shlex
import shutil
from collections.abc import Sequence

from qualification.io.messages import PlanError
from qualification.io.text import toml_value
from qualification.training.config import PYTHON


def interpreter_of(command: Sequence[str]) -> str | None:
    """The program itself, or the one that a console script names. A shell script is taken to use the one on the path."""
    name = next(itertools.dropwhile(lambda word: word == "env" or "=" in word, command), "")
    program = shutil.which(name)
    if program and PYTHON.fullmatch(os.path.basename(program)):
        return program
    candidates = []
    if program and os.access(program, os.R_OK):
        with open(program, errors="replace") as file:
            head = file.read(1000)
        # Where the path is long, pip starts the interpreter from the script's second line.
        words = re.findall(r"[^\s#!\"']+", "\n".join(head.split("\n")[:2])) if head.startswith("#!") else []
        candidates = [word for word in words if PYTHON.fullmatch(os.path.basename(word))]
    return next(filter(None, map(shutil.which, (*candidates, "python", "python3"))), None)


def _is_given(value: object) -> bool:
    """A zero is passed on, so that the plan's reader can refuse it."""
    return value is not False and value not in (None, "", (), [])


def _table(header: str, **keys: object) -> str:
    lines = [f"{key} = {toml_value(value)}\n" for key, value in keys.items() if _is_given(value)]
    return "".join([f"[[{header}]]\n", *lines])


def plan_of(
    command: Sequence[str],
    python: str | None,
    resume: Sequence[str] | None,
    same: Sequence[Sequence[str]],
    against: str | None,
    must_repeat: bool,
    stand_in: bool | None,
    **keys: object,
) -> str:
    """`resume` and each of `same` are arguments that are added to the command."""
    # Either is usually a variable that was not set, and would leave a pass that compared nothing.
    if not all(same):
        raise PlanError("a twin adds no arguments, so it could not differ from the command")
    if against == "":
        raise PlanError("the interpreter to compare against has an empty name")
    if python and PYTHON.fullmatch(command[0]):
        command = ("{python}", *command[1:])
    plan = _table("training", command=command, resume=None if resume is None else [*command, *resume], **keys)
    if not must_repeat:
        plan += "must_repeat = false\n"
    if stand_in is not None:
        plan += f"stand_in = {toml_value(stand_in)}\n"
    plan += "".join(_table("training.same", name=shlex.join(added), command=[*command, *added]) for added in same)
    return plan + (_table("training.same", name=against, python=against) if against else "")
