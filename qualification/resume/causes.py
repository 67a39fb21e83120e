"""The diagnoses of a divergence. Each says what it rests on, and none says anything without evidence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qualification.core.diagnosis import Basis, Cause
from qualification.frameworks import FRAMEWORKS
from qualification.frameworks.framework import Split
from qualification.history import chain, stored
from qualification.resume import sensitivity, traced
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.compare import Difference
from qualification.resume.records import DYE, OBSERVED, OBSERVED_UNBROKEN, Arm, Phase

_SUBJECTS = {"weights": "the weights are", "critic": "the critic is", "optimizer": "optimizer state is"}
_COUNTERS = {"cursor": "the data cursor", "scheduler": "the scheduler", "rng": "RNG"}
# Another batch blames no one group, since a trainer that samples its own data can get it from any of them.
_GROUP_OF_LINK = {"weights": "weights", "optimizer": "optimizer", "schedule": "scheduler", "rng": "rng"}


@dataclass(frozen=True)
class Divergence:
    policy: ArmPolicy
    truth: Arm
    arm: Arm
    phase: Phase
    """The phase in which the arm first differs."""
    first: Sequence[Difference]


def _before_any_resume(divergence: Divergence) -> Iterator[Cause]:
    if not divergence.phase.start:
        advice = "Make the schedule's length independent of {stop}, and check that saving leaves the run unchanged."
        yield Cause(Basis.MEASURED, "the runs differ before any resume, so stopping early changes the run", advice)


def _idle(divergence: Divergence) -> Iterator[Cause]:
    if divergence.phase.start:
        ends = (divergence.arm.snapshots[step].values for step in (divergence.phase.start, divergence.phase.stop))
        before, after = ({value.digest for value in divergence.policy.weights(values).values()} for values in ends)
        if before and before == after:
            advice = "Look for a spent data iterator, or a step count restored too high."
            yield Cause(Basis.MEASURED, "the resumed run did no update", advice, "weights")


def _unread(divergence: Divergence) -> Iterator[Cause]:
    for group, subject in _SUBJECTS.items():
        if sensitivity.marked(divergence.policy, divergence.phase, f"{DYE}-{group}", (group, "weights")) is False:
            advice = f"Altering the saved {group} alone changed nothing in the resumed run. Load it, and do not reset it after."
            yield Cause(Basis.MEASURED, f"{subject} saved but not restored", advice, group)


def _in_the_trace(divergence: Divergence) -> Iterator[Cause]:
    if traced.ledger_of(divergence.arm).altered and not divergence.policy.tolerances:
        advice = "Compare them before the save and after the load."
        yield Cause(Basis.MEASURED, "the weights are changed by the save or the load", advice, "weights")
    elif any(d.traced and d.group == "cursor" for d in divergence.first):
        yield Cause(Basis.MEASURED, "other prompts were drawn", "Save all that decides the data's order.", "cursor")


def _parting(divergence: Divergence) -> chain.Compared | None:
    folders = [divergence.phase.variant(name).folder for name in (OBSERVED_UNBROKEN, OBSERVED)]
    if not all(map(stored.exists, folders)) or divergence.policy.tolerances:
        return None
    unbroken, resumed = map(stored.read, folders)
    if not resumed.ranks or len(resumed.ranks) != len(unbroken.ranks):
        return None
    expected = max(unbroken.done - resumed.done, 0)
    start = chain.position(unbroken.ranks, resumed.ranks, expected)
    return chain.parting(list(chain.compare(unbroken.ranks, resumed.ranks, start or expected)))


def _observed(divergence: Divergence) -> Iterator[Cause]:
    if parting := _parting(divergence):
        text = f"at optimizer step {parting.update}{parting.rank.label}, {parting.cause}"
        yield Cause(Basis.MEASURED, text, about=_GROUP_OF_LINK.get(parting.link, ""))


def _not_restored(divergence: Divergence) -> Iterator[Cause]:
    """Saved values that the weights cannot have moved, or that are where the unbroken run's were soon after its start."""
    update, stored = divergence.first[0].update, [d for d in divergence.first if not d.traced and d.group != "logs"]
    early = divergence.truth.snapshots.get(update - divergence.phase.start)
    now = divergence.arm.snapshots.get(update)
    if not (divergence.phase.start and now):
        return
    roles, suspects = divergence.policy.roles(now.values), dict[str, list[str]]()
    for key, group in ((d.key, d.group) for d in stored if d.key in now.values):
        restarts = early and key in early.values and early.values[key].digest == now.values[key].digest
        setting = group == "optimizer" and ("param_groups/" in key or not now.values[key].floating)
        known = roles[key].basis and (group in _COUNTERS or setting)
        if known or len(stored) == len(divergence.first) == 1 or (restarts and now.values[key].elements < 10_000):
            suspects.setdefault(group, []).append(key)
    if any(d.group == "cursor" for d in divergence.first):  # Other data draws other numbers.
        suspects.pop("rng", None)
    for group, keys in suspects.items():
        subject = f"{_COUNTERS[group]} ({keys[0]})" if group in _COUNTERS else ", ".join(keys[:2])
        if group not in ("weights", "critic"):
            advice = f"Restore {keys[0]} last and once; if it is not state, name it in `ignore`."
            text = f"{subject} is saved but not restored to where it was"
            if group == "rng" and (parting := _parting(divergence)) and parting.link == "batch":
                text += ", or else the other batch drew other numbers"
            yield Cause(Basis.INFERRED, text, advice, group)


def _known_issues(divergence: Divergence) -> Iterator[Cause]:
    if start := divergence.phase.start:
        split = Split(start, divergence.arm.snapshots[start].values)
        yield from (cause for framework in FRAMEWORKS for issue in framework.known_issues for cause in issue(split))
    if any(re.search(r"[/_]kl$", d.key) and d.actual in ("0.0", "-0.0") for d in divergence.first):
        advice = "Build the KL's reference from the initial weights, not from the policy once it is loaded."
        yield Cause(Basis.KNOWN_ISSUE, "the KL, which falls to zero, is against a copy of the resumed policy", advice)


DIAGNOSES = [_before_any_resume, _idle, _unread, _in_the_trace, _observed, _not_restored, _known_issues]
