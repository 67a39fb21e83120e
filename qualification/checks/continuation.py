"""Compares a resumed run with the process that saved, for a command that does not repeat itself.

That process went on to its next step. Whatever chance had done until the save, both must have the same state there.
Later updates are compared with the unbroken run's, but only in the links that chance leaves alone.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from qualification.checks import splits
from qualification.checks.noise import LEAST_BOUND, MARGIN, Noise, rounding_bound
from qualification.history import chain
from qualification.history.chain import LINKS, Compared
from qualification.history.records import Observed, Process, Update
from qualification.history.sketches import is_finite
from qualification.io.messages import some

STATE = ("weights", "buffers", "optimizer")
_INPUTS = ("batch", "rng")


def _links(noise: Noise) -> list[str]:
    """Those that can be compared. Where the control's differ, so may a healthy resume's."""
    found = [*STATE, *(link for link in ("schedule", *_INPUTS) if link in noise.steady)]
    if noise.is_only_rounding:
        found.append("gradient")
    return found


def obstacle(saver: Observed) -> str:
    """Why this run cannot stand for what its checkpoint should hold, if that is so."""
    if saver.done not in splits.saves(saver, saver.done):
        return "it did not save where the first run had"
    following = [rank.next_update for rank in saver.ranks if rank.next_update]
    if len(following) < len(saver.ranks):
        return "it ended after its save"
    if not all(update.schedule for update in following):
        return "its steps are written by hand, and their state cannot be read"
    if not all(is_finite(measure) for update in following for measure in update.gradient.values()):
        return "the gradient after its save overflowed"
    return ""


def _with_next_update(saver: Observed) -> list[Process]:
    return [replace(rank, updates=[*rank.updates, rank.next_update or Update()]) for rank in saver.ranks]


def position(saver: Observed, resumed: Observed) -> int | None:
    """After how many of the saver's own updates it had the weights that the resumed run starts with."""
    return chain.position(_with_next_update(saver), resumed.ranks, saver.done)


def _blamed(step: Compared, differs: dict[str, list[str]], seen: set[str], update: int) -> Compared:
    ordered = {link: differs[link] for link in LINKS if link in differs}
    return dataclasses.replace(step, update=update, differs=ordered, seen=frozenset(seen), matters=bool(differs))


def _other_optimizer_state(step: Compared) -> list[str]:
    """A checkpointer may give state to a parameter that has had none, which changes nothing."""
    ours, theirs = (
        {
            rank.parameters[int(key)].name if key.isdigit() else key: digest
            for key, digest in (update.waiting | update.optimizer).items()
        }
        for rank, update in zip((step.rank, step.other), step.updates, strict=True)
    )
    return [name for name in ours if theirs.get(name) != ours[name]]


def _other_weights(step: Compared, gradient_differs: bool) -> list[str]:
    """A constant that no pass uses, such as the head that an adapter replaces, is a cause only of last resort."""
    ours, theirs = step.rank.weights(step.updates[0]), step.other.weights(step.updates[1])
    called = {step.rank.parameters[number].name for number in step.updates[0].called}
    idle = set() if gradient_differs else chain.constants(step.rank) - called
    return [name for name in ours if name in theirs and ours[name] != theirs[name] and name not in idle]


def _first(step: Compared, noise: Noise, update: int) -> Compared:
    compared, gap = set(_links(noise)), step.gap_of("gradient")
    if not step.updates[0].gradient:  # A CUDA graph computes it within the step.
        compared.discard("gradient")
    differs = {link: names for link, names in step.differs.items() if link in compared}
    if "gradient" in compared and gap <= max(LEAST_BOUND, MARGIN * noise.first_gap):
        for link in _INPUTS:  # They had no effect.
            differs.pop(link, None)
    if gap <= max(rounding_bound(step), MARGIN * noise.first_gap):
        differs.pop("gradient", None)
    if "gradient" not in differs:
        # A buffer that no state dict holds is to blame only for another gradient.
        was_sent = bool(step.rank.rank)  # Data-parallel ranks get rank 0's buffers within the forward pass.
        differs["buffers"] = [name for name in differs.get("buffers", ()) if not (name.startswith("~") or was_sent)]
    # Whatever else differs explains a gradient better than an idle constant does.
    differs["weights"] = _other_weights(step, {link for link in differs if link != "weights"} == {"gradient"})
    differs["optimizer"] = _other_optimizer_state(step)
    differs = {link: names for link, names in differs.items() if names}
    return _blamed(step, differs, set(step.seen) & compared, update)


def _later(step: Compared, noise: Noise, has_samples: bool) -> Compared:
    compared = set()
    # A rate that follows the loss may have stood still in two runs by luck.
    if "schedule" in noise.steady and any(
        update.schedule != step.rank.updates[0].schedule for update in step.rank.updates
    ):
        compared.add("schedule")
    # Sampled tokens follow the weights, so they may be equal in the control by luck too.
    if "gradient" in _links(noise) and not has_samples:
        compared |= set(_INPUTS)
    has_effect = step.gap_of("gradient") > max(rounding_bound(step), MARGIN * noise.floor("gradient", step.update))
    blamed = compared if has_effect else compared - set(_INPUTS)
    differs = {link: names for link, names in step.differs.items() if link in blamed}
    return _blamed(step, differs, set(step.seen) & compared - (step.differs.keys() - blamed), step.update)


def coverage(compared: Sequence[Compared]) -> tuple[str, list[str]]:
    """What those updates were compared in, and what is not shown."""
    seen = [link for link in LINKS if any(link in step.seen for step in compared)]
    left = [link for link in ("batch", "rng", "gradient") if link not in seen]
    if "gradient" in left:
        left.append("state that only the gradient would show, such as a frozen layer that no training pass calls")
    limits = [f"The command does not repeat itself, so no resume was compared in {some(left)}."] if left else []
    return f"compared with the process that saved in {some(seen, 8)}", limits


def compare(
    noise: Noise, unbroken: Observed, saver: Observed, resumed: Observed, saver_start: int, start: int
) -> Iterator[Compared]:
    """The saver took over after `saver_start` of the unbroken run's updates, and the resumed run after `start`."""
    firsts = [replace(rank, updates=rank.updates[:1]) for rank in resumed.ranks]
    for step in chain.compare(_with_next_update(saver), firsts, start - saver_start):
        yield _first(step, noise, start + 1)
    for step in chain.compare(unbroken.ranks, resumed.ranks, start):
        if step.update > start + 1:
            yield _later(step, noise, unbroken.has_samples)
