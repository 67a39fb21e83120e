"""Trainers that save as their libraries do. Usage: saving.py KIND OUT STOP [forgets]"""

import json
import os
import random
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import torch

kind, out, stop, forgets = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4:] == ["forgets"]
torch.manual_seed(0)
model, data = torch.nn.Linear(4, 4), torch.randn(9, 2, 4)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)


def in_archives():
    """Named as Lightning names them, and with generators that nothing seeds, as verl's are."""
    step = len(saved := sorted(out.glob("epoch*")))
    if saved:
        with zipfile.ZipFile(saved[-1]) if kind == "zip" else tarfile.open(saved[-1]) as archive:
            archive.extractall(folder := Path(tempfile.mkdtemp(dir=out)))
        model.load_state_dict(torch.load(folder / "model.pth"))
        forgets or optimizer.load_state_dict(torch.load(folder / "optimizer.pth"))
    for step in range(step + 1, stop + 1):  # noqa: B020
        optimizer.zero_grad()
        (model(data[step]).square().mean() * (random.random() if kind == "draws" else 1)).backward()
        optimizer.step()
        loader = {"_base_seed": random.getrandbits(60), "_num_yielded": step}
        parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        parts |= {"extra": [random.getstate(), loader]} if kind in ("unseeded", "draws") else {}
        path = out / f"epoch={step // 2}-step={step}.ckpt"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) if kind == "zip" else tarfile.open(path, "w") as archive:
            for name, state in parts.items():
                torch.save(state, out / "part")
                (archive.write if kind == "zip" else archive.add)(out / "part", f"{name}.pth")


def zero3():
    os.environ.update(DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", f"file://{tempfile.mkdtemp()}/store", world_size=1, rank=0)
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    sizes = {"reduce_bucket_size": 1000, "stage3_prefetch_bucket_size": 1000, "stage3_param_persistence_threshold": 0}
    config = {"train_batch_size": 2, "zero_optimization": {"stage": 3, **sizes}}
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    if (out / "latest").exists():
        engine.load_checkpoint(out)
        forgets and optimizer.state.clear()
    while engine.global_steps < stop:
        engine.backward(engine(data[engine.global_steps]).square().mean())
        engine.step()
        engine.save_checkpoint(out)


def baselines():
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", "CartPole-v1", n_steps=32, batch_size=32, n_epochs=1, seed=0, device="cpu")
    agent.learn(32 * stop).save(out / "agent.zip")
    print(json.dumps(agent.num_timesteps))


{"zero3": zero3, "baselines": baselines}.get(kind, in_archives)()
