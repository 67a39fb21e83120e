"""The stand-ins for torch_memory_saver, NCCL's own binding and NVML, and what Megatron asks of the one for CUDA."""

import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from support.libraries import standing_in


@pytest.fixture
def watched(tmp_path):
    with standing_in(tmp_path / "events") as watched:
        yield watched


def test_a_pause_loses_only_the_memory_that_has_no_copy(watched):
    saver, outside = importlib.import_module("torch_memory_saver").torch_memory_saver, torch.ones(4)
    with saver.region("gradients"):
        lost = torch.ones(4)
        outside.view(2, 2).add_(1)
    with saver.region("others"):
        other = torch.ones(4)
    with saver.region("gradients", enable_cpu_backup=True):
        kept = torch.ones(4)
    saver.pause("gradients")
    saver.resume("gradients")
    assert lost.isnan().all() and kept.eq(1).all() and other.eq(1).all() and outside.eq(2).all()


def test_the_library_beside_the_memory_saver_can_be_preloaded(watched):
    (library,) = Path(importlib.import_module("torch_memory_saver").__file__).parents[1].glob("*preload*.so")
    done = subprocess.run(["true"], env=os.environ | {"LD_PRELOAD": str(library)}, capture_output=True, timeout=30)
    assert (done.returncode, done.stderr) == (0, b"")


def test_nccls_binding_broadcasts_and_sums(watched):
    nccl = importlib.import_module("nccl.core")
    sent = nccl.get_unique_id().as_bytes

    def on_rank(rank):
        communicator = nccl.Communicator.init(nranks=2, rank=rank, unique_id=nccl.UniqueId.from_bytes(sent))
        own, received, total = torch.full([2], rank + 1.0), torch.zeros(2), torch.zeros(2)
        communicator.broadcast(sendbuf=own, recvbuf=received, root=1)
        communicator.allreduce(sendbuf=own, recvbuf=total, op=nccl.SUM)
        return received.tolist(), total.tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(on_rank, range(2))) == [([2, 2], [3, 3])] * 2


def test_a_gpu_has_one_id_within_a_run_and_another_in_the_next(tmp_path, monkeypatch):
    (tmp_path / "pynvml.py").write_text("def nvmlDeviceGetUUID(handle): raise OSError")
    monkeypatch.syspath_prepend(tmp_path)
    ids = []
    for run in ("first", "second"):
        monkeypatch.delitem(sys.modules, "pynvml", raising=False)
        with standing_in(tmp_path / run):
            ids.append(list(map(importlib.import_module("pynvml").nvmlDeviceGetUUID, (0, 0, 1))))
    del sys.modules["pynvml"]
    assert ids[0][0] == ids[0][1] != ids[0][2] and not set(ids[0]) & set(ids[1])


def test_a_tensor_on_the_gpu_has_a_cuda_type_and_a_lazy_call_is_made_at_once(watched):
    assert torch.ones(2, device="cuda").bfloat16().type() == "torch.cuda.BFloat16Tensor"
    assert torch.ones(2).type() == "torch.FloatTensor"
    calls = []
    torch.cuda._lazy_call(lambda: calls.append("made"))
    assert calls == ["made"]
