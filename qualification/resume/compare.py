"""Holds one arm against the continuous one, in its snapshots and in its trace."""

import json
import math
import operator
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from qualification.checkpoints.gaps import Gap
from qualification.checkpoints.groups import STATE_GROUPS, Role
from qualification.history.trace import Publication
from qualification.resume.arm_policy import UNCOMPARED, ArmPolicy
from qualification.resume.config import GROUPS
from qualification.resume.records import Arm, Gaps, Phase

ABSENT = "absent"
_TRACE_GROUPS = {
    "sample": {"tokens": "tokens", "reward": "rewards", "prompt": "cursor", "prompt_id": "cursor", "seed": "rng"}
    | dict.fromkeys(("rollout_logprobs", "trainer_logprobs"), "logprobs")
    | dict.fromkeys(("version", "digest"), "publication"),
    "draw": {"prompt_id": "cursor", "epoch": "cursor"},
    "update": {"digest": "weights", "mean_reward": "rewards"},
    "publication": {"digest": "publication", "update": "publication"},
}
_TRACE_TIMINGS = {"time", "timestamp", "seconds"}


@dataclass(frozen=True)
class Difference:
    update: int
    group: str
    key: str
    expected: str
    actual: str
    gap: Gap | None
    tolerated: bool
    traced: bool = False
    state: bool = True
    """It cannot be mere bookkeeping, by its role's basis or by being a floating-point value."""

    def __str__(self) -> str:
        return f"{self.key}: {str(self.gap or '') or f'{self.expected} became {self.actual}'}"


@dataclass(frozen=True)
class Comparison:
    differences: list[Difference]
    compared: dict[int, Counter[str]]
    """By update, how many values of each group were looked at."""
    decisive: list[Difference]
    """The differences that break the claim."""

    @property
    def first(self) -> list[Difference]:
        """Everything at the earliest update where training state differs."""
        state = [d for d in self.differences if d.group in GROUPS and not d.tolerated]
        update = min(d.update for d in [*state, *self.decisive])
        return [d for d in self.differences if d.update == update and not d.tolerated]


def between_phases(policy: ArmPolicy, step: int, truth: Phase, other: Phase, gaps: Gaps) -> Iterator[Difference]:
    ours, theirs = truth.snapshots[step].values, other.snapshots[step].values
    for key, (group, basis) in policy.between_phases(truth, other, step).items():
        expected, actual = ours.get(key), theirs.get(key)
        if group not in UNCOMPARED and not (expected and actual and expected.digest == actual.digest):
            floating = bool(expected and actual and expected.floating and actual.floating)
            texts, gap = (str(expected or ABSENT), str(actual or ABSENT)), gaps.get(key)
            alike = bool(expected and actual and expected.shape == actual.shape)
            state = group in STATE_GROUPS if basis in ("plan", "layout") else bool(basis) or (floating and alike)
            yield Difference(step, group, key, *texts, gap, floating and policy.tolerates(group, gap), state=state)


def compare(policy: ArmPolicy, truth: Arm, arm: Arm) -> Comparison:
    final = truth.phases[-1].stop
    differences: list[Difference] = []
    compared: dict[int, Counter[str]] = {}
    for step in sorted(truth.snapshots.keys() & arm.snapshots.keys()):
        phases = truth.savers[step], arm.savers[step]
        if phases[0].snapshots[step] is not phases[1].snapshots[step]:
            differences += between_phases(policy, step, *phases, arm.gaps.get(step, {}))
        groups = Counter(map(operator.itemgetter(0), policy.between_phases(*phases, step).values()))
        compared[step] = Counter({group: number for group, number in groups.items() if group not in UNCOMPARED})
    expected, actual = traced(policy, truth), traced(policy, arm)
    for key, (update, group, value) in {**expected, **actual}.items():
        (compared.get(update) or compared.setdefault(update, Counter()))[group] += 1
        if key in expected and key in actual and expected[key][2] is value:
            continue
        one, other = (
            json.dumps(side[key][2], sort_keys=True, default=list) if key in side else ABSENT
            for side in (expected, actual)
        )
        if one != other:
            gap = _gap(expected[key][2], value) if key in expected and key in actual else None
            tolerated = policy.tolerates(group, gap)
            differences.append(Difference(update, group, key, _short(one), _short(other), gap, tolerated, True))

    def decides(difference: Difference) -> bool:
        """A checkpoint on the way may say that its run is about to stop; only its training state has to agree."""
        if difference.tolerated or difference.group == "logs":
            return False
        if difference.traced or difference.update > max(arm.chain, default=0):
            return True
        return difference.state and difference.update > min(arm.chain, default=0)

    def known(difference: Difference) -> bool:
        """Digests alone cannot show whether a tolerance holds. The last checkpoint gets no such benefit of the doubt."""
        return difference.traced or difference.update in (final, *arm.gaps) or difference.group not in policy.tolerances

    differences = list(filter(known, differences))
    return Comparison(differences, compared, list(filter(decides, differences)))


def with_control(policy: ArmPolicy, truth: Arm, control: Arm) -> Comparison:
    """Generators that differ while all else is equal were never seeded, and nothing depends on them.

    The policy leaves them out from here on.
    """
    noise = compare(policy, truth, control)
    differing = [d for d in noise.differences if d.group != "logs" and not d.tolerated]
    if (
        noise.decisive
        and not policy.tolerances
        and all(not d.traced and policy.is_generator(d.key, truth.snapshots[d.update].values) for d in differing)
    ):
        policy.idle = frozenset(d.key for d in differing)
        return compare(policy, truth, control)
    return noise


def traced(policy: ArmPolicy, arm: Arm) -> dict[str, tuple[int, str, Any]]:
    """By key, the update, group and value of everything in the arm's trace."""
    values: dict[str, tuple[int, str, Any]] = {}
    for phase in arm.phases:
        numbered = sum(
            event.update is None for earlier in arm.phases if earlier.start < phase.start for event in earlier.events
        )
        seen: Counter[tuple[str, int | None]] = Counter()
        for event in phase.events:
            seen[event.kind, event.update] += 1
            number = seen[event.kind, event.update] - 1
            if isinstance(event.typed, Publication):
                place = f"trace/publication/{event.typed.version}"
            elif event.update is None:
                place = f"trace/{event.kind}/{numbered}"
                numbered += 1
            else:
                place = f"trace/{event.kind}/{event.update}" + (
                    f"/{number}" if event.kind != "update" or number else ""
                )
            update = phase.stop if event.update is None else event.update
            for name, value in event.fields.items():
                key = f"{place}/{name}"
                group = (policy.planned(key) or Role(_TRACE_GROUPS.get(event.kind, {}).get(name, "other"))).group
                inexact = name == "digest" and "weights" in policy.tolerances  # No digest is nearly equal to another.
                repeated = key in values and values[key][2] == value
                if not (group in UNCOMPARED or name in _TRACE_TIMINGS or inexact or repeated):
                    values[key] = (max(update, phase.start + 1) if phase.start else update, group, value)
    return values


def _gap(expected: Any, actual: Any) -> Gap | None:
    one, other = (list(value) if isinstance(value, list | array) else [value] for value in (expected, actual))
    if len(one) != len(other) or not all(isinstance(value, float) and math.isfinite(value) for value in one + other):
        return None
    pairs = [(abs(a - b), max(abs(a), abs(b))) for a, b in zip(one, other, strict=True) if a != b]
    if not pairs or not all(math.isfinite(gap) for gap, _ in pairs):
        return None
    return Gap(len(pairs), len(one), max(gap for gap, _ in pairs), max(gap / size for gap, size in pairs))


def _short(text: str) -> str:
    if re.fullmatch(r'"[0-9a-f]{32,}"', text):
        return text[1:13]
    return text if len(text) <= 120 else text[:119] + "…"
