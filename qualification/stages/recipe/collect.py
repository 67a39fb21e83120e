"""Runs the script with stand-ins for every launcher (probes/intercept.py)."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from qualification.core import reference
from qualification.core.command import PROBES
from qualification.core.folder import Recorder
from qualification.core.session import Session, keep
from qualification.core.stage import Entry, Seconds
from qualification.core.subject import Subject
from qualification.io import placeholders, tables
from qualification.io.text import read_bytes
from qualification.runs import bootstrap
from qualification.stages.recipe import configs
from qualification.stages.recipe.arguments import Launch

LAUNCHES_FILE = "launches.json"
LAUNCHERS = ("sbatch", "srun", "salloc", "torchrun", "ray", "accelerate", "deepspeed", "mpirun")
# Launch scripts often begin by killing every Python or job in sight. Here that would be someone else's.
DISARMED = ("pkill", "killall", "scancel", "ssh", "pdsh")
MAX_LAUNCHES = 1000
REFERENCE_CALL = "qualification.reference.main.train"

Value = bool | int | float | str


class Config(Entry, frozen=True, kw_only=True):
    command: tuple[str, ...] = ()
    campaign: str = ""
    timeout: Seconds = 120
    intercept: Annotated[str, msgspec.Meta(min_length=1)] | tuple[str, ...] = ()
    launcher: str = ""
    follow_batch: bool = False
    expect: dict[str, Value | tuple[Value, ...]] = {}
    expect_env: dict[str, str] = {}

    def __post_init__(self) -> None:
        placeholders.check("command", self.command, {"python": "", "out": ""})
        if bool(self.command) == bool(self.campaign):
            raise ValueError("missing key `command` (or name an objective of the `campaign`, but not both)")
        if not self.expect and not self.expect_env:
            raise ValueError("give `expect` or `expect_env`, or there is nothing to hold the launch against")
        if not all(re.fullmatch(r"\w[\w.+-]*", name) for name in self.intercepted):
            raise ValueError("`intercept` takes names of programs (srun) and of Python calls (ray.init)")

    def check_borrowing(self, lent: Sequence[str]) -> None:
        if (name := self.campaign.lower()) and name not in lent:
            raise ValueError(f"the campaign has no objective `{name}`; {tables.suggestion(name, lent)}")

    @property
    def natural_name(self) -> str:
        return self.campaign.lower()

    @property
    def intercepted(self) -> tuple[str, ...]:
        from_plan = (self.intercept,) if isinstance(self.intercept, str) else self.intercept
        return tuple(dict.fromkeys((*LAUNCHERS, *from_plan, *([REFERENCE_CALL] if self.campaign else []))))

    @property
    def calls(self) -> list[str]:
        return [name for name in self.intercepted if "." in name and not name.endswith((".py", ".sh"))]


def describe(config: Config, subject: Subject) -> list[str]:
    line = (
        shlex.join(placeholders.fill_all(config.command, {"python": subject.python}))
        or f"the campaign's {config.campaign}"
    )
    return [f"{line}    (intercepting {', '.join(config.intercepted)})"]


def collect(config: Config, session: Session, out: Recorder) -> None:
    programs, seen, no_cluster = session.scratch(), session.scratch(), session.scratch() / "slurm.conf"
    names = [name for name in config.intercepted if name not in config.calls]
    settings = {"folder": str(seen), "programs": names, "calls": config.calls, "follow_batch": config.follow_batch}
    settings["variables"] = ["COMMAND", *config.expect_env]
    env = {
        "QUALIFY_INTERCEPT": json.dumps(settings),
        "PATH": os.pathsep.join([str(programs), session.subject.env.get("PATH", os.defpath)]),
        "PYTHONPATH": bootstrap.python_path(session.shared, session.subject.env),
        "SLURM_CONF": str(no_cluster),  # Even sbatch by its full path then finds no cluster.
    }
    no_cluster.touch()
    for name in (*names, *DISARMED):
        recorder = shlex.join([sys.executable, "-I", "-S", "-B", str(PROBES / "intercept.py"), name])
        _write_program(programs / name, f'exec {recorder} "$@"' if name in names else "exit 0")
        # As bash functions too, which win even after a script has put something else first on the PATH.
        env[f"BASH_FUNC_{name}%%"] = f'() {{ {shlex.quote(str(programs / name))} "$@"; }}'
    values = {"python": session.subject.python, "out": session.scratch()}
    if config.campaign:
        reference.stage(session.shared)
    argv = placeholders.fill_all(config.command, values) or session.commands[config.campaign.lower()]
    command = session.command(argv, config.timeout, env)
    ended = session.launcher.run(command)
    files = sorted(seen.glob("*.json"))[:MAX_LAUNCHES]
    launches = [msgspec.convert(json.loads(read_bytes(path), parse_constant=str), Launch) for path in files]
    launches = [_with_configs(launch, session.subject.cwd) for launch in launches]
    # The script may have passed on a secret that the harness's own environment never held.
    out.redact.add(found for launch in launches for found in launch.secrets())
    keep(command, ended, out)
    out.record(LAUNCHES_FILE, launches)


def _with_configs(launch: Launch, usual_folder: Path) -> Launch:
    files = [configs.read(command, usual_folder / launch.cwd) for command in launch.commands()]
    return msgspec.structs.replace(launch, configs=files)


def _write_program(path: Path, body: str) -> None:
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
