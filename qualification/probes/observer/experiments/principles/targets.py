"""Says which of a model's own inputs its targets are. Only counts leave this module, and no token."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor

UNTRAINED = -1
"""The target of a position that is not trained, or was not read."""
_MOST_ROWS, _FEWEST_IN_A_ROW = 64, 3


@dataclass
class Targets:
    """`Targets` in history/principles.py says what each means."""

    read: int = 0
    own: int = 0
    followed: int = 0
    next: int = 0
    followed_twice: int = 0
    second: int = 0
    crossed: int = 0
    rows: int = 0
    own_rows: int = 0
    other_rows: int = 0
    by_input: bool = False
    padding: int = 0
    is_masked: bool = False
    runs: list[int] = field(default_factory=list)
    in_text: bool = False

    @property
    def are_next(self) -> bool:
        return 2 * self.next > self.followed

    @property
    def rank(self) -> tuple[bool, int]:
        """The higher it is, the likelier these are the ids and the axis that the targets belong to."""
        of_other_rows = self.read * self.other_rows // (self.rows or 1)
        return self.are_next, max(self.own, self.next, self.second, self.crossed, of_other_rows)


def _shifted(ids: Tensor, targets: Tensor, shift: int) -> tuple[int, int]:
    """How many targets have a token so far after their position, and how many are that token."""
    early = targets[:, : max(targets.shape[1] - shift, 0)]
    return int(early.ne(UNTRAINED).sum()), int(early.eq(ids[:, shift:]).sum())


def _count_rows(found: Targets, ids: Tensor, targets: Tensor) -> None:
    for row, wanted in enumerate(targets[:_MOST_ROWS, :-1]):
        trained = wanted != UNTRAINED
        if int(trained.sum()) < _FEWEST_IN_A_ROW or len(wanted[trained].unique()) < 2:
            continue
        follows = ids[:, 1:][:, trained].eq(wanted[trained]).all(1)
        found.rows += 1
        found.own_rows += bool(follows[row])
        found.other_rows += bool(follows.any() and not follows[row])


def _follow_from_inputs(ids: Tensor, targets: Tensor) -> bool:
    """Whether tokens come back, each with one target. That is a task of its own, whatever other rows hold."""
    trained = targets != UNTRAINED
    pairs = torch.stack([ids[trained], targets[trained]], 1).unique(dim=0)
    return len(pairs) == len(pairs[:, 0].unique()) and 2 * len(pairs) <= int(trained.sum())


def filler(ids: Tensor) -> Tensor:
    """Without a mask, padding is taken to be the runs of one token at the rows' edges."""
    ends, starts = ids[:, -1][ids[:, -1] == ids[:, -2]], ids[:, 0][ids[:, 0] == ids[:, 1]]
    if not len(ends) + len(starts):
        return torch.zeros_like(ids, dtype=torch.bool)
    alike = ids.eq(torch.cat([ends, starts]).mode().values).long()
    leading = alike.cumprod(1) * alike[:, 1:2]
    return (alike.flip(1).cumprod(1).flip(1) | leading).bool()


def _count_padding(found: Targets, ids: Tensor, targets: Tensor, mask: Tensor | None) -> None:
    """The first padding after a text is no fault, since it may be the token that ends the text."""
    padded = filler(ids) if mask is None else ~mask
    wasted = padded & targets.eq(ids)
    wasted[:, :-1] &= padded[:, 1:]
    found.padding, found.is_masked = int(wasted.sum()), mask is not None
    found.runs = [run for run in wasted.sum(1)[:_MOST_ROWS].tolist() if run]
    if padded.any():
        found.in_text = bool((ids.eq(ids[padded][0]) & ~padded)[:, 1:].any())


def compare(ids: Tensor, targets: Tensor, mask: Tensor | None) -> Targets:
    """All three have a row for each sequence."""
    found = Targets()
    if ids.shape[1] < 2:
        return found
    found.read, found.own = _shifted(ids, targets, 0)
    found.followed, found.next = _shifted(ids, targets, 1)
    found.followed_twice, found.second = _shifted(ids, targets, 2)
    transposed = targets.reshape(ids.shape[::-1]).T, targets.T.reshape(ids.shape)
    found.crossed = max(_shifted(ids, other, 1)[1] for other in transposed)
    found.by_input = _follow_from_inputs(ids, targets)
    _count_rows(found, ids, targets)
    _count_padding(found, ids, targets, mask)
    return found
