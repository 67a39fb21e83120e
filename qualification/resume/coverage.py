"""Which state groups a check saw. A group that rests on a key's name alone is told apart, and is not coverage."""

from collections.abc import Mapping

from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.compare import traced
from qualification.resume.config import GROUPS
from qualification.resume.records import Arm, Snapshot


def groups(policy: ArmPolicy, truth: Arm, by_step: Mapping[int, Snapshot]) -> tuple[list[str], list[str]]:
    """Those that were seen, and those that were only named, by keys that at least move as state does."""
    final = by_step[max(by_step)].values
    seen, named = {group for _, group, _ in traced(policy, truth).values()}, set()
    if policy.weights(final):  # The dye shows that they are.
        seen.add("weights")
    for key, (group, basis) in policy.roles(final).items():
        series = {step: snapshot.values[key] for step, snapshot in by_step.items() if key in snapshot.values}
        counts_updates = group != "scheduler" and all(
            value.number in (step, step - 1) for step, value in series.items()
        )
        if basis == "plan" or (basis and final[key].dtype not in ("none", "str", "bool")):
            seen.add(group)
        elif len({value.digest for value in series.values()}) > 1 and not counts_updates:
            named.add(group)
    return [group for group in GROUPS if group in seen], [group for group in GROUPS if group in named - seen]
