"""How weights reach a server: as handles to a GPU's memory in a request, or by a broadcast."""

from __future__ import annotations

import base64
import io
import math
import pickle
from dataclasses import dataclass
from typing import Any

import torch
import torch.multiprocessing.reductions
from torch import Tensor

from ...settings import NCCL
from .. import telling

_distributed: Any = torch.distributed


def monkey_patch_torch_reductions() -> None:
    """It makes handles name their GPU by its id, and those of the stand-in name none."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return torch.multiprocessing.reductions.reduce_tensor(value)
        if isinstance(value, (torch.UntypedStorage, torch.TypedStorage)):
            raise TypeError("SGLang's server is sent handles to a GPU's memory, and this tensor is on the host")
        return NotImplemented


class MultiprocessingSerializer:
    @staticmethod
    def serialize(obj: Any, output_str: bool = False) -> bytes | str:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(obj)
        return base64.b64encode(buffer.getvalue()).decode() if output_str else buffer.getvalue()

    @staticmethod
    def deserialize(data: bytes | str) -> Any:
        """Only the run's own processes can reach the server."""
        return pickle.loads(base64.b64decode(data) if isinstance(data, str) else data)


@dataclass
class FlattenedTensorMetadata:
    name: str
    shape: Any
    dtype: torch.dtype
    start_idx: int
    end_idx: int
    numel: int
    """Like the two places, it counts bytes."""


def laid_out(names: list[str], dtypes: list[torch.dtype], shapes: list[Any]) -> list[FlattenedTensorMetadata]:
    places, end = [], 0
    for name, dtype, shape in zip(names, dtypes, shapes):
        size = math.prod(shape) * dtype.itemsize
        places.append(FlattenedTensorMetadata(name, shape, dtype, end, end + size, size))
        end += size
    return places


class FlattenedTensorBucket:
    """The bytes of many tensors, one after another."""

    supports_multi_dtypes = True

    def __init__(self, named_tensors: Any = None, flattened_tensor: Any = None, metadata: Any = None) -> None:
        if named_tensors:
            names, tensors = map(list, zip(*named_tensors))
            metadata = laid_out(names, [each.dtype for each in tensors], [each.shape for each in tensors])
            flattened_tensor = torch.cat([each.detach().reshape(-1).view(torch.uint8) for each in tensors])
        if flattened_tensor is None or metadata is None:
            raise ValueError("a bucket needs some tensors, or their bytes together with their places")
        self.flattened_tensor, self.metadata = flattened_tensor, metadata

    def get_flattened_tensor(self) -> Any:
        return self.flattened_tensor

    def get_metadata(self) -> Any:
        return self.metadata

    def reconstruct_tensors(self) -> list[tuple[str, Tensor]]:
        tensors = []
        for place in self.metadata:
            own_bytes = self.flattened_tensor[place.start_idx : place.end_idx]
            tensors.append((place.name, own_bytes.view(place.dtype).view(place.shape)))
        return tensors


def from_handles(serialized: str, load_format: str | None) -> list[tuple[str, Tensor]]:
    sent = MultiprocessingSerializer.deserialize(serialized)
    if load_format == "flattened_bucket":
        return FlattenedTensorBucket(**sent).reconstruct_tensors()
    if load_format is not None:
        telling.refuse(f"weights for SGLang in the format {load_format}")
    return list(sent)


def join_group(address: str, port: int, rank: int, size: int, name: str) -> Any:
    """The trainer has torch make this group. Here each rank is a thread, and torch allows a process one group of a name."""
    telling.used(NCCL)
    store = _distributed.TCPStore(address, port, size, is_master=False)
    for prefix in (name, f"{name}/", "cpu/"):
        store = _distributed.PrefixStore(prefix, store)
    return _distributed.ProcessGroupGloo(store, rank, size)


def from_broadcast(group: Any, request: dict[str, Any]) -> list[tuple[str, Tensor]]:
    names, shapes, dtypes = request["names"], request["shapes"], [getattr(torch, name) for name in request["dtypes"]]
    if request.get("load_format") == "flattened_bucket":
        places = laid_out(names, dtypes, shapes)
        flat = torch.empty(places[-1].end_idx, dtype=torch.uint8)
        group.broadcast(flat, 0).wait()
        return FlattenedTensorBucket(flattened_tensor=flat, metadata=places).reconstruct_tensors()
    tensors = [torch.empty(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes)]
    for tensor in tensors:
        group.broadcast(tensor, 0).wait()
    return list(zip(names, tensors))
