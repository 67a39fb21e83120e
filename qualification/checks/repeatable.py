"""Whether a second run of the command equals the first."""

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
    "Two runs of the same command differ. Twins are then held only to that gap, and a resume to the process that saved.",
    "Seed every generator, and keep sets out of the data's order. If the command is not meant to repeat, give "
    "`--need-not-repeat`, or write `must_repeat = false`.",
    why="A loss spike cannot be replayed to find its cause, and a fault that is smaller than the gap between two runs "
    "cannot be told from chance.",
)
_ROUNDING_ADVICE = (
    "They part by rounding alone, as with a kernel that sums in any order. If you accept that, give `--need-not-repeat`, or "
    "write `must_repeat = false`."
)


def runs(evidence: Evidence) -> Iterator[Run]:
    yield Run(CONTROL, evidence.request.command, evidence.request.updates)


def not_repeatable(parting: chain.Compared, what: str, hint: str = "") -> Finding:
    message = f"{what} parts from the first run at update {parting.update}{parting.rank.label}: {parting.cause}"
    return NOT_REPEATABLE(parting.link, message, hint=hint, actual=parting.sizes)


def _what_qualify_did(evidence: Evidence) -> Iterator[str]:
    if evidence.setup.deterministic:
        yield "qualify asked torch for deterministic algorithms, since two runs had differed"
    if evidence.setup.first_was_warm:
        yield "the first run started warm, on imports remembered from a check of the same code and environment"
    if seeded := sorted({name for rank in evidence.history.ranks for name in rank.seeded}):
        otherwise = ", and otherwise in each run" if evidence.setup.control_has_other_seeds else ""
        yield f"qualify seeded {some(seeded)}, which the program does not{otherwise}"


def judge(evidence: Evidence) -> Result:
    first, control, found = evidence.history, evidence.ending(CONTROL), evidence.noise
    drawn = list(grids.draw("a second run", found.compared))
    if control.problem:
        return Result("", [control.problem], grids=drawn)
    findings = []
    if found.parting:
        findings.append(
            not_repeatable(found.parting, "a second run", _ROUNDING_ADVICE if found.is_only_rounding else "")
        )
    elif not found.same_length:
        findings.append(NOT_REPEATABLE("", f"a second run did {control.history.done} updates, not {first.done}"))
    if findings and not evidence.must_repeat:
        how = "by rounding alone" if found.is_only_rounding else "by more than rounding"
        why = "since it trains while it samples" if evidence.request.must_repeat else "as the plan allows"
        limits = [f"The command does not repeat itself, {why}: a second run differs {how}."]
        if evidence.setup.deterministic:
            limits[0] += " qualify asked torch for deterministic algorithms."
        return Result(not_shown=limits, grids=drawn)
    return Result(
        "; ".join(["compared bit for bit with a second run", *_what_qualify_did(evidence)]), findings, grids=drawn
    )


def repeats(evidence: Evidence) -> bool:
    return not evidence.ending(CONTROL).problem and evidence.noise.is_none


def obstacle(evidence: Evidence) -> str:
    """Why no twin or resume can be compared, if that is so."""
    control = evidence.ending(CONTROL)
    if control.problem:
        return "the command did not get through a second run"
    if len(control.history.ranks) != len(evidence.history.ranks):
        return "a second run of the command had other ranks"
    if not (evidence.setup.allows_noise or repeats(evidence)):
        return "the command does not repeat itself"
    return ""


CHECK = Check("repeatable", (NOT_REPEATABLE,), judge, runs, needs_sound_run=True)
