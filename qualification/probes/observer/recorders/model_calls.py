"""One run of a model over token ids, also where the program calls its `forward` or its parts directly.

Such a call skips the model's hooks, so each of its parts looks like an outermost call of its own.
"""

from __future__ import annotations

import inspect
import os
import sys
from typing import Any

import torch
from torch import Tensor

from ..tokens import Layout, Pass

# The frames between a model's method and a listener.
_PLUMBING = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)


def _holds(model: Any, part: Any) -> bool:
    return any(module is part for module in model.modules())


class ModelCall:
    def __init__(self, seen: Pass) -> None:
        self.ids, self.embedding, self.root = seen.ids, seen.embedding, seen.root
        self.parts = [seen.root]
        """The outermost modules that it went through."""
        self._layout = seen

    @property
    def starts(self) -> list[list[int]]:
        return self._layout.starts

    @property
    def is_masked(self) -> bool:
        return self._layout.given_mask is not None or self._layout.is_packed

    def layouts(self) -> list[Layout]:
        return self._layout.layouts

    def _has_only_embedded(self) -> bool:
        return all(isinstance(part, torch.nn.Embedding) for part in self.parts)

    def includes(self, seen: Pass) -> bool:
        """Whether that pass is only this model's table of positions, called directly after its table of words."""
        return seen.root is self.parts[-1] and seen.embedding is not self.embedding and self._has_only_embedded()

    def goes_on_with(self, module: Any, output: Any) -> bool:
        """Takes in the next outermost call, and says whether its output has a row for each row of tokens."""
        if type(output) is not Tensor or not output.is_floating_point():
            return False
        if isinstance(module, torch.nn.Embedding) and not self._has_only_embedded():
            return False
        if len(self.parts) == 1:
            self._find_caller(module)
        self.parts.append(module)
        return output.dim() in (2, 3) and len(output) == len(self.ids)

    def _find_caller(self, part: Any) -> None:
        """The method that calls the parts has the mask and the positions among its arguments."""
        frame: Any = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_PLUMBING):
            frame = frame.f_back
        names, _, keywords = inspect.getargs(frame.f_code)
        model = frame.f_locals.get("self") if names[:1] == ["self"] else None
        if not (isinstance(model, torch.nn.Module) and _holds(model, self.embedding) and _holds(model, part)):
            return
        self.root = model
        if not self.is_masked:
            self._layout = Pass()
            self._layout.ids, self._layout.embedding = self.ids, self.embedding
            self._layout.calls = {0: (model, [frame.f_locals.get(name) for name in (*names[1:], keywords)])}
            self._layout.release_tensors()

    def modules(self) -> set[int]:
        return {id(module) for part in (self.root, *self.parts) for module in part.modules()}

    def _named_parameters(self) -> list[tuple[str, Any]]:
        named = (pair for part in (self.root, *self.parts) for pair in part.named_parameters())
        found: dict[int, tuple[str, Any]] = {}
        for name, tensor in named:
            found.setdefault(id(tensor), (name, tensor))
        return list(found.values())

    def parameters(self) -> list[Any]:
        return [tensor for _, tensor in self._named_parameters()]

    def parameter_names(self) -> list[str]:
        return [name for name, _ in self._named_parameters()]
