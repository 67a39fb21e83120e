"""The deps verdict."""

from collections import defaultdict
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from qualification.core import exits
from qualification.core.facts import PACKAGES, TOOLCHAIN
from qualification.core.findings import FAIL, WARN, Finding, Outcome
from qualification.core.folder import Folder
from qualification.core.subject import SUBJECT_FILE, Interpreter
from qualification.io.messages import count, some
from qualification.stages.deps import collect, installation, rules, versions
from qualification.stages.deps.collect import Origin
from qualification.stages.deps.config import Config
from qualification.stages.deps.files import Files
from qualification.stages.deps.locks.model import Lock, Pin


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

    pins = _applicable(config, lock, interpreter)
    required = [name for name, own in pins.items() if any(not pin.optional for pin in own)]
    if (config.lock or config.pins) and not findings:
        findings += _against_lock(config, lock, pins, interpreter)
    missing = {finding.where for finding in findings if finding.rule == "deps.missing"}
    extras = {name: {extra for pin in own for extra in pin.extras} for name, own in pins.items()}
    findings += versions.requirements(interpreter, extras, missing)
    findings += installation.doubles(interpreter)
    findings += installation.driver(str(config.driver or ""), toolchain, installed)
    if folder.has(collect.ORIGINS_FILE):
        findings += installation.shadows(folder.read(collect.ORIGINS_FILE, list[Origin]))
    else:
        silent = rules.NO_ORIGINS(folder.place(collect.PROBE_FOLDER), "the search for modules gave no answer")
        findings.append(exits.problem(folder / collect.PROBE_FOLDER, "deps", "the subject's interpreter") or silent)

    wrong = {
        f.where for f in findings if f.rule in ("deps.missing", "deps.drifted", "deps.wrong-build", "deps.wrong-commit")
    }
    locked = f"{len(set(required) - wrong)} of {count(len(required), 'package')} as locked" if required else "no lock"
    coverage = f"{locked}; requirements of {len(installed)} installed"
    if config.files:
        files = folder.read(collect.FILES_FILE, Files)
        findings += installation.damage(files, installed)
        coverage += f"; {count(files.checked, 'file')} against RECORD"
    return Outcome(findings, coverage if installed or required else "", facts)


def _applicable(config: Config, lock: Lock, interpreter: Interpreter) -> dict[str, list[Pin]]:
    """By package. The plan's own pins replace the lock's."""
    layers: list[dict[str, list[Pin]]] = [defaultdict(list), defaultdict(list)]
    for layer, listed in zip(layers, (lock.pins, config.own_pins), strict=True):
        for pin in listed:
            if versions.holds(pin.marker, interpreter.markers, config.extras, lock.groups):
                layer[canonicalize_name(pin.name)].append(pin)
    return {**layers[0], **layers[1]}


def _against_lock(
    config: Config, lock: Lock, pins: dict[str, list[Pin]], interpreter: Interpreter
) -> Iterator[Finding]:
    installed = interpreter.installed()
    yield from versions.fits_platform(lock, interpreter)
    if not any(not pin.optional or name in installed for name, own in pins.items() for pin in own):
        yield rules.EMPTY_LOCK(config.lock, "no package of the lock applies to the subject, so nothing was held to it")
    for name, own in pins.items():
        yield from versions.against_pins(name, own, installed.get(name))
    if lock.unchecked:
        yield rules.UNNAMED(config.lock, "lines that name no package were not checked", actual=some(lock.unchecked))
    if unlocked := sorted(set(installed) - set(pins) - versions.TOOLING) if config.lock else []:
        yield rules.UNLOCKED(
            unlocked[0],
            f"{count(len(unlocked), 'package')} installed but not in the lock",
            FAIL if config.exact else WARN,
            actual=some((f"{name} {installed[name].version}" for name in unlocked), 30),
            also=tuple(unlocked[1:]),
        )
