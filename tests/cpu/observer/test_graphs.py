"""CUDA graphs, imitated on the CPU by recording operators. tests/gpu has the real ones."""

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from qualification.checks import finite, stale_gradients
from support.in_process import batch, loss_of, network
from support.written import evidence


class Recording(TorchDispatchMode):
    """As a real capture, it changes no tensor that was there before, and refuses to give a value to Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        assert operator is not torch.ops.aten._local_scalar_dense.default, "a value was read during the capture"
        result = arguments[0] if operator._schema.is_mutable else operator(*arguments, **named or {})
        if operator.namespace == "aten" and not operator.is_view:
            # Without their places in autograd's graph, or it would copy each gradient that we hold.
            kept = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, named or {}, result))
            self.calls.append((operator, *kept))
        return result

    def replay(self):
        for operator, arguments, named, result in self.calls:
            computed = operator(*arguments, **named)
            for target, source in zip(pytree.tree_leaves(result), pytree.tree_leaves(computed), strict=True):
                if target is not None:
                    target.copy_(source)


@pytest.fixture(autouse=True)
def imitated(monkeypatch):
    class Graph:
        def capture_begin(self):
            self.recording = Recording()
            self.recording.__enter__()

        def capture_end(self):
            self.recording.__exit__(None, None, None)

        def replay(self):
            with torch.no_grad():
                self.recording.replay()

    monkeypatch.setattr(torch.cuda.graphs, "CUDAGraph", Graph)


def train(captured, updates=4):
    model, inputs = network(), batch(0)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)

    def compute():
        loss_of(model, inputs).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01, foreach=False)

    graph = torch.cuda.graphs.CUDAGraph()
    if captured:
        graph.capture_begin()
        compute()
        if captured == "step":
            optimizer.step()
        graph.capture_end()
    for number in range(updates):
        inputs.copy_(batch(number))
        if captured:
            graph.replay()
        else:
            optimizer.zero_grad()
            compute()
        if captured != "step":
            optimizer.step()
    return graph


@pytest.mark.parametrize("captured", ["backward", "step"])
def test_each_replay_counts_as_what_was_captured(observe, captured):
    with observe() as plain:
        train("")
    with observe() as graphed:
        train(captured)
    for link in ("weights", "gradient", "after"):
        assert [getattr(update, link) for update in graphed.updates] == [
            getattr(update, link) for update in plain.updates
        ]
    assert "CUDA graph" in str(graphed.trainer.unseen) and not plain.trainer.unseen
    for watched in (graphed, plain):
        assert bool(stale_gradients.judge(evidence(watched.history)).covered) is (watched is plain)
        assert ("losses" in finite.judge(evidence(watched.history)).covered) is (watched is plain)


def test_the_observer_adds_nothing_to_a_capture_but_copies_of_the_gradients(observe):
    def operators(graph):
        return [operator for operator, *_ in graph.recording.calls if operator is not torch.ops.aten.clone.default]

    with observe(experiments=("twin", "nudge")):
        observed = operators(train("step", updates=0))
    assert observed == operators(train("step", updates=0))
