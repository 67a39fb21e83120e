"""Finds the libraries to audit, and why each matters."""

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from qualification.core.session import Session
from qualification.core.subject import Interpreter
from qualification.io import wheel_record
from qualification.io.messages import InputError
from qualification.stages.native.config import Config
from qualification.stages.native.records import CACHE, ENVIRONMENT, IMPORTED, LISTED

MAX_LIBRARIES = 50_000
_LIBRARY = re.compile(r"\.so(?:\.\d[\w.]*)?$")
_LINKER_SCRIPT = re.compile(rb"\b(?:GROUP|INPUT)\s*\(")


@dataclass(frozen=True)
class Candidate:
    path: str
    origin: str
    cache: str = ""
    named: bool = False
    """The plan lists this very file."""


def libraries_in(folder: str) -> Iterator[str]:
    """Link-time stubs and linker scripts are for the compiler, and nothing loads them."""
    folders = [folder]
    for current in folders:
        with contextlib.suppress(OSError), os.scandir(current) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in ("__pycache__", ".git", "stubs"):
                        folders.append(entry.path)
                elif ".so" in entry.name and _LIBRARY.search(entry.name) and not _is_linker_script(entry.path):
                    yield entry.path


def _is_linker_script(path: str) -> bool:
    with contextlib.suppress(OSError):
        return (
            os.path.isfile(path)
            and os.path.getsize(path) < 4096
            and bool(_LINKER_SCRIPT.search(Path(path).read_bytes()))
        )
    return False


def site_folders(interpreter: Interpreter) -> list[str]:
    """The path without the standard library."""
    standard = re.compile(r"/lib(?:64)?/python3\.\d+t?(?:/lib-dynload)?$")
    return [folder for folder in interpreter.path if os.path.isdir(folder) and not standard.search(folder)]


def listed(config: Config, base: Path) -> tuple[list[Candidate], list[str]]:
    """And the paths that hold no library."""
    found, empty = [], []
    for pattern in config.paths:
        path = os.path.abspath(base / os.path.expanduser(pattern))
        matches = glob.glob(os.path.expanduser(pattern), root_dir=base, recursive=True)
        matches = [path] if os.path.lexists(path) else sorted(matches)
        matched = []
        for match in (os.path.abspath(base / match) for match in matches):
            inside = os.path.isdir(match)
            matched += [Candidate(p, LISTED, named=not inside) for p in (libraries_in(match) if inside else [match])]
        found += matched
        if not matched:
            empty.append(pattern)
    return found, empty


def cached(session: Session) -> list[Candidate]:
    return [
        Candidate(path, CACHE, name)
        for name, folder in session.subject.caches.items()
        for path in libraries_in(str(folder))
    ]


def of_modules(interpreter: Interpreter, places: Iterable[str]) -> list[Candidate]:
    """The libraries in these modules' folders, and all others of the distributions that they belong to."""
    places = list(places)
    paths = [
        path
        for place in places
        for path in (libraries_in(place) if os.path.isdir(place) else [place])
        if _LIBRARY.search(path)
    ]
    if places:
        for distribution in interpreter.installed().values():
            with contextlib.suppress(InputError):
                files = [file.path for file in wheel_record.read(distribution.path) or ()]
                if any(file == place or file.startswith(place + "/") for place in places for file in files):
                    paths += [
                        f
                        for f in files
                        if _LIBRARY.search(f) and os.path.exists(f) and "/stubs/" not in f and not _is_linker_script(f)
                    ]
    return [Candidate(path, IMPORTED) for path in paths]


def environment(interpreter: Interpreter) -> list[Candidate]:
    return [Candidate(path, ENVIRONMENT) for folder in site_folders(interpreter) for path in libraries_in(folder)]


def distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Each file once, under the first reason given for it."""
    found: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: not candidate.named):
        found.setdefault(os.path.realpath(candidate.path), candidate)
    if len(found) > MAX_LIBRARIES:
        raise InputError(f"more than the limit of {MAX_LIBRARIES:,} libraries; narrow `paths`")
    return list(found.values())
