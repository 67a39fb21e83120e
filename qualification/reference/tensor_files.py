"""Reads and writes safetensors. By hand, because the subject's interpreter is only known to have torch."""

import ctypes
import json
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

_DTYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def raw_bytes(tensor: Tensor) -> Any:
    """A view of a contiguous CPU tensor, which the caller must keep alive. The subject may have no NumPy either."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())


def write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    codes = {dtype: code for code, dtype in _DTYPES.items()}
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header, end = {}, 0
    for name, tensor in plain.items():
        header[name] = {"dtype": codes[tensor.dtype], "shape": tensor.shape, "data_offsets": [end, end + tensor.nbytes]}
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in plain.values():
            file.write(raw_bytes(tensor))


def read(path: Path) -> Iterator[tuple[str, Tensor]]:
    """One floating-point tensor at a time, so that a shard need not fit in memory twice."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        for name, entry in json.loads(file.read(length)).items():
            if name != "__metadata__" and entry["dtype"] in _DTYPES:
                tensor = torch.empty(entry["shape"], dtype=_DTYPES[entry["dtype"]])
                file.seek(8 + length + entry["data_offsets"][0])
                if file.readinto(raw_bytes(tensor)) != tensor.nbytes:
                    raise ValueError(f"{path}: it ends inside {name}")
                yield name, tensor


@torch.no_grad()
def load_into(module: nn.Module, folder: Path, optional: tuple[str, ...] = ()) -> None:
    """From a Hugging Face folder, sharded or not. Every parameter but the `optional` ones must be there."""
    index, waiting = folder / "model.safetensors.index.json", dict(module.named_parameters())
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    for shard in sorted(shards):
        for name, tensor in read(folder / shard):
            if name in waiting:
                if tensor.shape != waiting[name].shape:
                    raise ValueError(
                        f"{folder / shard}: {name} is {list(tensor.shape)}, not {list(waiting[name].shape)}"
                    )
                waiting.pop(name).copy_(tensor)
    if missing := sorted(waiting.keys() - set(optional)):
        raise ValueError(f"{folder}: it has no {missing[0]}")
