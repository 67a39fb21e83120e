"""What a derived run changes about its rows: their number, their order, and how many make a batch."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from torch.utils import data

from . import variation
from .patching import around

_SAMPLERS = (data.RandomSampler, data.SequentialSampler)


class _First(data.Dataset):  # type: ignore[type-arg]
    """A data set's first rows, with all of its attributes."""

    def __init__(self, whole: Any, count: int) -> None:
        self._whole, self._count = whole, count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self._whole[range(self._count)[index] if isinstance(index, int) else index]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_whole"), name)


def size(dataset: Any) -> int:
    """Zero for a stream, and for several data sets by name."""
    fixed = hasattr(dataset, "__len__") and not isinstance(dataset, (data.IterableDataset, dict))
    return len(dataset) if fixed else 0


def first(dataset: Any, count: int) -> Any:
    if not 0 < count < size(dataset):
        return dataset
    if hasattr(dataset, "select") and hasattr(dataset, "column_names"):
        return dataset.select(range(count), keep_in_memory=True)
    return dataset[:count] if isinstance(dataset, list) else _First(dataset, count)


def _loader(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    own, bound = variation.wanted(), inspect.signature(original).bind(*arguments, **named)
    given, sampler = bound.arguments, bound.arguments.get("sampler")
    if size(given["dataset"]) in (own.all_rows, own.rows) and given.get("batch_sampler") is None:
        if own.batch and given.get("batch_size", 1) == own.usual_batch:
            given["batch_size"] = own.batch
        if sampler is None or type(sampler) in (*_SAMPLERS, data.DistributedSampler):
            given["dataset"] = first(given["dataset"], own.rows)
        if type(sampler) in _SAMPLERS:
            sampler.data_source = given["dataset"]  # type: ignore[union-attr]
    return original(*bound.args, **bound.kwargs)


def _distributed(original: Callable[..., Any], sampler: Any, dataset: Any, *arguments: Any, **named: Any) -> None:
    own = variation.wanted()
    original(sampler, first(dataset, own.rows) if size(dataset) == own.all_rows else dataset, *arguments, **named)
    sampler.shuffle &= not own.in_order


def _in_order(original: Callable[..., Any], sampler: Any) -> Any:
    whole = not sampler.replacement and len(sampler) == len(sampler.data_source)
    return iter(range(len(sampler))) if whole else original(sampler)


def attach(_: Any) -> None:
    own = variation.wanted()
    if own.all_rows:
        around(data.DataLoader, "__init__", _loader)
    if own.kind:
        around(data.DistributedSampler, "__init__", _distributed)
    if own.in_order:
        around(data.RandomSampler, "__iter__", _in_order)
