"""Which parameters `from_pretrained` did not find in its checkpoint, and had to make anew."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from .patching import around

owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By id, the modules that hold such a parameter."""
used: set[int] = set()
"""Those through which a gradient has flowed."""


def _load(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    asked = named.pop("output_loading_info", False)
    model, report = original(*arguments, **named, output_loading_info=True)
    mismatched = (key if isinstance(key, str) else key[0] for key in report.get("mismatched_keys", ()))
    made = {*report.get("missing_keys", ()), *mismatched}
    parameters = dict(model.named_parameters(remove_duplicate=False))
    loaded = {id(parameter) for name, parameter in parameters.items() if name not in made}
    for name in made & parameters.keys():
        if id(parameters[name]) not in loaded:  # A tied head is not new.
            owner = model.get_submodule(name.rpartition(".")[0])
            owners[id(owner)] = owner
    return (model, report) if asked else model


def attach(module: Any) -> None:
    around(module.PreTrainedModel, "from_pretrained", _load)
