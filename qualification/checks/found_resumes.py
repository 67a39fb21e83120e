"""Tries guesses at what makes a command save and resume. One counts only if the new process then reads the checkpoint."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from qualification.checks import resumed_runs, splits
from qualification.checks.check import STAGE, Evidence
from qualification.checks.layout import CONTINUOUS, FOUND, Resuming, Saving
from qualification.checks.resumed_runs import Course
from qualification.core import rules as common
from qualification.core.findings import Finding
from qualification.history import chain
from qualification.history.records import Observed
from qualification.io import placeholders
from qualification.runs.run import Run

# Of a long run, so many saves are enough to resume twice and to see a save after that.
SAVES_USED = 3
_NO_GUESSES = "qualify guesses no options for a command that can reach your hosts or files"


@dataclass
class Progress:
    runs: list[Run] = field(default_factory=list)
    """Those that were made for it, and those that are to be made next."""
    is_over: bool = False
    course: Course | None = None
    how: str = ""
    """The arguments that were found, or why none were."""
    crash: Finding | None = None
    """Of a process that had read the checkpoint."""


def _is_made(evidence: Evidence, run: Run) -> bool:
    problem = evidence.ending(run.name).problem
    return not problem or problem.rule != common.NOT_RUN.of(STAGE).id


def _saves(run: Observed) -> list[int]:
    return splits.saves(run, run.done - 1) if run.ranks else []


def _saves_within_updates(run: Observed) -> bool:
    return any(write.within for rank in run.ranks for write in rank.writes)


def _find_saving(evidence: Evidence, savings: list[Saving], progress: Progress) -> tuple[str, Saving] | None:
    """With the name of its run."""
    if _saves(evidence.history):
        return CONTINUOUS, Saving((), evidence.request.updates)
    counts_micro_batches = False
    for number, saving in enumerate(savings, 1):
        if saving.counts_micro_batches and not counts_micro_batches:
            continue
        run = Run(
            f"{FOUND}saving-{number}", (*evidence.request.command, *saving.arguments), saving.updates, may_hang=True
        )
        progress.runs.append(run)
        if not _is_made(evidence, run):
            return None
        ending = evidence.ending(run.name)
        # A save between two micro-batches would lose their gradient, and the command's own saves may never fall there.
        counts_micro_batches = saving.may_count_micro_batches and _saves_within_updates(ending.history)
        if not ending.problem and _saves(ending.history) and not counts_micro_batches:
            return run.name, saving
    progress.is_over, progress.how = True, "the command saved nothing in the updates that were watched"
    return None


def _keeps_its_place(unbroken: Observed, run: Observed, start: int) -> bool:
    """Whether its first update has the rate or the rows that were due, where a new run would have had others."""
    if not run.ranks:
        return False
    first, due, found = unbroken.ranks[0].updates[0], unbroken.ranks[0].updates[start], run.ranks[0].updates[0]
    has_rows = found.batch == due.batch != first.batch if due.batch else found.gradient == due.gradient
    return has_rows or found.schedule == due.schedule != first.schedule


def _counts(resuming: Resuming, unbroken: Observed, run: Observed, start: int) -> bool:
    """An option that only loads weights may be meant to start a new run from them."""
    if not run.read_checkpoint or resuming.is_named_so:
        return run.read_checkpoint
    if resuming.arguments:
        return run.restored_optimizer or _keeps_its_place(unbroken, run, start)
    return bool(run.ranks) and chain.position(unbroken.ranks, run.ranks, 0) != 0


def _how(saving: Saving, resuming: Resuming) -> str:
    how = f"with `{_shown(resuming.arguments)}`" if resuming.arguments else "by itself"
    return f"{how}, and made to save by `{_shown(saving.arguments)}`" if saving.arguments else how


def _shown(arguments: tuple[str, ...]) -> str:
    return shlex.join(arguments).replace("'", "")


def _course(evidence: Evidence, name: str, saving: Saving, resuming: Resuming, prefix: str) -> Course:
    unbroken = evidence.ending(name).history
    updates = min(saving.updates, max(evidence.request.updates, _saves(unbroken)[:SAVES_USED][-1] + 2))
    command = (*evidence.request.command, *saving.arguments)
    return Course(
        command, resuming.arguments, updates, splits.choose(unbroken, (), updates), prefix, name, is_guessed=True
    )


def _search(evidence: Evidence) -> Progress:
    progress, search = Progress(), evidence.setup.search
    if not search:
        return Progress(is_over=True, how=_NO_GUESSES if evidence.setup.is_exposed else "")
    if not (found := _find_saving(evidence, search.savings, progress)):
        return progress
    name, saving = found
    unbroken = evidence.ending(name).history
    for number, resuming in enumerate(search.resumings, 1):
        course = _course(evidence, name, saving, resuming, f"{FOUND}{number}-")
        saver, resumed, *later = resumed_runs.runs(evidence, course, course.chains[0])
        progress.runs += [saver, resumed, *later]
        if not _is_made(evidence, saver):
            return progress
        ending = evidence.ending(resumed.name, may_idle=True)
        if not _counts(resuming, unbroken, ending.history, saver.updates):
            continue
        if not ending.problem:
            return Progress(progress.runs, True, course, _how(saving, resuming))
        # A path that qualify chose may be the wrong one of several, and then the crash is not the program's fault.
        has_crashed = ending.problem.rule == common.CRASHED.of(STAGE).id and not placeholders.used(resuming.arguments)
        if has_crashed and not progress.crash:
            progress.crash, progress.how = ending.problem, _how(saving, resuming)
    progress.is_over = True
    if not progress.crash:
        progress.how = "none of the options that qualify tried made a new process continue from the checkpoint"
    return progress


def progress(evidence: Evidence) -> Progress:
    if __name__ not in evidence.memos:
        evidence.memos[__name__] = _search(evidence)
    found: Progress = evidence.memos[__name__]
    return found


def runs(evidence: Evidence) -> Iterator[Run]:
    yield from progress(evidence).runs
