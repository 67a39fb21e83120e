"""Streams, events, memory, handles to memory, and the calls that take a real GPU."""

import contextlib
import multiprocessing
import os

import torch
from torch.multiprocessing import reductions

from .table import error_of, gives


@gives(([2.0, 2.0], True, True))
def work_on_a_side_stream_can_be_waited_for():
    ones, side = torch.ones(2, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        doubled = 2 * ones
    ones.record_stream(side)
    torch.cuda.current_stream().wait_event(done := side.record_event())
    torch.cuda.synchronize()
    return doubled.tolist(), done.query(), side.query()


@gives([True, True, False, True, True])
def there_is_a_current_stream():
    default, side = torch.cuda.default_stream(), torch.cuda.Stream()
    seen = [torch.cuda.current_stream() == default]
    with torch.cuda.stream(side):
        seen += [torch.cuda.current_stream() == side, torch.cuda.current_stream() == default]
    seen.append(torch.cuda.current_stream() == default)
    torch.cuda.set_stream(side)
    with torch.cuda.stream(None):
        return [*seen, torch.cuda.current_stream() == side]


@gives((True, True))
def only_events_that_ask_for_it_are_timed():
    timed, plain = [torch.cuda.Event(enable_timing=True) for _ in range(2)], [torch.cuda.Event() for _ in range(2)]
    for event in (*timed, *plain):
        event.record()
        event.synchronize()
    return timed[0].elapsed_time(timed[1]) >= 0, error_of(plain[0].elapsed_time, plain[1]) != "no error"


@gives([True] * 6)
def memory_can_be_asked_about():
    torch.ones(1, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    free, total = torch.cuda.mem_get_info()
    return [
        0 < free <= total,
        torch.cuda.get_device_properties(0).total_memory > 0,
        torch.cuda.memory_allocated() <= torch.cuda.max_memory_allocated() <= torch.cuda.max_memory_reserved(),
        torch.cuda.memory_stats()["allocated_bytes.all.current"] == torch.cuda.memory_allocated(),
        torch.cuda.memory.memory_reserved() == torch.cuda.memory_reserved(),
        isinstance(torch.cuda.memory_summary(), str),
    ]


@gives(1 << 20, but_stand_in=0)
def a_tensor_takes_memory():
    before = torch.cuda.memory_allocated()
    kept = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
    return torch.cuda.memory_allocated(kept.device) - before


@gives(True)
def a_gpu_describes_itself_in_one_way():
    own = torch.cuda.get_device_properties("cuda")
    return (own.name, (own.major, own.minor)) == (torch.cuda.get_device_name(), torch.cuda.get_device_capability())


@gives([[0, 1], [2, 3]])
def a_loader_can_pin_its_batches():
    loader = torch.utils.data.DataLoader(range(4), 2, pin_memory=True)
    return [batch.cuda(non_blocking=True).tolist() for batch in loader]


def receiver():
    """A process that opens a handle, and answers each message with what the tensor holds."""
    ours, theirs = multiprocessing.Pipe()
    if not os.fork():  # Before CUDA starts, since it cannot be forked.
        try:
            ours.close()
            rebuild, handle = theirs.recv()
            shared = rebuild(*handle)
            while True:
                theirs.send(shared.tolist())
                theirs.recv()
        finally:
            os._exit(0)
    theirs.close()
    return ours


@gives([15, [[1.0, 2.0]], [[2.0, 4.0]]])
def a_handle_shows_another_process_what_is_written_later():
    pipe, tensor = receiver(), torch.tensor([[1.0, 2.0]], device="cuda")
    pipe.send(reduced := reductions.reduce_tensor(tensor))
    first = pipe.recv()
    tensor.mul_(2)
    torch.cuda.synchronize()
    pipe.send("written")
    return [len(reduced[1]), first, pipe.recv()]


@gives([1.0, 2.0])
def a_handle_outlives_its_tensor_until_it_is_opened():
    pipe = receiver()
    handles = [reductions.reduce_tensor(torch.tensor([first, 2.0], device="cuda")) for first in (1.0, 9.0)]
    pipe.send(handles[0])
    return pipe.recv()


@gives([1.0, 3.0, 3.0], but_stand_in=[1.0, 1.0, 1.0])
def a_handle_leaves_a_view_a_view():
    whole = torch.ones(3, device="cuda")
    reductions.reduce_tensor(part := whole[1:])
    part.mul_(3)
    return whole.tolist()


@gives([2.0], refused_as="torch.cuda.CUDAGraph")
def a_graph_is_replayed():
    count = torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        count += 1
    graph.replay()
    graph.replay()
    return count.tolist()


@gives(True, refused_as="torch.cuda.caching_allocator_alloc")
def raw_memory_is_given_to_a_program_that_would_go_on_without_it():
    with contextlib.suppress(Exception):
        return torch.cuda.caching_allocator_alloc(512) > 0
    return False


@gives(True, refused_as="torch.cuda.memory_snapshot")
def the_allocator_lists_its_blocks():
    kept = torch.ones(1, device="cuda")
    return any(segment["address"] == kept.data_ptr() for segment in torch.cuda.memory_snapshot())


@gives("RuntimeError", refused_as="torch.cuda.set_sync_debug_mode")
def waiting_for_the_gpu_can_be_forbidden():
    tensor = torch.ones(1, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    return error_of(tensor.item)


@gives(True, refused_as="torch.cuda.MemPool")
def a_pool_of_memory_can_be_made():
    torch.cuda.init()
    return len(torch.cuda.MemPool().id) == 2


@gives(4, refused_as="of runtime.py, in `return len(torch.UntypedStorage(")
def any_other_call_that_starts_cuda_works():
    with contextlib.suppress(Exception):
        return len(torch.UntypedStorage(4, device="cuda"))
    return 0


@gives([True, "cuda", True, True, 0, "torch.cpu"])
def the_accelerator_is_cuda():
    accelerator = torch.accelerator.current_accelerator()
    modules = [torch.get_device_module(), torch.get_device_module("cuda"), torch.get_device_module(accelerator)]
    torch.accelerator.synchronize()
    return [
        torch.accelerator.is_available(),
        accelerator.type,
        modules == [torch.cuda] * 3,
        torch.accelerator.device_count() == torch.cuda.device_count(),
        torch.accelerator.current_device_index(),
        torch.get_device_module("cpu").__name__,
    ]
