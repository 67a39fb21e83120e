"""The likely cause of a divergence, from what differs first, what the checkpoint lacks and what the probes showed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qualification.resume import rollouts, sensitivity
from qualification.resume.compare import Difference
from qualification.resume.config import GROUPS
from qualification.resume.records import DYE, Arm, Phase
from qualification.resume.roles import Rules

NAMES = {"rng": "RNG", "cursor": "data cursor", "logprobs": "log-probabilities"}
_STATE_NAMES = {"weights": "the weights are", "critic": "the critic is", "optimizer": "optimizer state is"}
_COUNTER = re.compile(r"(?:^|[/._])(?:step|t|count)$")
_POSITION = re.compile(r"(?:^|[/_])(?:offset|pos|position|cursor)$")
_SETTING = re.compile(r"param_groups/\d+/(?:betas|eps|momentum|weight_decay)")
_LOSS_SCALE = re.compile(r"scaler|loss_scale|growth_tracker")
_OUTCOME = re.compile(r"loss|reward|metric|history|log|norm|best|replay|buffer|ema")


@dataclass(frozen=True)
class Cause:
    text: str
    advice: str
    group: str = "weights"


@dataclass(frozen=True)
class Divergence:
    rules: Rules
    arm: Arm
    phase: Phase
    """The phase in which the arm first differs."""
    first: Sequence[Difference]
    everywhere: bool
    """Other splits ran too, and none was exact."""

    def differing(self, group: str) -> list[Difference]:
        return [difference for difference in self.first if difference.group == group]

    def number(self, ending: str, step: int | None = None) -> float | None:
        """The value whose key ends so, at the split or at another step."""
        snapshot = self.arm.snapshots.get(self.phase.start if step is None else step)
        values = snapshot.values.items() if snapshot else ()
        return next(
            (v.number for key, v in values if re.search(rf"(?:^|/){ending}$", key) and "log_hist" not in key), None
        )

    @property
    def saved(self) -> set[str]:
        return set(self.rules.groups(self.arm.snapshots[self.phase.start].values).values())

    def position(self, step: int) -> float | None:
        """The cursor's place within its epoch."""
        values = self.arm.snapshots[step].values if step in self.arm.snapshots else {}
        groups = self.rules.groups(values)
        return next((v.number for k, v in values.items() if groups[k] == "cursor" and _POSITION.search(k)), None)

    @property
    def ends_epoch(self) -> bool:
        start = self.phase.start
        epoch, following = (self.number("epoch(?:_id)?", step) or 0.0 for step in (start, start + 1))
        if self.number(r"trainer_state\.json/epoch") is not None:  # It counts in fractions.
            return epoch > 0 and epoch.is_integer()
        here, there = self.position(start), self.position(start + 1)
        # Some cursors turn the page only when they are next used, and then stand exactly one batch in.
        late = following > epoch and (here is None or there is None or there == here - (self.position(start - 1) or 0))
        return late or (epoch > 0 and here == 0)


def explain(divergence: Divergence) -> list[Cause]:
    """From the best kind of evidence that says anything."""
    if not divergence.phase.start:
        advice = "Make the schedule's length independent of {stop}, and check that saving leaves the run unchanged."
        return [Cause("the runs differ before any resume, so stopping early changes the run itself", advice)]
    for rule in (_idle, _trl_buffer, _unread, _altered, _kl_reference, _upstream, _trl_sampler, _masters, _downstream):
        if causes := list(rule(divergence)):
            return causes
    advice = (
        "Look for state that lives only in memory: a buffer, a private generator, a controller, a frozen reference."
    )
    return [Cause("something that the update depends on is not in the checkpoint, or is not restored from it", advice)]


def _idle(divergence: Divergence) -> Iterator[Cause]:
    before, after = (divergence.arm.snapshots[step].values for step in (divergence.phase.start, divergence.phase.stop))
    weights = [{summary.digest for summary in divergence.rules.weights(values).values()} for values in (before, after)]
    if weights[0] and weights[0] == weights[1]:
        yield Cause(
            "the resumed run did no update", "Look for a spent data iterator, or a step count restored too high."
        )


def _unread(divergence: Divergence) -> Iterator[Cause]:
    for group, name in _STATE_NAMES.items():
        if sensitivity.marked(divergence.rules, divergence.phase, f"{DYE}-{group}", (group, "weights")) is False:
            advice = f"Altering the saved {group} alone changed nothing in the resumed run. Load it, and do not reset it after."
            yield Cause(f"{name} saved but not restored", advice, group)


def _altered(divergence: Divergence) -> Iterator[Cause]:
    if rollouts.altered_on_load(divergence.arm) and not divergence.rules.tolerances:
        yield Cause(
            "the weights are changed by the save or the load", "Compare them before the save and after the load."
        )
    elif version := next((d for d in divergence.first if d.key.endswith("version") and not d.traced), None):
        yield Cause(f"the policy version ({version.key}) is saved but not restored", "Restore it.", version.group)


def _kl_reference(divergence: Divergence) -> Iterator[Cause]:
    if any(re.search(r"[/_]kl$", d.key) and d.actual in ("0.0", "-0.0") for d in divergence.first):
        advice = "Build the reference from the initial weights, not from the policy once it is loaded."
        yield Cause("the KL falls to zero, so its reference is a copy of the resumed policy", advice)


def _masters(divergence: Divergence) -> Iterator[Cause]:
    weights = divergence.rules.weights(divergence.arm.snapshots[divergence.phase.start].values)
    inputs = divergence.differing("tokens") + divergence.differing("cursor")
    if {"rng", "optimizer"} <= divergence.saved and not inputs and any("16" in w.dtype for w in weights.values()):
        advice = "Save and load the float32 master weights and moments; do not rebuild them from the 16-bit copy."
        yield Cause(
            "the weights have 16 bits, and the precision beyond them is lost in the resume", advice, "optimizer"
        )


def _upstream(divergence: Divergence) -> Iterator[Cause]:
    """State that does not depend on the weights, so its difference is a cause and not an effect."""
    stored = {group: [d for d in divergence.differing(group) if not d.traced] for group in GROUPS}
    if stored["cursor"]:
        advice = "Restore the position and the epoch together, and count from the start of the run, not of the process."
        yield Cause("the data cursor is saved but not restored to where it was", advice, "cursor")
    if stored["scheduler"]:
        advice = "Load the scheduler once, after the optimizer, and do not step it forward as well."
        yield Cause("the scheduler is saved but not restored to where it was", advice, "scheduler")
    elif any(difference.key.endswith("/lr") for difference in stored["optimizer"]):
        where = "is not restored" if "scheduler" in divergence.saved else "is not in the checkpoint"
        yield Cause(f"the learning rate differs: the scheduler's state {where}", "Save and load it.", "optimizer")
    elif setting := next((d for d in stored["optimizer"] if _SETTING.search(d.key)), None):
        yield Cause(f"an optimizer setting is not restored: {setting.key}", "Load `param_groups` too.", "optimizer")
    if any(_LOSS_SCALE.search(difference.key) for difference in stored["optimizer"]):
        yield Cause("the loss scale or its counter is saved but not restored", "Load the scaler's state.", "optimizer")
    elif any(_COUNTER.search(difference.key) for difference in stored["optimizer"]):
        advice = "Load all of the optimizer's state, its counters included."
        yield Cause("the optimizer's step count is saved but not restored", advice, "optimizer")
    if any(
        difference.actual != "absent" and _dtype(difference) for difference in stored["optimizer"] + stored["weights"]
    ):
        yield Cause(
            "a dtype changes on load", "Load weights and optimizer state in the type they were saved in.", "optimizer"
        )
    inputs = divergence.differing("cursor") + divergence.differing("tokens")
    republished = [d for d in divergence.differing("publication") if d.key.startswith("trace/sample")]
    if republished and not any(stored[group] for group in ("cursor", "scheduler")):
        yield Cause(
            "the rollout engine was given stale weights", "Publish after loading the checkpoint.", "publication"
        )
    elif stored["rng"] and not (stored["cursor"] and inputs):
        advice = "Restore every generator last, after building the model and skipping data, which also draw numbers."
        yield Cause("RNG is saved but not restored, or is drawn from after it was restored", advice, "rng")


def _dtype(difference: Difference) -> bool:
    kinds = [text.partition("[")[0] for text in (difference.expected, difference.actual) if "float" in text[:7]]
    return len(set(kinds)) == 2


def _downstream(divergence: Divergence) -> Iterator[Cause]:
    first, saved = divergence.first, divergence.saved
    if divergence.differing("cursor"):
        where = "is not all restored" if "cursor" in saved else "is not in the checkpoint"
        yield Cause(
            f"other prompts were drawn: the data cursor {where}", "Save the sampler's own generator too.", "cursor"
        )
        return
    if divergence.differing("critic") and not divergence.differing("weights") and "optimizer" in saved:
        yield Cause(
            "only the critic moves otherwise: its optimizer is not restored", "Load its optimizer too.", "critic"
        )
        return
    others = [d for d in first if d.group == "other" and not d.traced]
    alone = not any(difference.group in GROUPS for difference in first)
    if suspect := next((d for d in others if alone or not _OUTCOME.search(d.key.lower())), None):
        advice = "Restore it. If it is not state, list it in `ignore`."
        yield Cause(f"{suspect.key} is saved but not restored", advice, "other")
    sampled_alike = not divergence.differing("tokens") and any(d.traced for d in first)
    if not alone and "rng" not in saved:
        yield Cause("RNG is not in the checkpoint", "Save and restore the state of every generator in use.")
    if not alone and "optimizer" not in saved and (sampled_alike or not divergence.differing("tokens")):
        yield Cause("optimizer state is not in the checkpoint", "Save the optimizer's state_dict().")
    if not alone and divergence.ends_epoch and not divergence.everywhere:
        advice = "Check what the sampler and the RNG are given when there are no batches to skip."
        yield Cause("the next epoch starts differently after a resume", advice)


def _trl_buffer(divergence: Divergence) -> Iterator[Cause]:
    names = ("steps_per_generation", "num_iterations", "gradient_accumulation_steps")
    steps, iterations, accumulation = (int(divergence.number(rf"training_args\.bin/{name}") or 1) for name in names)
    if divergence.phase.start * accumulation % (steps * iterations):
        yield Cause(
            f"the split falls inside a generation cycle (steps_per_generation {steps} x num_iterations {iterations}), and"
            " the buffer of completions is not in the checkpoint, so the resumed run samples new ones",
            "TRL keeps them in the trainer's `_buffered_inputs`, in memory only. Save that buffer, or save only"
            f" when the cycle ends: every {steps * iterations} micro-steps.",
            "rng" if divergence.differing("rng") else "weights",
        )


def _trl_sampler(divergence: Divergence) -> Iterator[Cause]:
    repeats = divergence.number(r"training_args\.bin/num_generations")
    if repeats and (divergence.number(r"trainer_state\.json/epoch") or 0) >= 1:
        yield Cause(
            "the data order is not in the checkpoint: RNG, scheduler and step are restored, but a later epoch is shuffled"
            " as if it were the first",
            "TRL's RepeatSampler shuffles from a private generator that is seeded once and is neither saved nor told the"
            " epoch. Seed it from the seed and the epoch in `set_epoch`, or set `shuffle_dataset=False`.",
        )
