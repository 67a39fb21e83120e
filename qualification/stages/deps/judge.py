"""The deps verdict."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
from packaging.utils import canonicalize_name

from qualification.core import exits
from qualification.core import rules as common
from qualification.core.facts import PACKAGES, TOOLCHAIN
from qualification.core.findings import FAIL, WARN, Finding, Outcome
from qualification.core.folder import Folder
from qualification.core.git import Revision
from qualification.core.subject import SUBJECT_FILE, Interpreter
from qualification.io import globs
from qualification.io.messages import count, some
from qualification.stages.deps import collect, conda, installation, rules, versions
from qualification.stages.deps.collect import Origin
from qualification.stages.deps.config import Config
from qualification.stages.deps.files import Files
from qualification.stages.deps.locks.conda import CONDA
from qualification.stages.deps.locks.model import Lock, Pin

_NOT_AS_LOCKED = ("deps.missing", "deps.drifted", "deps.wrong-build", "deps.wrong-commit", "deps.doubly-installed")


def judge(config: Config, folder: Folder) -> Outcome:
    interpreter = Folder(folder.root).read(SUBJECT_FILE, Interpreter)
    installed, toolchain = interpreter.installed(), folder.read(collect.TOOLCHAIN_FILE, dict[str, str])
    facts = PACKAGES({name: found.version for name, found in sorted(installed.items())}) | TOOLCHAIN(toolchain)
    findings: list[Finding] = []
    lock = Lock("none", [])
    if config.lock and not folder.has(collect.LOCK_FILE):
        said = exits.last_lines(folder / collect.EXPORT_FOLDER)
        findings.append(rules.LOCK_UNREAD(config.lock, "uv could not export the lock", actual=said))
    elif config.lock:
        lock = folder.read(collect.LOCK_FILE, Lock)
    audit = _Audit(config, folder, interpreter, lock)
    if (config.lock or config.pins) and not findings:
        findings += audit.against_lock()
    findings += audit.installation({finding.where for finding in findings if finding.rule == "deps.missing"})
    findings += installation.driver(str(config.driver or ""), toolchain, installed)

    required: set[str] = {canonicalize_name(pin.name) for pin in audit.conda_pins}
    required |= {name for name, pins in audit.pins.items() if any(not pin.optional for pin in pins)}
    wrong = {canonicalize_name(f.where) for f in findings if f.rule in _NOT_AS_LOCKED and f.verdict is FAIL}
    locked = f"{len(required - wrong)} of {count(len(required), 'package')} as locked" if required else "no lock"
    coverage = f"{locked}; requirements of {len(installed)} installed"
    if config.files:
        coverage += f"; {count(folder.read(collect.FILES_FILE, Files).checked, 'file')} against RECORD"
    others = folder.read(collect.OTHERS_FILE, list[str]) if config.interpreters else []
    for number, python in enumerate(others, 1):
        findings += _other(audit, python, folder / f"{collect.OTHER_FOLDER}-{number}")
    coverage += f"; {count(len(others), 'more interpreter')}" if others else ""
    return Outcome(findings, coverage if installed or required else "", facts)


class _Audit:
    """Of one interpreter."""

    def __init__(self, config: Config, folder: Folder, interpreter: Interpreter, lock: Lock) -> None:
        self.config, self.folder, self.interpreter, self.lock = config, folder, interpreter, lock
        listed = folder.read(collect.CONDA_FILE, list[conda.Package]) if folder.has(collect.CONDA_FILE) else []
        self.conda = {package.name: package for package in listed}
        self.by_conda = {name for package in listed for name in package.distributions}
        self.conda_pins = [pin for pin in lock.pins if pin.source == CONDA]
        layers: list[dict[str, list[Pin]]] = [defaultdict(list), defaultdict(list)]
        for layer, pins in zip(layers, (lock.pins, config.stated_pins), strict=True):
            for pin in pins:
                if pin.source != CONDA and versions.holds(pin.marker, interpreter.markers, config.extras, lock.groups):
                    layer[canonicalize_name(pin.name)].append(pin)
        self.pins = {**layers[0], **layers[1]}
        """By package, those that apply. The plan's own replace the lock's."""

    def against_lock(self) -> Iterator[Finding]:
        config, lock, installed, file = self.config, self.lock, self.interpreter.installed(), collect.CHECKOUTS_FILE
        checkouts = self.folder.read(file, dict[str, Revision]) if self.folder.has(file) else {}
        yield from versions.fits_platform(lock, self.interpreter)
        applies = any(not pin.optional or name in installed for name, pins in self.pins.items() for pin in pins)
        if not (applies or self.conda_pins):
            message = "no package of the lock applies to the subject, so nothing was held to it"
            yield rules.EMPTY_LOCK(config.lock, message)
        for name, pins in self.pins.items():
            yield from versions.against_pins(name, pins, installed.get(name), checkouts.get(name))
        if lock.kind == CONDA:
            yield from conda.against_pins(self.conda_pins, self.conda, config.exact, set(self.pins))
        if lock.unchecked:
            yield rules.UNNAMED(config.lock, "lines that name no package were not checked", actual=some(lock.unchecked))
        covered = {*self.pins, *versions.TOOLING, *(self.by_conda if lock.kind == CONDA else ())}
        if unlocked := sorted(installed.keys() - covered) if config.lock else []:
            yield rules.UNLOCKED(
                unlocked[0],
                f"{count(len(unlocked), 'package')} installed but not in the lock",
                FAIL if config.exact else WARN,
                actual=some((f"{name} {installed[name].version}" for name in unlocked), 30),
                also=tuple(unlocked[1:]),
            )

    def installation(self, missing: set[str]) -> Iterator[Finding]:
        folder = self.folder
        extras = {name: {extra for pin in pins for extra in pin.extras} for name, pins in self.pins.items()}
        yield from versions.requirements(self.interpreter, self.lock, extras, missing)
        yield from installation.doubles(self.interpreter)
        if folder.has(collect.ORIGINS_FILE):
            yield from installation.shadows(folder.read(collect.ORIGINS_FILE, list[Origin]))
        else:
            silent = rules.NO_ORIGINS(folder.place(collect.PROBE_FOLDER), "the search for modules gave no answer")
            yield exits.problem(folder / collect.PROBE_FOLDER, "deps", "the subject's interpreter") or silent
        if self.config.files:
            files = folder.read(collect.FILES_FILE, Files)
            yield from installation.damage(files, self.interpreter.installed(), self.by_conda)


def _other(subject: _Audit, python: str, folder: Folder) -> Iterator[Finding]:
    """A worker installs what it needs of the lock, so only what it has is held to it."""
    if not folder.has(SUBJECT_FILE):
        yield exits.problem(folder, "deps", python) or common.NOT_RUN.of("deps")(python, f"{python} gave no answer")
        return
    config = subject.config
    audit = _Audit(config, folder, other := folder.read(SUBJECT_FILE, Interpreter), subject.lock)
    drifted = [
        finding for finding in audit.against_lock() if finding.rule in _NOT_AS_LOCKED and finding.rule != "deps.missing"
    ]
    for finding in (*drifted, *audit.installation(set())):
        yield msgspec.structs.replace(
            finding, where=f"{python}: {finding.where}", message=f"in {python}, {finding.message}"
        )
    ours, theirs = (
        {"python": side.markers["python_full_version"]}
        | {name: package.version for name, package in side.installed().items()}
        for side in (subject.interpreter, other)
    )
    same = {
        name
        for name in ours | theirs
        if any(globs.matches(name, canonicalize_name(pattern)) for pattern in config.same)
    }
    for verdict, names in ((FAIL, same), (WARN, ours.keys() & theirs.keys() - same - versions.TOOLING)):
        if differing := sorted(name for name in names if ours.get(name) != theirs.get(name)):
            sides = {
                key: some((f"{name} {side.get(name, 'absent')}" for name in differing), 30)
                for key, side in (("expected", ours), ("actual", theirs))
            }
            places = [f"{python}: {name}" for name in differing]
            message = f"{python} differs from the subject in {some(differing)}"
            yield rules.INTERPRETERS_DIFFER(places[0], message, verdict, also=tuple(places[1:]), **sides)
