"""What an objective declares: its oracle, its parameters and its cases."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from qualification.oracle.answer import Answer
from qualification.oracle.parameters import Setting, defaults_of

if TYPE_CHECKING:
    from qualification.stages.objectives.cases import Case, CaseFinder


@dataclass(frozen=True)
class Family:
    """Definitions of one family take the same batch."""

    cases: Callable[["CaseFinder"], Iterable["Case"]]
    variable: str = ""
    """The input whose gradient is checked."""
    rounding_floor: float = 1e-6
    """A float32 divergence between distributions has an absolute error; one between means has none."""


@dataclass(frozen=True)
class Definition:
    """Its parameters are its oracle's keyword arguments."""

    family: Family
    oracle: Callable[..., Answer]
    meaning: str
    per_sample: bool = False
    """All tokens of a sample have one advantage."""

    @functools.cached_property
    def defaults(self) -> dict[str, Setting]:
        return defaults_of(self.oracle)
