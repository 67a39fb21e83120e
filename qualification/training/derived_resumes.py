"""Judges the resumes that qualify made itself, with the framework's own save and load."""

from msgspec.structs import replace

from qualification.checks import splits
from qualification.checks.check import Result, skipped
from qualification.checks.layout import DERIVED, UNBROKEN, Derivation, phase_name
from qualification.core import rules as common
from qualification.core.chains import Chain
from qualification.core.findings import WARN, Finding
from qualification.core.folder import Folder
from qualification.history import chain as chains
from qualification.history.chain import Compared
from qualification.history.records import Loop, Observed
from qualification.training import facts, resumes, rules
from qualification.training.endings import STAGE, ending

_STATE = ("weights", "buffers", "optimizer")
_VERDICTS = (rules.RESUME_DIVERGED.id, rules.RESUME_ROUNDED.id, rules.OLDER_CHECKPOINT.id)


def _weighed(finding: Finding, compared: list[Compared], chain: Chain, truth: Observed, loop: Loop) -> Finding | str:
    """A reason, where the difference is not this command's to answer for."""
    link, parting = finding.where.partition(":")[0], chains.parting(compared)
    split = max((own for own in chain if parting and own < parting.update), default=chain[0])
    if loop.replays and not (link in _STATE and parting and parting.update == split + 1):
        return "the program keeps state of its own, which qualify cannot bring back"
    if link == "gradient" and "batch" in loop.forgets and parting and "batch" not in parting.seen:
        return f"{loop.kind} does not restore the order of the data, and the batches were not seen"
    if link not in loop.forgets:
        return finding
    what = {"rng": "the random generators", "batch": "the order of the data, or the place in it"}[link]
    if not loop.saves_within_epochs and splits.kind_of(truth, split) != splits.AT_END:
        return f"{loop.kind} does not restore {what}, and this command saves only at an epoch's end"
    message = f"{finding.message} {loop.kind} does not save {what}; all that it does save came back."
    return replace(finding, verdict=WARN, message=message)


def check(folder: Folder, derived: Derivation) -> tuple[Result, list[facts.Drawn]]:
    truth, problem = ending(folder, DERIVED + UNBROKEN)
    loop = None if problem else truth.ranks[0].loop
    if not loop:
        return skipped(f"No resume was derived: the log of `{DERIVED + UNBROKEN}` says why it did not train."), []
    arms: dict[Chain, tuple[list[Compared], Finding | None]] = {}
    limits = []
    rows = derived.unbroken and derived.unbroken.rows
    how = f"with the save and load of {loop.kind}" + (f", on the first {rows:,} rows" if rows else "")
    for chain in splits.derived(truth):
        compared, finding = resumes.arm(folder, truth, chain, derived.updates, DERIVED)
        saved = not ending(folder, phase_name(chain, 0, DERIVED))[1]
        outcome: Finding | str | None = finding and "the command did not get through it with qualify's settings"
        if finding and finding.rule in _VERDICTS:
            outcome = _weighed(finding, compared, chain, truth, loop)
        elif finding and finding.rule == common.CRASHED.of(STAGE).id and saved and not loop.replays:
            outcome = rules.RESUME_CRASHED("load", finding.message, actual=finding.actual)
        if isinstance(outcome, str):
            limits.append(f"The resume {splits.kind_of(truth, chain[0])} was left out: {outcome}.")
        else:
            arms[chain] = compared, outcome and replace(outcome, message=f"{how}: {outcome.message}", repeat=())
    if not arms:
        return Result(not_shown=limits or ["No resume was derived, since the command does a single update."]), []
    result, drawn = resumes.summary(truth, arms)
    if loop.replays:
        limits.append(
            "A resume's place in the data and its count of steps are the program's own. Give `--resume ARGS`."
        )
    covered = f"{result.covered}, {how}"
    untried = [own.partition(" That takes")[0] for own in result.not_shown if not limits]
    if loop.period > 1 and not loop.saves_within_rollouts:
        untried.append(
            f"No resume was tried between the {loop.period} updates that share a rollout, "
            "since this command does not save there."
        )
    return Result(covered, result.findings, [*limits, *untried]), drawn
