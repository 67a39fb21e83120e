"""What a checkpoint holds beside the model and its optimizer, in the model's shapes, such as an average of the weights."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..events import Event
from ..gradient_flow import place_of
from ..journal import text_digest
from ..listener import Listener
from ..passes import quietly
from ..patching import Hook, before

_DEEPEST, _MOST_ITEMS = 6, 10_000
_NAME = re.compile(r"[\w.]{1,200}", re.ASCII)
"""Any other key may be training text."""


@dataclass
class Kept(Event):
    event = "kept"
    update: int
    digests: dict[str, str]
    """By the keys that lead to each tensor."""


def _saved(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield "/".join(keys), value
    elif len(keys) < _DEEPEST and isinstance(value, (Mapping, list, tuple)) and len(value) <= _MOST_ITEMS:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            if isinstance(key, (str, int)):
                yield from _saved(item, (*keys, str(key) if _NAME.fullmatch(str(key)) else text_digest(key)))
    elif isinstance(value, torch.nn.Module):
        yield from _saved(dict(value.named_parameters()), keys)


class KeptState(Listener):
    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("torch:save", before(self._note), aliases=("torch.serialization",))
        yield Hook("safetensors.torch:save_file", before(self._note), optional=True)

    @quietly
    def _note(self, /, *arguments: Any, **named: Any) -> None:
        models = self.observer.models
        weights = [slot.tensor for slot in models.live().values()]
        buffers = [owner._buffers[attribute] for _, owner, attribute in models.buffers()]
        states = [list(vars(optimizer).get("state", {}).values()) for optimizer in models.optimizers()]
        in_chain = {place_of(tensor) for tensor in (*weights, *buffers, *(tensor for _, tensor in _saved(states)))}
        shapes = {weight.shape for weight in weights if weight.numel() > 1}
        beside = {
            keys: tensor
            for keys, tensor in _saved(arguments[0] if arguments else named.get("obj", named.get("tensors")))
            if tensor.is_floating_point() and tensor.shape in shapes and place_of(tensor) not in in_chain
        }
        # A copy of what is trained has its largest tensor. A table of vectors by word or by text does not.
        largest = max((weight for weight in weights if weight.requires_grad), key=torch.numel, default=None)
        if largest is not None and any(tensor.shape == largest.shape for tensor in beside.values()):
            digests = {keys: models.digest(tensor) for keys, tensor in beside.items()}
            self.observer.journal.write(Kept(self.observer.updates.done, digests))
