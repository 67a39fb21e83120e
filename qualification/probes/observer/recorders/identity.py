"""Which rank this is, and which part of the model it holds."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..experiments.seeding import Seeding
from ..listener import Listener
from ..patching import Hook, before
from ..updates import Step


@dataclass
class Rank:
    device: str
    seeded: list[str]
    """The global generators that the program left to us."""
    seat: str
    unseen: list[str]
    rank: int | None = None
    world: int = 1
    part: str | None = None
    """Ranks with the same part are data-parallel peers. None where no live object says so."""
    pipelined: bool = False
    devices: int = 0
    """How many GPUs it could use, if it trains on one."""


@dataclass
class _Fields:
    process: Rank


class Identity(Listener):
    exchanges = False
    """It sends tensors to single ranks, as a stage of a pipeline does."""

    def hooks(self) -> Iterator[Hook]:
        if torch.distributed.is_available():
            # torch compares `isend` and `irecv` by identity, so a pipeline is known by the other three.
            for name in ("send", "recv", "batch_isend_irecv"):
                yield Hook(f"torch.distributed:{name}", before(self._note_exchange))

    def _note_exchange(self, /, *_: Any, **__: Any) -> None:
        self.exchanges = True

    def step_taken(self, step: Step) -> _Fields:
        parameters, distributed = step.stepper.parameters, torch.distributed
        seeding = self.observer.find(Seeding)
        found = Rank(parameters[0].device.type, seeding.left_to_us(), seeding.seat, sorted(self.observer.unseen))
        if found.device == "cuda":
            found.devices = torch.cuda.device_count()
        rank, world = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
        if distributed.is_available() and distributed.is_initialized():
            found.rank, found.world = distributed.get_rank(), distributed.get_world_size()
            found.part, found.pipelined = self._part(parameters), self.exchanges
        elif rank.isdigit() and world.isdigit():
            found.rank, found.world = int(rank), int(world)
        return _Fields(found)

    def _part(self, parameters: list[Any]) -> str | None:
        models = self.observer.models
        modules = (module for root in models.roots() for module in root.modules())
        by_class = {kind.__name__: module for module in modules for kind in type(module).__mro__}
        for integration in self.observer.integrations:
            if (part := integration.model_part(by_class)) is not None:
                return part
        if group := getattr(by_class.get("DistributedDataParallel"), "process_group", None):
            return str(torch.distributed.get_process_group_ranks(group))
        for parameter in parameters:
            if hasattr(parameter, "placements") and models.is_sharded(parameter):
                # FSDP's dimensions come first. Any other holds another part of the model.
                of_fsdp = 1 + parameter.placements[0].is_replicate() if "FSDPModule" in by_class else 0
                return str(list(parameter.device_mesh.get_coordinate())[of_fsdp:])
        return "" if "FullyShardedDataParallel" in by_class else None
