"""Plants known faults in the reference stack, runs the ordinary stages on them and on their clean twins, and keeps score."""

import shutil
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from qualification.core import reference
from qualification.core.findings import FAIL, INCOMPLETE, PASS, Finding, Verdict
from qualification.engine import run as runner
from qualification.engine.collect import Progress
from qualification.evidence.manifest import Manifest
from qualification.io import tables
from qualification.io.messages import PlanError
from qualification.io.text import toml_value

# These say that a check could not run, which is neither a catch nor a miss.
_OBSTACLES = (".missing-package", ".timeout", ".stopped", ".disk-full", ".not-run", "harness.error")


@dataclass(frozen=True)
class Fault:
    name: str
    rule: str
    description: str
    twin: str
    stage: str
    entry: str


class Score(msgspec.Struct, frozen=True):
    fault: str
    twin: str
    description: str
    rule: str
    """The one that must catch it; for a false alarm, the first that fired."""
    rules: list[str]
    """All that fired."""
    verdict: Verdict


class Drill(msgspec.Struct, frozen=True):
    caught: list[Score] = []
    missed: list[Score] = []
    false_alarms: list[Score] = []
    not_run: list[Score] = []

    @property
    def verdict(self) -> Verdict:
        if self.missed or self.false_alarms:
            return FAIL
        return INCOMPLETE if self.not_run else PASS


def catalogue() -> dict[str, Fault]:
    twins = tomllib.loads((reference.STACK / "faults/drill.toml").read_text())
    return {
        name: Fault(name, rule, description, twin, table["stage"], table["entry"])
        for twin, table in twins.items()
        for name, (rule, description) in table["faults"].items()
    }


def select(names: Sequence[str]) -> list[Fault]:
    known = catalogue()
    wanted = dict.fromkeys(name.lower().replace("_", "-") for name in names) or known
    for name in wanted.keys() - known.keys():
        raise PlanError(f"there is no fault `{name}`; {tables.suggestion(name, list(known))}")
    return [known[name] for name in wanted]


def _twin_name(fault: Fault) -> str:
    return f"clean-{fault.twin}"


def plan_text(faults: Sequence[Fault]) -> str:
    entries = {_twin_name(fault): fault for fault in faults} | {fault.name: fault for fault in faults}
    lines = ['[subject]\nname = "a drill on the reference stack"']
    for name, fault in entries.items():
        planted = {"fault": name} if name == fault.name else {}
        keys = {"name": name, **tomllib.loads(f"entry = {fault.entry}")["entry"], **planted}
        lines += [f"\n[[{fault.stage}]]", *(f"{key} = {toml_value(value)}" for key, value in keys.items())]
    return "\n".join(lines) + "\n"


def score(faults: Sequence[Fault], manifest: Manifest) -> Drill:
    """A fault counts as caught only by the rule that is meant for it, so that one which merely crashes does not."""
    drill = Drill()

    def alarms(name: str) -> list[Finding]:
        return [f for _, f in manifest.findings() if f.name == name and f.verdict is not PASS]

    def file(fault: Fault, name: str, rule: str, description: str, usual: list[Score]) -> None:
        fired = alarms(name)
        verdict = next(
            (finding.verdict for finding in fired if finding.rule == rule), manifest.entries(fault.stage)[name].verdict
        )
        stuck = any(finding.rule.endswith(_OBSTACLES) for finding in fired)
        rules = list(dict.fromkeys(finding.rule for finding in fired))
        (drill.not_run if stuck else usual).append(Score(name, fault.twin, description, rule, rules, verdict))

    for fault in faults:
        caught = any(finding.rule == fault.rule for finding in alarms(fault.name))
        file(fault, fault.name, fault.rule, fault.description, drill.caught if caught else drill.missed)
    for name, fault in {_twin_name(fault): fault for fault in faults}.items():
        if fired := alarms(name):
            file(fault, name, fired[0].rule, fired[0].message, drill.false_alarms)
    return drill


def run(
    faults: Sequence[Fault], options: runner.Options, progress: Progress, keep: bool
) -> tuple[Drill, runner.Result]:
    """Unless `keep` is set, the evidence goes with the checkpoints."""
    with tempfile.TemporaryDirectory(prefix="qualify-drill-") as scratch:
        (plan := Path(scratch, "drill.toml")).write_text(plan_text(faults))
        options = replace(options, plan=plan, out=options.out if keep else Path(scratch, "evidence"))
        result = runner.run(runner.prepare(options), progress)
        if result.work:
            shutil.rmtree(result.work, ignore_errors=True)
    return score(faults, result.manifest), result
