"""What a lock asks for. Markers are kept as text, to be evaluated against the subject rather than this process."""

import msgspec
from packaging.markers import InvalidMarker, Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from qualification.io.messages import InputError


class Pin(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    place: str
    version: str = ""
    """The one version that is allowed."""
    range: str = ""
    """A specifier that allows more than one."""
    marker: str = ""
    extras: tuple[str, ...] = ()
    commit: str = ""
    source: str = ""
    """"vcs", "archive", "directory" or "conda", if it is not from an index."""
    archive_sha256: str = ""
    optional: bool = False
    """It need not be installed, but must match if it is."""
    url: str = ""
    """The folder that it was built in, where the lock says nothing else of it."""
    build: str = ""
    """Of a conda package."""


class Lock(msgspec.Struct, frozen=True):
    kind: str
    pins: list[Pin]
    requires_python: str = ""
    environments: list[str] = []
    groups: list[str] = []
    """The dependency groups that markers see."""
    unchecked: list[str] = []
    """Lines that name no package, such as `-e .`."""
    overridden: list[str] = []
    """Packages on which the lock overrules what others require."""
    restated: list[str] = []
    """Packages whose own requirements it replaces."""


def checked_marker(marker: str, place: str) -> str:
    try:
        return marker and str(Marker(marker))
    except (InvalidMarker, RecursionError):
        raise InputError(f"{place}: not a valid marker: {marker[:200]}") from None


def checked_specifier(specifier: str, place: str) -> str:
    try:
        return str(SpecifierSet(specifier))
    except InvalidSpecifier:
        raise InputError(f"{place}: not a valid version range: {specifier[:200]}") from None
