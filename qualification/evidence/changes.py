"""What changed between two bundles, for "it passed last week"."""

from collections.abc import Mapping

import msgspec

from qualification.core.facts import CHECKS, LIBRARIES, MEASURED_OBJECTIVE, PACKAGES, PIN, TOOLCHAIN
from qualification.core.findings import PASS
from qualification.core.stage import Trained
from qualification.evidence.manifest import Manifest
from qualification.evidence.matching import Match
from qualification.evidence.summary import Summary

Table = dict[str, str]


class Change(msgspec.Struct, frozen=True):
    """A side is None where the thing is absent."""

    name: str
    a: str | None
    b: str | None


class Changes(msgspec.Struct, frozen=True):
    changes: dict[str, list[Change]]
    not_compared: list[str]
    """Topics that only one bundle recorded."""
    matches: dict[str, Match] = {}
    training: dict[str, Trained] = {}
    """By stage and entry."""
    lost_checks: list[str] = []
    """What the first bundle ran and the second did not."""


def _pin(pin: Mapping[str, object]) -> str:
    return f"{pin['files']} files, {str(pin['digest'])[:16]}" + (
        f", commit {str(pin['commit'])[:12]}" if pin["commit"] else ""
    )


def tables(result: Manifest | Summary) -> dict[str, Table]:
    """By topic. A topic is left out if its stage did not run."""
    origin = result if isinstance(result, Summary) else result.subject
    verdicts = {"run": str(result.verdict), **{name: str(stage.verdict) for name, stage in result.stages.items()}}
    findings = {
        " ".join(filter(None, [f.rule, f.name, f.where])): "waived" if f.waived else str(f.verdict)
        for stage in result.stages.values()
        for f in stage.findings
        if f.waived or f.verdict is not PASS
    }
    if isinstance(result, Summary):
        versions, packages = result.versions, result.packages
        libraries = {name: " ".join(d for n, d in result.libraries if n == name) for name, _ in result.libraries}
        pins = {f"pin {number}": _pin(pin) for number, pin in enumerate(result.pins, 1)}
    else:
        versions = result.versions | result.table(TOOLCHAIN)
        packages, libraries = result.table(PACKAGES), result.table(LIBRARIES)
        pins = {name: _pin(msgspec.structs.asdict(pin)) for name, pin in result.values(PIN).items()}
        verdicts |= {f"{s} {n}": str(e.verdict) for s in result.stages for n, e in result.entries(s).items() if n != s}
    subject = {"commit": origin.commit or "none", "tree": "dirty" if origin.dirty else "clean"}
    optional = {"packages": packages, "libraries": libraries, "pins": pins}
    if isinstance(result, Manifest):
        optional["measured objectives"] = result.values(MEASURED_OBJECTIVE)
    always = {"verdicts": verdicts, "findings": findings, "subject": subject, "versions": versions}
    return always | {topic: table for topic, table in optional.items() if table}


def checks_run(result: Manifest | Summary) -> list[tuple[str, ...]]:
    """Each stage, each of its entries and each of their checks, as a path of names."""
    found: list[tuple[str, ...]] = []
    for stage in result.stages:
        found.append((stage,))
        if isinstance(result, Manifest):  # A summary names no entries.
            for name, entry in result.entries(stage).items():
                found += [(stage, name), *((stage, name, check.name) for check in CHECKS.of(entry.facts) or ())]
    return found


def lost(first: Manifest | Summary, second: Manifest | Summary) -> list[str]:
    """A stage or an entry that is gone is named once, without all that it held."""
    kept = {(), *checks_run(second)}
    return [": ".join(dict.fromkeys(path)) for path in checks_run(first) if path not in kept and path[:-1] in kept]


def between(first: Mapping[str, Table], second: Mapping[str, Table]) -> Changes:
    changes = {}
    for topic in (topic for topic in first if topic in second):
        a, b = first[topic], second[topic]
        changes[topic] = [Change(name, a.get(name), b.get(name)) for name in {**a, **b} if a.get(name) != b.get(name)]
    return Changes(changes, sorted(first.keys() ^ second.keys()))
