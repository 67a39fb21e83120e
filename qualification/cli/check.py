"""`qualify check`: a plan of one `[[training]]` entry, from the command line."""

import itertools
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

import click

from qualification.cli import options
from qualification.cli.run import run_and_tell
from qualification.engine import run as runner
from qualification.io.text import toml_value
from qualification.stages.training.config import MAX_UPDATES, PYTHON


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


def _extended(command: Sequence[str], arguments: str, option: str) -> list[str]:
    try:
        return [*command, *shlex.split(arguments)]
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from None


def _table(header: str, **keys: object) -> str:
    lines = [f"{key} = {toml_value(value)}\n" for key, value in keys.items() if value]
    return "".join([f"[[{header}]]\n", *lines])


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--python", metavar="EXE", help="The subject's interpreter. Default: the command's.")
@click.option("--updates", type=click.IntRange(1, MAX_UPDATES), metavar="N", help="Updates to watch. Default: 12.")
@click.option("--resume", metavar="ARGS", help="The arguments that, added to the command, make it resume.")
@click.option(
    "--same", multiple=True, metavar="ARGS", help="Arguments that must not change the training. May be repeated."
)
@click.option("--against", metavar="EXE", help="Another interpreter, on which the command must train the same.")
@click.option(
    "--miniature", is_flag=True, help="Make each Transformers model small and random, from its configuration."
)
@click.option("--cold", is_flag=True, help="Start every run from nothing.")
@click.option("--timeout", type=click.IntRange(1), metavar="SECONDS", help="For each run of the command. Default: 600.")
@click.option("--out", type=options.PATH, metavar="DIR", help="The bundle's folder. Default: evidence/<time>-training.")
@click.option("--work", type=options.PATH, metavar="DIR", help="Where checkpoints and caches go. Default: $TMPDIR.")
@options.jobs
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@options.sign
@options.as_json
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def check(
    python: str | None,
    updates: int | None,
    resume: str | None,
    same: tuple[str, ...],
    against: str | None,
    miniature: bool,
    cold: bool,
    timeout: int | None,
    out: Path | None,
    work: Path | None,
    jobs: int | None,
    strict: bool,
    sign: Path | None,
    as_json: bool,
    command: tuple[str, ...],
) -> int:
    """Watch a training command that nobody changed: qualify check -- python train.py

    Give --resume "" for a command that resumes by itself.
    """
    if python and PYTHON.fullmatch(command[0]):
        command = ("{python}", *command[1:])
    resuming = None if resume is None else _extended(command, resume, "--resume")
    plan = _table("training", command=command, updates=updates, resume=resuming, miniature=miniature, timeout=timeout)
    plan += "".join(_table("training.same", name=own, command=_extended(command, own, "--same")) for own in same)
    plan += _table("training.same", name=against, python=against) if against else ""
    python, jobs = python or interpreter_of(command), jobs or options.default_jobs()
    request = runner.Options(
        ["training"], None, python, out, work, jobs, cold, strict=strict, sign=sign, plan_text=plan
    )
    return run_and_tell(runner.prepare(request), as_json)
