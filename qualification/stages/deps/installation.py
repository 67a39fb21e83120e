"""What is wrong with the installation itself, whatever the lock says."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from packaging.utils import canonicalize_name

from qualification.core.findings import FAIL, PASS, WARN, Finding
from qualification.core.subject import Distribution, Interpreter
from qualification.io.messages import count, some
from qualification.stages.deps import rules
from qualification.stages.deps.collect import Origin
from qualification.stages.deps.files import Files
from qualification.stages.deps.versions import TOOLING

MINIMUM_DRIVERS = {11: 450, 12: 525, 13: 580}
_CODE = re.compile(r"\.(?:py|pth|so(?:\.[\d.]+)?)$")
_NOT_IMPORTED = re.compile(r"(?:^|/)(?:tests?|docs?|examples?|benchmarks?)/")
_NAMESPACE_STUB_BYTES = 300
# These keep RECORD true. System packagers patch files after it is written.
_FAITHFUL_INSTALLERS = re.compile(r"pip|uv|poetry|pdm|installer|$", re.IGNORECASE)


def _matters(name: str) -> bool:
    return bool(_CODE.search(name)) and not _NOT_IMPORTED.search(name.rpartition("-packages/")[2])


def _may_hide(interpreter: Interpreter, broken: Distribution, real: Distribution) -> bool:
    order = interpreter.distributions
    return os.path.dirname(broken.path) == os.path.dirname(real.path) or order.index(broken) < order.index(real)


def doubles(interpreter: Interpreter) -> Iterator[Finding]:
    copies: dict[str, list[Distribution]] = defaultdict(list)
    for copy in interpreter.distributions:
        if copy.name:
            copies[copy.key].append(copy)
    for copy in (copy for copy in interpreter.distributions if not copy.name):
        # importlib.metadata goes by the folder's name, and takes whichever the file system lists first.
        name: str = canonicalize_name(os.path.basename(copy.path).partition("-")[0].removesuffix(".egg"))
        if beside := [other for other in copies.get(name, ()) if _may_hide(interpreter, copy, other)]:
            message = f"a metadata folder of {name} is empty or broken, and Python may read its version from there"
            yield rules.DOUBLY_INSTALLED(
                name, message, expected=beside[0].path, actual=copy.path, hint="Delete that folder."
            )
        else:
            yield rules.BAD_METADATA(copy.path, "its metadata cannot be read; an install was probably interrupted")
    for name, found in copies.items():
        if any(copy.editable for copy in found):
            found = [copy for copy in found if not copy.path.endswith(".egg-info")]  # Left by the build.
        folders = [os.path.dirname(copy.path) for copy in found]
        if len(found) < 2 or (name in TOOLING and len(set(folders)) == len(folders)):
            continue
        # A virtual environment that sees the system's packages overrides them on purpose.
        layered = [PurePath(folder).is_relative_to(interpreter.prefix) for folder in folders] == [True, False]
        message = f"{name} is installed {len(found)} times"
        actual = some(f"{copy.version} at {copy.path}" for copy in found)
        yield rules.DOUBLY_INSTALLED(name, message, WARN if layered else FAIL, actual=actual)


def damage(files: Files, installed: Mapping[str, Distribution], by_conda: set[str]) -> Iterator[Finding]:
    for name, found in files.damaged.items():
        faithful = name in by_conda or _FAITHFUL_INSTALLERS.match(installed[name].installer)
        if found.unreadable:
            yield rules.BAD_METADATA(name, f"the RECORD of {name} cannot be read", actual=found.unreadable)
        for rule, names, state in (
            (rules.FILE_CHANGED, found.changed, "changed"),
            (rules.FILE_MISSING, found.missing, "gone"),
        ):
            # Launchers in bin/ are rewritten when an environment moves, and slim images drop tests and documents.
            serious = [
                n
                for n in names
                if not n.startswith("../") and (_matters(n) or (state == "changed" and "-info/" not in n))
            ]
            if names:
                message = f"{count(len(names), 'file')} of {name} {state} since it was installed"
                verdict = FAIL if serious and faithful else WARN
                # Python's distributors patch the pip that seeds each environment, and pip trains nothing.
                if name == "pip":
                    verdict = PASS
                yield rule(name, message, verdict, actual=some(serious or names))
    clashes = defaultdict(list)
    for file in files.shared:
        agreed = len(file.matching) == len(file.owners)
        if not agreed or (
            _matters(file.path) and not (file.path.endswith("__init__.py") and file.size < _NAMESPACE_STUB_BYTES)
        ):
            clashes[tuple(file.owners)].append(file)
    for owners, shared in clashes.items():
        broken = [file for file in shared if len(file.matching) < len(owners) and _matters(file.path)]
        first = (broken or shared)[0]
        message = f"{' and '.join(owners)} own {count(len(shared), 'file')} in common"
        actual = f"the one on disk matches the RECORD of {' and '.join(first.matching) or 'neither'}"
        yield rules.SHARED_FILE(first.path, message, FAIL if broken else WARN, actual=actual)
    if files.without_record:
        yield rules.NO_RECORD("", f"no RECORD, so their files were not checked: {some(files.without_record)}")


def shadows(origins: list[Origin]) -> Iterator[Finding]:
    homes = defaultdict(list)
    for origin in origins:
        homes[origin.module].append(origin.home)

    def foreign(origin: Origin, places: list[str]) -> bool:
        """A project's own environment may lie inside it, and what is installed there is not the checkout."""
        inside = [
            PurePath(place).relative_to(home)
            for place in places
            for home in homes[origin.module]
            if PurePath(place).is_relative_to(home)
        ]
        return bool(places) and not any("site-packages" not in rest.parts for rest in inside)

    told = set()
    for origin in origins:
        on_path = foreign(origin, origin.on_path)
        if (on_path or foreign(origin, origin.from_cwd)) and origin.owner not in told:
            told.add(origin.owner)
            when = "" if on_path else " when the working folder is on the path, as under `python -m`"
            message = f"`import {origin.module}` does not reach the installed {origin.owner}{when}"
            actual = (origin.on_path if on_path else origin.from_cwd)[0]
            yield rules.SHADOWED(origin.owner, message, FAIL if on_path else WARN, expected=origin.home, actual=actual)


def driver(declared: str, toolchain: Mapping[str, str], installed: Mapping[str, Distribution]) -> Iterator[Finding]:
    builds = {"torch": toolchain["torch CUDA"]} if "torch CUDA" in toolchain else {}
    for name, found in installed.items():
        if name.startswith("nvidia-cuda-runtime"):
            builds[name] = found.version
        elif build := re.search(r"\+cu(\d\d)", found.version):
            builds[name] = build[1]
    majors = {name: int(match[0]) for name, build in builds.items() if (match := re.match(r"\d+", build))}
    present = declared or toolchain.get("driver", "")
    if present and majors:
        name = max(majors, key=majors.__getitem__)
        needed = MINIMUM_DRIVERS.get(min(majors[name], max(MINIMUM_DRIVERS)), 0)
        if int(present.partition(".")[0]) < needed:
            # This host's driver may be helped by a compatibility package; the plan's is a promise.
            message = f"{name} is built for CUDA {majors[name]}, which the driver cannot run"
            expected = f"driver {needed} or later"
            yield rules.DRIVER_TOO_OLD(name, message, FAIL if declared else WARN, expected=expected, actual=present)
