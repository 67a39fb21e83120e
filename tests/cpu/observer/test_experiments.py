"""What each experiment changes, and that it changes nothing in a run that does not ask for it."""

import os
import random
import sys

import numpy
import pytest
import torch
from msgspec.structs import replace
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from qualification.history.sketches import gap
from qualification.probes.observer import handover
from qualification.probes.observer.experiments import miniature, ranks
from qualification.probes.observer.experiments.replay import Replay
from qualification.probes.observer.settings import DETERMINISTIC, NEXT_STEP, NUDGE, PADDING, TWIN, Variation
from support.in_process import Parked, Summing, batch, loss_of, network, train


def test_unseeded_generators_get_seeds_by_the_run_and_the_rank(observe, monkeypatch):
    def draws(seed, rank="0"):
        monkeypatch.setenv("RANK", rank)
        with observe(seed=seed):
            return random.random(), numpy.random.rand(), torch.rand(()).item()

    first = draws("first")
    assert draws("first") == first
    for other in (draws(None), draws("second"), draws("first", rank="1")):
        assert not set(other) & set(first)


def test_a_generator_that_the_program_seeds_is_not_claimed(observe):
    with observe(seed="first") as watched:
        train(updates=1)
    assert watched.trainer.seeded == ["numpy", "random"]


@pytest.mark.parametrize("experiments", [(), (TWIN,)])
def test_dropout_is_off_in_a_twin(observe, experiments):
    values = torch.ones(1, 1, 16, 16)
    with observe(experiments=experiments):
        attended = nn.functional.scaled_dot_product_attention(values, values, values, dropout_p=0.5)
        outputs = [nn.Dropout(0.5)(values), nn.functional.dropout(values), attended]
    assert [output.allclose(values) for output in outputs] == [bool(experiments)] * 3


def test_a_nudge_moves_the_gradient_by_rounding_alone(observe):
    gradients = []
    for experiments in ((TWIN,), (TWIN, NUDGE)):
        with observe(experiments=experiments) as watched:
            train(updates=1)
        gradients.append(watched.updates[0].gradient.values())
    assert 0 < gap(zip(*gradients, strict=True)) < 1e-5


@pytest.mark.parametrize(("held", "rates"), [(False, [0.0, 0.05, 0.1]), (True, [0.1, 0.1, 0.1])])
def test_the_rate_can_be_held_at_its_peak(observe, held, rates):
    with observe(vary=Variation(steady=held)) as watched:
        model = network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 2)
        for _ in range(3):
            train(model, 1, optimizer)
            warm_up.step()
    assert [update.rates[0] for update in watched.updates] == rates


ROWS = {
    "left": {"ids": [[0, 0, 5, 6, 7], [4, 5, 6, 7, 8]], "mask": [[0, 0, 1, 1, 1], [1, 1, 1, 1, 1]]},
    "packed": {"ids": [[4, 5, 6, 7, 8, 9]], "positions": [[0, 1, 2, 0, 1, 2]]},
}


@pytest.mark.parametrize("leaks", [False, True])
@pytest.mark.parametrize("kind", ROWS)
def test_a_row_is_run_again_without_its_padding_or_beside_another_neighbour(observe, kind, leaks):
    for experiments in ((), (PADDING,)):
        with observe(experiments=experiments) as watched:
            torch.manual_seed(0)
            model = Summing(leaks)
            model(**{name: torch.tensor(values) for name, values in ROWS[kind].items()}).sum().backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
        found = [(probe.kind, probe.gap > 1e-3) for probe in watched.trainer.padding]
        assert watched.updates[0].padded and found == ([(kind, leaks)] if experiments else [])


def numbers(count):
    return TensorDataset(torch.arange(count))


def given(loader):
    return [rows.tolist() for (rows,) in loader]


def test_only_the_programs_training_rows_are_cut_ordered_and_regrouped(observe):
    with observe(vary=Variation("any", all_rows=20, usual_batch=4, rows=6, in_order=True, batch=2)):
        assert given(DataLoader(numbers(20), 4, shuffle=True)) == [[0, 1], [2, 3], [4, 5]]
        sampler = DistributedSampler(numbers(20), num_replicas=2, rank=1)
        assert given(DataLoader(numbers(20), 4, sampler=sampler)) == [[1, 3], [5]]
        assert given(DataLoader(numbers(8), 4)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(("recompute", "recomputed"), [(None, True), (False, False)])
def test_recomputation_can_be_switched_off(observe, recompute, recomputed):
    with observe(vary=Variation(recompute=recompute)) as watched:
        model = network()
        torch.utils.checkpoint.checkpoint(loss_of, model, batch(), use_reentrant=False).backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    assert watched.updates[0].recomputed is recomputed and torch.utils.checkpoint.checkpoint is checkpoint


def test_recomputation_is_switched_off_with_the_options_and_the_decorator_of_a_later_torch(observe, monkeypatch):
    def later(function=None, *args, use_reentrant=None, respect_saved_tensors_hooks=None, **kwargs):
        raise AssertionError("it would have recomputed")

    monkeypatch.setattr(torch.utils.checkpoint, "checkpoint", later)
    with observe(vary=Variation(recompute=False)):
        patched = torch.utils.checkpoint.checkpoint
        assert patched(round, 1.26, ndigits=1, use_reentrant=False, respect_saved_tensors_hooks=True) == 1.3
        assert patched(use_reentrant=False)(round)(1.26, ndigits=1) == 1.3


@pytest.mark.filterwarnings("ignore:put_ does not have")
@pytest.mark.parametrize("experiments", [(), (DETERMINISTIC,)])
def test_torch_is_asked_for_deterministic_algorithms_and_never_to_refuse_one(observe, experiments):
    with observe(experiments=experiments):
        assert torch.are_deterministic_algorithms_enabled() is bool(experiments)
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))  # It has no deterministic kernel.


@pytest.mark.parametrize("experiments", [(), (NEXT_STEP,)])
def test_the_step_at_which_a_run_is_ended_is_described_and_not_taken(observe, experiments):
    with observe() as whole:
        train()
    model = network()
    with observe(updates=2, experiments=experiments) as ended, pytest.raises(Parked):
        train(model)
    assert all(map(torch.equal, model.parameters(), train(updates=2).parameters()))
    assert ended.trainer.next_update == (replace(whole.updates[2], after={}) if experiments else None)


@pytest.mark.parametrize("loads", [True, False])
def test_a_replayed_loop_reaches_the_saved_state_only_by_loading_it(observe, tmp_path, loads):
    def run(**vary):
        with observe(vary=Variation(folder=str(tmp_path), **vary)) as watched:
            model, replay = network(), watched.observer.find(Replay)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            replay.begin()
            for _ in range(3):
                replay.between_updates(
                    save=lambda path: torch.save(model.state_dict(), path),
                    load=lambda path: loads and model.load_state_dict(torch.load(path)),
                )
                train(model, 1, optimizer)
        return [update.weights for update in watched.updates]

    unbroken, (resumed,) = run(save_after=2), run(resume_after=2)
    assert (resumed == unbroken[2]) is loads


@pytest.mark.parametrize(("program", "started"), [("train.py", ["1"]), ("launcher.py", [])])
def test_the_trainer_alone_is_made_into_two_ranks(monkeypatch, program, started):
    spawned = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "posix_spawn", lambda python, argv, env: spawned.append(env["RANK"]))
    monkeypatch.setattr(sys, "orig_argv", ["python", "train.py"])
    vary = Variation(ranks=2, program=handover.program())
    monkeypatch.setattr(sys, "orig_argv", ["python", program])
    for _ in range(2):  # As in a child of the trainer.
        ranks.change(vary)
    assert spawned == started and os.environ.get("WORLD_SIZE") == ("2" if started else None)


def test_a_miniature_keeps_the_vocabulary_and_one_layer_of_each_kind():
    kinds = (["sliding"] * 3 + ["full"]) * 8
    text = {"vocab_size": 50_000, "num_hidden_layers": 32, "layer_types": kinds, "hidden_size": 4096}
    text |= {"num_attention_heads": 32, "num_key_value_heads": 8, "intermediate_size": 14336, "num_experts": 64}
    small = miniature.shrunk({"text_config": text, "quantization_config": {"bits": 4}})
    expected = {"vocab_size": 50_000, "num_hidden_layers": 4, "layer_types": kinds[:4], "hidden_size": 64}
    expected |= {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 128, "num_experts": 4}
    assert small == {"text_config": expected}


@pytest.mark.parametrize(("right", "is_padding"), [([2, 2], True), ([2, 3], False)])
def test_a_mask_may_hide_another_token_at_each_edge_but_no_text(observe, right, is_padding):
    with observe() as watched:
        model = Summing(leaks=False)
        model(torch.tensor([[0, 5, 6, 7, *right]]), torch.tensor([[0, 1, 1, 1, 0, 0]])).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    assert bool(watched.updates[0].padded) == is_padding
