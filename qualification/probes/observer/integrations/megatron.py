"""Megatron Core. Its optimizers step on copies or partitions of the parameters, and its ranks divide the scores."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..heads import Head
from ..listener import guarded
from ..patching import Hook, before
from ..recorders.sampling import Sampling
from ..settings import TWIN
from ..updates import Stepper, parameters_of, torch_optimizers
from .base import Integration

_SPLITS = ("tensor_model", "pipeline_model", "context", "expert_model")


def _parts(optimizer: Any) -> Any:
    return getattr(optimizer, "chained_optimizers", [optimizer])


def _model_parameters(optimizer: Any) -> Iterator[Any]:
    for part in _parts(optimizer):
        if vars(part).get("buffers"):
            for buffer in part.buffers:
                yield from buffer.params
        elif hasattr(part, "float16_groups"):
            for group in (*part.float16_groups, *part.fp32_from_fp32_groups):
                yield from group
        else:
            yield from parameters_of(torch_optimizers(part))


def _complete_gradients(optimizer: Any) -> None:
    """The distributed optimizer sums on each rank only the share that it reads. A twin needs the sums of all shares."""
    for buffer in (buffer for part in _parts(optimizer) for buffer in vars(part).get("buffers") or ()):
        group = buffer.data_parallel_group
        for bucket in buffer.buckets if group.size() > 1 else ():
            shares = list(bucket.grad_data.chunk(group.size()))
            torch.distributed.all_gather(shares, shares[group.rank()].clone(), group=group)


def _groups() -> Any:
    """None until the ranks have been divided."""
    state = sys.modules.get("megatron.core.parallel_state")
    return state if state and state.model_parallel_is_initialized() else None


def _gathered(part: Any, group: Any) -> Any:
    """Megatron's own gather bypasses `torch.distributed`'s names, by which slime unwraps its groups."""
    parts = [torch.empty_like(part, memory_format=torch.contiguous_format) for _ in range(group.size())]
    torch.distributed.all_gather(parts, part.detach().contiguous(), group=group)
    parts[group.rank()] = part
    return torch.cat(parts, -1)


class _OwnPart(torch.autograd.Function):
    """Its gradient is that of all ranks' parts."""

    @staticmethod
    def forward(context: Any, whole: Any, group: Any) -> Any:
        context.group = group
        return whole.chunk(group.size(), -1)[group.rank()].clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _gathered(gradient, context.group), None


def _to_rows(group: Any, output: Any) -> Any:
    """A layer gives its result, with the positions first, and then a bias."""
    values = output[0]
    if group is not None:
        values = _gathered(values, group)
    return values.transpose(0, 1)


def _from_rows(group: Any, rows: Any, output: Any) -> Any:
    values = rows.transpose(0, 1)
    if group is not None:
        values = _OwnPart.apply(values, group)  # type: ignore[no-untyped-call]
    return values, *output[1:]


class Megatron(Integration):
    name = "Megatron"
    versions = ("0.16", "0.16")

    def hooks(self) -> Iterator[Hook]:
        yield Hook("megatron.core.optimizer:MegatronOptimizer.step", self._step, subclasses=True)

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("megatron.core.models.gpt.gpt_model:GPTModel.forward", before(self._note_head))

    def _step(self, original: Callable[..., Any], optimizer: Any, /, *arguments: Any, **named: Any) -> Any:
        result: Any = None  # Its first item says whether the step was taken.
        with self.observer.updates.stepping(lambda: self._stepper(optimizer, skipped=lambda: not result[0])):
            result = original(optimizer, *arguments, **named)
        return result

    def _stepper(self, optimizer: Any, skipped: Callable[[], bool]) -> Stepper:
        if TWIN in self.observer.settings.experiments:
            _complete_gradients(optimizer)
        optimizers, parameters = torch_optimizers(optimizer), list(_model_parameters(optimizer))
        held = parameters_of(optimizers)
        masters = None if set(map(id, held)) == set(map(id, parameters)) else held
        # A rank whose parameters are all frozen has a stub, with no scaler.
        scale = float(optimizer.get_loss_scale()) if parameters else 1.0
        return Stepper(id(optimizer), parameters, optimizers, masters=masters, skipped=skipped, loss_scale=scale)

    @guarded
    def _note_head(self, model: Any, /, *_: Any, **named: Any) -> None:
        """To gather the scores costs memory, so it is done only once some process has drawn tokens."""
        head, groups = getattr(model, "output_layer", None), _groups()
        if head is None or groups is None or not self.observer.find(Sampling).widths():
            return
        group = groups.get_tensor_model_parallel_group()
        is_gathered = named.get("runtime_gather_output") or getattr(head, "gather_output", True)
        divided_by = None if is_gathered or group.size() == 1 else group
        to_rows, from_rows = functools.partial(_to_rows, divided_by), functools.partial(_from_rows, divided_by)
        self.observer.passes.heads[head] = Head(to_rows, from_rows, is_echo=group.rank() > 0)

    def is_whole(self, parameter: Any) -> bool:
        """Its layers mark their weights as divided, also among a single rank."""
        groups = _groups()
        is_expert = not getattr(parameter, "allreduce", True)
        return bool(groups and groups.get_tensor_model_parallel_world_size() == 1 and not is_expert)

    def repeats_shards(self) -> bool:
        groups = _groups()
        return bool(groups and groups.get_data_parallel_rank(with_context_parallel=True))

    def model_part(self, modules: dict[str, Any]) -> str | None:
        groups = _groups()
        return str([getattr(groups, f"get_{split}_parallel_rank")() for split in _SPLITS]) if groups else None
