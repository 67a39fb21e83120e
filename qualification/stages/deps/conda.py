"""What conda has installed. It moves and patches files after RECORD is written, and keeps true digests of its own."""

import fnmatch
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from qualification.core.findings import FAIL, WARN, Finding
from qualification.core.subject import Interpreter
from qualification.io.hashing import sha256_file
from qualification.io.messages import InputError, count, some
from qualification.io.text import read_bytes
from qualification.io.wheel_record import Installed
from qualification.stages.deps import rules, versions
from qualification.stages.deps.locks.model import Pin

_METADATA = (".dist-info/METADATA", ".egg-info/PKG-INFO", ".egg-info")


class Package(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    version: str
    build: str
    digests: list[str]
    distributions: list[str] = []
    """The Python packages that are its own."""
    replaced: bool = False
    """It brought a Python package that something else has since removed or overwritten."""


class _Path(msgspec.Struct):
    path: str = msgspec.field(name="_path")
    path_type: str = ""
    sha256: str | None = None
    sha256_in_prefix: str | None = None
    prefix_placeholder: str | None = None


class _Paths(msgspec.Struct):
    paths: list[_Path] = []


class _Record(msgspec.Struct):
    name: str
    version: str
    build: str
    md5: str | None = None
    sha256: str | None = None
    paths_data: _Paths | None = None


def _files(record: _Record, prefix: Path, site: str) -> Iterator[Installed]:
    if record.paths_data:
        for entry in record.paths_data.paths:
            _, inside, name = entry.path.partition("site-packages/")
            digest = entry.sha256_in_prefix or ("" if entry.prefix_placeholder else entry.sha256)
            if inside and entry.path_type != "softlink":
                # A package for any Python lists its files as they lie in the archive.
                path = os.path.join(site, name) if entry.path.startswith(inside) else str(prefix / entry.path)
                yield Installed(name, path, "sha256", digest or "")


def read(interpreter: Interpreter) -> tuple[list[Package], dict[str, list[Installed]]]:
    """Its packages, and by Python package the files that it answers for."""
    homes = (Path(interpreter.prefix), Path(interpreter.executable).resolve().parent.parent)
    prefix = next((home for home in homes if (home / "conda-meta").is_dir()), homes[0])
    site = f"{prefix}/lib/python{interpreter.markers['python_version']}/site-packages"
    names = {os.path.realpath(found.path): name for name, found in interpreter.installed().items()}
    packages = []
    owned: dict[str, list[Installed]] = {}
    for path in sorted(prefix.glob("conda-meta/*.json")):
        try:
            record = msgspec.json.decode(read_bytes(path), type=_Record)
        except msgspec.DecodeError as error:
            raise InputError(f"{path}: {error}") from None
        files = list(_files(record, prefix, site))
        metadata = [file for file in files if file.name.endswith(_METADATA) and file.name.count("/") < 2]
        whole = [f for f in metadata if os.path.isfile(f.path) and f.digest in ("", sha256_file(f.path))]
        places = [os.path.realpath(os.path.dirname(file.path) if "/" in file.name else file.path) for file in whole]
        provided = [names[place] for place in places if place in names]
        owned |= {name: [] if number else files for number, name in enumerate(provided)}
        digests = list(filter(None, [record.md5, record.sha256]))
        packages.append(
            Package(record.name, record.version, record.build, digests, provided, len(whole) < len(metadata))
        )
    return packages, owned


def _against_pin(pin: Pin, found: Package | None) -> Iterator[Finding]:
    name, wanted = pin.name, " ".join(filter(None, [pin.version, pin.build])) or pin.range or "any version"
    if not found:
        yield rules.MISSING(name, f"{name} is locked at {pin.place} but conda has not installed it", expected=wanted)
        return
    sides: dict[str, Any] = {"expected": wanted, "actual": f"{found.version} {found.build}"}
    if found.replaced:
        yield rules.DRIFTED(name, f"conda's {name} has since been removed or replaced, as pip does", expected=wanted)
    elif pin.version not in ("", found.version) or (pin.range and not versions.within(found.version, pin.range)):
        yield rules.DRIFTED(name, f"{name} is installed in another version than {pin.place} locks", **sides)
    elif not fnmatch.fnmatchcase(found.build, pin.build or "*"):
        yield rules.WRONG_BUILD(name, f"{name} is installed in another build than {pin.place} locks", **sides)
    elif pin.archive_sha256 and found.digests and pin.archive_sha256 not in found.digests:
        yield rules.DRIFTED(name, f"{name} was installed from another archive than {pin.place} locks")
    elif not pin.version:
        yield rules.UNPINNED(name, f"{pin.place} does not pin {name}", **sides)


def against_pins(
    pins: list[Pin], packages: Mapping[str, Package], exact: bool, from_pip: set[str]
) -> Iterator[Finding]:
    """A package that the lock gives to pip is judged there."""
    for pin in pins:
        if (pin.name in packages or not pin.optional) and pin.name not in from_pip:
            yield from _against_pin(pin, packages.get(pin.name))
    if unlocked := sorted(packages.keys() - {pin.name for pin in pins} - from_pip):
        message = f"{count(len(unlocked), 'conda package')} installed but not in the lock"
        actual = some((f"{name} {packages[name].version}" for name in unlocked), 30)
        yield rules.UNLOCKED(unlocked[0], message, FAIL if exact else WARN, actual=actual, also=tuple(unlocked[1:]))
