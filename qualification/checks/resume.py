"""Whether a run that is ended after a save, and resumed, goes on as the unbroken one did."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from qualification.checks import derived_resumes, found_resumes, kept_state, repeatable, resumed_runs
from qualification.checks.check import STAGE, Check, Evidence, Result, skipped
from qualification.checks.layout import CONTINUOUS, RESUME, UNBROKEN
from qualification.checks.resumed_runs import Course
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE
from qualification.io.messages import count
from qualification.runs.run import Run

NO_CHECKPOINT = Rule(
    "training.no-checkpoint",
    (INCOMPLETE,),
    "A resume was asked for, but the trainer saved nothing before the last update that was watched.",
    "Make it save more often, or raise `updates` past its first save.",
    why="Without a checkpoint there is nothing to resume from, so the resume that you asked to have checked is untested.",
)

_LONGER = "longer-"
_ADVICE = "Give `resume`, or `--resume ARGS`, with what makes the command resume."


def _own_course(evidence: Evidence) -> Course | None:
    """With the command's own resume, as the plan gives it or as it was found."""
    request = evidence.request
    if request.resume:
        return Course(request.command, (), request.updates, evidence.setup.chains, resume=request.resume)
    return found_resumes.progress(evidence).course


def _longer_course(evidence: Evidence, course: Course) -> Course | None:
    """State beside the model is compared in the save after a resume, so the runs go on if they have had only one."""
    unbroken = evidence.ending(course.unbroken).history
    saves = [update for update in kept_state.saved_at(unbroken) if update <= course.updates]
    if len(saves) != 1 or not (course.chains and unbroken.stopped and repeatable.repeats(evidence)):
        return None
    # Some programs count from zero, and save one update later than their interval says.
    updates = 2 * saves[0] + 1
    if not course.updates < updates <= evidence.setup.affordable:
        return None
    prefix = course.prefix + _LONGER
    return dataclasses.replace(course, updates=updates, chains=[(saves[0],)], prefix=prefix, unbroken=prefix + UNBROKEN)


def runs(evidence: Evidence) -> Iterator[Run]:
    yield from found_resumes.runs(evidence)
    if not (course := _own_course(evidence)):
        if found_resumes.progress(evidence).is_over:
            yield from derived_resumes.runs(evidence)
        return
    for stops in course.chains:
        yield from resumed_runs.runs(evidence, course, stops)
    if longer := _longer_course(evidence, course):
        yield Run(longer.unbroken, longer.command, longer.updates)
        yield from resumed_runs.runs(evidence, longer, longer.chains[0])


def _judge_course(evidence: Evidence, course: Course) -> Result:
    unbroken = evidence.ending(course.unbroken).history
    resumes = {stops: resumed_runs.compare(evidence, course, stops) for stops in course.chains}
    longer = _longer_course(evidence, course)
    is_exact = not any(resume.finding for resume in resumes.values())
    if longer and is_exact and not evidence.ending(longer.unbroken).problem:
        resumes[longer.chains[0]] = resumed_runs.compare(evidence, longer, longer.chains[0])
    result = resumed_runs.summary(evidence, unbroken, resumes)
    advice = "That takes `splits` there, with saves and `updates` to match."
    if not evidence.request.resume:
        advice = "That takes saves there, within `updates`."
    limits = [f"{limit} {advice}" for limit in resumed_runs.untried(unbroken, resumes)]
    is_compared = any(resume.has_kept_state or resume.finding for resume in resumes.values())
    if kept_state.saved_at(unbroken) and not is_compared:
        limits.append(
            "What the checkpoint holds beside the model was not compared. That takes two saves, and exact runs."
        )
    return dataclasses.replace(result, not_shown=[*limits, *result.not_shown])


def _judge_found(evidence: Evidence, course: Course, how: str) -> Result:
    result = _judge_course(evidence, course)
    findings, limits = [], []
    for finding in result.findings:
        if finding.rule == common.CRASHED.of(STAGE).id:
            finding = derived_resumes.RESUME_CRASHED("load", finding.message, actual=finding.actual)
        if finding.verdict is INCOMPLETE:  # Nobody asked for this resume.
            limits.append(f"The resume that qualify found could not be compared ({finding.rule}). {_ADVICE}")
        else:
            findings.append(replace(finding, message=f"{how}: {finding.message}"))
    if limits and not findings:
        return skipped(limits[0])
    covered = result.covered and f"{result.covered}, {how}"
    return dataclasses.replace(result, covered=covered, findings=findings, not_shown=[*limits, *result.not_shown])


def judge(evidence: Evidence) -> Result:
    request, setup = evidence.request, evidence.setup
    if request.resume and not setup.chains:
        message = f"the trainer saved nothing before the last of its {count(evidence.history.done, 'update')}"
        return Result("", [NO_CHECKPOINT(evidence.ending(CONTINUOUS).log, message)])
    if (request.resume or setup.derived.unbroken or setup.search) and (obstacle := repeatable.obstacle(evidence)):
        return skipped(f"No resume was compared, since {obstacle}.")
    found = found_resumes.progress(evidence)
    if course := _own_course(evidence):
        return _judge_course(evidence, course) if request.resume else _judge_found(evidence, course, found.how)
    if setup.derived.unbroken:
        result = derived_resumes.judge(evidence)
    else:
        reason = setup.derived.left_out.get(RESUME) or ("the one that was found crashed" if found.crash else found.how)
        result = skipped(f"No resume was tried{f', since {reason}' if reason else ''}. {_ADVICE}")
    if not found.crash:
        return result
    message = f"resuming {found.how}, it read the checkpoint and crashed"
    crashed = derived_resumes.RESUME_CRASHED("load", message, actual=found.crash.actual)
    return dataclasses.replace(result, findings=[*result.findings, crashed])


RULES = (*resumed_runs.RULES, derived_resumes.RESUME_CRASHED, NO_CHECKPOINT)
CHECK = Check("resume", RULES, judge, runs, needs_sound_run=True, needs_control=True)
