"""Compares two runs link by link. The first link that differs, in the first update where that matters, is the cause."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from qualification.history.records import ZERO, Process, Update
from qualification.history.sketches import gap
from qualification.io.messages import some

NEW_WEIGHTS = "new weights"
LINKS = ("weights", "buffers", "optimizer", "schedule", "batch", "rng", "gradient", NEW_WEIGHTS)
MEANINGS = {
    "weights": "the weights differ",
    "buffers": "the model's buffers differ",
    "optimizer": "the optimizer's state differs",
    "schedule": "the optimizer's settings differ",
    "batch": "the model is given another batch",
    "rng": "a random generator is in another state",
    "gradient": "the raw gradient differs",
    NEW_WEIGHTS: "equal gradients and optimizer state give other weights",
}


@dataclass(frozen=True)
class Compared:
    """One update on one rank."""

    rank: Process
    update: int
    differs: dict[str, list[str]]
    """By link, in the chain's order, the names of the parts that differ."""
    seen: frozenset[str]
    matters: bool
    other: Process
    updates: tuple[Update, Update]

    def gap_of(self, link: Literal["gradient", "after"]) -> float:
        ours = self.rank.named(getattr(self.updates[0], link))
        theirs = self.other.named(getattr(self.updates[1], link))
        return gap((measure, theirs[name]) for name, measure in ours.items() if name in theirs)

    @property
    def link(self) -> str:
        return next(iter(self.differs))

    @property
    def cause(self) -> str:
        cause = MEANINGS[self.link]
        if parts := some(filter(None, self.differs[self.link]), 3):
            cause += f" ({parts})"
        if equal := [link for link in LINKS[: LINKS.index(self.link)] if link in self.seen]:
            cause += f", with equal {some(equal, 8)}"
        return cause

    @property
    def sizes(self) -> str:
        gradient, weights = self.gap_of("gradient"), self.gap_of("after")
        gaps = f"relative gap of the raw gradient {gradient:.2g}"
        if self.updates[0].after:
            gaps += f", of the new weights {weights:.2g}"
        return f"{gaps}\nlinks that differ: {', '.join(self.differs)}"


def _links(rank: Process, update: Update) -> dict[str, Mapping[str, Any]]:
    def name(key: str) -> str:
        return rank.parameters[int(key)].name if key.isdigit() else key

    return {
        "weights": rank.weights(update),
        "buffers": update.buffers,
        "optimizer": {name(key): digest for key, digest in update.optimizer.items()},
        "schedule": {f"{key} of group {n}": v for n, group in enumerate(update.schedule) for key, v in group.items()},
        "batch": {"": update.batch} if update.batch else {},
        "rng": {name: update.rng.get(name) for name in update.drawn},
        "gradient": {name: digest for name, (digest, _) in rank.named(update.gradient).items()},
        NEW_WEIGHTS: {name: digest for name, (digest, _) in rank.named(update.after).items()},
    }


def constants(rank: Process) -> set[str]:
    """The parameters that are frozen, and that nothing moves either, as it moves an average."""
    first, *later = rank.updates or [Update()]
    still = (n for n in first.frozen if all(update.weights.get(n) == first.weights.get(n) for update in later))
    return {rank.parameters[number].name for number in still} if later else set()


def _without_effect(differs: Mapping[str, list[str]], weights: Mapping[str, str], constants: set[str]) -> set[str]:
    """A constant that a new process drew anew, such as the head that an adapter replaces, is a cause only of last resort."""
    if differs.keys() - {"weights", NEW_WEIGHTS} == {"gradient"} and constants >= set(differs.get("weights", ())):
        return set()
    trained = {digest for name, digest in weights.items() if name not in constants} - {ZERO}
    return {name for name in constants if weights.get(name) not in trained}


def _compare(
    one: Process, other: Process, updates: tuple[Update, Update], number: int, first: bool, constants: set[str]
) -> Compared:
    ours, theirs = updates
    left, right = _links(one, ours), _links(other, theirs)
    differs = {}
    for link in LINKS:
        a, b = left[link], right[link]
        # A model that has not had its turn yet is not known to a new process, and a setting may be added on load.
        shared = link in ("weights", "buffers", "schedule") and a.keys() & b.keys()
        if names := [key for key in {**a, **b} if a.get(key) != b.get(key) and (not shared or key in shared)]:
            differs[link] = (
                [f"{key} is {b[key]:g}, not {a[key]:g}" for key in names] if shared and link == "schedule" else names
            )
    if "weights" in differs:
        idle = _without_effect(differs, right["weights"], constants)
        differs["weights"] = [name for name in differs["weights"] if name not in idle]
        differs = {link: names for link, names in differs.items() if names}
    # Data-parallel ranks are sent rank 0's buffers within the forward pass, which is after they were read.
    kept = any(not name.startswith("~") for name in differs.get("buffers", ())) and not (first and one.rank)
    if not kept and "gradient" not in differs:
        differs.pop("buffers", None)
    matters = kept or bool(differs.keys() & {"weights", "gradient", NEW_WEIGHTS})
    seen = frozenset(link for link in LINKS if left[link] or right[link])
    return Compared(one, number, differs, seen, matters, other, updates)


def compare(truth: Sequence[Process], other: Sequence[Process], start: int = 0) -> Iterator[Compared]:
    """In the order of updates. `other` took over after `start` of the truth's."""
    of_ranks = list(map(constants, truth))
    for offset in range(max((rank.done for rank in other), default=0)):
        for one, two, still in zip(truth, other, of_ranks, strict=False):
            if two.left_out <= offset < two.done and start + offset < one.done:
                updates = one.updates[start + offset], two.updates[offset - two.left_out]
                yield _compare(one, two, updates, start + offset + 1, not offset, still)


def parting(compared: Sequence[Compared]) -> Compared | None:
    """One rank's lost batch shows on the others as a gradient, so the earliest link of any rank counts."""
    update = next((step.update for step in compared if step.matters), None)
    causes = [step for step in compared if step.update == update and step.differs]
    return min(causes, key=lambda step: (LINKS.index(step.link), not step.matters), default=None)


def position(truth: Sequence[Process], other: Sequence[Process], expected: int) -> int | None:
    """After how many of the truth's updates its weights were those that `other` starts with."""

    def fits(done: int) -> bool:
        return not any("weights" in step.differs for step in compare(truth, firsts, done))

    firsts = [Process(parameters=rank.parameters, updates=rank.updates[:1]) for rank in other]
    length = min(rank.done for rank in truth)
    return next(filter(fits, sorted(range(length), key=lambda done: abs(done - expected))), None)
