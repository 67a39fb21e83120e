"""Copies a run's raw files into its bundle, without the secrets and with the same verdicts.

Both copies are judged. An ordinary word whose replacement changes a finding was never only a secret, and stays. Any
other secret goes whatever it costs, and an entry whose findings it changes is marked, so that it cannot pass.
"""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qualification.core import plan as plans
from qualification.core import plan_secrets, secrets
from qualification.core.findings import overall
from qualification.core.folder import Folder, to_json
from qualification.core.plan import Plan
from qualification.core.redactor import Redactor, is_ordinary
from qualification.core.stage import Entry
from qualification.core.subject import SUBJECT_FILE
from qualification.engine.judge import REDACTED_FILE, entry_folder, judge_entry, sealed_plan
from qualification.evidence import seal
from qualification.evidence.manifest import PLAN_FILE, STAGES_FOLDER
from qualification.io import atomic
from qualification.io.messages import InputError, PlanError
from qualification.stages import STAGES

_COUNT = re.compile(r"(?<!\S)\d{1,5}(?!\S)")
_PRINTED = (".log", ".xml")


def _parsed(text: str) -> Plan:
    return plans.parse(text, "the plan, with its secrets replaced", STAGES)


def _ordinary(redact: Redactor) -> set[str]:
    return set(filter(is_ordinary, redact.replaced))


def for_plan(plan: Plan, redact: Redactor) -> Redactor:
    """The redactor, sparing the words that the plan cannot do without. Raises PlanError if that is not enough."""
    try:
        _parsed(plan_secrets.without_secrets(plan, trial := redact.sparing(())))
    except (PlanError, InputError):
        _parsed(plan_secrets.without_secrets(plan, redact.sparing(_ordinary(trial))))
        return redact.sparing(_ordinary(trial))
    return redact.sparing(())


def copy(raw: Path, bundle: Path, plan: Plan, redact: Redactor) -> None:
    """The verdicts are not looked at, so this alone is only for a run that will not be sealed."""
    text = plan_secrets.without_secrets(plan, redact)
    sealed = _parsed(text)
    moved = {
        f"{entry_folder(stage, old)}/": f"{entry_folder(stage, new)}/"
        for stage in plan.stages
        for old, new in zip(plan.entries(stage), sealed.entries(stage), strict=True)
    }
    for stale in (bundle / STAGES_FOLDER).glob("*"):
        shutil.rmtree(stale)
    atomic.write(bundle / PLAN_FILE, text.encode())
    for name in seal.contents(raw).sizes:
        place = next((new + name.removeprefix(old) for old, new in moved.items() if name.startswith(old)), name)
        atomic.write(bundle / place, redact((raw / name).read_bytes(), name))


def learn(raw: Path, redact: Redactor) -> None:
    """Adds the secrets that commands have printed."""
    for name in seal.contents(raw).sizes:
        if name.endswith(_PRINTED):
            printed, words = secrets.in_output((raw / name).read_text(errors="replace"))
            redact.add(printed)
            redact.add_after_name(words)


def _result(folder: Path, stage: str, entry: Entry) -> list[tuple[str, Any]]:
    """The rules, counts and verdicts that it gets."""
    whole = judge_entry(stage, entry, Folder(folder) / entry_folder(stage, entry))
    outcomes = [whole, *whole.parts.values()]
    found = [
        (f"{finding.rule} {_COUNT.findall(finding.message)}", finding.verdict)
        for outcome in outcomes
        for finding in outcome.findings
    ]
    return sorted(found) + [("", "pass") for outcome in outcomes if outcome.coverage]


def _has_same_bytes(one: Path, other: Path, names: Iterable[str]) -> bool:
    return all((one / name).read_bytes() == (other / name).read_bytes() for name in names)


def _changed(raw: Path, bundle: Path, plan: Plan, stages: list[str]) -> dict[str, list[tuple[str, Any]]]:
    """By folder, the true results of the entries that get others from the bundle. Judging takes time, so few are."""
    sealed, names, found = sealed_plan(Folder(bundle)), seal.contents(raw).sizes, {}
    for stage in stages:
        for entry, redacted in zip(plan.entries(stage), sealed.entries(stage), strict=True):
            place = entry_folder(stage, entry)
            read = [name for name in names if name.startswith(f"{place}/") or not name.startswith(STAGES_FOLDER)]
            if entry == redacted and _has_same_bytes(raw, bundle, read):
                continue
            if (truth := _result(raw, stage, entry)) != _result(bundle, stage, redacted):
                found[entry_folder(stage, redacted)] = truth
    return found


def faithfully(raw: Path, bundle: Path, plan: Plan, stages: list[str], known: Redactor) -> Redactor:
    """Returns the redactor that was used."""
    learn(raw, known)
    copy(raw, bundle, plan, redact := for_plan(plan, known))
    if not redact.replaced and not redact.spared:
        return redact

    def effect(*words: str) -> object:
        try:
            copy(raw, bundle, plan, Redactor(words))
        except (PlanError, InputError):
            return None
        return (bundle / SUBJECT_FILE).read_bytes(), _changed(raw, bundle, plan, stages)

    if words := _ordinary(redact) | set(redact.spared):
        none = effect()
        copy(raw, bundle, plan, redact := known.sparing({word for word in words if effect(word) != none}))
    for place, before in _changed(raw, bundle, plan, stages).items():
        atomic.write(bundle / place / REDACTED_FILE, to_json(overall(verdict for _, verdict in before)))
    return redact


def digests(plan: Plan, sealed: Plan, salt: str) -> dict[str, str]:
    """Of the tables in which more was replaced than an auditor, who has the plan alone, would replace."""
    written, public = (
        plan_secrets.parts(_parsed(plan_secrets.unnumbered(text)))
        for text in (plan_secrets.without_secrets(plan), sealed.text)
    )
    return {place: plan_secrets.digest(part, salt) for place, part in written.items() if part != public[place]}
