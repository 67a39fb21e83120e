"""NCCL's groups and collectives, and the wrappers that use them."""

import datetime
import os
import signal
import tempfile
import traceback

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

from .table import error_of, gives

SECONDS = 100


def on_ranks(count, work):
    """What `work` gives on rank 0."""
    with tempfile.TemporaryDirectory() as folder:
        rank = 1 if count == 2 and not os.fork() else 0
        try:
            signal.alarm(SECONDS)
            torch.cuda.set_device(rank)
            options = {"timeout": datetime.timedelta(seconds=SECONDS), "device_id": torch.device("cuda", rank)}
            distributed.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=count, **options)
            result = work(rank)
            distributed.barrier(device_ids=[rank])
            return result
        except Exception:
            traceback.print_exc()
            raise
        finally:
            if rank:
                os._exit(0)


def numbers(*values):
    return torch.tensor(values, dtype=torch.float32, device="cuda")


@gives((True, ["nccl", "nccl", "gloo"]), but_stand_in=(True, ["gloo"] * 3))
def a_group_names_its_backend():
    def work(rank):
        groups = [None, distributed.new_group([0]), distributed.new_group([0], backend="gloo")]
        return distributed.is_nccl_available(), [str(distributed.get_backend(group)) for group in groups]

    return on_ranks(1, work)


@gives(2)
def nccl_has_a_version():
    return torch.cuda.nccl.version()[0]


@gives([[3.0], [1.5], [2.0], [2.0]], gpus=2)
def ranks_reduce():
    def work(rank):
        kinds = distributed.ReduceOp
        for kind in (kinds.SUM, kinds.AVG, kinds.MAX, kinds.PRODUCT):
            distributed.all_reduce(tensor := numbers(rank + 1).bfloat16(), kind)
            yield tensor.tolist()

    return on_ranks(2, lambda rank: list(work(rank)))


@gives([[1.0], [0.0, 1.0], [[0.0], [1.0]], [0.5], [0.0, 1.0], [0.0, 1.0]], gpus=2)
def ranks_exchange_tensors():
    def work(rank):
        distributed.broadcast(sent := numbers(rank), 1)
        distributed.all_gather_into_tensor(joined := numbers(9, 9), numbers(rank))
        distributed.all_gather_into_tensor(stacked := numbers([9], [9]), numbers(rank))
        distributed.reduce_scatter_tensor(share := numbers(9), numbers(rank, 5), distributed.ReduceOp.AVG)
        distributed.all_to_all_single(swapped := numbers(9, 9), numbers(rank, 5))
        distributed.all_to_all(parts := [numbers(9), numbers(9)], [numbers(rank), numbers(5)])
        return [tensor.tolist() for tensor in (sent, joined, stacked, share, swapped, torch.cat(parts))]

    return on_ranks(2, work)


@gives(([0, 1], [1], [7.0]), gpus=2)
def ranks_exchange_objects_and_send_to_each_other():
    def work(rank):
        distributed.all_gather_object(gathered := [None, None], rank)
        distributed.broadcast_object_list(sent := [rank], 1, device=torch.device("cuda", rank))
        (distributed.send if rank else distributed.recv)(tensor := numbers(7 * rank), 1 - rank)
        return gathered, sent, tensor.tolist()

    return on_ranks(2, work)


@gives("RuntimeError", but_stand_in="no error")
def nccl_refuses_a_tensor_of_the_hosts():
    return on_ranks(1, lambda rank: error_of(distributed.all_reduce, torch.ones(1)))


@gives([-0.5, -0.5, -0.5], gpus=2)
def each_wrapper_averages_the_ranks_gradients():
    def work(rank):
        wrappers = [
            lambda model: nn.parallel.DistributedDataParallel(model, device_ids=[rank], output_device=rank),
            lambda model: FullyShardedDataParallel(model, device_id=rank, sync_module_states=True),
            lambda model: fully_shard(model, mesh=init_device_mesh("cuda", (2,))),
        ]
        for wrap in wrappers:
            nn.init.ones_((layer := nn.Linear(1, 2, bias=False)).weight)
            model = wrap(layer.cuda())
            model(numbers([rank + 1])).sum().backward()
            torch.optim.SGD(model.parameters(), 1.0).step()
            yield model(numbers([1])).mean().item()

    return on_ranks(2, lambda rank: list(work(rank)))
