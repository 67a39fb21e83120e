"""pylock.toml, poetry.lock and the package list of uv.lock.

`packaging.pylock` is not used: it refuses real locks in which a package has no files, and only a few keys matter here.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from qualification.io.messages import InputError
from qualification.stages.deps.locks.model import Lock, Pin, checked_marker, checked_specifier

T = TypeVar("T")


class _Table(msgspec.Struct, rename="kebab", kw_only=True):
    pass


class _PylockPackage(_Table):
    name: str
    version: str = ""
    marker: str = ""
    vcs: dict[str, Any] = {}
    directory: dict[str, Any] = {}
    archive: dict[str, Any] = {}


class _Pylock(_Table):
    lock_version: str
    packages: list[_PylockPackage] = []
    requires_python: str = ""
    environments: list[str] = []
    default_groups: list[str] = []
    dependency_groups: list[str] = []
    extras: list[str] = []


class _Package(_Table):
    name: str
    version: str = ""
    groups: list[str] | None = None
    markers: str | dict[str, str] = ""
    source: dict[str, Any] = {}


class _Named(_Table):
    name: str = ""


class _Manifest(_Table):
    overrides: list[_Named | str] = []
    excludes: list[_Named | str] = []
    dependency_metadata: list[_Named] = []


class _Packages(_Table):
    package: list[_Package] = []
    manifest: _Manifest | None = None


def _convert(document: dict[str, Any], kind: type[T], source: str) -> T:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{source}: {error}") from None


def _require_known(wanted: Sequence[str], known: Sequence[str], what: str, source: str) -> None:
    if unknown := sorted(set(wanted) - set(known)):
        raise InputError(f"{source}: it has no {what} {unknown[0]!r}; it has {', '.join(sorted(set(known))) or 'none'}")


def kind_of(document: dict[str, Any]) -> str | None:
    if "lock-version" in document:
        return "pylock"
    if isinstance(document.get("metadata"), dict) and {"content-hash", "lock-version"} & set(document["metadata"]):
        return "poetry"
    return "uv" if type(document.get("version")) is int else None


def pylock(
    document: dict[str, Any], source: str, extras: Sequence[str] = (), groups: Sequence[str] | None = None
) -> Lock:
    lock = _convert(document, _Pylock, source)
    if lock.lock_version.partition(".")[0] != "1":
        raise InputError(f"{source}: lock-version {lock.lock_version} is not one that qualify can read (1.x)")
    _require_known(extras, lock.extras, "extra", source)
    _require_known(groups or (), lock.dependency_groups + lock.default_groups, "group", source)
    pins = [
        Pin(
            package.name,
            f"{source.rpartition('/')[2]}: package {number}",
            package.version,
            marker=checked_marker(package.marker, f"{source}: {package.name}"),
            commit=str(package.vcs.get("commit-id", "")),
            source=next((kind for kind in ("vcs", "directory", "archive") if getattr(package, kind)), ""),
        )
        for number, package in enumerate(lock.packages, 1)
    ]
    environments = [checked_marker(marker, f"{source}: environments") for marker in lock.environments]
    python = checked_specifier(lock.requires_python, f"{source}: requires-python")
    return Lock("pylock", pins, python, environments, list(lock.default_groups if groups is None else groups))


def poetry(document: dict[str, Any], source: str, groups: Sequence[str] | None) -> Lock:
    packages, pins = _convert(document, _Packages, source).package, []
    version = str(document["metadata"].get("lock-version", "1"))
    if not version.startswith("2.") or version == "2.0" or any(package.groups is None for package in packages):
        raise InputError(f"{source}: lock-version {version} has no groups and markers; run `poetry lock` with Poetry 2")
    _require_known(groups or (), ["main", *(group for p in packages for group in p.groups or ())], "group", source)
    for number, package in enumerate(packages, 1):
        for group in package.groups or ():
            marker = package.markers if isinstance(package.markers, str) else package.markers.get(group, "")
            kind = {"git": "vcs", "directory": "directory", "url": "archive", "file": "archive"}
            pins.append(
                Pin(
                    package.name,
                    f"{source.rpartition('/')[2]}: package {number}",
                    package.version,
                    marker=checked_marker(marker, f"{source}: {package.name}"),
                    commit=str(package.source.get("resolved_reference", "")),
                    source=kind.get(str(package.source.get("type")), ""),
                    optional=group not in ("main", *(groups or ())),
                )
            )
    return Lock("poetry", pins)


def uv(document: dict[str, Any], source: str) -> Lock:
    """Every package for any platform, extra or group. Which of them are needed is for `uv export` to say."""
    if document["version"] != 1:
        raise InputError(f"{source}: version {document['version']} is not one that qualify can read (1)")
    lock = _convert(document, _Packages, source)
    manifest, place = lock.manifest or _Manifest(), source.rpartition("/")[2]
    return Lock(
        "uv",
        [Pin(package.name, place, package.version, source="lock", optional=True) for package in lock.package],
        overridden=[
            package if isinstance(package, str) else package.name
            for package in (*manifest.overrides, *manifest.excludes)
        ],
        restated=[package.name for package in manifest.dependency_metadata],
    )
