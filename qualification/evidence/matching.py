"""Speed and memory of one campaign against another's: a ratio only where hardware, plan and tokens all match."""

import statistics
from collections.abc import Mapping, Sequence

import msgspec

from qualification.core.facts import MEASURES, REHEARSAL, EntryResult
from qualification.core.findings import PASS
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


def _match(first: EntryResult | None, second: EntryResult | None) -> Match:
    a, b = (MEASURES.of(side.facts) if side and side.verdict is PASS else None for side in (first, second))
    if not (first and a and b):
        return Match("it did not pass in both")
    if a.match["hardware"] != b.match["hardware"]:
        return Match(f"the hardware differs: {a.match['hardware']} against {b.match['hardware']}")
    if a.match["plan"] != b.match["plan"]:
        return Match("the campaigns have other settings, weights or prompts")
    if not a.match["tokens"] or a.match["tokens"] != b.match["tokens"]:
        return Match("they sampled other tokens" if a.match["tokens"] else "no trace shows the tokens")
    return Match(
        "", bool(REHEARSAL.of(first.facts)), _ratios(a.seconds, b.seconds), _ratios(a.peak_bytes, b.peak_bytes)
    )


def between(first: Manifest, second: Manifest) -> dict[str, Match]:
    a, b = first.having(MEASURES), second.having(MEASURES)
    return {name: _match(a.get(name), b.get(name)) for name in a | b}


def wording(matches: Mapping[str, Match], kind: str) -> str:
    if not any(not match.reason for match in matches.values()):
        reasons = "; ".join(dict.fromkeys(match.reason for match in matches.values()))
        return f"not measured: {reasons or 'only campaigns are timed, and only their full evidence has the times'}"
    lines = []
    for name, match in matches.items():
        ratios = ", ".join(f"{what} {ratio}" for what, ratio in getattr(match, kind).items())
        lines.append(
            f"{name}{' (CPU rehearsal)' if match.rehearsal else ''}: {ratios or f'not measured: {match.reason}'}"
        )
    return "B over A. " + "; ".join(lines)
