"""An `[[objectives]]` entry."""

from typing import Annotated, Literal

import msgspec

from qualification.core.stage import Entry, Function
from qualification.io import tables
from qualification.oracle.parameters import Setting, check_together, given, word
from qualification.stages.objectives.definitions import DEFINITIONS

TOLERANCE = 3e-5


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
        for name in filter(None, map(word, (self.definition, self.reference))):
            if name not in DEFINITIONS:
                raise ValueError(f"there is no definition `{name}`; {tables.suggestion(name, list(DEFINITIONS))}")
        if self.fault and not self.reference:
            raise ValueError("`fault` is for the `reference` stack")
        if self.micro_batches and "reduction" not in self.settings:
            raise ValueError(f"`micro_batches` is for losses with a reduction, which {self.defined_as} has not")
        if self.dtype != "float32" and not DEFINITIONS[self.defined_as].family.variable:
            raise ValueError(f"`dtype` is that of the model's outputs, which {self.defined_as} does not take")
        check_together(self.settings)

    @property
    def independent(self) -> bool:
        return bool(self.reference)

    @property
    def natural_name(self) -> str:
        return word(self.reference) or self.function or ""

    @property
    def defined_as(self) -> str:
        return word(self.definition or self.reference)

    @property
    def settings(self) -> dict[str, Setting]:
        defaults = DEFINITIONS[self.defined_as].defaults
        return defaults | given(self.defined_as, defaults, self.parameters, self.reduction)


DEFAULTS = tuple(Config(reference=name) for name in DEFINITIONS)
