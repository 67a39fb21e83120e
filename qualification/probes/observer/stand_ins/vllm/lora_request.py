"""Names an adapter. vLLM's class is one of msgspec's, and trainers subclass it with more fields in that library's way."""

from __future__ import annotations

import dataclasses
from typing import Any

from .. import gaps, telling


def _as_dataclass_field(declared: Any) -> Any:
    """A field of msgspec's has both attributes, and a marker of its own in the one that is not set."""
    if type(declared).__module__.partition(".")[0] != "msgspec":
        return declared
    if callable(declared.default_factory):
        return dataclasses.field(default_factory=declared.default_factory)
    return declared.default


@dataclasses.dataclass(eq=False)
class LoRARequest(gaps.Partial):
    lora_name: str
    lora_int_id: int
    lora_path: str = ""
    base_model_name: str | None = None
    tensorizer_config_dict: Any = None
    load_inplace: bool = False

    def __init_subclass__(cls, **how_to_encode: Any) -> None:
        for name in cls.__annotations__:
            if name in vars(cls):
                setattr(cls, name, _as_dataclass_field(vars(cls)[name]))
        dataclasses.dataclass(eq=False)(cls)

    def __post_init__(self) -> None:
        if self.lora_int_id < 1 or not self.lora_path:
            raise ValueError("a LoRARequest needs a lora_int_id of at least 1, and a lora_path")
        if self.tensorizer_config_dict:
            telling.refuse("vllm's LoRARequest(tensorizer_config_dict=...)")

    def __eq__(self, other: object) -> bool:
        """As in vLLM, the name decides, though the engine goes by the id."""
        return isinstance(other, LoRARequest) and other.lora_name == self.lora_name

    def __hash__(self) -> int:
        return hash(self.lora_name)
