"""An `[[objectives]]` entry."""

from typing import Annotated, Literal

import msgspec

from qualification.core.stage import Entry, Function
from qualification.io import tables
from qualification.stages.objectives.definition import CHOICES, Setting
from qualification.stages.objectives.definitions import DEFINITIONS

TOLERANCE = 3e-5
_MAY_BE_ZERO = ("dual_clip", "weight_low", "min_p", "error_threshold", "clamp", "eps", "gamma", "lam")


def _word(text: str) -> str:
    return text.lower().replace("_", "-")


class Config(Entry, frozen=True, kw_only=True):
    function: Function | None = None
    definition: str = ""
    reference: str = ""
    fault: str = ""
    reduction: str = ""
    parameters: dict[str, bool | float | str] = {}
    micro_batches: bool = False
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    tolerance: Annotated[float, msgspec.Meta(gt=0, le=0.05)] = TOLERANCE

    def __post_init__(self) -> None:
        if bool(self.function) == bool(self.reference):
            raise ValueError("give either `function` and its `definition`, or a `reference` definition")
        if not self.defined_as:
            raise ValueError(f"missing key `definition`; choose from {', '.join(DEFINITIONS)}")
        for name in filter(None, map(_word, (self.definition, self.reference))):
            if name not in DEFINITIONS:
                raise ValueError(f"there is no definition `{name}`; {tables.suggestion(name, list(DEFINITIONS))}")
        if self.fault and not self.reference:
            raise ValueError("`fault` is for the `reference` stack")
        if self.micro_batches and "reduction" not in self.settings:
            raise ValueError(f"`micro_batches` is for losses with a reduction, which {self.defined_as} has not")
        if self.dtype != "float32" and not DEFINITIONS[self.defined_as].family.variable:
            raise ValueError(f"`dtype` is that of the model's outputs, which {self.defined_as} does not take")
        _check_together(self.settings)

    @property
    def independent(self) -> bool:
        return bool(self.reference)

    @property
    def natural_name(self) -> str:
        return _word(self.reference) or self.function or ""

    @property
    def defined_as(self) -> str:
        return _word(self.definition or self.reference)

    @property
    def settings(self) -> dict[str, Setting]:
        """The definition's parameters. `clip` and `delta` set both of their sides, unless one is named too."""
        defaults = DEFINITIONS[self.defined_as].defaults
        given = {name.lower().replace("-", "_"): value for name, value in self.parameters.items()}
        for both in ("clip", "delta"):
            if both in given and f"{both}_low" in defaults:
                given = dict.fromkeys((f"{both}_low", f"{both}_high"), given.pop(both)) | given
        if self.reduction:
            given["reduction"] = self.reduction
        for name in given.keys() - defaults.keys():
            advice = tables.suggestion(name, list(defaults)) if defaults else "it has none"
            raise ValueError(f"{self.defined_as} has no parameter `{name}`; {advice}")
        return defaults | {name: _checked(name, value, defaults[name]) for name, value in given.items()}


def _checked(name: str, value: Setting, default: Setting) -> Setting:
    if isinstance(default, str):
        if name in CHOICES and _word(str(value)) not in CHOICES[name]:
            raise ValueError(f"`{name}` cannot be {value!r}; {tables.suggestion(_word(str(value)), CHOICES[name])}")
        return _word(str(value))
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise ValueError(f"`{name}` must be true or false")
        return value
    if isinstance(value, bool | str) or not 0 <= value <= 1e30 or not (value or name in _MAY_BE_ZERO):
        raise ValueError(f"`{name}` must be a finite number {'of at least' if name in _MAY_BE_ZERO else 'above'} 0")
    return value


def _check_together(settings: dict[str, Setting]) -> None:
    numbers = {name: value for name, value in settings.items() if isinstance(value, float)}
    if 0 < numbers.get("dual_clip", 0) <= 1:
        raise ValueError("`dual_clip` must be above 1, or 0 for none")
    if numbers.get("weight_low", 0) > numbers.get("weight_high", 0):
        raise ValueError("`weight_low` must not be above `weight_high`")
    for name in ("gamma", "lam", "min_p"):
        if numbers.get(name, 0) > 1:
            raise ValueError(f"`{name}` must be at most 1")


DEFAULTS = tuple(Config(reference=name) for name in DEFINITIONS)
