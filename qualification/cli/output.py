"""Results, for people and for scripts."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from qualification.cli.wrapping import inert, width, wrapped
from qualification.core.findings import Finding, Verdict
from qualification.evidence.manifest import Manifest, StageResult
from qualification.evidence.reports import view
from qualification.evidence.summary import PublicStage
from qualification.io.text import one_line, printable

MAX_OF_ONE_RULE = 10
MAX_ENTRY_ROWS = 8
_STYLES = {"pass": "bold green", "fail": "bold red", "incomplete": "bold yellow", "warn": "yellow", "waived": "yellow"}


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=width())


def print_json(value: Any) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=1))


def tell(as_json: bool, value: Any, *text: str | Text) -> None:
    """The same result in either form."""
    if as_json:
        print_json(value)
    else:
        say(*text)


def result_json(
    verdict: Verdict, folder: Path, identity: str, stages: Mapping[str, StageResult | PublicStage]
) -> dict[str, Any]:
    def stage_json(stage: StageResult | PublicStage) -> dict[str, Any]:
        extra: dict[str, Any] = {}
        if isinstance(stage, StageResult):
            checks = {name: ran for name, entry in stage.entries.items() if (ran := view.checks(entry))}
            extra = {"coverage": stage.coverage, "seconds": stage.seconds, **({"checks": checks} if checks else {})}
        return {"verdict": stage.verdict, "findings": stage.findings, **extra}

    listed = {name: stage_json(stage) for name, stage in stages.items()}
    return {"verdict": verdict, "evidence": str(folder), "id": identity, "stages": listed}


def coloured(word: str) -> Text:
    return Text(word, _STYLES.get(word.lower(), ""))


def say(*parts: str | Text) -> None:
    """One line, never wrapped, so that it can be copied."""
    line = Text.assemble(*(part if isinstance(part, Text) else printable(part) for part in parts))
    line.plain = inert(line.plain)
    console().print(line, soft_wrap=True)


def print_findings(findings: Iterable[Finding]) -> None:
    told: Counter[str] = Counter()
    for finding in view.ranked(findings):
        told[finding.rule] += 1
        if told[finding.rule] <= MAX_OF_ONE_RULE:
            title = f" {finding.rule}" + (f" [{one_line(finding.name)}]" if finding.name else "")
            say(coloured(view.label(finding).upper()), Text(title, "bold"))
            # The bar keeps the subject's text off the start of a line, where a CI runner would obey it.
            for name, text in [("", finding.message), *view.details(finding)]:
                lines = text.split("\n") if text else []
                if name != "repeat":
                    lines = [piece for line in lines for piece in wrapped(line, 14 if name else 4)]
                for number, line in enumerate(lines):
                    say(Text("  | " + (f"{name + ':' if not number else '':10}" if name else ""), "dim"), line)
            say()
    for rule, number in told.items():
        if number > MAX_OF_ONE_RULE:
            say(f"{number - MAX_OF_ONE_RULE} more of {rule}; --json has them all.\n")


def print_table(columns: Iterable[str], rows: Iterable[Iterable[str | Text]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for column in columns:
        table.add_column(column, overflow="fold", justify="right" if column == "time" else "left")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(one_line(cell)) for cell in row))
    screen = console()
    with screen.capture() as captured:
        screen.print(table)
    print(inert("\n".join(line.rstrip() for line in captured.get().splitlines())))


def print_manifest(manifest: Manifest) -> None:
    if scope := view.scope(manifest):
        say("\n".join(wrapped(scope, 0)), "\n")
    print_findings(finding for _, finding in manifest.findings())
    rows: list[list[str | Text]] = []
    for name, stage in manifest.stages.items():
        rows.append([name, coloured(stage.verdict), stage.coverage or "nothing", f"{stage.seconds:.1f} s"])
        shown = {n: e for n, e in stage.entries.items() if len(stage.entries) <= MAX_ENTRY_ROWS or e.verdict != "pass"}
        for entry_name, entry in shown.items():
            if len(stage.entries) > 1:
                coverage = entry.coverage.partition("; seen")[0] or "nothing"
                rows.append([f" - {entry_name}", coloured(entry.verdict), coverage, ""])
            rows += [[f"   {check.name}", coloured(check.verdict), check.covered, ""] for check in view.checks(entry)]
    print_table(("stage", "verdict", "coverage", "time"), rows)
    say()
    subject = manifest.subject
    say(coloured(manifest.verdict.upper()), f": {one_line(subject.name)}")
    say(f"  python:    {one_line(subject.python)}\n  commit:    {view.revision(subject)}")


def print_ending(manifest: Manifest) -> None:
    """What a pass means, and the few things that are most worth enabling."""
    if manifest.verdict is Verdict.PASS:
        say("\n", "\n".join(wrapped(view.of_a_pass(manifest), 0)))
    for limit in view.worth_enabling(manifest):
        say(Text("  not shown: " + "\n           | ".join(wrapped(limit, 13)), "dim"))
