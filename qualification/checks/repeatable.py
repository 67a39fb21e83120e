"""Whether a second run of the command equals the first. Resumes and twins are compared only if it does."""

from collections.abc import Iterator

from qualification.checks import grids
from qualification.checks.check import Check, Evidence, Result
from qualification.checks.layout import CONTROL
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE, Finding
from qualification.history import chain
from qualification.io.messages import some
from qualification.runs.run import Run

NOT_REPEATABLE = Rule(
    "training.not-repeatable",
    (INCOMPLETE,),
    "Two runs of the same command differ, so a resume cannot be compared with either.",
    "Seed every generator, keep sets out of the data's order, and ask torch for deterministic algorithms.",
)


def runs(evidence: Evidence) -> Iterator[Run]:
    yield Run(CONTROL, evidence.request.command, evidence.request.updates)


def not_repeatable(parting: chain.Compared, what: str) -> Finding:
    message = f"{what} parts from the first run at update {parting.update}{parting.rank.label}: {parting.cause}"
    return NOT_REPEATABLE(parting.link, message, actual=parting.sizes)


def judge(evidence: Evidence) -> Result:
    first, control = evidence.history, evidence.ending(CONTROL)
    compared = list(chain.compare(first.ranks, control.history.ranks))
    findings = []
    if control.problem:
        findings.append(control.problem)
    elif parting := chain.parting(compared):
        findings.append(not_repeatable(parting, "a second run"))
    elif [rank.done for rank in control.history.ranks] != [rank.done for rank in first.ranks]:
        findings.append(NOT_REPEATABLE("", f"a second run did {control.history.done} updates, not {first.done}"))
    covered = "compared bit for bit with a second run"
    if seeded := sorted({name for rank in first.ranks for name in rank.seeded}):
        covered += f"; qualify seeded {some(seeded)}, which the program does not"
    return Result(covered, findings, grids=list(grids.draw("a second run", compared)))


def repeats(evidence: Evidence) -> bool:
    return not judge(evidence).findings


CHECK = Check("repeatable", (NOT_REPEATABLE,), judge, runs, needs_sound_run=True)
