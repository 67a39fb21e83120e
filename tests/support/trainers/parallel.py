"""Loops on several ranks, for torchrun. Usage: parallel.py KIND [OUT [--resume]]"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from common import network, rows, tell
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

kind = sys.argv[1]
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
if kind != "unseeded":
    torch.manual_seed(0)
model, parts = network(), world
if kind == "ddp":
    model.insert(1, nn.BatchNorm1d(16))
if kind in ("ddp", "replicated"):
    model = nn.parallel.DistributedDataParallel(model)
if kind in ("fsdp", "tensor"):
    from torch.distributed import device_mesh, fsdp
    from torch.distributed.tensor import parallel

    mesh = device_mesh.init_device_mesh("cpu", (world,))
    if kind == "fsdp":
        for part in (model[0], model[3], model):
            fsdp.fully_shard(part, mesh=mesh)
    else:
        parallel.parallelize_module(model, mesh, {"0": parallel.ColwiseParallel(), "3": parallel.RowwiseParallel()})
        parts = 1
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
sampler = DistributedSampler(rows(32), parts, rank % parts, seed=rank if kind == "overlapping" else 0)

step = 0
if "--resume" in sys.argv:
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    step = max(int(path.name) for path in Path(sys.argv[2]).iterdir())
    state = dict(enumerate(get_state_dict(model, optimizer)))
    dcp.load(state := {str(key): value for key, value in state.items()}, checkpoint_id=f"{sys.argv[2]}/{step}")
    set_state_dict(model, optimizer, model_state_dict=state["0"], optim_state_dict=state["1"])
loader = DataLoader(rows(32), 8 // parts, sampler=sampler)
for epoch in range(step // len(loader), 3):
    sampler.set_epoch(epoch)
    for number, (x, y) in enumerate(loader, epoch * len(loader) + 1):
        if number <= step:
            continue
        nn.functional.mse_loss(model(x), y).backward()
        for own in model.parameters() if kind == "overlapping" else ():
            dist.all_reduce(own.grad)
        optimizer.step()
        optimizer.zero_grad()
        for own in model.parameters() if kind == "local" and number % 3 == 0 else ():
            dist.all_reduce(own.data.div_(world))
        tell(model)
        if sys.argv[2:]:
            import torch.distributed.checkpoint as dcp
            from torch.distributed.checkpoint.state_dict import get_state_dict

            state = dict(zip("01", get_state_dict(model, optimizer), strict=True))
            # By default any rank's running statistics may be saved, though it is rank 0's that DDP goes on with.
            planner = dcp.DefaultSavePlanner(dedup_save_to_lowest_rank=True)
            dcp.save(state, checkpoint_id=f"{sys.argv[2]}/{number}", planner=planner)
dist.destroy_process_group()
