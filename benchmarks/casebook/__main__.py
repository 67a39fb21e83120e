"""Runs the named cases, or all, on the faulty and the fixed release, and rewrites the table in the docs."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import cases, checking
from benchmarks.timing import ROOT

RESULTS = ROOT / "benchmarks/results/casebook.json"
BARE, WRITTEN, MISSED = "caught from the bare command", "caught with a written twin or resume", "**missed**"


def _run(name: str, scratch: Path) -> dict[str, Any]:
    case = cases.load()[name]
    sides = {side: cases.check(name, side, scratch / side) for side in cases.SIDES}
    outcome, fixed = BARE if case.fires(sides["buggy"]) else MISSED, [sides["fixed"]]
    if outcome == MISSED and (case.same or case.resume):
        sides |= {"buggy": cases.check(name, "buggy", scratch / "buggy", written=True)}
        fixed.append(cases.check(name, "fixed", scratch / "fixed", written=True))
        outcome = WRITTEN if case.fires(sides["buggy"]) else MISSED
    return {
        "outcome": outcome,
        "false_alarm": any(map(case.fires, fixed)),
        "buggy": sides["buggy"].findings,
        "fixed": list(dict.fromkeys(finding for own in fixed for finding in own.findings)),
    }


def _row(name: str, case: cases.Case, result: dict[str, Any]) -> list[str]:
    package, _, buggy = case.buggy[0].partition("==")
    fired = sorted(
        {f"`{rule}`" + " (warns)" * (how == "warn") for rule, how, _ in result["buggy"] if rule in case.rules}
    )
    others = sorted({f"`{rule}`" for rule, _, _ in result["fixed"]})
    on_fixed = "**false alarm**" if result["false_alarm"] else f"only {', '.join(others)}" if others else "nothing"
    releases = f"{package} {buggy}, {case.fixed[0].partition('==')[2]}"
    return [f"[{name}]({case.source})", releases, result["outcome"], ", ".join(fired), on_fixed]


def main(names: list[str]) -> None:
    known = cases.load()
    results = checking.measure(RESULTS, known, names, _run)
    heading = ["Case", "Faulty and fixed release", "Result", "Rule", "On the fixed release"]
    checking.rewrite_table("casebook.md", [heading, *(_row(name, known[name], own) for name, own in results.items())])
    print(dict(Counter(own["outcome"] for own in results.values())))
    print("false alarms:", sum(own["false_alarm"] for own in results.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
