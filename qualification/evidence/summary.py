"""The public summary. It is built from an allow-list: each field is a count, a digest, a version or a word of ours.

Nothing that a user or a subject wrote passes through, so there is nothing to scrub: no entry name, path, command,
message or test id, and no digest of a private file.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from qualification.core.facts import LIBRARIES, PACKAGES, PIN, TOOLCHAIN, EntryResult, Fact
from qualification.core.findings import Finding, Verdict, overall
from qualification.core.stage import Stages
from qualification.evidence.manifest import Manifest, StageResult

KIND = "summary"
REPORT_FILE = "report.md"

_NAME = re.compile(r"\w[\w.+-]{0,127}", re.ASCII)
_VERSION = re.compile(r"\d+(?:[.!]\d+)*(?:\.?(?:a|b|rc|post|dev)\d+)*(?:\+(?:cpu|cu\d+|rocm[\d.]+|xpu)(?![\w.]))?")
_DIGEST = re.compile(r"[0-9a-f]{40,64}")
_MACHINES = ("x86_64", "aarch64", "arm64", "ppc64le")


class PublicEntry(msgspec.Struct, frozen=True):
    verdict: Verdict
    facts: dict[str, Any]


class PublicStage(msgspec.Struct, frozen=True):
    verdict: Verdict
    findings: list[Finding]
    """Their rules and verdicts alone, each once."""
    counts: dict[str, int]
    entries: list[PublicEntry]


class Summary(msgspec.Struct, frozen=True):
    format: int
    kind: str
    verdict: Verdict
    private_id: str
    judges: str
    date: str
    commit: str
    dirty: bool
    environment: str
    strict: bool
    versions: dict[str, str]
    not_shown: list[str]
    stages: dict[str, PublicStage]
    packages: dict[str, str]
    pins: list[dict[str, Any]]
    libraries: list[tuple[str, str]]


def _version(text: str) -> str:
    """A local label other than a build's may name a person or a host."""
    match = _VERSION.search(text)
    return match[0] if match else ""


def _digest(text: str) -> str:
    return text if _DIGEST.fullmatch(text) else ""


def build(manifest: Manifest, private_id: str, judges: str, registry: Stages) -> Summary:
    versions = {name: _version(text) for name, text in manifest.versions.items()}
    versions["machine"] = next((known for known in _MACHINES if known == manifest.versions["machine"]), "other")
    for name, text in manifest.table(TOOLCHAIN).items():
        versions[name] = _version(
            (re.findall(r"(?<![\w.-])V?(\d+\.\d\S*)", text.partition(": ")[2] or text) or [""])[-1]
        )
    libraries = [(name.rpartition("/")[2], digest) for name, digest in manifest.table(LIBRARIES).items()]
    return Summary(
        format=manifest.format,
        kind=KIND,
        verdict=manifest.verdict,
        private_id=private_id,
        judges=judges,
        date=manifest.created[:10],
        commit=_digest(manifest.subject.commit),
        dirty=manifest.subject.dirty,
        environment=_digest(manifest.environment),
        strict=manifest.scope.strict,
        versions=versions,
        not_shown=list(manifest.scope.not_shown),
        stages={name: _stage(stage, registry[name].public) for name, stage in manifest.stages.items()},
        packages={name: _version(v) for name, v in manifest.table(PACKAGES).items() if _NAME.fullmatch(name)},
        pins=[
            {"files": pin.files, **{key: _digest(getattr(pin, key)) for key in ("digest", "commit", "patch")}}
            for pin in manifest.values(PIN).values()
        ],
        libraries=sorted((name if _NAME.fullmatch(name) else "", _digest(digest)) for name, digest in libraries),
    )


def _stage(stage: StageResult, public: Sequence[Fact[Any]]) -> PublicStage:
    rules = dict.fromkeys(
        (finding.rule, finding.verdict, "yes" if finding.waived else "") for finding in stage.findings
    )
    return PublicStage(
        verdict=stage.verdict,
        findings=[Finding(rule, verdict, waived=waived) for rule, verdict, waived in rules],
        counts=dict(Counter("waived" if finding.waived else str(finding.verdict) for finding in stage.findings)),
        entries=[
            PublicEntry(
                entry.verdict, {fact.name: entry.facts[fact.name] for fact in public if entry.facts.get(fact.name)}
            )
            for entry in stage.entries.values()
        ],
    )


def is_consistent(public: Summary) -> bool:
    stages = public.stages.values()
    told = all(stage.verdict == overall((f.verdict for f in stage.findings), public.strict) for stage in stages)
    return told and public.verdict == overall(stage.verdict for stage in stages)


def strictly(public: Summary) -> Summary:
    stages = {
        name: msgspec.structs.replace(
            stage, verdict=overall((finding.verdict for finding in stage.findings), strict=True)
        )
        for name, stage in public.stages.items()
    }
    return msgspec.structs.replace(public, stages=stages, verdict=overall(stage.verdict for stage in stages.values()))


def claims_more(said: str, found: str) -> bool:
    order = list(map(str, Verdict))
    return said not in order or found not in order or order.index(said) < order.index(found)


def _within(said: Any, found: Any) -> bool:
    if isinstance(said, dict) and isinstance(found, dict):
        return all(key in found and _within(value, found[key]) for key, value in said.items())
    if isinstance(said, list | tuple) and isinstance(found, list | tuple):
        return all(any(_within(item, other) for other in found) for item in said)
    return bool(said == found)


def untrue(public: Summary, rebuilt: Summary, registry: Stages) -> list[str]:
    """The fields that the private evidence does not bear out. An older build may have said less, but nothing else."""
    said, found = (msgspec.json.decode(msgspec.json.encode(summary)) for summary in (public, rebuilt))
    differing = [key for key in said if said[key] != found[key] and key != "judges"]
    if public.judges == rebuilt.judges:
        return differing

    def holds(name: str, stage: PublicStage) -> bool:
        concluded = {fact.name: None for fact in registry[name].public if fact.by_rules}
        facts = [
            [entry["facts"] | concluded for entry in summary["stages"][name]["entries"]] for summary in (said, found)
        ]
        return not claims_more(stage.verdict, rebuilt.stages[name].verdict) and _within(*facts)

    entries = [
        EntryResult(entry.verdict, "", entry.facts) for stage in rebuilt.stages.values() for entry in stage.entries
    ]
    of_gpus = {limit for stage in registry.values() if stage.group == "gpu" for limit in stage.limits(entries)}
    excused = {
        "verdict": not claims_more(public.verdict, rebuilt.verdict),
        "not_shown": bool(public.not_shown) and of_gpus <= set(public.not_shown),
        "stages": public.stages.keys() == rebuilt.stages.keys()
        and all(holds(*named_stage) for named_stage in public.stages.items()),
        **{key: _within(said[key], found[key]) for key in ("versions", "packages", "pins", "libraries")},
    }
    return [key for key in differing if not excused.get(key)]
