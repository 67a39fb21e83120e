"""PyTorch itself, and the flat parameters of its first FSDP. Its other hooks are declared by the listeners that need them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from ..patching import Hook, before
from .base import Integration, Shard

_GROUP = "_qualify_group"


def _note_group(handle: Any) -> None:
    setattr(handle.flat_param, _GROUP, handle.process_group if handle.uses_sharded_strategy else None)


class PyTorch(Integration):
    name = "PyTorch"
    versions = ("2.4", "2.14")
    wrappers = ("DistributedDataParallel", "DataParallel", "OptimizedModule")

    def hooks(self) -> Iterator[Hook]:
        yield Hook("torch.distributed.fsdp._flat_param:FlatParamHandle.shard", before(_note_group), optional=True)

    def shard_of(self, parameter: Any) -> Shard | None:
        return Shard(parameter, parameter._unpadded_unsharded_size) if hasattr(parameter, _GROUP) else None

    def whole_gradient(self, parameter: Any, gradient: Any) -> Any:
        if hasattr(gradient, "full_tensor"):
            return gradient.full_tensor()
        if (group := getattr(parameter, _GROUP, None)) is None:
            return gradient
        whole = gradient.new_empty(group.size() * gradient.numel())
        sys.modules["torch.distributed"].all_gather(list(whole.chunk(group.size())), gradient.contiguous(), group)
        return whole[: parameter._unpadded_unsharded_size.numel()]
