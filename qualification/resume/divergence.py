"""Words a difference between two arms: where it starts, how large it is, why, and how to see it again."""

import shlex
from collections.abc import Mapping, Sequence

from qualification.core.findings import Finding, fail, incomplete
from qualification.io.words import count, some
from qualification.resume import causes
from qualification.resume.causes import NAMES, Divergence
from qualification.resume.compare import Comparison, Difference
from qualification.resume.config import GROUPS, Chain
from qualification.resume.records import Arm
from qualification.resume.roles import Rules


def after(chain: Chain) -> str:
    return "after " + " and ".join(map(str, chain))


def _size(difference: Difference) -> float:
    return difference.gap.absolute or 0.0 if difference.gap else 0.0


def _telling(differences: Sequence[Difference], group: str) -> Difference:
    """The group's largest stored difference; a tensor's says more than a counter's or a digest's."""
    own = [d for d in differences if d.group == group] or [d for d in differences if d.group != "logs"]
    return max(own, key=lambda d: (not d.traced, "critic" not in d.key, bool(d.gap and d.gap.elements > 1), _size(d)))


def by_group(differences: Sequence[Difference]) -> str:
    lines = []
    for group in (*GROUPS, "other", "logs"):
        if own := [difference for difference in differences if difference.group == group]:
            keys = f" ({some((d.key.rpartition('/')[2] for d in own), 8)})" if group == "logs" else ""
            example = "" if keys else f", such as {_telling(own, group)}"
            lines.append(f"{NAMES.get(group, group)}: {count(len(own), 'key')}{keys}{example}")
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
    hint = "Seed every generator, avoid iterating over sets, and use deterministic kernels; or state a `tolerance`."
    if all(difference.group == "other" for difference in comparison.decisive):
        keys = ", ".join(f'"{key}"' for key in list(dict.fromkeys(d.key for d in comparison.decisive))[:8])
        hint = f"All training state is equal. If these are timings or ids, set ignore = [{keys}]."
    return incomplete(
        "resume.not-repeatable",
        _telling(first, "weights").key,
        f"the trainer is not repeatable: two unbroken runs differ at update {first[0].update}, so resume is not blamed",
        expected="the control arm equal to the continuous arm",
        actual=by_group(first),
        hint=hint,
        repeat=repeat(truth, control),
    )


def diverged(rules: Rules, truth: Arm, arm: Arm, comparison: Comparison, others: Mapping[Chain, bool]) -> Finding:
    """`others` says of every other split that ran whether it was exact."""
    first = comparison.first
    update = first[0].update
    phase = next((phase for phase in arm.phases if update <= phase.stop), arm.phases[-1])
    divergence = Divergence(rules, arm, phase, first, len(others) > 1 and not any(others.values()))
    found = causes.explain(divergence)
    reasons = "; ".join(cause.text for cause in found)

    exact = [chain for chain, equal in others.items() if equal]
    context = ""
    if phase.start and exact:
        alone = (phase.start,) in exact or arm.phases.index(phase) > 1
        condition = "on a second resume" if alone else "at some splits"
        condition = "when the split ends an epoch" if divergence.ends_epoch and not alone else condition
        context = f" It happens only {condition}: a split {after(exact[0])} is exact."
    elif phase.start and divergence.ends_epoch:
        context = " This split ends an epoch."

    known = max((step for step in comparison.compared if phase.start < step < update), default=phase.start)
    when = f"update {update}" if update - known <= 1 else f"one of updates {known + 1} to {update}"
    equal = [NAMES.get(g, g) for g in GROUPS if g in comparison.compared[update] and all(d.group != g for d in first)]
    key = _telling(first, found[0].group)
    return fail(
        "resume.diverged",
        key.key,
        f"split {after(arm.chain)}: {when} is the first to differ. Likely cause: {reasons}.{context}",
        expected=key.expected,
        actual="\n".join([key.actual, by_group(first), *([f"still equal: {', '.join(equal)}"] if equal else [])]),
        hint=" ".join(cause.advice for cause in found),
        repeat=repeat(truth, arm),
    )
