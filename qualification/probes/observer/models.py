"""Finds the models that are being trained, and gives their parameters names that are the same in every run."""

from __future__ import annotations

import gc
import itertools
import re
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from . import tensors
from .events import Event
from .integrations.base import Shard
from .listener import Listener
from .patching import Hook, before

if TYPE_CHECKING:
    from .observer import Observer

_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod|_forward_module|_\w+_wrapped_module)\.")
_SHARD_MARKS = ("_is_flat_param", "_fsdp_flattened")


@dataclass
class Parameter:
    name: str
    model: int
    shape: list[int]
    dtype: str
    bytes: int
    kin: str
    sharded: bool
    whole_gradient: bool
    """Whether the gradient that is recorded for a twin is that of all the shards together."""
    uniform: bool


@dataclass
class Parameters(Event):
    """Those that were just found. They are numbered in the order in which they are written."""

    event = "parameters"
    parameters: list[Parameter]


@dataclass
class Slot:
    """Where a parameter lives. FSDP puts other tensors there from time to time."""

    name: str
    model: int
    owner: weakref.ref[Any]
    attribute: str = ""
    """Empty for a tensor that is in no module, which is then its own owner."""
    kin: str = ""
    """Shared by parameters at the same place in the members of one list of modules, such as experts."""

    @property
    def tensor(self) -> Any:
        owner = self.owner()
        if not self.attribute or owner is None:
            return owner
        # A scripted module's tables are not dictionaries.
        return owner._parameters[self.attribute] if self.attribute in owner._parameters else None  # noqa: SIM401


def is_layer(module: Any) -> bool:
    """torch's first FSDP takes the layers' parameters away, into a flat one."""
    return bool(module._parameters) or isinstance(module, (torch.nn.Linear, torch.nn.LayerNorm))


def _outermost_modules() -> list[Any]:
    """By a search of the heap, since a model may be made, copied or unpickled, and then never called as a whole."""
    # The heap has up to a million objects, so no line of Python runs for each.
    everything = gc.get_objects()
    modules = itertools.compress(everything, map(issubclass, map(type, everything), itertools.repeat(torch.nn.Module)))
    found = [module for module in modules if "_modules" in vars(module)]
    inner = {id(child) for module in found for child in module._modules.values()}
    return [module for module in found if id(module) not in inner]


def _unwrapped(model: Any) -> Any:
    while len(model._modules) == 1 and _WRAPPERS.fullmatch(next(model.named_children(), ("",))[0] + "."):
        (model,) = model._modules.values()
    return model


def _list_members(root: Any) -> dict[str, str]:
    """By the path of each member of a list of modules, the path of that list."""
    return {
        f"{path}.{name}".lstrip("."): path
        for path, module in root.named_modules()
        if isinstance(module, (torch.nn.ModuleList, torch.nn.ModuleDict))
        for name, _ in module.named_children()
    }


def _innermost(path: str, members: dict[str, str]) -> str | None:
    """The member of a list that is, or that holds, the module at this path."""
    while path and path not in members:
        path = path.rpartition(".")[0]
    return path or None


class Models(Listener):
    def __init__(self, observer: Observer) -> None:
        super().__init__(observer, "torch")
        self.slots: list[Slot] = []
        self._roots: list[tuple[str, weakref.ref[Any]]] = []
        self._optimizers: list[weakref.ref[Any]] = []
        """In the order in which they were made."""

    def hooks(self) -> Iterator[Hook]:
        yield Hook("torch.optim:Optimizer.__init__", before(self._note_optimizer))

    def _note_optimizer(self, optimizer: Any, /, *_: Any, **__: Any) -> None:
        self._optimizers.append(weakref.ref(optimizer))

    @property
    def has_optimizer(self) -> bool:
        return bool(self._optimizers)

    def optimizers(self) -> list[Any]:
        return [optimizer for optimizer in (reference() for reference in self._optimizers) if optimizer is not None]

    def optimised(self) -> Iterator[Any]:
        """The parameters of every optimizer."""
        for optimizer in self.optimizers():
            for group in getattr(optimizer, "param_groups", ()):
                yield from group["params"]

    def roots(self) -> list[Any]:
        return [root for root in (reference() for _, reference in self._roots) if root is not None]

    def live(self) -> dict[int, Slot]:
        return {number: slot for number, slot in enumerate(self.slots) if slot.tensor is not None}

    def slots_of(self, parameters: Iterable[Any]) -> dict[int, Slot]:
        wanted = set(map(id, parameters))
        return {number: slot for number, slot in enumerate(self.slots) if id(slot.tensor) in wanted}

    def buffers(self) -> Iterator[tuple[str, Any, str]]:
        """The name, module and attribute of each. One that is left out of a state dict has a `~` before its name."""
        for number, (label, reference) in enumerate(self._roots):
            if (root := reference()) is None:
                continue
            prefix = f"{label}/" if number else ""
            for path, owner in root.named_modules():
                for attribute, buffer in owner._buffers.items():
                    if buffer is not None:
                        mark = "~" if attribute in owner._non_persistent_buffers_set else ""
                        yield mark + prefix + _WRAPPERS.sub("", f"{path}.{attribute}".lstrip(".")), owner, attribute

    def shard_of(self, tensor: Any) -> Shard | None:
        """Only for a parameter whose values a library keeps outside it."""
        for integration in self.observer.integrations:
            if shard := integration.shard_of(tensor):
                return shard
        return None

    def is_sharded(self, tensor: Any) -> bool:
        if self.shard_of(tensor) or any(getattr(tensor, mark, False) for mark in _SHARD_MARKS):
            return True
        if getattr(tensor, "tensor_model_parallel", False):
            return not any(integration.is_whole(tensor) for integration in self.observer.integrations)
        return any(not placement.is_replicate() for placement in getattr(tensor, "placements", ()))

    def values(self, tensor: Any) -> Any:
        """The tensor that holds this process's values of it."""
        shard = self.shard_of(tensor)
        return shard.values if shard else tensor

    def digest(self, tensor: Any) -> str:
        """Empty if its values cannot be read."""
        tensor = self.values(tensor)
        digest = tensors.digest(tensor)
        if not digest and tensors.is_opaque(tensor):
            self.observer.cannot_see("the values of quantised or wrapped tensors")
        return digest

    def discover(self, trained: list[Any]) -> None:
        """Gives a slot to each of these parameters, and to the others of the models that hold them."""
        known = {id(slot.tensor) for slot in self.slots}
        if all(id(parameter) in known for parameter in trained):
            return
        start, candidates = len(self.slots), _outermost_modules()
        held = [set(map(id, model.parameters())) for model in candidates]
        for parameter in (*self.optimised(), *trained):
            if id(parameter) not in known:
                holders = [number for number, ids in enumerate(held) if id(parameter) in ids]
                if holders:
                    self._add_model(candidates[max(holders, key=lambda number: len(held[number]))], known)
        # Beside float32 masters there is a model that computes, and that no optimizer holds.
        for model in candidates:
            unknown = (parameter for parameter in model.parameters() if id(parameter) not in known)
            if id(model) in self.observer.passes.window.called and any(new.grad is not None for new in unknown):
                self._add_model(model, known)
        for parameter in trained:
            if id(parameter) not in known:
                known.add(id(parameter))
                loose = sum(not slot.attribute for slot in self.slots)
                self.slots.append(Slot(f"tensor {loose}", -1, weakref.ref(parameter)))
        self.observer.journal.write(Parameters([self._describe(slot) for slot in self.slots[start:]]))

    def _add_model(self, root: Any, known: set[int]) -> None:
        kind = type(_unwrapped(root)).__name__
        alike = sum(label.partition("#")[0] == kind for label, _ in self._roots)
        label = f"{kind}#{alike + 1}" if alike else kind
        prefix, members = f"{label}/" if self._roots else "", _list_members(root)
        for path, owner in root.named_modules():
            member = _innermost(path, members)
            for attribute, parameter in owner._parameters.items():
                if parameter is not None and id(parameter) not in known:
                    known.add(id(parameter))
                    name = f"{path}.{attribute}".lstrip(".")
                    kin = "" if member is None else f"{prefix}{members[member]}.*{name[len(member):]}"
                    name = prefix + _WRAPPERS.sub("", name)
                    self.slots.append(Slot(name, len(self._roots), weakref.ref(owner), attribute, kin))
        self._roots.append((label, weakref.ref(root)))

    def _describe(self, slot: Slot) -> Parameter:
        tensor = slot.tensor
        shard, sharded, flat = self.shard_of(tensor), self.is_sharded(tensor), tensors.local(self.values(tensor))
        return Parameter(
            name=slot.name,
            model=slot.model,
            shape=list(shard.whole_shape if shard else tensor.shape),
            dtype=str(tensor.dtype).removeprefix("torch."),
            bytes=0 if flat is None else flat.numel() * flat.element_size(),
            kin=slot.kin,
            sharded=sharded,
            whole_gradient=not sharded or shard is not None or hasattr(tensor, "full_tensor"),
            uniform=flat is None or not flat.numel() or bool(flat[:4096].eq(flat[0]).all()),
        )
