"""Looks for what a wrong function does compute: another definition, other settings, or a common slip.

The cases run from simple to complex. A guess is extended by one change at a time, and a change is kept only if it takes
the guess past the first case that it got wrong. Nothing is claimed unless it holds on every case.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qualification.core.diagnosis import Basis, Cause
from qualification.io.messages import count
from qualification.oracle.answer import Answer
from qualification.oracle.parameters import CHOICES, REDUCTIONS, Setting, Settings, spelt
from qualification.stages.objectives.cases import Arrays
from qualification.stages.objectives.compare import Trial, numbers
from qualification.stages.objectives.definitions import DEFINITIONS

MAX_EVALUATIONS, MAX_CHANGES = 6000, 5
_CLIPS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.27, 0.28, 0.3, 0.4, 0.5, 1.0)
_DELTAS = (1e-6, 1e-5, 1e-4, 0.001, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5)
_NEVER = 1e30
_USUAL: dict[str, Sequence[Setting]] = {
    **CHOICES,
    **dict.fromkeys(("clip", "clip_low", "clip_high"), (_NEVER, *_CLIPS)),
    **dict.fromkeys(("delta", "delta_low", "delta_high"), (_NEVER, *_DELTAS)),
    **dict.fromkeys(("gamma", "lam"), (0.0, 0.9, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999, 1.0)),
    "dual_clip": (0.0, 2.0, 3.0, 5.0, 10.0),
    "weight_low": (0.0, 0.1, 0.2, 0.5, 0.8),
    "weight_high": (_NEVER, 1.2, 1.5, 2.0, 3.0, 5.0, 8.0, 10.0),
    "cap": (_NEVER, 2.0, 3.0, 5.0, 10.0, 20.0, 10000.0),
    "min_p": (0.0, 1e-4, 1e-3, 1e-2),
    "error_threshold": (0.0, 1.5, 2.0, 3.0),
    "eps": (0.0, 1e-8, 1e-6, 1e-5, 1e-4),
    "factor": (0.5, 1.0),
    "eta": (0.3, 0.5, 0.7, 1.0),
    "clamp": (0.0, 10.0, 20.0),
}
# By what they need in the batch, their wording, and the batch that a correct function would answer in that way.
_SLIPS: tuple[tuple[str, str, Callable[[Arrays], Arrays]], ...] = (
    ("temperature", "ignores the temperature", lambda b: {"temperature": 1.0}),
    ("temperature", "divides by the temperature twice", lambda b: {"temperature": b["temperature"] ** 2}),
    ("temperature", "multiplies by the temperature", lambda b: {"temperature": 1 / b["temperature"]}),
    (
        "old_logits",
        "leaves the temperature off `old_logits`",
        lambda b: {"old_logits": b["old_logits"] * b["temperature"]},
    ),
    ("tokens", "takes `logits` itself for the old policy", lambda b: {"old_logits": b["logits"]}),
    ("mask", "ignores the mask", lambda b: {"mask": np.ones_like(b["mask"])}),
    (
        "lengths",
        "reads values past the end of a response",
        lambda b: {"lengths": 0 * b["lengths"] + b["values"].shape[1]},
    ),
)


@dataclass(frozen=True)
class Guess:
    definition: str
    settings: Settings
    slips: tuple[int, ...] = ()
    factor: float = 1.0

    def answer(self, arrays: Arrays) -> Answer:
        for slip in self.slips:
            arrays = arrays | _SLIPS[slip][2](arrays)
        plain = DEFINITIONS[self.definition].oracle(arrays, **self.settings)
        return Answer(self.factor * plain.value, None if plain.gradient is None else self.factor * plain.gradient)

    def neighbours(self, trial: Trial) -> Iterator["Guess"]:
        """With one change. Both sides of a threshold may change as one."""
        for name, value in self.settings.items():
            for other in (not value,) if isinstance(value, bool) else _USUAL.get(name, ()):
                twin = name.replace("_low", "_high")
                for names in dict.fromkeys([(name, twin) if "weight" not in name else (name, name), (name, name)]):
                    yield dataclasses.replace(self, settings={**self.settings, **dict.fromkeys(names, other)})
        for name, definition in DEFINITIONS.items():
            if (
                definition.family == DEFINITIONS[self.definition].family
                and definition.oracle is not DEFINITIONS[self.definition].oracle
            ):
                yield dataclasses.replace(self, definition=name, settings=definition.defaults)
        for slip, (needed, _, _) in enumerate(_SLIPS):
            if needed in trial.arrays and slip not in self.slips:
                yield dataclasses.replace(self, slips=(*self.slips, slip))
        ours, theirs = self.answer(trial.arrays).value, trial.value
        if self.factor == 1 and ours.size == theirs.size and np.any(ours):
            ratio = float(numbers(theirs).ravel() @ ours.ravel() / np.square(ours).sum())
            if np.isfinite(ratio) and ratio:
                yield dataclasses.replace(self, factor=float(f"{ratio:.5g}"))

    def wording(self, planned: "Guess") -> str:
        same = self.definition == planned.definition
        usual = planned.settings if same else DEFINITIONS[self.definition].defaults
        changed = {name: value for name, value in self.settings.items() if value != usual[name]}
        absent = [name for name, value in changed.items() if value == _NEVER]
        stated = {name: value for name, value in changed.items() if name not in absent}
        text = self.definition if same else f"{self.definition} ({DEFINITIONS[self.definition].meaning})"
        text += f" with {spelt(stated)}" if stated else ""
        text += f" (this is {REDUCTIONS[str(changed['reduction'])]})" if "reduction" in changed else ""
        faults = [*([f"has no {' and no '.join(absent)}"] if absent else []), *(_SLIPS[slip][1] for slip in self.slips)]
        if self.factor != 1:
            faults.append("has the wrong sign" if self.factor == -1 else f"is {self.factor:g} times as large")
        return text + (f", except that it {' and '.join(faults)}" if faults else "")


def search(planned: Guess, trials: Sequence[Trial], values: bool) -> Guess | None:
    """A guess that gives every gradient, and with `values` every value too."""
    evaluations = 0

    def agrees(guess: Guess, trial: Trial) -> bool:
        nonlocal evaluations
        evaluations += 1
        try:
            with np.errstate(all="ignore"):
                answer = guess.answer(trial.arrays)
        except ValueError:
            return False
        return trial.gradient_agrees(answer) and (not values or trial.value_agrees(answer, trial.case.residue))

    def reach(guess: Guess) -> int:
        return next((number for number, trial in enumerate(trials) if not agrees(guess, trial)), len(trials))

    def extend(guess: Guess, reached: int, changes: int) -> Guess | None:
        if reached == len(trials) or changes == MAX_CHANGES:
            return guess if reached == len(trials) else None
        better: list[tuple[int, Guess]] = []
        for other in guess.neighbours(trials[reached]):
            if evaluations < MAX_EVALUATIONS and agrees(other, trials[reached]) and (further := reach(other)) > reached:
                better.append((further, other))
                if further == len(trials):
                    break
        found = (extend(other, further, changes + 1) for further, other in sorted(better, key=lambda pair: -pair[0]))
        return next(filter(None, found), None)

    return extend(planned, reach(planned), 0)


def doubts(guess: Guess, planned: Guess, trials: Sequence[Trial]) -> str:
    """The cases were built for the planned thresholds, and may not pin down another."""

    def fits(name: str, value: Setting) -> bool:
        other = dataclasses.replace(guess, settings={**guess.settings, name: value})
        try:
            with np.errstate(all="ignore"):
                return all(trial.gradient_agrees(other.answer(trial.arrays)) for trial in trials)
        except ValueError:
            return False

    loose = [
        name
        for name, value in guess.settings.items()
        if name.startswith(("clip", "delta", "weight", "cap")) and value not in (planned.settings.get(name), _NEVER)
        if any(fits(name, other) for other in _USUAL.get(name, ()) if other != value)
    ]
    return f" (other values of {' and '.join(loose)} fit these cases too)" if loose else ""


@dataclass(frozen=True)
class Mismatch:
    planned: Guess
    trials: Sequence[Trial]
    smallest_wrong: Trial
    in_gradient: bool


def _computes_another(mismatch: Mismatch) -> Iterator[Cause]:
    # A guess knows nothing of overflow or accumulation, so those cases would defeat the right one.
    trials = [t for t in mismatch.trials if np.isfinite(t.value).all() and t.arrays.get("micro_batches", 1) == 1]
    trials = [trial for trial in trials if not trial.case.aside]
    planned, scope = mismatch.planned, (
        "every case" if len(trials) == len(mismatch.trials) else count(len(trials), "case")
    )
    for values in (True, False) if mismatch.in_gradient else (True,):
        if (guess := search(planned, trials, values)) and guess != planned:
            claim = "it equals" if values else "its gradient is that of"
            yield Cause(Basis.MEASURED, f"on {scope} {claim} {guess.wording(planned)}{doubts(guess, planned, trials)}")
            return


def _rounds_like_its_input(mismatch: Mismatch) -> Iterator[Cause]:
    """Within a few roundings of the narrow type, a clip may act on the other side, so most cases are enough."""
    trials = [dataclasses.replace(t, tolerance=8 * t.gradient_rounding) for t in mismatch.trials if t.gradient_rounding]
    near = sum(trial.value_agrees(mismatch.planned.answer(trial.arrays)) for trial in trials)
    if trials and near >= 0.9 * len(trials):
        text = (
            f"{near} of {count(len(trials), 'value')} are right to the precision of its input, so it computes in that"
        )
        yield Cause(Basis.INFERRED, f"{text} type; convert the input to float32 first")


def _only_when_combined(mismatch: Mismatch) -> Iterator[Cause]:
    wrong = mismatch.smallest_wrong
    if wrong.size > min(trial.size for trial in mismatch.trials) and not wrong.case.invariance:
        yield Cause(Basis.INFERRED, "the smaller cases agree, so it is in how tokens and samples are combined")


DIAGNOSES = (_computes_another, _rounds_like_its_input, _only_when_combined)
