"""Speed and memory of one campaign against another's: a ratio only where hardware, plan and tokens all match."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from qualification.core.findings import Verdict
from qualification.evidence.manifest import Manifest


class Ratio(msgspec.Struct, frozen=True):
    """B over A. The spread pairs each side's best run with the other's worst."""

    ratio: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.ratio:.2f} ({self.low:.2f} to {self.high:.2f})"


class Match(msgspec.Struct, frozen=True):
    reason: str = ""
    """Why it was not measured."""
    rehearsal: bool = False
    seconds: dict[str, Ratio] = {}
    peak_bytes: dict[str, Ratio] = {}


def _ratios(first: Mapping[str, Sequence[float]], second: Mapping[str, Sequence[float]]) -> dict[str, Ratio]:
    pairs = {name: (a, second[name]) for name, a in first.items() if name in second and min(a) > 0}
    return {
        name: Ratio(statistics.fmean(b) / statistics.fmean(a), min(b) / max(a), max(b) / min(a))
        for name, (a, b) in pairs.items()
    }


def _match(first: Mapping[str, Any], second: Mapping[str, Any]) -> Match:
    a, b = first["measures"], second["measures"]
    if a["match"]["hardware"] != b["match"]["hardware"]:
        return Match(f"the hardware differs: {a['match']['hardware']} against {b['match']['hardware']}")
    if a["match"]["plan"] != b["match"]["plan"]:
        return Match("the campaigns have other settings, weights or prompts")
    if not a["match"]["tokens"] or a["match"]["tokens"] != b["match"]["tokens"]:
        return Match("they sampled other tokens" if a["match"]["tokens"] else "no trace shows the tokens")
    return Match("", first["rehearsal"], *(_ratios(a[kind], b[kind]) for kind in ("seconds", "peak_bytes")))


def between(first: Manifest, second: Manifest) -> dict[str, Match]:
    """By objective."""
    sides = [run.campaign_objectives() for run in (first, second)]
    passed = [{name: e.facts for name, e in side.items() if e.verdict is Verdict.PASS} for side in sides]
    return {
        name: (
            _match(passed[0][name], passed[1][name])
            if name in passed[0] and name in passed[1]
            else Match("it did not pass in both")
        )
        for name in sides[0] | sides[1]
    }


def wording(matches: Mapping[str, Match], kind: str) -> str:
    if not any(not match.reason for match in matches.values()):
        reasons = "; ".join(dict.fromkeys(match.reason for match in matches.values()))
        return f"not measured: {reasons or 'only campaigns are timed, and only their full evidence has the times'}"
    lines = []
    for name, match in matches.items():
        ratios = ", ".join(f"{what} {ratio}" for what, ratio in getattr(match, kind).items())
        lines.append(f"{name}{' (CPU rehearsal)' * match.rehearsal}: {ratios or f'not measured: {match.reason}'}")
    return "B over A. " + "; ".join(lines)
