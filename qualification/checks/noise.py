"""How the control differs from the first run. That sets what other runs can be held to."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from qualification.history import chain
from qualification.history.chain import LINKS, NEW_WEIGHTS, Compared
from qualification.history.records import Observed

Measured = Literal["gradient", "after"]
MARGIN = 5
"""Times a measured gap, and times the type's machine epsilon."""
LEAST_BOUND = 1e-4
"""Sums over a batch lose more than one layer's rounding does."""


@dataclass(frozen=True)
class Noise:
    compared: Sequence[Compared]
    parting: Compared | None
    same_length: bool
    is_timed: bool = False
    """Timing decides what the command trains on, so two runs of it are equal only by luck."""

    @property
    def is_none(self) -> bool:
        return self.same_length and not (self.parting or self.is_timed)

    @property
    def steady(self) -> set[str]:
        """The links that were equal in every update."""
        links = {"schedule"} if self.is_timed else set(LINKS)
        return links - {link for step in self.compared if self.parting for link in step.differs}

    def gap(self, link: Measured, update: int) -> float:
        """The largest on any rank."""
        return max((step.gap_of(link) for step in self.compared if step.update == update), default=0.0)

    @property
    def first_gap(self) -> float:
        """That of one update which began with equal weights."""
        if not self.parting:
            return 0.0
        return max(self.gap("gradient", self.parting.update), self.gap("after", self.parting.update))

    @property
    def is_rounding(self) -> bool:
        """Whether it begins as kernels that sum in any order make it begin."""
        if not self.parting or self.parting.link not in ("gradient", NEW_WEIGHTS):
            return False
        return self.first_gap <= rounding_bound(self.parting)

    @property
    def is_only_rounding(self) -> bool:
        """Whether its batches and draws then stay equal too."""
        return self.is_rounding and {"batch", "rng"} <= self.steady

    def floors(self, link: Measured) -> list[float]:
        """For each update, a gap that chance alone gives. The last holds for later updates too."""
        if not self.parting:
            return [0.0]
        gaps = [self.gap(link, update) for update in sorted({step.update for step in self.compared})]
        if self.is_rounding:
            return list(itertools.accumulate(gaps, max))
        return [max(gaps)]  # What chance did in a late update here, it may do in the first of another run.

    def floor(self, link: Measured, update: int) -> float:
        floors = self.floors(link)
        return floors[min(update, len(floors)) - 1]


def rounding_bound(step: Compared) -> float:
    return max(LEAST_BOUND, MARGIN * max(update.precision for update in step.rank.updates))


def of_runs(first: Observed, other: Observed) -> Noise:
    compared = list(chain.compare(first.ranks, other.ranks))
    same_length = [rank.done for rank in other.ranks] == [rank.done for rank in first.ranks]
    return Noise(compared, chain.parting(compared), same_length)
