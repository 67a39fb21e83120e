"""The resumes that qualify makes itself, with the framework's own save and load."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from qualification.checks import resumed_runs, splits, stack_resumes
from qualification.checks.check import STAGE, Evidence, Result, skipped
from qualification.checks.layout import DERIVED, UNBROKEN, phase_name
from qualification.checks.resumed_runs import Course, Resume
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.core.chains import Chain
from qualification.core.findings import WARN, Finding
from qualification.history import chain
from qualification.history.chain import Compared
from qualification.history.records import Loop, Observed
from qualification.runs.run import Run

RESUME_CRASHED = Rule(
    "training.resume-crashed",
    (WARN,),
    "A checkpoint was saved at qualify's request, and the command crashed when qualify asked it to resume from that.",
    "Read the log. Give `resume` if your command resumes in a way of its own.",
    why="A checkpoint that cannot be loaded is found out only after the first interruption, when the work is already lost.",
)

_STATE = ("weights", "buffers", "optimizer")
_FORGOTTEN = {"rng": "the random generators", "batch": "the order of the data, or the place in it"}


def _unbroken(evidence: Evidence) -> tuple[Observed, Loop | None]:
    """The loop is None unless that run has been made, and trained."""
    ending = evidence.ending(DERIVED + UNBROKEN)
    return ending.history, None if ending.problem else ending.history.loop


def _course(evidence: Evidence, unbroken: Observed, loop: Loop) -> Course:
    command, derived, chains = evidence.request.command, evidence.setup.derived, splits.derived(unbroken)
    return Course(
        command, (), derived.updates, chains, DERIVED, DERIVED + UNBROKEN, vary=derived.unbroken, replays=loop.replays
    )


def runs(evidence: Evidence) -> Iterator[Run]:
    command, derived = evidence.request.command, evidence.setup.derived
    if not derived.unbroken:
        return
    yield Run(DERIVED + UNBROKEN, command, derived.updates, vary=derived.unbroken)
    unbroken, loop = _unbroken(evidence)
    if loop:
        course = _course(evidence, unbroken, loop)
        for stops in course.chains:
            yield from resumed_runs.runs(evidence, course, stops)


def _weighed(finding: Finding, compared: list[Compared], stops: Chain, unbroken: Observed, loop: Loop) -> Finding | str:
    """A reason, where the difference is not this command's to answer for."""
    link, parting = finding.where.partition(":")[0], chain.parting(compared)
    split = max((stop for stop in stops if parting and stop < parting.update), default=stops[0])
    if loop.replays and not (link in _STATE and parting and parting.update == split + 1):
        return "the program keeps state of its own, which qualify cannot bring back"
    if link == "gradient" and "batch" in loop.forgets and parting and "batch" not in parting.seen:
        return f"{loop.kind} does not restore the order of the data, and the batches were not seen"
    if link not in loop.forgets:
        return finding
    if not loop.saves_within_epochs and splits.kind_of(unbroken, split) != splits.AT_END:
        return f"{loop.kind} does not restore {_FORGOTTEN[link]}, and this command saves only at an epoch's end"
    message = f"{finding.message} {loop.kind} does not save {_FORGOTTEN[link]}; all that it does save came back."
    return replace(finding, verdict=WARN, message=message)


def _blamed(evidence: Evidence, finding: Finding, compared: list[Compared], stops: Chain, loop: Loop) -> Finding | str:
    """A reason, where qualify's own settings may be to blame."""
    if finding.rule in (rule.id for rule in resumed_runs.RULES):
        return _weighed(finding, compared, stops, _unbroken(evidence)[0], loop)
    has_saved = not evidence.ending(phase_name(stops, 0, DERIVED)).problem
    if finding.rule == common.CRASHED.of(STAGE).id and has_saved and not loop.replays:
        return RESUME_CRASHED("load", finding.message, actual=finding.actual)
    return "the command did not get through it with qualify's settings"


def _lost_shuffle(evidence: Evidence, unbroken: Observed, stops: Chain, loop: Loop) -> Finding | None:
    run = evidence.ending(phase_name(stops, stops[0], DERIVED), may_idle=True).history
    if not stack_resumes.loses_shuffle(unbroken, run, stops[0]):
        return None
    return resumed_runs.RESUME_DIVERGED(
        "rng: shuffle",
        f"with the save and load of {loop.kind}: resumed after update {stops[0]}, the generator that shuffles a rollout "
        "into mini-batches has another state. Once qualify had seeded it alike in both runs, they were equal.",
        WARN,
        hint="Save each rank's generators with the checkpoint, if a resumed run must be repeated exactly.",
        matters="Little. A resumed run trains on the same replies, in other mini-batches.",
        minor=True,
    )


def judge(evidence: Evidence) -> Result:
    derived = evidence.setup.derived
    unbroken, loop = _unbroken(evidence)
    if not loop:
        return skipped(f"No resume was derived: the log of `{DERIVED + UNBROKEN}` says why it did not train.")
    how = f"with the save and load of {loop.kind}"
    if derived.unbroken and derived.unbroken.rows:
        how += f", on the first {derived.unbroken.rows:,} rows"
    resumes, limits = dict[Chain, Resume](), []
    course = _course(evidence, unbroken, loop)
    for stops in course.chains:
        compared, finding, _ = resumed_runs.compare(evidence, course, stops)
        if finding is None:
            resumes[stops] = Resume(compared, _lost_shuffle(evidence, unbroken, stops, loop))
        elif isinstance(outcome := _blamed(evidence, finding, compared, stops, loop), str):
            limits.append(f"The resume {splits.kind_of(unbroken, stops[0])} was left out: {outcome}.")
        else:
            resumes[stops] = Resume(compared, replace(outcome, message=f"{how}: {outcome.message}", repeat=()))
    if not resumes:
        return Result(not_shown=limits or ["No resume was derived, since the command does a single update."])
    result = resumed_runs.summary(evidence, unbroken, resumes)
    if loop.replays:
        limits.append(
            "A resume's place in the data and its count of steps are the program's own. Give `--resume ARGS`."
        )
    if not limits:
        limits += resumed_runs.untried(unbroken, resumes)
    if loop.period > 1 and not loop.saves_within_rollouts:
        limits.append(
            f"No resume was tried between the {loop.period} updates that share a rollout, "
            "since this command does not save there."
        )
    covered = f"{result.covered}, {how}" if result.covered else ""
    return dataclasses.replace(result, covered=covered, not_shown=[*limits, *result.not_shown])
