"""Each pass of a DataLoader: its sampler, the rows that it gave, and what its workers drew."""

from __future__ import annotations

import collections
import itertools
import os
import re
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import dataloader
from torch.utils.data._utils import fetch

from . import forward, journal, seeds, steps, tensors
from .patching import around

MAX_ROWS = 20_000
"""Of one pass, that are written down."""
_ROW_SAMPLE = 1024
_INNER = ("batch_sampler", "sampler", "base_sampler", "dataset", "_ex_iterable", "ex_iterable")
_RANDOM = re.compile(r"shuffl|rand|permut|multinomial|choice", re.IGNORECASE)


@dataclass
class _Pass:
    number: int
    indices: collections.deque[Any] = field(default_factory=collections.deque)
    """What the sampler has given and the loader has not yet, since workers read ahead."""
    rows: int = 0
    announced: bool = False


_passes: weakref.WeakKeyDictionary[Any, _Pass] = weakref.WeakKeyDictionary()
_numbers = itertools.count()
_told: set[int] = set()
_feeding: dict[str, Any] = {"batch": 0}


def _parts(source: Any, depth: int = 0) -> Iterator[Any]:
    if hasattr(source, "__dict__") and depth < 6:
        yield source
        for inner in (vars(source).get(name) for name in _INNER):
            yield from _parts(inner, depth + 1) if hasattr(inner, "__iter__") else ()


def _shuffles(source: Any) -> bool:
    """Whether its code for giving rows, or that which it inherits, calls on chance."""
    codes = (getattr(vars(kind).get("__iter__"), "__code__", None) for kind in type(source).__mro__)
    names = [name for code in codes if code for name in code.co_names]
    switch = vars(source).get("shuffle")
    return switch if isinstance(switch, bool) else any(map(_RANDOM.search, names))


def _describe(iterator: Any) -> dict[str, Any]:
    streams = isinstance(iterator._dataset, torch.utils.data.IterableDataset)
    parts = list(_parts(iterator._dataset if streams else iterator._index_sampler))
    given = [vars(part).get("sampler") for part in parts]
    shares = ([vars(part).get(name) for name in ("rank", "num_replicas")] for part in parts)
    return {
        "share": next((own for own in shares if all(type(number) is int for number in own)), []),
        "kind": type(parts[-1]).__name__ if parts else "list",
        "size": None if streams or not hasattr(iterator._dataset, "__len__") else len(iterator._dataset),
        "workers": iterator._num_workers,
        "shuffles": any(map(_shuffles, parts)),
        "replaces": any(vars(part).get("replacement") is True or vars(part).get("_num_samples") for part in parts),
        "subset": not parts
        or any("indices" in vars(p) for p in parts)
        or any(isinstance(g, (list, range)) for g in given),
    }


def feeding() -> dict[str, Any]:
    """Of the loader that started last."""
    return dict(_feeding)


def _rows(batch: list[Any], count: int) -> list[str]:
    columns = [own.detach().reshape(count, -1) for own in batch if own.dim() and len(own) == count and own.numel()]
    samples = [own[:, :: max(own.shape[1] // _ROW_SAMPLE, 1)].cpu() for own in columns if own.layout == torch.strided]
    return [journal.text_digest(b"".join(tensors.raw(own[row]) for own in samples)) for row in range(count) if samples]


@journal.guarded
def _gave(iterator: Any, own: _Pass, batch: Any) -> None:
    indices = own.indices.popleft() if own.indices else None
    if own.rows > MAX_ROWS:
        return
    if not own.announced:
        own.announced = True
        journal.write("loader", number=own.number, **(described := _describe(iterator)))
        drops = any(vars(part).get("drop_last") is True for part in _parts(iterator._index_sampler))
        batch_size = len(indices) if isinstance(indices, (list, tuple)) else 0
        _feeding.update(batch=batch_size, rows=described["size"] or 0, drops_rows=drops)
    indices = indices if isinstance(indices, (list, tuple)) else [indices]
    numbers = [int(index) for index in indices if hasattr(index, "__index__") and not getattr(index, "ndim", 0)]
    parts = [part for part in tensors.within(batch) if not (part.is_sparse or part.is_nested)]
    count = len(numbers) or next((len(part) for part in parts if part.dim()), 0)
    own.rows += max(count, 1)
    seen = {"indices": numbers, "rows": _rows(parts, count), "tensors": list(map(tensors.digest, parts))}
    journal.write("batch", number=own.number, update=steps.run.updates, **seen)


def _reset(original: Callable[..., Any], iterator: Any, /, *arguments: Any, **named: Any) -> Any:
    _passes[iterator] = _Pass(next(_numbers))
    return original(iterator, *arguments, **named)


def _pass_of(iterator: Any) -> _Pass:
    return _passes.get(iterator) or _passes.setdefault(iterator, _Pass(next(_numbers)))


def _next_index(original: Callable[..., Any], iterator: Any) -> Any:
    _pass_of(iterator).indices.append(indices := original(iterator))
    return indices


def _next(original: Callable[..., Any], iterator: Any) -> Any:
    own = _pass_of(iterator)
    try:
        batch = original(iterator)
    except StopIteration:
        if own.announced and own.rows <= MAX_ROWS:
            journal.write("epoch", number=own.number, update=steps.run.updates)
        raise
    _gave(iterator, own, batch)
    return batch


@journal.guarded
def _generators(dataset: Any) -> dict[str, str]:
    """The global ones, and those that the data set or its transforms hold."""
    found, holders = seeds.states(), [("dataset", dataset)]
    for path, holder in holders:
        members = (
            enumerate(holder[:16]) if isinstance(holder, (list, tuple)) else getattr(holder, "__dict__", {}).items()
        )
        for name, value in members if path.count(".") < 4 and len(holders) < 500 else ():
            if state := seeds.state_of(value):
                found[f"{path}.{name}"] = state
            elif not isinstance(value, (torch.Tensor, type, type(os))):
                holders.append((f"{path}.{name}", value))
    return found


def _fetch(original: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
    """A worker's first batch shows whether it has generators of its own."""
    worker = torch.utils.data.get_worker_info()
    if worker is None or os.getpid() in _told:
        return original(fetcher, indices)
    _told.add(os.getpid())
    then, batch, now = _generators(fetcher.dataset), original(fetcher, indices), _generators(fetcher.dataset)
    drawn = {name: state + now[name] for name, state in then.items() if now.get(name, state) != state}
    journal.write("worker", parent=os.getppid(), worker=worker.id, drawn=drawn)
    return batch


def _shuffling(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    forward.note_draws()
    try:
        return original(*arguments, **named)
    finally:
        forward.note_draws(count=False)


def attach(_: Any) -> None:
    for name in ("__init__", "_next_index"):
        around(dataloader._BaseDataLoaderIter, name, _shuffling)
    for name, wrapper in (("_reset", _reset), ("_next_index", _next_index), ("__next__", _next)):
        around(dataloader._BaseDataLoaderIter, name, wrapper)
    around(fetch._MapDatasetFetcher, "fetch", _fetch)
