"""Reads the plan's lock, whichever kind it is."""

import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote

import msgspec
from packaging.utils import canonicalize_name

from qualification.core.folder import Recorder
from qualification.core.session import Session
from qualification.io.messages import InputError
from qualification.io.text import parse_toml, read_text
from qualification.stages.deps.config import Config
from qualification.stages.deps.locks import conda, requirements, tomls
from qualification.stages.deps.locks.model import Lock, Pin

_TOML_TABLE = re.compile(r"^\s*(?:\[\[?[\w.-]+\]\]?\s*$|lock-version\s*=|version = \d+\s*$)", re.MULTILINE)


def read(config: Config, base: Path, sources: dict[Path, str]) -> Lock:
    """For uv, only its packages; `export` says which of them are needed."""
    path = base / config.lock
    sources[path] = text = read_text(path)
    if path.suffix.lower() != ".toml" and not _TOML_TABLE.search(text):
        if config.extras or config.groups:
            raise InputError(f"{path}: a requirements file has no `extras` or `groups` to choose from")
        return conda.read(text, path) if conda.is_export(text) else requirements.read(path, sources)
    document = parse_toml(text, path)
    match tomls.kind_of(document):
        case "pylock":
            return tomls.pylock(document, str(path), config.extras, config.groups)
        case "poetry":
            return tomls.poetry(document, str(path), config.groups)
        case "uv":
            sources[path.with_name("pyproject.toml")] = read_text(path.with_name("pyproject.toml"))
            return tomls.uv(document, str(path))
    raise InputError(f"{path}: TOML, but not a pylock.toml, uv.lock or poetry.lock")


def check_inputs(config: Config, base: Path) -> None:
    if config.lock:
        read(config, base, {})
    config.others(base)


def with_folders_named(lock: Lock, session: Session, folder: Path) -> Lock:
    """A line such as `-e .` stands for the package that was installed from there."""
    homes = {package.project: name for name, package in session.interpreter.installed().items() if package.project}
    named = msgspec.structs.replace(lock, pins=list(lock.pins), unchecked=[])
    for line in lock.unchecked:
        place, _, text = line.partition(": ")
        path = unquote(re.sub(r"^(?:-e|--editable)[\s=]*(?:file://)?|^file://|\[.*\]$", "", text))
        if name := homes.get(os.path.realpath(folder / path)):
            named.pins.append(Pin(name, place, source="directory"))
        else:
            named.unchecked.append(line)
    return named


def export(config: Config, packages: Lock, session: Session, out: Recorder) -> Lock | None:
    """uv's format is a graph that only uv is meant to walk. None if it could not; `out` then says why."""
    search = os.pathsep.join([session.subject.env.get("PATH", ""), os.path.dirname(sys.executable)])
    target = session.scratch() / "pylock.toml"
    argv = [shutil.which("uv", path=search) or "uv", "export", "--frozen", "--offline", "--no-cache", "--quiet"]
    argv += ["--format", "pylock.toml", "--no-emit-project", "--no-default-groups", "--output-file", str(target)]
    argv += [*(f"--extra={extra}" for extra in config.extras), *(f"--group={group}" for group in config.groups or ())]
    command = session.command(
        argv, config.timeout, {"UV_PYTHON_DOWNLOADS": "never"}, (session.base / config.lock).parent
    )
    if session.run(command, out).status != 0:
        return None
    text = read_text(target)
    out.write(target.name, text.encode())
    needed = tomls.pylock(parse_toml(text, target), Path(config.lock).name)
    names = {canonicalize_name(pin.name) for pin in needed.pins if not pin.marker}
    others = [pin for pin in packages.pins if canonicalize_name(pin.name) not in names]
    return msgspec.structs.replace(
        needed, kind="uv", pins=[*needed.pins, *others], overridden=packages.overridden, restated=packages.restated
    )
