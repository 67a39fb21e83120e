"""Finds where a twin parts from the command by more than rounding.

How much rounding can do is measured, by a run in which every layer's output is changed in its last place. If the
command does not repeat itself, the control's gap is allowed for too.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qualification.checks import splits
from qualification.checks.noise import LEAST_BOUND, MARGIN, Measured, Noise
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding, Verdict
from qualification.history.records import Observed, Process
from qualification.history.sketches import Measure, gap, values_of
from qualification.io.messages import count, some

NOT_SAME = Rule(
    "training.not-same",
    (FAIL, WARN),
    "A twin's raw gradient, learning rate or weights part from the command's by more than rounding. It is a warning where "
    "a framework's mean of losses scales a summed loss, or an epoch's short last window, and where only a setting that the "
    "command does not use is at fault.",
    "See that both take the same rows in each update, and how each scales and averages its loss.",
    why="A change that should only affect speed or memory, such as more ranks or accumulation, changes what is "
    "learnt. Settings that you tuned one way do not carry over to the other.",
)

TELLING_BOUND, COARSEST = 0.25, 2.0**-7
# One tensor's gap is a noisier estimate than that of all, and one with next to no gradient holds only noise.
ONE_TENSOR, NEGLIGIBLE = 4, 1e-2
Pairs = dict[str, tuple[Measure, Measure]]
_NONE = ("", "")
_SCALE_ADVICE = (
    "Only the gradient's scale differs. Unless the twin is meant to scale its loss, find where the loss is divided: "
    "it should be divided once, by the rows or tokens of the whole update on all ranks."
)


@dataclass(frozen=True)
class Parted:
    update: int
    link: str
    names: list[str]
    shape: str
    bound: float
    gap: float
    factor: float = 0.0
    """The twin's gradient over the command's, if that is the whole difference and the same on every rank."""
    in_last_window: bool = False

    def finding(self, label: str, more: str = "", verdict: Verdict | None = None) -> Finding:
        what = {"gradient": "raw gradient", "schedule": "learning rate", "after": "new weights"}[self.link]
        message = f"the twin `{label}` parts at update {self.update}, in the {what} of {some(self.names, 3)}"
        if shape := "; ".join(filter(None, [self.shape, more])):
            message += f": {shape}"
        sizes = {"expected": f"a relative gap under {self.bound:.2g}", "actual": f"about {self.gap:.2g}"}
        # A waiver goes by the place, and one for this twin must not excuse another.
        first, *others = (f"{label}: {name}" for name in self.names)
        return NOT_SAME(first, message, verdict, _SCALE_ADVICE if self.factor else "", also=tuple(others), **sizes)


@dataclass(frozen=True)
class Comparison:
    parted: Parted | None = None
    equal: int = 0
    """The updates that were within the bound, while that could tell a fault."""
    bound: float = 0.0
    unfit: str = ""

    def covered(self, label: str) -> str:
        if self.parted:
            return f"`{label}` parts at update {self.parted.update}"
        return f"`{label}` within {self.bound:.2g} for {count(self.equal, 'update')}"


def _rank_pairs(one: Observed, other: Observed) -> list[tuple[Process, Process]]:
    if [rank.part for rank in one.ranks] == [rank.part for rank in other.ranks]:
        return list(zip(one.ranks, other.ranks, strict=True))
    return [(ours, theirs) for ours in one.ranks for theirs in other.ranks if ours.team == theirs.team]


def _pairs(one: Process, other: Process, index: int, link: str) -> Pairs:
    """Shards can be compared only where both runs cut the tensor alike."""
    counterparts = {parameter.name: parameter for parameter in other.parameters}
    ours, theirs = (rank.named(getattr(rank.updates[index], link)) for rank in (one, other))
    pairs = {}
    for a, b in (
        (a, counterparts[a.name])
        for a in one.parameters
        if a.name in counterparts and (a.name in ours or a.name in theirs)
    ):
        whole = a.whole_gradient and b.whole_gradient if link == "gradient" else not (a.sharded or b.sharded)
        if a.shape == b.shape and (whole or (a.sharded, one.rank, one.world) == (b.sharded, other.rank, other.world)):
            pairs[a.name] = (ours.get(a.name, _NONE), theirs.get(a.name, _NONE))
    return pairs


def _size(measure: Measure) -> float:
    return math.hypot(*values_of(measure[1]))


def _gaps(pairs: Pairs) -> dict[str, float]:
    sizes = {name: _size(ours) for name, (ours, _) in pairs.items()}
    floor = NEGLIGIBLE * math.hypot(*sizes.values())
    distances = {name: gap([pair]) * sizes[name] if sizes[name] else _size(pair[1]) for name, pair in pairs.items()}
    return {name: distance / (max(sizes[name], floor) or 1) for name, distance in distances.items()}


def _factor(pairs: Pairs, names: Sequence[str], bound: float) -> float:
    """Zero unless one number turns the command's gradients into the twin's."""
    values = [(a, b) for name in names for a, b in zip(*(values_of(m[1]) for m in pairs[name]), strict=False)]
    factor = sum(a * b for a, b in values) / (sum(a * a for a, _ in values) or 1)
    rest = math.hypot(*(b - factor * a for a, b in values)) / (math.hypot(*(b for _, b in values)) or 1)
    return factor if factor > 0 and rest <= bound else 0.0


def _times(factor: float, base: Observed, twin: Observed, bound: float) -> str:
    times = max(factor, 1 / factor)
    counts = {
        "the accumulation count": [run.ranks[0].updates[0].backwards for run in (base, twin)],
        "the number of ranks": [run.ranks[0].world for run in (base, twin)],
    }
    names = [name for name, pair in counts.items() if math.isclose(times, max(pair) / (min(pair) or 1), rel_tol=bound)]
    whose = "the twin's" if factor > 1 else "the command's"
    return f"{whose} is exactly {times:.3g} times as large" + "".join(f", {name}" for name in names[:1])


def _bounds(
    base: Observed, nudged: Observed, twin: Observed, link: Measured, noise: Noise
) -> Iterator[tuple[float, dict[str, float]]]:
    """For each update, of all tensors together and of each."""
    precision = max(update.precision for run in (base, twin) for rank in run.ranks for update in rank.updates)
    bound = max(LEAST_BOUND, MARGIN * precision)
    floors = noise.floors(link)
    for index in range(min(base.done, nudged.done)):
        bound = max(bound, MARGIN * floors[min(index, len(floors) - 1)])
        moved = [_pairs(one, other, index, link) for one, other in _rank_pairs(base, nudged)]
        bound = max(bound, *(MARGIN * gap(pairs.values()) for pairs in moved))
        yield bound, {
            name: ONE_TENSOR * max(bound, MARGIN * moved_by)
            for pairs in moved
            for name, moved_by in _gaps(pairs).items()
        }


def _parting(
    base: Observed, twin: Observed, index: int, link: str, bound: float, each: dict[str, float]
) -> Parted | None:
    sides = [(one, other, _pairs(one, other, index, link)) for one, other in _rank_pairs(base, twin)]
    beyond = []
    for one, other, pairs in sides:
        gaps, whole = _gaps(pairs), gap(pairs.values())
        names = [name for name in gaps if not gaps[name] <= each.get(name, ONE_TENSOR * bound)]
        if not whole <= bound or (names and link == "gradient"):
            names = sorted(names or gaps, key=lambda name: -gaps[name])
            beyond.append((other if other.world > 1 else one, pairs, names, whole))
    if not beyond:
        return None
    rank, pairs, names, whole = beyond[0]
    factor = _factor(pairs, names, bound) if link == "gradient" else 0.0
    compared = sum(bool(shared) for _, _, shared in sides)
    shape = []
    if factor:
        shape.append(_times(factor, base, twin, bound))
    if len(beyond) == 1 < compared:
        shape.append(f"only{rank.label}")
    if last := bool(index) and splits.AT_END in (splits.kind_of(run, index + 1) for run in (base, twin)):
        shape.append(f"only in the epoch's last window, after {count(index, 'equal update')}")
    everywhere = len(beyond) == compared and link == "gradient" and _factor(pairs, list(pairs), bound)
    return Parted(index + 1, link, names, "; ".join(shape), bound, whole, everywhere or 0.0, last)


def _other_rate(base: Observed, twin: Observed, index: int) -> Parted | None:
    ours, theirs = (
        {rank.parameters[n].name: rate for rank in run.ranks for n, rate in rank.updates[index].rates.items()}
        for run in (base, twin)
    )
    names = [name for name in ours if name in theirs and not math.isclose(ours[name], theirs[name], rel_tol=1e-6)]
    if not names:
        return None
    a, b = ours[names[0]], theirs[names[0]]
    return Parted(index + 1, "schedule", names, f"{b:g}, not {a:g}", 1e-6, abs(a - b) / max(a, b))


def draws_otherwise(base: Observed, twin: Observed, parted: Parted) -> bool:
    """Whether the two may have drawn other numbers. Those that leave the gradient's direction as it is changed nothing."""
    ours, theirs = (run.ranks[0].updates[: parted.update] for run in (base, twin))
    redrawn = any(a.rng.get(name) != b.rng.get(name) for a, b in zip(ours, theirs, strict=True) for name in a.drawn)
    is_noisy = any(update.noisy for update in (*ours, *theirs))
    keeps_direction = bool(parted.factor) and not base.migrated_from  # Older evidence keeps its verdict.
    return is_noisy and not keeps_direction and (redrawn or is_regrouped(base, twin, parted))


def is_regrouped(base: Observed, twin: Observed, parted: Parted) -> bool:
    pairs = zip(*(run.ranks[0].updates[: parted.update] for run in (base, twin)), strict=True)
    return len(base.ranks) != len(twin.ranks) or any(ours.batch != theirs.batch for ours, theirs in pairs)


def excuse(base: Observed, twin: Observed, parted: Parted, draws_matter: bool = True) -> str:
    """Why the two may differ rightly, as far as that was seen."""
    ours, regrouped = base.ranks[0].updates[: parted.update], is_regrouped(base, twin, parted)
    if draws_matter and draws_otherwise(base, twin, parted):
        return "they draw random numbers, other than dropout's, for other batches or from other states"
    if not any(update.precision for update in ours) and parted.gap < MARGIN * COARSEST:
        return "the type that its layers compute in was not seen, and bfloat16 rounds by as much"
    normalises = any(update.batch_statistics for update in ours)
    return "the model normalises over each batch, and their batches differ" if regrouped and normalises else ""


def too_noisy(noise: Noise) -> str:
    """Why a twin that agrees would show nothing, if chance alone makes it so."""
    if "schedule" not in noise.steady or not noise.same_length:
        return "two runs of the command differ in their learning rates or their length"
    if MARGIN * noise.floor("gradient", 1) > TELLING_BOUND:
        return f"two runs of the command itself are {noise.floor('gradient', 1):.2g} apart"
    return ""


def compare(base: Observed, nudged: Observed, twin: Observed, noise: Noise) -> Comparison:
    if not any(_pairs(one, other, 0, "gradient") for one, other in _rank_pairs(base, twin)):
        return Comparison(unfit="it has no gradient of the same name, shape and sharding")
    found = Comparison(unfit=too_noisy(noise) or f"rounding alone could part it by over {TELLING_BOUND:g}")
    if "schedule" not in noise.steady or not noise.same_length:
        return found
    bounds = _bounds(base, nudged, twin, "gradient", noise), _bounds(base, nudged, twin, "after", noise)
    limits = zip(range(twin.done), *bounds, strict=False)
    for index, of_gradient, of_weights in limits:
        parted = _parting(base, twin, index, "gradient", *of_gradient) or _other_rate(base, twin, index)
        if parted := parted or _parting(base, twin, index, "after", *of_weights):
            return Comparison(parted, index, found.bound)
        if of_gradient[0] > TELLING_BOUND:
            break
        found = Comparison(None, index + 1, of_gradient[0])
    return found


def other_count(label: str, done: int, due: int) -> Finding:
    return NOT_SAME(f"updates of {label}", f"the twin `{label}` does {count(done, 'update')}, not {due}")
