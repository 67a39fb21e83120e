"""Judges twins: runs that must train as the command does, up to rounding.

How much rounding can do is measured, by a run in which every layer's output is changed in its last place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qualification.core.findings import Finding
from qualification.core.folder import Folder
from qualification.io.messages import count, some
from qualification.observation.records import Measure, Observed, Rank, gap, values_of
from qualification.stages.training import rules, splits
from qualification.stages.training.checks import Result, skipped
from qualification.stages.training.config import Config
from qualification.stages.training.endings import ending
from qualification.stages.training.records import NUDGED, TWIN_BASE

MARGIN = 5
"""Times the measured sensitivity, and times the type's machine epsilon."""
LEAST_BOUND = 1e-4
"""Sums over a batch lose more than one layer's rounding does."""
TELLING_BOUND = 0.25
# One tensor's gap is a noisier estimate than that of all, and one with next to no gradient holds only noise.
ONE_TENSOR, NEGLIGIBLE = 4, 1e-2
Pairs = dict[str, tuple[Measure, Measure]]
_NONE = ("", "")


@dataclass(frozen=True)
class _Parted:
    update: int
    link: str
    names: list[str]
    shape: str
    bound: float
    gap: float


def _rank_pairs(one: Observed, other: Observed) -> list[tuple[Rank, Rank]]:
    if [rank.part for rank in one.ranks] == [rank.part for rank in other.ranks]:
        return list(zip(one.ranks, other.ranks, strict=True))
    return [(ours, theirs) for ours in one.ranks for theirs in other.ranks]


def _pairs(one: Rank, other: Rank, index: int, link: str) -> Pairs:
    """Shards can be compared only where both runs cut the tensor alike."""
    own = {parameter.name: parameter for parameter in other.parameters}
    ours, theirs = (rank.named(getattr(rank.updates[index], link)) for rank in (one, other))
    pairs = {}
    for a, b in ((a, own[a.name]) for a in one.parameters if a.name in own and (a.name in ours or a.name in theirs)):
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


def _shape(pairs: Pairs, names: Sequence[str], bound: float) -> str:
    values = [(a, b) for name in names for a, b in zip(*(values_of(m[1]) for m in pairs[name]), strict=False)]
    factor = sum(a * b for a, b in values) / (sum(a * a for a, _ in values) or 1)
    rest = math.hypot(*(b - factor * a for a, b in values)) / (math.hypot(*(b for _, b in values)) or 1)
    if factor <= 0 or rest > bound:
        return ""
    return f"exactly {factor:.3g} times as large" if factor > 1 else f"exactly 1/{1 / factor:.3g} as large"


def _bounds(base: Observed, nudged: Observed, twin: Observed, link: str) -> Iterator[tuple[float, dict[str, float]]]:
    """For each update, of all tensors together and of each."""
    precision = max(update.precision for run in (base, twin) for rank in run.ranks for update in rank.updates)
    bound = max(LEAST_BOUND, MARGIN * precision)
    for index in range(min(base.done, nudged.done)):
        moved = [_pairs(one, other, index, link) for one, other in _rank_pairs(base, nudged)]
        bound = max(bound, *(MARGIN * gap(pairs.values()) for pairs in moved))
        yield bound, {
            name: ONE_TENSOR * max(bound, MARGIN * own) for pairs in moved for name, own in _gaps(pairs).items()
        }


def _parting(
    base: Observed, twin: Observed, index: int, link: str, bound: float, each: dict[str, float]
) -> _Parted | None:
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
    shape = [_shape(pairs, names, bound)] if link == "gradient" else []
    shape += [f"only{rank.label}"] if len(beyond) == 1 < sum(bool(own) for _, _, own in sides) else []
    if index and splits.kind_of(base, index + 1) == splits.AT_END:
        shape.append("first in an epoch's last window")
    return _Parted(index + 1, link, names, "; ".join(filter(None, shape)), bound, whole)


def _other_rate(base: Observed, twin: Observed, index: int) -> _Parted | None:
    ours, theirs = (
        {rank.parameters[n].name: rate for rank in run.ranks for n, rate in rank.updates[index].rates.items()}
        for run in (base, twin)
    )
    names = [name for name in ours if name in theirs and not math.isclose(ours[name], theirs[name], rel_tol=1e-6)]
    if not names:
        return None
    a, b = ours[names[0]], theirs[names[0]]
    return _Parted(index + 1, "schedule", names, f"{b:g}, not {a:g}", 1e-6, abs(a - b) / max(a, b))


def _excuse(base: Observed, twin: Observed, update: int) -> str:
    """Why the two may differ rightly, as far as that was seen."""
    ours, theirs = (run.ranks[0].updates[:update] for run in (base, twin))
    regrouped = len(base.ranks) != len(twin.ranks) or any(a.batch != b.batch for a, b in zip(ours, theirs, strict=True))
    redrawn = any(a.rng.get(name) != b.rng.get(name) for a, b in zip(ours, theirs, strict=True) for name in a.drawn)
    if any(own.noisy for own in (*ours, *theirs)) and (regrouped or redrawn):
        return "they draw random numbers, other than dropout's, for other batches or from other states"
    normalises = any(own.batch_statistics for own in ours)
    return "the model normalises over each batch, and their batches differ" if regrouped and normalises else ""


def _judge(label: str, base: Observed, nudged: Observed, twin: Observed) -> tuple[str, Finding | None]:
    if not any(_pairs(one, other, 0, "gradient") for one, other in _rank_pairs(base, twin)):
        return "", rules.TWIN_UNFIT(label, f"the twin `{label}` has no gradient of the same name, shape and sharding")
    told, largest = 0, 0.0
    limits = zip(range(twin.done), *(_bounds(base, nudged, twin, link) for link in ("gradient", "after")), strict=False)
    for index, of_gradient, of_weights in limits:
        parted = _parting(base, twin, index, "gradient", *of_gradient) or _other_rate(base, twin, index)
        if parted := parted or _parting(base, twin, index, "after", *of_weights):
            what = {"gradient": "raw gradient", "schedule": "learning rate", "after": "new weights"}[parted.link]
            message = f"the twin `{label}` parts at update {parted.update}, in the {what} of {some(parted.names, 3)}"
            message += f": {parted.shape}" if parted.shape else ""
            if excuse := parted.link == "gradient" and _excuse(base, twin, parted.update):
                return "", rules.TWIN_UNFIT(label, f"{message}. That may be right, since {excuse}.")
            sizes = {"expected": f"a relative gap under {parted.bound:.2g}", "actual": f"about {parted.gap:.2g}"}
            finding = rules.NOT_SAME(parted.names[0], message, None, "", also=tuple(parted.names[1:]), **sizes)
            return f"`{label}` up to update {parted.update}", finding
        if of_gradient[0] > TELLING_BOUND:
            break
        told, largest = index + 1, of_gradient[0]
    if not told:
        return "", rules.TWIN_UNFIT(label, f"rounding alone could part the twin `{label}` by over {TELLING_BOUND:g}")
    covered = f"`{label}` within {largest:.2g} for {count(told, 'update')}"
    if twin.done != base.done:
        return covered, rules.NOT_SAME(
            "updates", f"the twin `{label}` does {count(twin.done, 'update')}, not {base.done}"
        )
    return covered, None


def check(config: Config, folder: Folder) -> Result:
    if not config.same:
        return skipped("No twin was compared. Give `--same ARGS` or `--against EXE`, or a [[training.same]] table.")
    (base, unusable), (nudged, unmeasured) = ending(folder, TWIN_BASE), ending(folder, NUDGED)
    if problem := unusable or unmeasured:
        return Result("", [problem])
    covered, findings = [], []
    for name, own in config.twins.items():
        twin, problem = ending(folder, name)
        text, finding = ("", problem) if problem else _judge(own.name or name, base, nudged, twin)
        covered += [text] if text else []
        findings += [finding] if finding else []
    return Result("; ".join(covered) + ", with dropout off" if covered else "", findings)
