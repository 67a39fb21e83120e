"""Whether a run that is ended after a save, and resumed, goes on as the unbroken one did."""

import dataclasses
from collections.abc import Iterator

from qualification.checks import derived_resumes, repeatable, resumed_runs
from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.layout import CONTINUOUS, RESUME
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE
from qualification.io.messages import count
from qualification.runs.run import Run

NO_CHECKPOINT = Rule(
    "training.no-checkpoint",
    (INCOMPLETE,),
    "A resume was asked for, but the trainer saved nothing before the last update that was watched.",
    "Make it save more often, or raise `updates` past its first save.",
)


def runs(evidence: Evidence) -> Iterator[Run]:
    request = evidence.request
    for stops in evidence.setup.chains:
        yield from resumed_runs.runs(evidence, stops, request.updates, request.resume)
    yield from derived_resumes.runs(evidence)


def judge(evidence: Evidence) -> Result:
    request, setup, unbroken = evidence.request, evidence.setup, evidence.history
    if request.resume and not setup.chains:
        message = f"the trainer saved nothing before the last of its {count(unbroken.done, 'update')}"
        return Result("", [NO_CHECKPOINT(evidence.ending(CONTINUOUS).log, message)])
    if not (request.resume or setup.derived.unbroken):
        reason = f", since {setup.derived.left_out[RESUME]}" if RESUME in setup.derived.left_out else ""
        advice = "Give `resume`, or `--resume ARGS`, with what makes the command resume."
        return skipped(f"No resume was tried{reason}. {advice}")
    if obstacle := repeatable.obstacle(evidence):
        return skipped(f"No resume was compared, since {obstacle}.")
    if not request.resume:
        return derived_resumes.judge(evidence)
    resumes = {stops: resumed_runs.compare(evidence, unbroken, stops, request.updates) for stops in setup.chains}
    result = resumed_runs.summary(evidence, unbroken, resumes)
    advice = "That takes `splits` there, with saves and `updates` to match."
    limits = [f"{limit} {advice}" for limit in resumed_runs.untried(unbroken, resumes)]
    return dataclasses.replace(result, not_shown=[*limits, *result.not_shown])


RULES = (*resumed_runs.RULES, derived_resumes.RESUME_CRASHED, NO_CHECKPOINT)
CHECK = Check("resume", RULES, judge, runs, needs_sound_run=True, needs_control=True)
