"""Each pass of a DataLoader: its sampler, the rows that it gave, and what its workers drew."""

from __future__ import annotations

import collections
import itertools
import multiprocessing
import os
import re
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .. import generators, tensors
from ..events import Event
from ..journal import text_digest
from ..listener import Listener, guarded
from ..patching import Hook
from .batch_events import Batch, Epoch, Loader
from .inputs import Inputs

MAX_ROWS = 20_000
"""Of one pass, that are written down."""
_ROW_SAMPLE = 1024
_INNER = ("batch_sampler", "sampler", "base_sampler", "dataset", "_ex_iterable", "ex_iterable")
_RANDOM = re.compile(r"shuffl|rand|permut|multinomial|choice", re.IGNORECASE)


@dataclass
class Worker(Event):
    event = "worker"
    parent: int
    worker: int
    drawn: dict[str, str]
    """By generator, its states before and after the worker's first batch."""


class Feeding(NamedTuple):
    """Zero is for a size that is not known."""

    batch: int = 0
    rows: int = 0
    drops_rows: bool = False


@dataclass
class _Pass:
    number: int
    indices: collections.deque[Any] = field(default_factory=collections.deque)
    """What the sampler has given and the loader has not yet, since workers read ahead."""
    rows: int = 0
    announced: bool = False


def _parts(source: Any, depth: int = 0) -> Iterator[Any]:
    if hasattr(source, "__dict__") and depth < 6:
        yield source
        for inner in map(vars(source).get, _INNER):
            if hasattr(inner, "__iter__"):
                yield from _parts(inner, depth + 1)


def _shuffles(source: Any) -> bool:
    """Whether its code for giving rows, or that which it inherits, calls on chance."""
    codes = (getattr(vars(kind).get("__iter__"), "__code__", None) for kind in type(source).__mro__)
    names = [name for code in codes if code for name in code.co_names]
    switch = vars(source).get("shuffle")
    return switch if isinstance(switch, bool) else any(map(_RANDOM.search, names))


def _describe(iterator: Any, number: int) -> Loader:
    streams = isinstance(iterator._dataset, torch.utils.data.IterableDataset)
    parts = list(_parts(iterator._dataset if streams else iterator._index_sampler))
    attributes = [vars(part) for part in parts]
    shares: Any = ([held.get("rank"), held.get("num_replicas")] for held in attributes)
    lists_rows = any("indices" in held or isinstance(held.get("sampler"), (list, range)) for held in attributes)
    return Loader(
        number=number,
        share=next((share for share in shares if all(type(value) is int for value in share)), []),
        kind=type(parts[-1]).__name__ if parts else "list",
        size=None if streams or not hasattr(iterator._dataset, "__len__") else len(iterator._dataset),
        workers=iterator._num_workers,
        shuffles=any(map(_shuffles, parts)),
        replaces=any(held.get("replacement") is True or held.get("_num_samples") for held in attributes),
        subset=not parts or lists_rows,
    )


def _row_digests(batch: list[Any], count: int) -> list[str]:
    samples = []
    for tensor in batch:
        if tensor.dim() and len(tensor) == count and tensor.numel() and tensor.layout == torch.strided:
            column = tensor.detach().reshape(count, -1)
            samples.append(column[:, :: max(column.shape[1] // _ROW_SAMPLE, 1)].cpu())
    if not samples:
        return []
    return [text_digest(b"".join(tensors.raw(sample[row]) for sample in samples)) for row in range(count)]


class Loaders(Listener):
    def attach(self) -> None:
        self.feeding = Feeding()
        """Of the loader that started last."""
        self._passes: weakref.WeakKeyDictionary[Any, _Pass] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()
        self._worker_that_told = 0

    def hooks(self) -> Iterator[Hook]:
        iterator = "torch.utils.data.dataloader:_BaseDataLoaderIter"
        yield Hook(f"{iterator}.__init__", self._shuffling)
        yield Hook(f"{iterator}._next_index", self._shuffling)
        yield Hook(f"{iterator}._reset", self._reset)
        yield Hook(f"{iterator}._next_index", self._next_index)
        yield Hook(f"{iterator}.__next__", self._next)
        yield Hook("torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch", self._fetch)

    def _shuffling(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        inputs = self.observer.find(Inputs)
        inputs.note_draws()
        try:
            return original(*arguments, **named)
        finally:
            inputs.note_draws(are_noise=False)

    def _reset(self, original: Callable[..., Any], iterator: Any, /, *arguments: Any, **named: Any) -> Any:
        self._passes[iterator] = _Pass(next(self._numbers))
        return original(iterator, *arguments, **named)

    def _pass_of(self, iterator: Any) -> _Pass:
        if iterator not in self._passes:
            self._passes[iterator] = _Pass(next(self._numbers))
        return self._passes[iterator]

    def _next_index(self, original: Callable[..., Any], iterator: Any) -> Any:
        indices = original(iterator)
        self._pass_of(iterator).indices.append(indices)
        return indices

    def _next(self, original: Callable[..., Any], iterator: Any) -> Any:
        current = self._pass_of(iterator)
        try:
            batch = original(iterator)
        except StopIteration:
            if current.announced and current.rows <= MAX_ROWS:
                self.observer.journal.write(Epoch(current.number, self.observer.updates.done))
            raise
        self._note_batch(iterator, current, batch)
        return batch

    @guarded
    def _note_batch(self, iterator: Any, current: _Pass, batch: Any) -> None:
        observer = self.observer
        indices = current.indices.popleft() if current.indices else None
        is_batched = isinstance(indices, (list, tuple))
        listed: Any = indices if is_batched else [indices]
        if current.rows > MAX_ROWS:
            return
        if not current.announced:
            current.announced = True
            loader = _describe(iterator, current.number)
            observer.journal.write(loader)
            drops_rows = any(vars(part).get("drop_last") is True for part in _parts(iterator._index_sampler))
            self.feeding = Feeding(len(listed) if is_batched else 0, loader.size or 0, drops_rows)
        numbers = [int(index) for index in listed if hasattr(index, "__index__") and not getattr(index, "ndim", 0)]
        parts = [part for part in tensors.within(batch) if not (part.is_sparse or part.is_nested)]
        count = len(numbers) or next((len(part) for part in parts if part.dim()), 0)
        current.rows += max(count, 1)
        digests = list(map(observer.models.digest, parts))
        observer.journal.write(
            Batch(current.number, observer.updates.done, numbers, _row_digests(parts, count), digests)
        )

    @guarded
    def _generator_states(self, dataset: Any) -> dict[str, str]:
        """Of the global ones, and of those that the data set or its transforms hold."""
        found, holders = generators.states(), [("dataset", dataset)]
        for path, holder in holders:
            if path.count(".") >= 4 or len(holders) >= 500:
                continue
            is_list = isinstance(holder, (list, tuple))
            for name, value in enumerate(holder[:16]) if is_list else getattr(holder, "__dict__", {}).items():
                if state := generators.state_of(value):
                    found[f"{path}.{name}"] = state
                elif not isinstance(value, (torch.Tensor, type, type(os))):
                    holders.append((f"{path}.{name}", value))
        return found

    def _fetch(self, original: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
        """A worker's first batch shows whether its generators differ from the other workers'."""
        worker = torch.utils.data.get_worker_info()
        if worker is None or self._worker_that_told == os.getpid():
            return original(fetcher, indices)
        self._worker_that_told = os.getpid()
        then = self._generator_states(fetcher.dataset)
        batch = original(fetcher, indices)
        now = self._generator_states(fetcher.dataset)
        drawn = {name: state + now[name] for name, state in then.items() if now.get(name, state) != state}
        # Under a fork server, the process that started this worker is not its parent.
        starter: Any = multiprocessing.parent_process()
        self.observer.journal.write(Worker(starter.pid, worker.id, drawn))
        return batch
