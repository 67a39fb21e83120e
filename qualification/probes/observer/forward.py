"""What reaches the model: the inputs of each outermost call whose result is then back-propagated."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules import batchnorm
from torch.nn.modules import module as modules

from . import directions, journal, padding, pretrained, sampling, scoring, seeds, tensors, tokens, twinning

MAX_CALLS = 20_000


@dataclass
class Call:
    rng: dict[str, str]
    buffers: dict[tuple[int, str], str]
    inputs: list[str] = field(default_factory=list)
    used: bool = False
    arguments: Any = ()
    """While it is under way."""


@dataclass
class Window:
    """From one update to the next. Modules are known by their ids."""

    calls: list[Call] = field(default_factory=list)
    called: set[int] = field(default_factory=set)
    first: set[int] = field(default_factory=set)
    """Those with no trainable layer before them."""
    backwards: int = 0
    recomputed: bool = False
    evaluated: bool = False
    """A model in evaluation mode was called without gradients."""
    padded: bool = False
    batch_statistics: bool = False
    noisy: bool = False
    """Something other than a loader's shuffling drew from a global generator."""
    precision: float = 0.0
    """The machine epsilon of the coarsest type that a layer computed in."""


class _State(threading.local):
    depth = 0
    call: Call | None = None
    probing = False

    def __init__(self) -> None:
        self.seen = tokens.Pass()


window = Window()
in_backward = 0
"""Shared by all threads, since a GPU's backward pass has its own."""
_thread = _State()
before_each_pass: list[Callable[[], None]] = []

_generators: dict[str, str] = {}
"""Their states when they were last looked at, from the first forward pass on."""


@journal.guarded
def note_draws(count: bool = True) -> None:
    if _generators:
        now = seeds.states()
        window.noisy |= count and any(now[name] != state for name, state in _generators.items())
        _generators.update(now)


def _close(call: Call, inputs: Any) -> None:
    _thread.call, call.arguments = None, ()
    call.inputs = [tensors.digest(own) for own in tensors.within(inputs) if not own.requires_grad]
    window.calls.append(call)


def used_calls() -> list[Call]:
    if (call := _thread.call) and window.backwards:  # The module steps its optimizer within its own forward pass.
        call.used = True
        _close(call, call.arguments)
    return [call for call in window.calls if call.used]


def next_window() -> Window:
    global window
    ended, window = window, Window()
    return ended


def _note_compiled(module: Any) -> None:
    """Its layers cannot be seen, so their type is taken from its parameters and from autocast."""
    floating = [own for own in module.parameters() if own.is_floating_point()]
    kinds = {own.dtype for own in floating}
    for device in {own.device.type for own in floating} & {"cpu", "cuda"}:
        with torch.no_grad():
            kinds.add((torch.ones(1, 1, device=device) @ torch.ones(1, 1, device=device)).dtype)
    window.precision = max([window.precision, *(torch.finfo(kind).eps for kind in kinds)])
    if "nudge" in journal.settings()["experiments"]:
        twinning.nudge_weights(floating, window.precision)


@journal.guarded
def _enter(module: Any, arguments: Any) -> None:
    _thread.depth += 1
    window.recomputed |= bool(in_backward)
    window.evaluated |= _thread.depth == 1 and not module.training and not torch.is_grad_enabled()
    if in_backward or not torch.is_grad_enabled():  # A recomputed block is not a model of its own.
        return
    window.called.add(id(module))
    window.batch_statistics |= isinstance(module, batchnorm._BatchNorm) and module.training
    if module._parameters and arguments and not any(own.requires_grad for own in tensors.within(arguments)):
        window.first.add(id(module))
    if "_orig_mod" in module._modules:
        _note_compiled(module)
    if _thread.depth == 1 and len(window.calls) < MAX_CALLS:
        parts = () if window.backwards else module.modules()
        held = ((id(part), name, own) for part in parts for name, own in part._buffers.items() if own is not None)
        buffers = {(owner, name): tensors.digest(own) for owner, name, own in held}
        _thread.call = Call({} if window.backwards else seeds.states(), buffers, arguments=arguments)
        _generators.update({} if _generators else _thread.call.rng)


@journal.guarded
def _leave(module: Any, *seen: Any) -> Any:
    _thread.depth = max(_thread.depth - 1, 0)
    if id(module) in pretrained.owners and not in_backward:
        _on_gradient(seen[-1], lambda _: pretrained.used.add(id(module)))
    call = None if _thread.depth else _thread.call
    if call:
        _close(call, seen[:-1])
        _on_gradient(seen[-1], lambda _: setattr(call, "used", True))
    output = seen[-1]
    if module._parameters and isinstance(output, torch.Tensor) and output.is_floating_point():
        window.precision = max(window.precision, torch.finfo(output.dtype).eps)
        if "twin" in journal.settings()["experiments"] and type(output) is torch.Tensor:
            output = twinning.nudged(output) if "nudge" in journal.settings()["experiments"] else output
            directions.watch(module, output)
    if not in_backward:
        _thread.seen.note(module, seen[:-1], output, _thread.depth)
        if not _thread.depth:
            _end_pass(trains=call is not None)
    return None if output is seen[-1] else output


def _end_pass(trains: bool) -> None:
    ended, _thread.seen = _thread.seen, tokens.Pass()
    if ended.ids is None:
        return
    if not trains:
        return sampling.scored(ended)
    scoring.trained(ended)
    window.padded = window.padded or ended.is_padded_or_packed
    if "padding" in journal.settings()["experiments"] and not window.batch_statistics:
        _thread.probing = True
        padding.probe(ended, window.precision)
        _thread.probing = False


def _on_gradient(output: Any, action: Any) -> None:
    for tensor in tensors.within(output):
        if tensor.grad_fn is not None and not torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor.register_hook(action)


# The compiler traces hooks. To it these two do nothing, so it compiles what it would have without them.
def _pre_hook(module: Any, arguments: Any) -> None:
    if not torch.compiler.is_compiling() and not torch._C._is_tracing() and not _thread.probing:
        for action in before_each_pass if not _thread.depth and not in_backward else ():
            action()
        _enter(module, arguments)


def _hook(module: Any, *seen: Any) -> Any:
    if not torch.compiler.is_compiling() and not torch._C._is_tracing() and not _thread.probing:
        return _leave(module, *seen)
    return None


def attach(_: Any) -> None:
    modules.register_module_forward_pre_hook(_pre_hook)
    if hasattr(modules, "_global_forward_hooks_with_kwargs"):
        modules.register_module_forward_hook(_hook, with_kwargs=True, always_call=True)
    else:
        journal.unseen.add("inputs that are passed by keyword, which this release of torch hides from hooks")
        modules.register_module_forward_hook(_hook, always_call=True)
