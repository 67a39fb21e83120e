"""Shows OpenRLHF's known faults with its own code and DeepSpeed alone. Usage: confirm_openrlhf.py [FAULT]...

flash-attn is replaced by a mock, since OpenRLHF imports it and nothing here calls it.
"""

import os
import subprocess
import sys
import tempfile
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

os.environ.update(DS_ACCELERATOR="cpu", RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo")

import deepspeed
import torch
import transformers.modeling_utils  # noqa: F401  It must not find the mock.


def strategy() -> Any:
    for name in ("flash_attn", "flash_attn.bert_padding", "flash_attn.utils", "flash_attn.utils.distributed"):
        sys.modules[name] = MagicMock()
    from openrlhf.utils.deepspeed import DeepspeedStrategy

    return DeepspeedStrategy


def engine(stage: int) -> Any:
    """With the accumulation count that OpenRLHF gives DeepSpeed under dynamic batching."""
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/ranks", rank=0, world_size=1)
    model = torch.nn.Linear(2, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": 0,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 100},
        "zero_allow_untested_optimizer": True,
    }
    return deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), 1.0), config=config)[0]


def last_micro_batch() -> str:
    """OpenRLHF calls `backward` for each dynamic micro-batch, and `step` after the last."""
    steps = {}
    for stage in (1, 2, 3):
        trained = engine(stage)
        for row in torch.eye(2):
            trained.backward(-trained(row).sum())
        trained.step()
        steps[f"ZeRO {stage}"] = deepspeed.utils.safe_get_full_fp32_param(trained.module.weight).flatten().tolist()
    return f"two micro-batches should move two weights to [1.0, 1.0], and move them to {steps}"


def lost_shuffle() -> str:
    """OpenRLHF's ranks save and load through DeepSpeed alone, and shuffle each rollout with torch's own generator."""
    orders = []
    for is_resumed in (False, True):
        torch.manual_seed(42)
        trained = engine(2)
        if is_resumed:
            trained.load_checkpoint("saved")
        else:
            torch.randperm(8)
            trained.save_checkpoint("saved")
        orders.append(torch.randperm(8).tolist())
    return f"the second rollout's order is {orders[0]}, and after a resume {orders[1]}"


def first_prompts() -> str:
    """As the process that reads the prompts makes its loader: it joins no process group, and nothing seeds it."""
    loader = strategy().setup_dataloader(SimpleNamespace(seed=42), range(100), 1, False, True)
    return str([int(row) for row in loader][:4])


def unseeded_prompts() -> str:
    command = [sys.executable, os.path.abspath(__file__), "first_prompts"]
    runs = [subprocess.run(command, capture_output=True, text=True, check=True, timeout=600) for _ in range(2)]
    return "with one seed, two runs start on " + " and ".join(run.stdout.rpartition(": ")[2].strip() for run in runs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name in sys.argv[1:] or ("last_micro_batch", "unseeded_prompts", "lost_shuffle"):
            print(f"{name}: {globals()[name]()}", flush=True)
