"""Trainers subclass this with msgspec's fields, so it has to be that library's kind of class, as vLLM's is."""

from __future__ import annotations

import importlib
from typing import Any

_Struct: Any = importlib.import_module("msgspec").Struct


class LoRARequest(_Struct, omit_defaults=True, array_like=True):  # type: ignore[misc, call-arg]
    lora_name: str
    lora_int_id: int
    lora_path: str = ""
    base_model_name: str | None = None
