"""What each recorder writes of a few lines of training."""

import os
import sys

import numpy
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

from qualification.history.sketches import gap, values_of
from qualification.probes.observer import generators, tensors
from qualification.probes.observer.integrations.base import Loop
from qualification.probes.observer.recorders.loops import Loops
from qualification.probes.observer.settings import TWIN
from support.in_process import batch, loss_of, network, train

ALL = ["0.bias", "0.weight", "2.bias", "2.weight"]


def test_parameters_are_named_alike_with_and_without_a_wrapper(observe):
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.module = network()

        def forward(self, inputs):
            return self.module(inputs)

    with observe() as watched:
        train(Wrapper())
    assert watched.names(watched.updates[0].weights) == ALL
    assert [parameter.shape for parameter in watched.trainer.parameters] == [[8, 4], [8], [4, 8], [4]]


def test_weights_optimizer_and_schedule_are_read_around_each_step(observe):
    with observe() as watched:
        model = network()
        model[0].bias.requires_grad_(False)
        optimizer = torch.optim.AdamW(model[2].parameters(), 1e-2)
        train(model, 1, optimizer)
        optimizer.param_groups[0]["lr"] = 0.0
        train(model, 1, optimizer)
    first, second = watched.updates
    assert (watched.names(first.frozen), watched.names(first.unheld)) == (["0.bias"], ["0.bias", "0.weight"])
    assert all(second.weights[number] == digest for number, (digest, _) in first.after.items())
    assert (first.moves, second.moves) == (True, False) and (len(first.optimizer), len(second.optimizer)) == (0, 2)
    assert [set(update.rates.values()) for update in (first, second)] == [{1e-2}, {0.0}]
    assert first.schedule[0]["betas1"] == 0.999


def test_a_frozen_weight_is_read_again_once_it_has_changed(observe):
    with observe() as watched:
        model = network()
        model[0].bias.requires_grad_(False)
        train(model, 2)
        model[0].bias.add_(1)
        train(model, 1)
    first, second, third = (update.weights[1] for update in watched.updates)
    assert first == second != third


@pytest.mark.parametrize("clip", [lambda *a: nn.utils.clip_grad_norm_(*a), lambda *a: nn.utils.clip_grad_value_(*a)])
@pytest.mark.parametrize("scale", [1, 4])
def test_the_gradient_is_measured_before_it_is_clipped(observe, clip, scale):
    with observe() as plain:
        train(updates=1)
    with observe() as clipped:
        train(updates=1, scale=scale, before_step=lambda model: clip(model.parameters(), 1e-3))
    pairs = zip(*(watched.updates[0].gradient.values() for watched in (plain, clipped)), strict=True)
    assert gap(pairs) == pytest.approx(scale - 1)


@pytest.mark.parametrize(
    ("clear", "stale"), [(None, ALL), ({"set_to_none": True}, []), ({"set_to_none": False}, [])], ids=str
)
def test_a_gradient_that_is_added_to_after_its_step_is_stale(observe, clear, stale):
    with observe() as watched:
        model = train(updates=1, clear=False)
        if clear:
            model.zero_grad(**clear)
        train(model, 1)
    assert [watched.names(update.stale) for update in watched.updates] == [[], stale]


@pytest.mark.parametrize(("scale", "updates"), [(1.0, []), (float("nan"), [2]), (float("inf"), [2])])
def test_a_loss_that_is_not_finite_is_told_with_its_update(observe, scale, updates):
    with observe() as watched:
        train(train(updates=1), 1, scale=scale)
    assert watched.history.bad_losses == updates


def test_the_batch_is_what_was_back_propagated(observe):
    with observe() as plain:
        train(updates=2)
    with observe() as watched:
        model = network()
        model(batch(7))
        train(model, 2)
    first, second = (update.batch for update in watched.updates)
    assert [first, second] == [update.batch for update in plain.updates] and len(first) == 1 and first != second


def test_buffers_are_those_from_before_the_forward_pass(observe):
    found = []
    for rows in (4, 6):
        with observe() as watched:
            model = network(nn.BatchNorm1d(8))
            loss_of(model, batch(rows=rows)).backward()
            train(model, 2)
        found.append([update.buffers["2.running_mean"] for update in watched.updates])
    assert found[0][0] == found[1][0] and found[0][1] != found[1][1] and watched.updates[0].batch_statistics


@pytest.mark.parametrize(("rate", "drawn"), [(0.0, []), (0.5, ["torch"])])
def test_draws_are_noise_unless_a_loader_shuffles_with_them(observe, rate, drawn):
    with observe() as watched:
        model = network(nn.Dropout(rate))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(2):
            for inputs in DataLoader(batch(), 6, shuffle=True):
                loss_of(model, inputs).backward()
                optimizer.step()
    assert [(update.drawn, update.noisy) for update in watched.updates] == [(drawn, bool(drawn))] * 2


def test_how_the_layers_ran_is_told_for_each_update(observe):
    with observe() as watched:
        model = train(updates=1)
        with torch.no_grad():
            model.eval()(batch())
        with torch.autocast("cpu"):
            loss = checkpoint(loss_of, model.train(), batch(), use_reentrant=False)
        loss.backward()
        train(model, 1)
    ran = [(update.backwards, update.recomputed, update.evaluated, update.precision) for update in watched.updates]
    assert ran == [(1, False, False, 2.0**-23), (2, True, True, 2.0**-7)]
    assert (watched.names(watched.updates[0].called), watched.names(watched.updates[0].first)) == (ALL, ALL[:2])


def test_directions_are_recorded_for_twins_and_do_not_depend_on_the_grouping(observe):
    def directions(parts, number=0, experiments=(TWIN,)):
        with observe(experiments=experiments) as watched:
            model = network()
            for inputs in batch(number).chunk(parts):
                (loss_of(model, inputs) / parts).backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
        return "", watched.updates[0].directions

    assert gap([(directions(1), directions(2))]) < 1e-5 < 0.1 < gap([(directions(1), directions(1, number=1))])
    assert directions(1, experiments=()) == ("", "")


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_pass_of_a_loader_is_told_with_its_rows(observe, shuffle):
    with observe() as watched:
        model, given = network(), []
        for inputs in DataLoader(batch(rows=16), 4, shuffle=shuffle):
            given += inputs.tolist()
            train(model, 1)
    (epoch,) = watched.trainer.epochs
    assert (epoch.size, epoch.shuffles, epoch.ended) == (16, shuffle, 4)
    assert batch(rows=16)[epoch.indices].tolist() == given
    assert len({row for loaded in epoch.batches for row in loaded.rows}) == 16


class Noisy(Dataset):
    def __init__(self):
        self.generator = numpy.random.default_rng(0)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.tensor(self.generator.random(4))


def reseed(worker):
    torch.utils.data.get_worker_info().dataset.generator = numpy.random.default_rng(worker)


@pytest.mark.parametrize(("initialise", "states"), [(None, 1), (reseed, 2)])
def test_each_loader_worker_tells_what_its_generators_drew(observe, monkeypatch, initialise, states):
    monkeypatch.setattr(os, "getppid", lambda: 1)  # As under a fork server, whose children the workers are.
    with observe() as watched:
        list(DataLoader(Noisy(), 2, num_workers=2, worker_init_fn=initialise, multiprocessing_context="fork"))
        train(updates=1)
    drawn = [worker.drawn["dataset.generator"] for worker in watched.trainer.workers]
    assert (len(drawn), len(set(drawn))) == (2, states)


def test_saves_and_loads_are_told(observe, tmp_path):
    (out := tmp_path / "out").mkdir()
    with observe(watch=(str(out),)) as watched:
        model = network()
        optimizer = torch.optim.AdamW(model.parameters())
        optimizer.load_state_dict(optimizer.state_dict())
        train(model, 1, optimizer)
        assert not watched.events("restores")
        torch.save(optimizer.state_dict(), out / "state.pt")
        (out / "log.txt").write_text("12345")
        train(model, 2, optimizer)
        optimizer.load_state_dict(torch.load(out / "state.pt"))
    (write,) = watched.trainer.writes
    assert (write.update, write.asked, write.text) == (1, ["optimizer"], 5)
    assert write.binary == (out / "state.pt").stat().st_size
    assert watched.events("loaded")[0]["path"] == str(out / "state.pt") and watched.events("restores")


def test_the_rank_comes_from_the_launchers_variables(observe, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with observe() as watched:
        train(updates=1)
    assert (watched.trainer.rank, watched.trainer.world, watched.trainer.part) == (1, 2, None)


@pytest.mark.parametrize("learn", [False, True])
def test_a_first_run_tells_once_which_installed_modules_it_imported(observe, learn):
    with observe(learn=learn) as watched:
        train()
    told = watched.events("trains")
    assert len(told) == learn
    if learn:
        assert "torch.optim" in told[0]["modules"] and "support.in_process" not in told[0]["modules"]
        assert (told[0]["python"], told[0]["started"]["PATH"]) == (sys.executable, os.environ["PATH"])


def test_the_outermost_framework_describes_the_loop(observe):
    with observe() as watched:
        for name in ("outer", "inner"):
            watched.observer.find(Loops).claim(name, lambda name=name: Loop(name, 4, 2))
        train()
    assert [loop["kind"] for loop in watched.events("loop")] == ["outer"] and not watched.trainer.unseen


def test_a_loop_that_cannot_be_described_is_told_as_unseen(observe):
    with observe() as watched:
        watched.observer.find(Loops).claim("Newer", lambda: object().batch_size)
        train()
    assert watched.trainer.loop is None and watched.trainer.unseen == ["the settings of this release of Newer"]


def test_a_tensor_whose_values_cannot_be_read_is_told_as_unseen(observe):
    with observe() as watched:
        model = network()
        model.register_buffer("table", torch.ones(2, device="meta"))
        train(model)
    assert watched.trainer.unseen == ["the values of quantised or wrapped tensors"]


class OnGpu(nn.Parameter):
    is_cuda = True


@pytest.mark.parametrize(
    ("layer", "allowed", "coarse"),
    [(nn.Conv1d(6, 6, 1), True, True), (nn.Conv1d(6, 6, 1), False, False), (nn.Linear(8, 8), True, False)],
    ids=["convolution", "switched off", "linear"],
)
def test_cudnn_convolves_in_tf32_unless_it_is_told_not_to(observe, monkeypatch, layer, allowed, coarse):
    """The weight only says that it is on a GPU. tests/gpu has a real one."""
    layer.weight = OnGpu(layer.weight.data)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(generators, "states", dict)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed), observe() as watched:
        loss_of(model := network(layer), batch()).backward()
        torch.optim.SGD(model.parameters(), 0.1, foreach=False).step()
    assert watched.updates[0].precision == (2.0**-10 if coarse else 2.0**-23)


def test_a_lazy_layer_is_not_asked_for_its_shape(observe, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(generators, "states", dict)
    monkeypatch.setattr(nn.UninitializedParameter, "is_cuda", True, raising=False)
    with observe() as watched:
        loss_of(model := network(nn.LazyLinear(8)), batch()).backward()
        torch.optim.SGD(model.parameters(), 0.1, foreach=False).step()
    assert len(watched.updates) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("size", [1, 1021, 3000])
def test_a_small_tensor_is_measured_as_it_would_be_at_the_start_of_a_large_one(size, dtype):
    small = torch.randn(size, generator=torch.Generator().manual_seed(size)).to(dtype)
    large, strided = torch.cat([small, small.new_zeros(9000)]), small.repeat_interleave(2)[::2]
    assert values_of(tensors.sketch(small)) == pytest.approx(values_of(tensors.sketch(large)), abs=1e-3)
    assert tensors.digest(small) == tensors.digest(strided) != tensors.digest(-small)
