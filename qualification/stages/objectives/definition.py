"""What an objective declares: its oracle, its parameters and its cases."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from qualification.stages.objectives.oracle.answer import Answer

if TYPE_CHECKING:
    from qualification.stages.objectives.cases import Case, CaseFinder

Setting = bool | float | str
Settings = Mapping[str, Setting]

REDUCTIONS = {
    "sample": "the mean over each sample's tokens, then over all samples",
    "token": "the per-token mean, in which a fully masked sample counts as one token",
    "token-mean": "the per-token mean",
    "nonempty-sample": "the mean over each sample's tokens, then over the samples that have any",
    "sample-sum": "the sum over each sample's tokens, then the mean over samples",
    "sum": "the plain sum",
}
CHOICES = {"anchor": ("rollout", "old"), "reduction": tuple(REDUCTIONS)}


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
        parameters = inspect.signature(self.oracle).parameters.values()
        return {
            parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
        }


def spelt(settings: Settings) -> str:
    """As a plan would write them."""

    def text(value: Setting) -> str:
        if isinstance(value, str):
            return f'"{value}"'
        return str(value).lower() if isinstance(value, bool) else f"{value:g}"

    return ", ".join(f"{name} = {text(value)}" for name, value in settings.items())
