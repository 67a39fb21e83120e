"""Whether the check could have failed: the weights moved after each split, and the dye left its mark."""

import re
from collections.abc import Iterator

from qualification.core import exits
from qualification.core.findings import INCOMPLETE, PASS, Finding
from qualification.history.trace import Update
from qualification.resume import rules, traced
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.config import Config
from qualification.resume.records import DYE, DYE_FILE, Arm, DyeRecord, Gaps, Phase, Snapshot

_FIRST_MOMENT = re.compile(r"(?:^|[/.])exp_avg(?:$|[/.])")


def _digests(policy: ArmPolicy, snapshot: Snapshot, group: str = "weights") -> set[str]:
    """Sets of digests, not keys, because a key may hold the step's number."""
    return {summary.digest for summary in policy.weights(snapshot.values, group).values()}


def marked(policy: ArmPolicy, phase: Phase, variant: str, groups: tuple[str, ...] = ("weights",)) -> bool | None:
    """Whether the dyed run computed something new. None if it did not run to its end."""
    dyed = phase.variant(variant)
    if not dyed.usable:
        return None
    plain = {summary.digest for summary in phase.snapshots[phase.stop].values.values()}
    explained = plain | set(dyed.folder.read(DYE_FILE, DyeRecord).digests)
    return any(_digests(policy, dyed.snapshots[phase.stop], group) - explained for group in groups)


def _hidden(policy: ArmPolicy, gaps: Gaps) -> bool:
    return "weights" in policy.tolerances and all(policy.tolerates("weights", gap) for gap in gaps.values())


def learning(policy: ArmPolicy, arm: Arm, phase: Phase) -> Iterator[Finding]:
    after = min(step for step in arm.snapshots if step > phase.start)
    before, now = arm.snapshots[phase.start], arm.snapshots[after]
    moments = [s for key, s in policy.weights(now.values, "optimizer").items() if _FIRST_MOMENT.search(key)]
    norms = [update.grad_norm for update in traced.events(arm, Update) if update.update == phase.start + 1]
    dye = phase.variant(DYE).folder
    if _digests(policy, now) <= _digests(policy, before):
        reason = "did not move the weights"
    elif 0 in norms or (moments and all(moment.zero for moment in moments)):
        reason = "had no gradient, so the weights moved by decay or momentum alone"
    elif dye.has(DYE_FILE) and _hidden(policy, dye.read(DYE_FILE, DyeRecord).movement):
        reason = "moved the weights by less than their tolerance"
    else:
        return
    message = f"update {phase.start + 1} {reason}; a trainer that learns nothing resumes exactly whatever it drops"
    yield rules.NO_LEARNING(phase.folder.name, message)


def dye(config: Config, policy: ArmPolicy, phase: Phase, learnt: bool) -> Iterator[Finding]:
    dyed = phase.variant(DYE)
    record, place = dyed.folder.read(DYE_FILE, DyeRecord) if dyed.folder.has(DYE_FILE) else None, dyed.folder.name
    if not record or not record.weights:
        yield rules.NOT_DYED(place, "no weights could be dyed, so nothing shows that they are read")
    elif stopped := exits.unfinished(dyed.folder, "resume", "the dyed resume"):
        yield stopped
    elif not dyed.usable:
        message = "the trainer refused the dyed checkpoint, which shows that it is read but not that it is used"
        verdict = PASS if config.accept_dye_refusal and dyed.exit.status else INCOMPLETE
        yield rules.DYE_REFUSED(place, message, verdict, actual=exits.last_lines(dyed.folder, 2))
    elif not learnt and _digests(policy, dyed.snapshots[phase.stop]) != _digests(policy, phase.snapshots[phase.stop]):
        return  # The dyed weights were read, and stayed as they were, like any others.
    elif not marked(policy, phase, DYE):
        yield rules.CHECKPOINT_UNREAD(
            place,
            f"the checkpoint of update {phase.start} is not read: the resume restarts from zero or from other state",
            expected="other weights, after resuming from a copy whose values were altered",
            actual="the same weights as from the unaltered checkpoint",
            repeat=(phase.exit.shell_line,),
        )
    elif _hidden(policy, record.gaps):
        message = "the dye's mark is within the weights' tolerance, so a restart from zero would pass too"
        yield rules.DYE_HIDDEN(place, message)
