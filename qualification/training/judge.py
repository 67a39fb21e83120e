"""Judges one observed command: each check says what it covered, or why it did not run."""

from collections.abc import Iterator

from qualification import frameworks
from qualification.checks import finite, processes, registry, resume, stand_ins, twins
from qualification.checks.check import STAGE, Result
from qualification.checks.layout import CONTINUOUS, DEADLINE_FILE
from qualification.checks.objective import objective
from qualification.checks.principles import descent
from qualification.core import rules as common
from qualification.core.facts import (
    CHECKS,
    MEASURED_OBJECTIVE,
    NOT_SHOWN,
    OBJECTIVE,
    RESUMED,
    STAND_INS,
    UNUSED,
    UPDATES,
    WORTH_ENABLING,
    Check,
)
from qualification.core.findings import FAIL, INCOMPLETE, PASS, WARN, Finding, Outcome
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE
from qualification.history.records import Observed
from qualification.history.stored import Histories
from qualification.io.messages import InputError, count, some
from qualification.training import endings, facts, required, rules, shielding
from qualification.training.config import Config
from qualification.training.evidence import evidence_of


def _row(name: str, result: Result) -> Check:
    verdicts = {finding.verdict for finding in result.findings}
    worst = next((verdict for verdict in (FAIL, INCOMPLETE, WARN) if verdict in verdicts), PASS)
    return Check(name, worst, result.covered)


def _logs(folder: Folder) -> dict[str, str]:
    places = []
    for run in folder.children():
        places += [run, *(f"{run}/{child}" for child in (folder / run).children())]
    return {name: (folder / name).place(LOG_FILE) for name in places if (folder / name).has(LOG_FILE)}


def _blind_spots(run: Observed) -> Iterator[str]:
    yield from sorted({f"The observer could not see {what}." for process in run.processes for what in process.unseen})
    if not all(any(update.batch for update in rank.updates) for rank in run.ranks):
        yield "The model's inputs were not seen, as when it is compiled whole or its `forward` is called directly."
    if run.miniatures:
        yield "The real model's weights, size and memory: a small random model stood in for it."
    if run.resized:
        yield f"The recipe at its real size. The miniature has {', '.join(run.resized)}."


def _worth_enabling(results: dict[str, Result], run: Observed) -> list[str]:
    """One from each check. A check that did not run at all comes before one that ran in part."""
    first = (descent.CHECK.name, resume.CHECK.name, twins.CHECK.name)
    open_ones = {name: result for name, result in results.items() if result.not_shown and result.applies}
    names = sorted(open_ones, key=lambda name: (bool(results[name].covered) and name != first[0], name not in first))
    unseen = [f"The observer could not see {what}." for process in run.processes for what in process.unseen]
    return list(dict.fromkeys([*(results[name].not_shown[0] for name in names), *unseen]))


def _extent(config: Config, run: Observed, problem: Finding | None) -> str:
    devices = some(sorted({rank.device for rank in run.ranks}))
    extent = f"{count(run.done, 'update')} on {count(len(run.ranks), 'rank')} ({devices})"
    if run.stand_ins is not None:
        extent += " on stand-ins for a GPU"
    if run.miniatures:
        extent += f" of a miniature ({some(run.miniatures)})"
    elif config.miniature:
        extent += " with no model to make a miniature of"
    if run.done < config.updates and not problem:
        extent += ", which was all that it did"
    return extent


def _shield(folder: Folder) -> dict[str, Result]:
    try:
        return shielding.check(folder)
    except InputError as error:
        return {"sandbox": registry.unreadable("sandbox", error)}


def judge(config: Config, folder: Folder, histories: Histories | None = None) -> Outcome:
    outcome = _judge(config, folder, histories)
    if not folder.has(DEADLINE_FILE):
        return outcome
    # One finding stands for all the runs that are missing.
    missing = (common.NOT_RUN.of(STAGE).id, common.STOPPED.of(STAGE).id)
    findings = [finding for finding in outcome.findings if finding.rule not in missing]
    message = "the check reached its deadline before all of its runs were made"
    late = common.TIMEOUT.of(STAGE)("deadline", message, hint="Raise `deadline`. What was found until then stands.")
    return Outcome([*findings, late], outcome.coverage, outcome.facts)


def _judge(config: Config, folder: Folder, histories: Histories | None) -> Outcome:
    if not (config.command or config.reference):
        return Outcome([rules.NO_COMMAND("", "the plan does not say yet how you train")])
    if no_sandbox := shielding.missing(folder):
        return Outcome([no_sandbox])
    evidence = evidence_of(config, folder, histories=histories)
    run, problem = evidence.history, evidence.ending(CONTINUOUS).problem
    findings = []
    if problem:
        findings.append(endings.of_reference(problem) if config.reference else problem)
    known = facts.LOGS(_logs(folder)) | OBJECTIVE(config.reference)
    if run.stand_ins is not None:
        known |= STAND_INS(run.stand_ins) | NOT_SHOWN(list(stand_ins.hidden(run)))
    if not run.ranks:  # Either of these may be why no step was seen.
        return Outcome([*findings, *processes.missing_hooks(run), *finite.judge(evidence).findings], facts=known)

    results = registry.results(evidence)
    if not problem:
        results |= _shield(folder)
        known |= facts.CHAINS([grid for result in reversed(results.values()) for grid in result.grids])
        known |= RESUMED(bool(results.get(resume.CHECK.name, Result()).covered))
    if measured := results.get(objective.CHECK.name):
        known |= MEASURED_OBJECTIVE(measured.covered or None) | facts.FIGURES(measured.figures)
    findings += [finding for result in results.values() for finding in result.findings]
    if not problem:  # Otherwise that is why.
        findings += required.missing(config.require, results)
    not_shown = [limit for result in results.values() for limit in result.not_shown]
    rows = [_row(name, result) for name, result in results.items() if result.covered]
    known |= (
        CHECKS(rows) | NOT_SHOWN([*not_shown, *_blind_spots(run)]) | UPDATES(run.done) | facts.RANKS(len(run.ranks))
    )
    known |= WORTH_ENABLING(_worth_enabling(results, run))
    if run.frameworks is not None:
        known |= UNUSED(frameworks.unused(run.frameworks))
    return Outcome(findings, f"{_extent(config, run, problem)}; {len(rows)} of {len(results)} checks ran", known)
