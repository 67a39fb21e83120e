"""Installed versions against the lock, and against one another's requirements, under the subject's markers."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from qualification.core.findings import WARN, Finding
from qualification.core.git import Revision
from qualification.core.subject import Distribution, Interpreter
from qualification.io.messages import InputError, some
from qualification.stages.deps import rules
from qualification.stages.deps.locks.model import Lock, Pin

# Installers put these in every environment, and locks leave them out.
TOOLING = {"pip", "setuptools", "wheel", "uv", "qualification"}


def holds(marker: str, markers: Mapping[str, str], extras: Sequence[str] = (), groups: Sequence[str] = ()) -> bool:
    sets = {"extras": frozenset(extras), "dependency_groups": frozenset(groups)}
    try:
        return not marker or any(
            Marker(marker).evaluate({**markers, **sets, "extra": extra}) for extra in extras or [""]
        )
    except (UndefinedComparison, UndefinedEnvironmentName, InvalidVersion) as error:
        raise InputError(f"the marker {marker} cannot be evaluated: {error}") from None


def within(version: str, specifier: str | SpecifierSet) -> bool:
    try:
        return SpecifierSet(str(specifier)).contains(version, prereleases=True)
    except (InvalidVersion, InvalidSpecifier):
        return False


def _same_version(locked: str, installed: str) -> bool:
    """A lock that names a build needs that build; one that does not accepts any."""
    try:
        wanted, found = Version(locked), Version(installed)
    except InvalidVersion:
        return locked == installed
    return wanted == (found if wanted.local else Version(found.public))


def fits_platform(lock: Lock, interpreter: Interpreter) -> Iterator[Finding]:
    python = interpreter.markers["python_full_version"].rstrip("+")
    if not within(python, lock.requires_python):
        message = "the lock is for another Python"
        yield rules.WRONG_PYTHON("python", message, expected=lock.requires_python, actual=python)
    if lock.environments and not any(holds(marker, interpreter.markers) for marker in lock.environments):
        yield rules.WRONG_PLATFORM("python", "the lock is for other platforms", expected=some(lock.environments))


def against_pins(
    name: str, pins: list[Pin], found: Distribution | None, checkout: Revision | None
) -> Iterator[Finding]:
    """`pins` are those of one package that apply to the subject."""
    required = [pin for pin in pins if not pin.optional]
    if not found:
        if required:
            wanted = required[0].version or required[0].range or "any version"
            yield rules.MISSING(name, f"{name} is locked at {required[0].place} but not installed", expected=wanted)
        return
    # uv's list has every fork's version, of which one is enough; everything else must hold at once.
    forks = [] if required else [pin for pin in pins if pin.source == "lock"]
    problems = [
        problem for pin in pins if pin.source != "lock" and (problem := _against_pin(name, pin, found, checkout))
    ]
    misfits = [problem for pin in forks if (problem := _against_pin(name, pin, found, checkout))]
    if problems or (forks and len(misfits) == len(forks)):
        yield (problems or misfits)[0]
    elif not any(
        pin.version or pin.commit or pin.archive_sha256 or pin.source in ("directory", "lock") for pin in pins
    ):
        wanted = required[0].range if required else ""
        yield rules.UNPINNED(name, f"{pins[0].place} does not pin {name}", expected=wanted, actual=found.version)
    elif "+" in found.version and not any("+" in pin.version for pin in pins):
        yield rules.BUILD(name, f"the lock names no build of {name}; {found.version} is installed")


def _against_pin(name: str, pin: Pin, found: Distribution, checkout: Revision | None) -> Finding | None:
    if (pin.version and not _same_version(pin.version, found.version)) or (
        pin.range and not within(found.version, pin.range)
    ):
        build = "+" in pin.version and _same_version(pin.version.partition("+")[0], found.version)
        rule, what = (rules.WRONG_BUILD, "build") if build else (rules.DRIFTED, "version")
        message = f"{name} is installed in another {what} than {pin.place} locks"
        return rule(name, message, expected=pin.version or pin.range, actual=found.version)
    commit = str(found.direct_url.get("vcs_info", {}).get("commit_id", checkout.commit if checkout else ""))
    if pin.commit and not commit.lower().startswith(pin.commit.lower()):
        hint = "" if commit else "An install from an index or a folder records no commit. Pin it in [[sources]]."
        message = f"{name} was not installed from the commit that {pin.place} locks"
        return rules.WRONG_COMMIT(name, message, expected=pin.commit, actual=commit or "no recorded commit", hint=hint)
    if pin.commit and checkout and checkout.dirty:
        return rules.WRONG_COMMIT(
            name, f"the checkout of {name} is at the locked commit, with uncommitted changes", WARN
        )
    # pip freezes a conda package as the folder that it was built in, which is all that tells its builds apart.
    if pin.url and pin.url != (url := found.direct_url.get("url")):
        if "dir_info" in found.direct_url and found.installer != "conda":
            return rules.UNPINNED(
                name, f"{pin.place} names another folder for {name}", expected=pin.url, actual=str(url)
            )
        message = f"{name} was not installed from the build that {pin.place} locks"
        return rules.DRIFTED(name, message, expected=pin.url, actual=f"{found.version} from {url or 'an index'}")
    digest = found.direct_url.get("archive_info", {}).get("hashes", {}).get("sha256")
    if pin.archive_sha256 and digest and digest != pin.archive_sha256:
        message = f"{name} was installed from another archive than {pin.place} locks"
        return rules.DRIFTED(name, message, expected=pin.archive_sha256, actual=str(digest))
    return None


def requirements(
    interpreter: Interpreter, lock: Lock, extras: Mapping[str, set[str]], reported: set[str]
) -> Iterator[Finding]:
    """`extras` are those that the lock asks for. A package in `reported` is already known to be missing."""
    installed, python = interpreter.installed(), interpreter.markers["python_full_version"].rstrip("+")
    pending = [(name, extra) for name in installed for extra in ("", *sorted(extras.get(name, ())))]
    unmet: dict[str, dict[str, str]] = defaultdict(dict)
    for name, extra in pending:
        for line in installed[name].requires:
            try:
                needed = Requirement(line)
                if not holds(str(needed.marker or ""), interpreter.markers, [extra] if extra else []):
                    continue
            except (InvalidRequirement, InputError):
                if not extra and "extra" not in line:
                    yield rules.BAD_METADATA(name, f"{name} has a requirement that cannot be read", actual=line)
                continue
            key: str = canonicalize_name(needed.name)
            if key not in installed or (needed.specifier and not within(installed[key].version, needed.specifier)):
                unmet[key][name] = f"{name} {installed[name].version} needs {needed.name}{needed.specifier}"
            elif needed.extras:
                pending += [(key, more) for more in sorted(needed.extras) if (key, more) not in pending]
    overridden, restated = (set(map(canonicalize_name, names)) for names in (lock.overridden, lock.restated))
    for key, needs in unmet.items():
        actual = installed[key].version if key in installed else "not installed"
        if key in overridden or needs.keys() <= restated:
            yield rules.OVERRIDDEN(key, f"the lock overrules this: {some(needs.values())}", actual=actual)
        elif key not in reported:
            yield rules.UNSATISFIED(key, some(needs.values()), expected=next(iter(needs.values())), actual=actual)
    for name, found in installed.items():
        with contextlib.suppress(InvalidSpecifier):  # pip passes over these too.
            if not within(python, SpecifierSet(found.requires_python)):
                message = f"{name} {found.version} needs another Python"
                yield rules.UNSATISFIED(name, message, expected=found.requires_python, actual=python)
