"""Finds the models that are being trained, and gives their parameters names that are the same in every run."""

from __future__ import annotations

import gc
import re
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from . import forward, journal, parallel, pretrained, tensors

_WRAPPERS = re.compile(r"(?:^|(?<=\.))(?:module|_orig_mod|_forward_module|_\w+_wrapped_module)\.")
optimizers: list[weakref.ref[Any]] = []
"""In the order in which they were made."""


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
    frozen_at: tuple[Any, ...] = ()

    @property
    def tensor(self) -> Any:
        owner = self.owner()
        if not self.attribute or owner is None:
            return owner
        # A scripted module's tables are not dictionaries.
        return owner._parameters[self.attribute] if self.attribute in owner._parameters else None  # noqa: SIM401

    def digest(self) -> str:
        """A frozen tensor is read again only when torch has seen it change."""
        tensor = self.tensor
        if tensor.requires_grad or hasattr(tensor, "ds_tensor"):
            return tensors.digest(tensor)
        if self.frozen_at[:2] != (stamp := (id(tensor), tensor._version)):
            self.frozen_at = (*stamp, tensors.digest(tensor))
        return str(self.frozen_at[2])


slots: list[Slot] = []
roots: list[tuple[str, weakref.ref[Any]]] = []


def optimised() -> Iterator[Any]:
    live = (reference() for reference in optimizers)
    return (own for optimizer in live for group in getattr(optimizer, "param_groups", ()) for own in group["params"])


def live() -> dict[int, Slot]:
    return {number: slot for number, slot in enumerate(slots) if slot.tensor is not None}


def _outermost() -> list[Any]:
    """By a search of the heap, since a model may be made, copied or unpickled, and then never called as a whole."""
    found = [own for own in gc.get_objects() if issubclass(type(own), torch.nn.Module) and "_modules" in vars(own)]
    inner = {id(child) for own in found for child in own._modules.values()}
    return [own for own in found if id(own) not in inner]


def _add_model(root: Any, known: set[int]) -> None:
    core = root
    while len(core._modules) == 1 and _WRAPPERS.fullmatch(next(core.named_children(), ("",))[0] + "."):
        (core,) = core._modules.values()
    kind = type(core).__name__
    twins = sum(label.partition("#")[0] == kind for label, _ in roots)
    label = f"{kind}#{twins + 1}" if twins else kind
    prefix, lists = f"{label}/" if roots else "", (torch.nn.ModuleList, torch.nn.ModuleDict)
    members = {
        f"{path}.{name}".lstrip("."): path
        for path, own in root.named_modules()
        if isinstance(own, lists)
        for name, _ in own.named_children()
    }
    for path, owner in root.named_modules():
        member = max((own for own in members if f"{path}.".startswith(own + ".")), key=len, default=None)
        for attribute, parameter in owner._parameters.items():
            if parameter is not None and id(parameter) not in known:
                known.add(id(parameter))
                name = f"{path}.{attribute}".lstrip(".")
                kin = "" if member is None else f"{prefix}{members[member]}.*{name[len(member):]}"
                slots.append(Slot(prefix + _WRAPPERS.sub("", name), len(roots), weakref.ref(owner), attribute, kin))
    roots.append((label, weakref.ref(root)))


def discover(trained: Iterable[Any]) -> None:
    known, trained = {id(slot.tensor) for slot in slots}, list(trained)
    if all(id(own) in known for own in trained):
        return
    start, candidates = len(slots), _outermost()
    held = [{id(parameter) for parameter in own.parameters()} for own in candidates]
    for parameter in (*optimised(), *trained):
        holders = [number for number, own in enumerate(held) if id(parameter) in own and id(parameter) not in known]
        if holders:
            _add_model(candidates[max(holders, key=lambda number: len(held[number]))], known)
    # Beside float32 masters there is a model that computes, and that no optimizer holds.
    for own in candidates:
        if id(own) in forward.window.called and any(
            p.grad is not None and id(p) not in known for p in own.parameters()
        ):
            _add_model(own, known)
    for parameter in trained:
        if id(parameter) not in known:
            known.add(id(parameter))
            slots.append(Slot(f"tensor {sum(not slot.attribute for slot in slots)}", -1, weakref.ref(parameter)))
    journal.write("parameters", parameters=[_describe(slot) for slot in slots[start:]])


def _describe(slot: Slot) -> dict[str, Any]:
    tensor = slot.tensor
    flat = tensors.local(tensor)
    return {
        "name": slot.name,
        "model": slot.model,
        "shape": list(getattr(tensor, "ds_shape", tensor.shape)),
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "bytes": 0 if flat is None else flat.numel() * flat.element_size(),
        "kin": slot.kin,
        "sharded": parallel.is_sharded(tensor),
        "whole_gradient": parallel.has_whole_gradient(tensor),
        "uniform": flat is None or not flat.numel() or bool(flat[:4096].eq(flat[0]).all()),
    }


def made_anew() -> list[int]:
    """Those that `from_pretrained` made, and that take part in the loss."""
    owners = {number: slot.owner() for number, slot in live().items()}
    return [n for n, own in owners.items() if id(own) in pretrained.used and pretrained.owners.get(id(own)) is own]


def buffers(at_call: dict[tuple[int, str], str]) -> dict[str, str]:
    """As they were before the forward pass. One that is left out of a state dict has a `~` before its name."""
    found = {}
    for number, (label, reference) in enumerate(roots):
        root = reference()
        for path, owner in root.named_modules() if root is not None else ():
            for name, buffer in ((name, own) for name, own in owner._buffers.items() if own is not None):
                key = (f"{label}/" if number else "") + _WRAPPERS.sub("", f"{path}.{name}".lstrip("."))
                key = f"~{key}" if name in owner._non_persistent_buffers_set else key
                found[key] = at_call.get((id(owner), name)) or tensors.digest(buffer)
    return found
