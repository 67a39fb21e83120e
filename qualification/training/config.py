"""A `[[training]]` entry."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from qualification.checks.objective.stated import Stated
from qualification.core import reference as stack
from qualification.core.chains import MAX_SPLITS, Chain, check_rising
from qualification.core.stage import Entry, Function
from qualification.core.subject import check_environment
from qualification.io import placeholders
from qualification.probes.sandbox import allowed
from qualification.reference.trainable import SUPERVISED, SYNCHRONOUS
from qualification.training import required

MAX_UPDATES, MAX_TWINS, MAX_ALLOWED = 10_000, 32, 256
PYTHON = re.compile(r"python[\d.]*")
_SEED = re.compile(r"(?i)((?:^|\0)(?:--?)?(?:\w+\.)*seed[=\0])(\d+)(?=\0|$)")

if TYPE_CHECKING:
    Reference = str
else:
    Reference = Literal[(*SYNCHRONOUS, SUPERVISED)]


class Twin(msgspec.Struct, frozen=True):
    """A run that must train as the entry's command does."""

    name: str = ""
    command: tuple[str, ...] = ()
    python: str = ""
    env: dict[str, str] | None = None

    def __post_init__(self) -> None:
        if not (self.command or self.python or self.env is not None):
            raise ValueError("a twin needs a `command`, `python` or `env` of its own")
        check_environment(self.env or {})
        placeholders.check("same", (*self.command, *(self.env or {}).values()), {"python": "", "out": ""})


class Config(Entry, frozen=True, kw_only=True):
    command: tuple[str, ...] = ()
    updates: Annotated[int, msgspec.Meta(ge=1, le=MAX_UPDATES)] = 12
    deadline: Annotated[int, msgspec.Meta(ge=1)] | None = None
    """Seconds for all of its runs together."""
    env: dict[str, str] = {}
    resume: tuple[str, ...] = ()
    splits: tuple[int | tuple[int, ...], ...] | None = None
    same: Annotated[tuple[Twin, ...], msgspec.Meta(max_length=MAX_TWINS)] = ()
    derive: bool = True
    miniature: bool = False
    stand_in: bool | Literal["auto"] = "auto"
    pending: bool = False
    """The command is yet to be written in."""
    isolation: Literal["auto", "copy", "none"] = "auto"
    allow: Annotated[tuple[str, ...], msgspec.Meta(max_length=MAX_ALLOWED)] = ()
    require: tuple[str, ...] = ()
    must_repeat: bool = True
    max_policy_lag: Annotated[int, msgspec.Meta(ge=0, le=MAX_UPDATES)] = 0
    """The updates that a sampler's weights are meant to lack, at most."""
    objective: Stated | None = None
    reward: Function | None = None
    """It pays a reply. Each run adds a planted reward to what it returns."""

    reference: Reference | None = None
    fault: str = ""
    args: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.reference and (self.command or self.resume):
            raise ValueError("`reference` brings its own `command` and `resume`; give one or the other")
        if not (self.reference or self.command or self.pending):
            raise ValueError("missing key `command` (or name a `reference` trainer)")
        if not self.reference and (self.fault or self.args):
            raise ValueError("`fault` and `args` are for the `reference` trainer")
        for key, words in (("command", self.command), ("resume", self.resume), ("env", tuple(self.env.values()))):
            placeholders.check(key, words, {"python": "", "out": ""})
        check_environment(self.env)
        allowed.openings(self.allow)
        required.check_words(self.require)
        if self.splits and not self.resumes:
            raise ValueError("`splits` needs `resume`, the command that continues from a checkpoint")
        if len(self.chains) > MAX_SPLITS:
            raise ValueError(f"`splits` has more than {MAX_SPLITS} splits")
        check_rising(self.chains, self.updates)

    @property
    def natural_name(self) -> str:
        return self.reference or ""

    @property
    def environments(self) -> list[dict[str, str]]:
        return [self.env, *(twin.env for twin in self.same if twin.env)]

    @property
    def twins(self) -> dict[str, Twin]:
        """By the names of their arms."""
        return {f"twin-{number}": twin for number, twin in enumerate(self.same, 1)}

    @property
    def resumes(self) -> bool:
        return bool(self.resume or self.reference) and self.splits != ()

    @property
    def chains(self) -> list[Chain]:
        return [(split,) if isinstance(split, int) else split for split in self.splits or ()]

    def commands(self, shared: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """That which starts the training, and that which resumes it."""
        if not self.reference:
            return self.command, self.resume
        folder, options = stack.folder_in(shared), ["--out", "{out}"]
        if self.reference == SUPERVISED:
            program = [str(folder / stack.TRAIN_SUPERVISED), *(["--fault", self.fault] if self.fault else [])]
        else:
            program = stack.trainer(shared, self.fault)
            options += ["--objective", self.reference, "--stop", str(self.updates), "--updates", str(self.updates)]
        command = ("{python}", *program, *options, *self.args)
        return command, (*command, "--resume")


def with_another_seed(command: tuple[str, ...]) -> tuple[str, ...] | None:
    """None if it has no `--seed N` or `seed=N`."""
    text, changes = _SEED.subn(lambda found: f"{found[1]}{int(found[2]) + 1}", "\0".join(command))
    return tuple(text.split("\0")) if changes else None


def on_interpreter(command: tuple[str, ...], usual: str, other: str) -> tuple[str, ...]:
    """A program of the usual interpreter's becomes the other's. One without a folder is found through the PATH."""
    folder, name = os.path.split(command[0])
    if other and PYTHON.fullmatch(name):
        return (other, *command[1:])
    if other and folder and os.path.abspath(folder) == os.path.dirname(usual):
        return (os.path.join(os.path.dirname(other), name), *command[1:])
    return command
