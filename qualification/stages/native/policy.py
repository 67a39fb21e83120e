"""What loads and still is not fit: denied, stubbed or rival libraries, and code for another stack, CPU or GPU."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from qualification.core import runtimes
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN, Finding
from qualification.io import globs
from qualification.io.messages import count, some
from qualification.stages.native import rules
from qualification.stages.native.config import Config
from qualification.stages.native.linker import fatbin
from qualification.stages.native.linker.system import version_key
from qualification.stages.native.loading import arrow, is_strict
from qualification.stages.native.records import CACHE, HOOK, INTERPRETER, Audit, Library, Opened

REFUSES_EXECUTABLE_STACK = (2, 41)


@dataclass(frozen=True)
class Reached:
    path: str
    library: Library
    chain: list[str]
    opened: Opened
    scanned: bool
    """It was itself opened, and is not only something of the system's that another needs."""

    @property
    def strict(self) -> bool:
        return is_strict(self.opened)


def reached(audit: Audit) -> list[Reached]:
    """Each library once, by the strictest and then the shortest way to it."""
    scanned = {number for opened in audit.opened if opened.origin != INTERPRETER for number in _roots(opened)}
    ways = []
    for opened in audit.opened:
        chains: list[list[str]] = []
        for position, (number, parent) in enumerate(zip(opened.closure, opened.parents, strict=True)):
            chains.append([*(chains[parent] if parent < position else []), audit.paths[number]])
            ways.append(Reached(audit.paths[number], audit.libraries[number], chains[-1], opened, number in scanned))
    first: dict[str, Reached] = {}
    for way in sorted(ways, key=lambda way: (not way.strict, len(way.chain))):
        first.setdefault(way.path, way)
    return list(first.values())


def _roots(opened: Opened) -> list[int]:
    """A hook's closure starts with the interpreter, and has the hooks as further roots."""
    roots = [number for position, number in enumerate(opened.closure) if opened.parents[position] == position]
    return (roots[1:] or roots) if opened.origin == HOOK else roots


def _named(pattern: str, *names: str) -> bool:
    """`libimf.so` also names libimf.so.5."""
    spellings = [spelling for name in names for spelling in (name, os.path.basename(name))]
    return any(globs.matches(name, pattern) or globs.matches(name, f"{pattern}.[0-9]*") for name in spellings if name)


def denied(config: Config, audit: Audit, ways: list[Reached]) -> Iterator[Finding]:
    for pattern in config.deny:
        askers = [(way, name) for way in ways for name in way.library.needed if _named(pattern, name)]
        present = [way for way in ways if _named(pattern, way.path, way.library.soname)]
        mapped = [audit.paths[n] for n in audit.resident if _named(pattern, audit.paths[n], audit.libraries[n].soname)]
        if askers:
            (way, name), places = askers[0], list(dict.fromkeys(way.path for way, _ in askers))
            cache = f", in the JIT cache {way.opened.cache}" if way.opened.origin == CACHE else ""
            message = f"{name} is denied by the plan: {arrow(way.chain, name)}{cache}"
            yield rules.DENIED(places[0], message, also=tuple(places[1:]))
        elif present or mapped:
            path = [*mapped, *(way.path for way in present)][0]
            verdict = FAIL if mapped or any(way.strict for way in present) else WARN
            message = f"{pattern} is denied by the plan, and is {'loaded' if mapped else 'there'}"
            yield rules.DENIED(path, message, verdict)


def required(config: Config, ways: list[Reached]) -> Iterator[Finding]:
    for pattern in dict.fromkeys([*config.require, *config.exports]):
        matches = [way for way in ways if _named(pattern, way.path, way.library.soname)]
        if not matches:
            yield rules.REQUIRED_LIBRARY(pattern, f"no library that was audited or loaded is named {pattern}")
        for way in matches:
            if lacking := [name for name in config.exports.get(pattern, ()) if name not in way.library.exports]:
                yield rules.MISSING_EXPORT(way.path, f"{os.path.basename(way.path)} does not export {some(lacking)}")


def fitness(config: Config, audit: Audit, way: Reached) -> Iterator[Finding]:
    library, target, verdict = way.library, audit.target, FAIL if way.strict else WARN
    chain = arrow(way.chain)
    if len(way.chain) > 1 and runtimes.is_stub(way.path) and "stub" not in library.soname:
        yield rules.DRIVER_STUB(way.path, f"a link-time stub is found instead of the real library: {chain}", verdict)
    if library.executable_stack and way.opened.origin not in (HOOK, INTERPRETER):
        refused = version_key(target.glibc) >= REFUSES_EXECUTABLE_STACK
        message = f"{chain} needs an executable stack, which glibc refuses from 2.41 (the target has {target.glibc or 'an unknown one'})"
        yield rules.EXECUTABLE_STACK(way.path, message, verdict if refused else PASS)
    if library.cpu_level > target.cpu_level:
        levels = {"expected": f"x86-64-v{target.cpu_level}", "actual": f"x86-64-v{library.cpu_level}"}
        yield rules.CPU_LEVEL(way.path, f"{chain} is built for a newer CPU than the target's", verdict, **levels)
    if config.glibc and way.scanned and version_key(library.newest_glibc) > version_key(config.glibc):
        versions = {"expected": f"at most GLIBC_{config.glibc}", "actual": f"GLIBC_{library.newest_glibc}"}
        yield rules.MISSING_VERSION(way.path, f"{chain} needs a newer glibc than the target's", verdict, **versions)
    if config.devices and library.gpu_error:
        yield rules.UNKNOWN_GPU_CODE(way.path, f"{chain}: {library.gpu_error}", INCOMPLETE if way.strict else WARN)
    if library.gpu_code:
        for device in config.devices:
            lacking = {
                t: n
                for t, n in library.gpu_code.items()
                if not any(fatbin.runs_on(target, device) for target in t.split())
            }
            total, built = sum(library.gpu_code.values()), some(
                sorted({t for targets in lacking for t in targets.split()}), 12
            )
            if sum(lacking.values()) == total:
                hint = f"Rebuild it with TORCH_CUDA_ARCH_LIST={device // 10}.{device % 10}, or with PTX."
                message = f"{chain} has no code that runs on sm_{device}"
                yield rules.GPU_ARCHITECTURE(
                    way.path, message, verdict, expected=f"sm_{device}", actual=built, hint=hint
                )
            elif lacking:
                message = f"{chain}: {total - sum(lacking.values())} of {count(total, 'container')} of GPU code run on sm_{device}"
                yield rules.PARTIAL_GPU_CODE(way.path, message, actual=f"the others have only {built}")


def rivals(audit: Audit) -> Iterator[Finding]:
    def among(numbers: list[int]) -> Iterator[runtimes.Rivalry]:
        return runtimes.rivalries({audit.paths[n]: audit.libraries[n].runtime for n in [*audit.resident, *numbers]})

    # What one library brings is certain to meet. What two strictly judged ones bring meets if both are imported.
    strict = [opened for opened in audit.opened if is_strict(opened)]
    cases = [(rivalry, True) for opened in strict for rivalry in among(opened.closure)]
    cases += [(rivalry, False) for opened in audit.opened if not is_strict(opened) for rivalry in among(opened.closure)]
    cases += [(r, False) for r in among([n for opened in strict for n in opened.closure]) if "CUDA" not in r.message]
    told = set()
    for rivalry, certain in cases:
        if rivalry.message not in told:
            told.add(rivalry.message)
            verdict = FAIL if rivalry.fatal and certain else WARN
            yield rules.RIVAL_RUNTIMES(rivalry.paths[0], rivalry.message, verdict, actual=some(rivalry.paths))
