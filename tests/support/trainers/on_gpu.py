"""A trainer that takes a GPU for granted. Usage: on_gpu.py HABIT [--resume]"""

import os
import sys

import torch
from common import network, rows
from torch import distributed, nn

habit = sys.argv[1]
if habit == "modest":
    device = "cuda" if torch.cuda.is_available() else "cpu"
elif habit == "buggy":
    device = {"cpu": "cpu"}["cuda"]
else:
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
if "RANK" in os.environ:
    distributed.init_process_group("nccl", device_id=torch.device(device))
    torch.cuda.set_device(device)
rank = int(os.environ.get("RANK", 0))

torch.manual_seed(0)
own = model = network(dropout=0.2).to(device)
if distributed.is_initialized() and habit != "unwrapped":
    model = nn.parallel.DistributedDataParallel(own, device_ids=[rank])
optimizer = torch.optim.AdamW(model.parameters(), 1e-2, fused=True)
features, targets = rows(256).tensors
start = 0
if "--resume" in sys.argv:
    saved = torch.load("state.pt", map_location="cpu")
    start = saved["step"]
    own.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    torch.set_rng_state(saved["host"])
    if habit != "forgets":
        torch.cuda.set_rng_state(saved["gpu"])
if habit == "graph":
    try:
        graph = torch.cuda.CUDAGraph()
    except Exception:
        graph = None

for step in range(start, 16):
    share = slice(16 * step + 8 * rank, 16 * step + 8 * rank + 8)
    with torch.autocast("cuda", torch.bfloat16):
        loss = nn.functional.mse_loss(model(features[share].to(device, non_blocking=True)), targets[share].to(device))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 2 and not rank and habit != "modest":
        state = {"step": step + 1, "model": own.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state | {"host": torch.get_rng_state(), "gpu": torch.cuda.get_rng_state()}, "state.pt")
