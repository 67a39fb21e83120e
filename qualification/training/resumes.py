"""Judges the arms that were ended after a save and resumed."""

import dataclasses
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from qualification.checks import splits
from qualification.checks.check import Result
from qualification.checks.layout import phase_name
from qualification.core import rules as common
from qualification.core import stakes
from qualification.core.chains import Chain, arm_name
from qualification.core.command import Exit
from qualification.core.findings import Finding
from qualification.core.folder import Folder
from qualification.core.session import EXIT_FILE
from qualification.history import chain as chains
from qualification.history.chain import NEW_WEIGHTS, Compared
from qualification.history.records import Observed
from qualification.io.messages import count, some
from qualification.training import facts, rules
from qualification.training.endings import STAGE, ending

FLOAT32_ROUNDING, GROWN_ROUNDING = 1e-5, 0.05
_ADVICE = {
    "weights": "Save every parameter in full precision, and load them after anything that initialises the model.",
    "buffers": "Save the model's whole state_dict, which has its buffers too.",
    "optimizer": "Save the optimizer's state_dict, and load it into the optimizer that takes the steps.",
    "schedule": "Save the scheduler's state, and load it once, after the scheduler is made.",
    "batch": "Save all that decides the data's order: the position, the epoch and the sampler's generator.",
    "rng": "Save each rank's generators, and restore them after anything else that draws from them.",
    "gradient": "Look for state outside the model and the optimizer, such as a running baseline or a loss scale.",
    NEW_WEIGHTS: "Look for state that the optimizer keeps outside its `state` and `param_groups`.",
}


def not_repeatable(parting: Compared, what: str) -> Finding:
    message = f"{what} parts from the first run at update {parting.update}{parting.rank.label}: {parting.cause}"
    return rules.NOT_REPEATABLE(parting.link, message, actual=parting.sizes)


def _is_rounding(parting: Compared) -> bool:
    return parting.link == "gradient" and parting.rank.world > 2 and parting.gap_of("gradient") < FLOAT32_ROUNDING


def _beyond_rounding(compared: Sequence[Compared]) -> Compared | None:
    """Once rounding has parted the weights, only the links that do not depend on them are still exact."""
    for own in compared:
        far = own.gap_of("gradient") > GROWN_ROUNDING
        links = [link for link in own.differs if link == "schedule" or (far and link in ("batch", "rng", "gradient"))]
        if links:
            return dataclasses.replace(own, differs={link: own.differs[link] for link in links}, seen=frozenset())
    return None


def _diverged(parting: Compared, context: str, restarted: bool, repeat: str) -> Finding:
    link = "optimizer" if parting.link == NEW_WEIGHTS else parting.link
    part = parting.differs[parting.link][0].partition(" ")[0]
    when = f"{context}, update {parting.update}{parting.rank.label} is the first to differ."
    cause = "the resumed run starts from the initial weights" if restarted else parting.cause
    return rules.RESUME_DIVERGED(
        f"{link}: {part}" if part else link,
        f"{when} Cause, as measured: {cause}.",
        actual=parting.sizes,
        hint="See that the resume command finds the checkpoint." if restarted else _ADVICE[parting.link],
        repeat=(repeat,),
        **stakes.of_losing("weights" if restarted else link),
    )


def arm(
    folder: Folder, truth: Observed, chain: Chain, updates: int, prefix: str = ""
) -> tuple[list[Compared], Finding | None]:
    first, problem = ending(folder, phase_name(chain, 0, prefix))
    if problem:
        return [], problem
    if parting := chains.parting(list(chains.compare(truth.ranks, first.ranks))):
        return [], not_repeatable(parting, f"before any resume, {arm_name(chain)}")
    compared: list[Compared] = []
    rounded = None
    for start, stop in zip(chain, (*chain[1:], updates), strict=True):
        run, problem = ending(folder, name := phase_name(chain, start, prefix), may_idle=True)
        if problem:
            return compared, problem
        context = f"resumed after update {start}, {splits.kind_of(truth, start)}"
        context += " and between two updates that share a rollout" * splits.is_inside_rollout(truth, start)
        context += f" (a second resume; the one after update {chain[0]} was exact)" if start != chain[0] else ""
        line = (folder / name).read(EXIT_FILE, Exit).shell_line
        found = chains.position(truth.ranks, run.ranks, start) if run.ranks else start
        own = list(chains.compare(truth.ranks, run.ranks, found or start))
        compared += own
        parting = chains.parting(own)
        if parting and not rounded and _is_rounding(parting):
            message = f"{context}, update {parting.update}{parting.rank.label} is the first to differ."
            rounded = rules.RESUME_ROUNDED(
                "gradient", f"{message} Only its gradient does, by rounding.", actual=parting.sizes
            )
        if parting := _beyond_rounding(own) if rounded else parting:
            finding = _diverged(parting, context, found == 0, line)
            if parting.link == "batch" and parting.update == start + 1 and splits.is_inside_rollout(truth, start):
                finding = replace(finding, hint="Save the rollout too, or save only after its last update.")
            return compared, finding
        if found and found != start:
            message = f"ended after its save of update {start}, the trainer resumed from update {found}"
            return compared, rules.OLDER_CHECKPOINT(arm_name(chain), message, repeat=(line,))
        if run.done != (due := min(stop, truth.done) - start) or len(run.ranks) != len(truth.ranks):
            message = f"{context}, it did {count(run.done, 'update')} on {count(len(run.ranks), 'rank')}"
            message += f", where the unbroken run did {due} more on {len(truth.ranks)}"
            hint = "Restore the count of updates and the position in the data."
            return compared, rules.RESUME_DIVERGED("batch" if run.done < due else "schedule", message, hint=hint)
    if not any(update.moves for rank in truth.ranks for update in rank.updates[chain[-1] :]):
        message = f"no update after {chain[-1]} moved a weight, so a lost state would not have shown"
        return compared, common.EXAMINED_NOTHING.of(STAGE)(arm_name(chain), message, hint="Raise `updates`.")
    return compared, rounded


def summary(
    truth: Observed, arms: Mapping[Chain, tuple[list[Compared], Finding | None]]
) -> tuple[Result, list[facts.Drawn]]:
    findings, drawn = dict[tuple[str, str], Finding](), list[facts.Drawn]()
    for chain, (compared, finding) in arms.items():
        drawn += facts.draw(f"resumed after {' and '.join(map(str, chain))}", compared, chain)
        if finding:
            findings.setdefault((finding.rule, finding.where), finding)
    kinds = {splits.kind_of(truth, split) for chain in arms for split in chain}
    kinds |= {splits.TWICE for chain in arms if chain[1:]}
    untried = [kind for kind in splits.KINDS if kind not in kinds]
    limit = (
        f"No resume was tried {', or '.join(untried)}. That takes `splits` there, with saves and `updates` to match."
    )
    where = some((f"after {' then '.join(map(str, chain))}" for chain in arms), 8)
    covered = f"resumed {where}, and compared bit for bit up to update {truth.done}"
    return Result(covered, list(findings.values()), [limit] if untried else []), drawn


def check(folder: Folder, truth: Observed, tried: Sequence[Chain], updates: int) -> tuple[Result, list[facts.Drawn]]:
    return summary(truth, {chain: arm(folder, truth, chain, updates) for chain in tried})
