"""What a derived run changes about its rows: their number, their order, and how many make a batch."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils import data

from ..listener import Listener
from ..patching import Hook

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


def _in_order(original: Callable[..., Any], sampler: Any) -> Any:
    whole = not sampler.replacement and len(sampler) == len(sampler.data_source)
    return iter(range(len(sampler))) if whole else original(sampler)


class Rows(Listener):
    def check_hooks(self) -> Iterator[Hook]:
        vary = self.observer.settings.vary
        if vary.all_rows:
            yield Hook("torch.utils.data:DataLoader.__init__", self._make_loader)
        if vary.kind:
            yield Hook("torch.utils.data:DistributedSampler.__init__", self._make_distributed_sampler)
        if vary.in_order:
            yield Hook("torch.utils.data:RandomSampler.__iter__", _in_order)

    def _make_loader(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        vary, bound = self.observer.settings.vary, inspect.signature(original).bind(*arguments, **named)
        given = bound.arguments
        sampler: Any = given.get("sampler")
        if size(given["dataset"]) in (vary.all_rows, vary.rows) and given.get("batch_sampler") is None:
            if vary.batch and given.get("batch_size", 1) == vary.usual_batch:
                given["batch_size"] = vary.batch
            if sampler is None or type(sampler) in (*_SAMPLERS, data.DistributedSampler):
                given["dataset"] = first(given["dataset"], vary.rows)
            if type(sampler) in _SAMPLERS:
                sampler.data_source = given["dataset"]
        return original(*bound.args, **bound.kwargs)

    def _make_distributed_sampler(
        self, original: Callable[..., Any], sampler: Any, /, dataset: Any, *arguments: Any, **named: Any
    ) -> None:
        vary = self.observer.settings.vary
        if size(dataset) == vary.all_rows:
            dataset = first(dataset, vary.rows)
        original(sampler, dataset, *arguments, **named)
        if vary.in_order:
            sampler.shuffle = False
