"""The chain of each optimizer step: weights and buffers, optimizer state, schedule, batch, RNG, gradient, new weights."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from . import (
    directions,
    forward,
    handover,
    journal,
    models,
    parallel,
    sampling,
    saves,
    scoring,
    seeds,
    tensors,
    twinning,
    variation,
)
from .patching import around, before


def own_gradient(parameter: Any) -> Any:
    """Megatron accumulates beside `.grad`."""
    main = getattr(parameter, "main_grad", None)
    return parameter.grad if main is None else main


@dataclass
class Stepper:
    """One optimizer, as the model sees it. An engine may step on copies or partitions of `parameters`."""

    key: int
    parameters: list[Any]
    inner: list[Any]
    """The torch optimizers that do the work."""
    gradient: Callable[[Any], Any] = own_gradient
    masters: list[Any] | None = None
    skipped: Callable[[], bool] = lambda: False


@dataclass
class _Leftover:
    """A gradient that a step has used, and that has not been seen cleared since."""

    gradient: weakref.ref[Any]
    version: int = 0
    added_to: bool = False


@dataclass
class _Run:
    updates: int = 0
    to_replay: int = 0
    """Updates that come before the first that counts."""
    replayed: bool = False
    depth: int = 0
    stepped: set[int] = field(default_factory=set)
    """The optimizers that have had their step in the latest update."""
    raw: dict[int, list[str]] = field(default_factory=dict)
    leftovers: dict[int, _Leftover] = field(default_factory=dict)
    record: dict[str, Any] | None = None
    stepper: Stepper | None = None


run = _Run()


def _quietly(function: Callable[..., Any]) -> Callable[..., Any]:
    """Outside autograd and the compiler, and as our own fault if it breaks."""
    return _disable_dynamo(journal.guarded(torch.no_grad()(function)))


def _measure(gradient: Any) -> list[str]:
    if "twin" in journal.settings()["experiments"] and hasattr(
        gradient, "full_tensor"
    ):  # Twins may shard it in other ways.
        gradient = gradient.full_tensor()
    digest = tensors.digest(gradient)
    return [digest, "" if digest == tensors.ZERO else tensors.sketch(gradient)]


def _version(tensor: Any) -> int:
    return int(getattr(tensor, "_local_tensor", tensor)._version + tensor._version)


@_quietly
def _before_backward(losses: Any) -> None:
    run.raw.clear()
    forward.window.backwards += 1
    if any(own.numel() == 1 and not bool(tensors.local(own).isfinite().all()) for own in tensors.within(losses)):
        journal.write("loss", update=run.updates + 1)
    for number, left in list(run.leftovers.items()):
        tensor = models.slots[number].tensor
        gradient = None if tensor is None else own_gradient(tensor)
        flat = None if gradient is None or gradient is not left.gradient() else tensors.local(gradient)
        if flat is None or not (flat[:4096].any() or flat.any()):
            del run.leftovers[number]
        else:
            left.version = _version(gradient)


@_quietly
def _after_backward() -> None:
    for left in run.leftovers.values():
        gradient = left.gradient()
        left.added_to |= gradient is not None and _version(gradient) != left.version


def _backward(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    if forward.in_backward:
        return original(*arguments, **named)
    _before_backward(arguments[0] if arguments else named.get("tensors"))
    if run.to_replay and arguments and isinstance(arguments[0], torch.Tensor):
        arguments = (-arguments[0], *arguments[1:])
    forward.in_backward += 1
    try:
        return original(*arguments, **named)
    finally:
        forward.in_backward -= 1
        _after_backward()


def _clip(original: Callable[..., Any], /, parameters: Any, *arguments: Any, **named: Any) -> Any:
    """Clipping hides a wrong scale, so gradients are measured before it."""
    parameters = parameters if isinstance(parameters, torch.Tensor) else list(parameters)
    _keep_raw(parameters)
    return original(parameters, *arguments, **named)


@_quietly
def _keep_raw(parameters: Any) -> None:
    for own in [parameters] if isinstance(parameters, torch.Tensor) else parameters:
        if not run.record and own.grad is not None and id(own) not in run.raw:
            run.raw[id(own)] = _measure(own.grad)


def _optimizer_state(stepper: Stepper, numbers: dict[int, int]) -> dict[str, str]:
    states = [(own, state) for inner in stepper.inner for own, state in inner.state.items() if state]
    if stepper.masters is None:
        return {str(numbers[id(own)]): journal.text_digest(tensors.plain(s)) for own, s in states if id(own) in numbers}
    parts = {"moments": [tensors.plain(state) for _, state in states], "masters": map(tensors.digest, stepper.masters)}
    return {name: journal.text_digest(sorted(map(repr, values))) for name, values in parts.items()}


def _schedule(stepper: Stepper) -> list[dict[str, float]]:
    def settings(group: dict[str, Any]) -> Iterator[tuple[str, float]]:
        for key, value in group.items():
            value = None if key in ("params", "param_names") else tensors.plain(value)
            items = {f"{key}{n}": own for n, own in enumerate(value)} if isinstance(value, list) else {key: value}
            yield from ((name, own) for name, own in items.items() if isinstance(own, float) and abs(own) < 1e300)

    return [dict(settings(group)) for inner in stepper.inner for group in inner.param_groups]


def _uses_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    return torch.cuda.is_initialized() and bool(
        matmul.fp32_precision == "tf32" if hasattr(torch.backends, "fp32_precision") else matmul.allow_tf32
    )


def _window(window: forward.Window) -> dict[str, Any]:
    used, live = forward.used_calls(), models.live()
    at_call = {key: digest for call in reversed(used) for key, digest in call.buffers.items()}
    forward.note_draws()
    then, now = used[0].rng if used else {}, seeds.states()
    return {
        "buffers": models.buffers(at_call),
        "batch": list(dict.fromkeys(digest for call in used for digest in call.inputs if digest)),
        "rng": then or now,
        "drawn": [name for name, state in then.items() if now.get(name) != state],
        "called": [n for n, slot in live.items() if id(slot.owner()) in window.called],
        "first": [n for n, slot in live.items() if id(slot.owner()) in window.first],
        "anew": models.made_anew(),
        "backwards": window.backwards,
        "recomputed": window.recomputed,
        "evaluated": window.evaluated,
        "padded": window.padded,
        "directions": directions.of_window(),
        "sampled": sampling.of_window(),
        "scored": scoring.of_window(),
        "noisy": window.noisy,
        "batch_statistics": window.batch_statistics,
        "precision": max(window.precision, 2.0**-10 if _uses_tf32() else 0.0),
    }


@_quietly
def begin(stepper: Stepper) -> None:
    """The gradient is whole, and the weights have not moved yet."""
    fresh = forward.window.backwards > 0
    gradients = (own_gradient(own) for own in stepper.parameters)
    joins = not fresh and bool(run.stepped) and stepper.key not in run.stepped
    # Checkpointers and engines take an empty step, to make the optimizer allocate its state.
    if not fresh and not any(own is not None and tensors.digest(own) != tensors.ZERO for own in gradients):
        return
    if not joins:
        saves.report(run.updates)
        if run.updates >= journal.settings()["updates"]:
            journal.park()
    models.discover(stepper.parameters)
    variation.tell_loop()
    if journal.settings()["learn"]:
        handover.tell_imports()
        parallel.testify()
    if variation.wanted().steady:
        twinning.hold_settings(stepper.inner)
    live, own = models.live(), {id(parameter) for parameter in stepper.parameters}
    numbers = {id(slot.tensor): number for number, slot in live.items()}
    held = own | {id(parameter) for parameter in models.optimised()}
    shown = {n: slot for n, slot in live.items() if not joins or id(slot.tensor) in own}
    gradient = {}
    for number, tensor in ((number, slot.tensor) for number, slot in shown.items()):
        if tensor.requires_grad and (id(tensor) in own or id(tensor) not in held):
            value = stepper.gradient(tensor) if id(tensor) in own else own_gradient(tensor)
            gradient.update({} if value is None else {number: run.raw.get(id(tensor)) or _measure(value)})
    groups = [group for inner in stepper.inner for group in inner.param_groups]
    rates = {
        id(parameter): float(group.get("lr") or 0) for group in groups for parameter in group["params"] if "lr" in group
    }
    stale = {n: run.leftovers.pop(n, None) for n in (numbers[key] for key in own)}
    run.stepper, run.record = stepper, {
        "joins": joins,
        "weights": {number: slot.digest() for number, slot in shown.items()},
        "optimizer": _optimizer_state(stepper, numbers),
        "schedule": _schedule(stepper),
        "gradient": gradient,
        "rates": {numbers[key]: rates[key] for key in own & rates.keys()},
        "frozen": [number for number, slot in shown.items() if not slot.tensor.requires_grad],
        "unheld": [number for number, slot in shown.items() if id(slot.tensor) not in held],
        "stale": [number for number, left in stale.items() if left and left.added_to],
        "masters": stepper.masters is not None,
        **({} if joins else _window(forward.window)),
    }


@_quietly
def end() -> None:
    stepper, record, run.stepper, run.record = run.stepper, run.record, None, None
    if not stepper or not record or stepper.skipped():  # After an overflow, the window stays open.
        return
    own = {id(parameter) for parameter in stepper.parameters}
    stepped = {number: slot.tensor for number, slot in models.live().items() if id(slot.tensor) in own}
    record["after"] = {n: [tensors.digest(t), tensors.sketch(t)] for n, t in stepped.items() if t.requires_grad}
    for number, gradient in ((number, own_gradient(tensor)) for number, tensor in stepped.items()):
        run.leftovers.update({} if gradient is None else {number: _Leftover(weakref.ref(gradient))})
    sampling.stepped.append({id(models.slots[number].owner()) for number in stepped})
    if not record["joins"]:
        run.stepped, run.replayed = set(), run.to_replay > 0
        run.updates, run.to_replay = run.updates + (not run.replayed), max(run.to_replay - 1, 0)
        forward.next_window()
    run.stepped.add(stepper.key)
    if run.replayed:
        return
    roots = [root for root in (reference() for _, reference in models.roots) if root is not None]
    process = parallel.identity(roots, stepper.parameters)
    process.update(seeded=seeds.ours(), unseen=sorted(journal.unseen), device=stepper.parameters[0].device.type)
    journal.write("step", **record, process=process)


@contextlib.contextmanager
def stepping(describe: Callable[[], Stepper]) -> Iterator[None]:
    """For an engine, whose step holds any number of torch optimizers' steps."""
    if outermost := not run.depth:
        begin(journal.guarded(describe)())
    run.depth += 1
    try:
        yield
    finally:
        run.depth -= 1
    if outermost:
        end()


def _plain(optimizer: Any) -> Stepper:
    parameters = [own for group in optimizer.param_groups for own in group["params"]]
    inner = getattr(optimizer, "optim", None)  # ZeroRedundancyOptimizer keeps its state there.
    inner = inner if isinstance(inner, torch.optim.Optimizer) else optimizer
    overflow = getattr(optimizer, "found_inf", None)  # A fused optimizer is called even then, and does nothing.
    return Stepper(id(optimizer), parameters, [inner], skipped=lambda: overflow is not None and bool(overflow))


def _pre_hook(optimizer: Any, arguments: Any, named: Any) -> Any:
    """It fires again for each subclass that calls `super().step()`. Only the outermost counts."""
    run.depth += 1
    closure = named.get("closure", arguments[1] if len(arguments) > 1 else None)
    if run.depth > 1:
        return None
    if not callable(closure):
        return begin(_plain(optimizer))

    def watched() -> Any:
        result = closure()
        if not run.record:
            begin(_plain(optimizer))
        return result

    if "closure" in named:
        return arguments, {**named, "closure": watched}
    return (arguments[0], watched, *arguments[2:]), named


def _post_hook(optimizer: Any, arguments: Any, named: Any) -> None:
    run.depth -= 1
    if not run.depth:
        end()


def attach(_: Any) -> None:
    before(torch.optim.Optimizer, "__init__", lambda self, *_, **__: models.optimizers.append(weakref.ref(self)))
    register_optimizer_step_pre_hook(_disable_dynamo(_pre_hook))
    register_optimizer_step_post_hook(_disable_dynamo(_post_hook))
    around(torch.autograd, "backward", _backward)
    for name in ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_"):
        around(torch.nn.utils, name, _clip, torch.nn.utils.clip_grad)


def attach_flat_shards(module: Any) -> None:
    """The first FSDP clips by itself."""
    before(module.FullyShardedDataParallel, "clip_grad_norm_", lambda own, *_, **__: _keep_raw(list(own.parameters())))
