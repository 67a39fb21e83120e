"""Words a difference between two arms: where it starts, how large it is, why, and how to see it again."""

import re
import shlex
from collections.abc import Mapping, Sequence

from qualification.core import diagnosis, lost_state
from qualification.core.chains import Chain
from qualification.core.diagnosis import Basis
from qualification.core.findings import Finding
from qualification.io.messages import count, some
from qualification.resume import rules
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.causes import DIAGNOSES, Divergence
from qualification.resume.compare import Comparison, Difference
from qualification.resume.config import GROUPS, NAMES
from qualification.resume.records import Arm


def after(chain: Chain) -> str:
    return "after " + " and ".join(map(str, chain))


def _size(difference: Difference) -> float:
    return difference.gap.absolute or 0.0 if difference.gap else 0.0


def _telling(differences: Sequence[Difference], group: str) -> Difference:
    """The group's largest stored difference; a tensor's says more than a counter's or a digest's."""
    candidates = [d for d in differences if d.group == group] or [d for d in differences if d.group != "logs"]
    return max(
        candidates, key=lambda d: (not d.traced, "critic" not in d.key, bool(d.gap and d.gap.elements > 1), _size(d))
    )


def by_group(differences: Sequence[Difference]) -> str:
    lines = []
    for group in (*GROUPS, "other", "logs"):
        if of_group := [difference for difference in differences if difference.group == group]:
            keys = f" ({some((d.key.rpartition('/')[2] for d in of_group), 8)})" if group == "logs" else ""
            example = "" if keys else f", such as {_telling(of_group, group)}"
            lines.append(f"{NAMES.get(group, group)}: {count(len(of_group), 'key')}{keys}{example}")
    return "\n".join(lines)


def repeat(*arms: Arm) -> tuple[str, ...]:
    """Into new folders, since the old ones are evidence of their own."""
    lines = []
    for arm in arms:
        out = arm.phases[0].record.out
        lines.append(f"cd {shlex.quote(arm.phases[0].exit.cwd)} && mkdir -p {shlex.quote(out + '-again')}")
        for phase in arm.phases:
            argv = [word.replace(out, out + "-again") for word in phase.exit.argv]
            lines.append(f"PYTHONHASHSEED={shlex.quote(phase.record.hash_seed)} {shlex.join(argv)}")
    return tuple(lines)


def not_repeatable(truth: Arm, control: Arm, comparison: Comparison) -> Finding:
    first = comparison.first
    hint = ""
    if all(difference.group == "other" for difference in comparison.decisive):
        keys = ", ".join(f'"{key}"' for key in list(dict.fromkeys(d.key for d in comparison.decisive))[:8])
        hint = f"If these are timings or ids, set ignore = [{keys}]."
    return rules.NOT_REPEATABLE(
        _telling(first, "weights").key,
        f"the trainer is not repeatable: two unbroken runs differ at update {first[0].update}, so resume is not blamed",
        expected="the control arm equal to the continuous arm",
        actual=by_group(first),
        hint=hint,
        repeat=repeat(truth, control),
    )


def _ends_epoch(arm: Arm, step: int) -> bool:
    """For the wording alone: a saved `epoch` has just reached a whole number that it did not have before."""
    now, before = (arm.snapshots[at].values if at in arm.snapshots else {} for at in (step, step - 1))
    epochs = {key: value.number for key, value in now.items() if re.search(r"(?:^|/)epoch(?:_id)?$", key)}
    return any(n and n.is_integer() and key in before and before[key].number != n for key, n in epochs.items())


def diverged(
    policy: ArmPolicy, truth: Arm, arm: Arm, comparison: Comparison, others: Mapping[Chain, bool], seen: Sequence[str]
) -> Finding:
    """`others` says of every other split that ran whether it was exact."""
    first = comparison.first
    update = first[0].update
    phase = next((phase for phase in arm.phases if update <= phase.stop), arm.phases[-1])
    causes = diagnosis.diagnose(DIAGNOSES, Divergence(policy, truth, arm, phase, first))
    context = " This split ends an epoch." if _ends_epoch(truth, phase.start) else ""
    if phase.start and (exact := [chain for chain, equal in others.items() if equal]):
        condition = "when the split ends an epoch" if context else "at some splits"
        if (phase.start,) in exact or arm.phases.index(phase) > 1:
            condition = "on a second resume"
        context = f" Of the splits tried, it happens only {condition}: a split {after(exact[0])} is exact."
    known = max((step for step in comparison.compared if phase.start < step < update), default=phase.start)
    when = f"update {update}" if update - known <= 1 else f"one of updates {known + 1} to {update}"
    equal = [NAMES.get(g, g) for g in seen if g in comparison.compared[update] and all(d.group != g for d in first)]
    blamed = next((cause.about for cause in causes if cause.about and cause.basis is not Basis.KNOWN_ISSUE), "")
    measured = {cause.about for cause in causes if cause.about and cause.basis is Basis.MEASURED}
    key = _telling(first, blamed if any(d.group == blamed for d in first) else "weights")
    return rules.DIVERGED(
        key.key,
        f"split {after(arm.chain)}: {when} is the first to differ. {diagnosis.wording(causes)}{context}",
        expected=key.expected,
        actual="\n".join([key.actual, by_group(first), *([f"still equal: {', '.join(equal)}"] if equal else [])]),
        hint=" ".join(cause.advice for cause in causes if cause.advice),
        repeat=repeat(truth, arm),
        **lost_state.importance(min(measured, key=lambda state: (state == "rng", state), default="")),
    )
