"""The objective that a plan, or a framework's own settings, say is meant."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from qualification.io import tables
from qualification.oracle import parameters as of_oracles
from qualification.oracle import policy
from qualification.oracle.parameters import Setting

_BESIDE_THE_LOSS: dict[str, Setting] = {"kl": 0.0, "normalise": True, "group": 0.0}


class Intention(NamedTuple):
    source: str
    definition: str
    settings: Mapping[str, Setting]


class Stated(msgspec.Struct, frozen=True):
    """A plan's `[training.objective]`. Only what is written is held against the run."""

    definition: str
    reduction: str = ""
    parameters: dict[str, bool | float | str] = {}

    def __post_init__(self) -> None:
        name = of_oracles.word(self.definition)
        if name not in policy.ORACLES:
            raise ValueError(f"no run can be held to `{name}`; {tables.suggestion(name, list(policy.ORACLES))}")
        _ = self.intention

    @property
    def intention(self) -> Intention:
        name = of_oracles.word(self.definition)
        defaults = of_oracles.defaults_of(policy.ORACLES[name]) | _BESIDE_THE_LOSS
        settings = of_oracles.given(name, defaults, self.parameters, self.reduction)
        of_oracles.check_together(defaults | settings)
        return Intention("the plan", name, settings)
