"""What a check has learnt of a command's imports, kept for the next check of the same code in the same environment.

It is kept only once a warm control has equalled a cold first run. It holds names and digests, and no variable's value.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from qualification.core.session import Session
from qualification.history.journals import Program
from qualification.io import atomic
from qualification.io.messages import InputError
from qualification.io.text import MIB, read_bytes

MOST_KEPT = 64
# A shell changes these by itself, and libraries set those of OpenMP's runtime while they are imported.
_OF_THE_SHELL, _OF_LIBRARIES = ("_", "SHLVL", "OLDPWD"), "KMP_"


class Imports(msgspec.Struct, frozen=True):
    format: Literal[1]
    program: str
    programs: dict[str, bool]
    modules: list[str]
    own_code: dict[str, str]
    """By its path, a digest of each module that is not installed, and that may therefore change with any commit."""
    changed: dict[str, str]
    """A digest of each variable that the program set as it ran, and that a warm start was shown to bear."""


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "qualify", "imports")


def key(session: Session, *request: object) -> str:
    """`request` is all else that decides what the command imports."""
    subject = session.subject
    env = {name: value for name, value in subject.env.items() if name not in (*subject.caches, *_OF_THE_SHELL)}
    described = (subject.python, subject.cwd, sorted(env.items()), session.interpreter, request)
    return hashlib.sha256(ascii(described).encode()).hexdigest()


def _digests(paths: Iterable[str]) -> dict[str, str]:
    return {path: hashlib.sha256(read_bytes(Path(path), 256 * MIB)).hexdigest() for path in paths}


def recall(name: str) -> Imports | None:
    """A file that is missing, damaged or out of date only costs a cold start."""
    with contextlib.suppress(OSError, InputError, msgspec.DecodeError):
        found = msgspec.json.decode(read_bytes(_folder() / name, 16 * MIB), type=Imports)
        if _digests(found.own_code) == found.own_code:
            return found
    return None


def forget(name: str) -> None:
    with contextlib.suppress(OSError):
        (_folder() / name).unlink()


def remember(name: str, trainer: Program, programs: dict[str, bool], own_files: Iterable[str]) -> None:
    """Not if the program sets variables before its imports, which it may take from anywhere, nor for Ray's workers."""
    changed = {variable for variable, _ in trainer.started.items() ^ trainer.imported.items()}
    if any(not variable.startswith(_OF_LIBRARIES) for variable in changed) or "ray" in trainer.tops:
        return
    with contextlib.suppress(OSError, InputError, UnicodeError):
        found = Imports(1, trainer.program, programs, trainer.modules, _digests(own_files), trainer.changed)
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        atomic.write(_folder() / name, msgspec.json.encode(found))
        kept = (path for path in _folder().iterdir() if len(path.name) == len(name))
        for old in sorted(kept, key=os.path.getmtime)[:-MOST_KEPT]:
            old.unlink()
