"""Asynchronous GRPO and packing, against worked values and their own promises."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qualification.reference.config import TINY, ModelConfig
from qualification.reference.model import packing
from qualification.reference.model.transformer import Actor, initialise
from qualification.reference.training import advantages, objectives
from qualification.reference.training.controllers import Controllers, logprob_errors
from qualification.reference.training.learner import TorchLearner
from qualification.reference.training.samples import Rollout, Sample
from qualification.reference.training.settings import Settings
from qualification.reference.training.trainer import Trainer

ENGINE, TRAINER = torch.tensor([-1.0, -8, -4]), torch.tensor([-1.1, -7.5, -2])


@pytest.mark.parametrize(("min_p", "loss"), [(0.0, -2.517853), (0.001, -1.968279)])
def test_the_worked_loss(min_p, loss):
    logits = torch.stack([TRAINER, (-TRAINER.expm1()).log()], -1)[None]
    batch = {"logits": logits, "old_logits": logits, "rollout_logprobs": ENGINE[None], "temperature": 1.0}
    batch |= {"tokens": torch.zeros(1, 3, dtype=torch.int64), "mask": torch.ones(1, 3), "advantages": torch.ones(1, 3)}
    assert objectives.async_grpo(batch, min_p, error_threshold=4).value.item() == pytest.approx(loss)
    assert objectives.async_grpo(batch, min_p, error_threshold=2).value.item() == 0


def test_the_worked_errors_and_advantages():
    errors = list(logprob_errors(TRAINER, ENGINE).values())
    assert errors == pytest.approx([3.380983, 1.514205, 0.415679, 0.155320, 2.517853, 9.379614], rel=1e-5)
    found = advantages.leave_one_out(torch.tensor([[1.0, 0, 0, 0], [1, 0.5, 0, 0]])).flatten().tolist()
    assert found == pytest.approx([1, *[-0.577349] * 3, 2.886741, 0.288675, -0.999998, -0.999998], rel=1e-5)


def test_the_mask_follows_the_entropy_within_its_limits():
    controllers, seen = Controllers(Settings(min_p=0.001, target_entropy=0.4)), []
    for entropy in (0.1, 0.5, 0.4, *[9] * 10, 0.1):
        controllers.follow_entropy(entropy)
        seen.append(controllers.min_p_threshold)
    assert [*seen[:3], *seen[-2:]] == pytest.approx([0, 1e-4, 1e-4, 1e-3, 9e-4])


@given(st.lists(st.integers(1, 60), max_size=40))
def test_packing_places_everything_once_and_overfills_nothing(lengths):
    bins = packing.pack(lengths, 60)
    assert sorted(index for items in bins for index in items) == list(range(len(lengths)))
    assert all(0 < sum(lengths[index] for index in items) <= 60 for items in bins)
    assert len(bins) <= 2 * sum(lengths) / 60 + 1


def test_packing_changes_neither_loss_nor_gradient():
    config, results = ModelConfig.load(TINY), []
    initialise(actor := Actor(config, dtype=torch.float64), config, 0)
    samples = [
        Sample(0, n, [2 + n] * (1 + n % 3), 0, 1, "", [5, 7, 3, 9][: 1 + n % 4], [-2.0] * (1 + n % 4)) for n in range(7)
    ]
    for capacity in (0, 9):
        rollout = Rollout(samples, "cpu", capacity)
        logits = rollout.outputs(actor, rollout.all_rows)
        batch = {"logits": logits, "old_logits": logits.detach(), "advantages": rollout.mask, "temperature": 0.8}
        loss = objectives.async_grpo(vars(rollout) | batch, error_threshold=99).value
        results.append(torch.cat([loss[None], *map(torch.flatten, torch.autograd.grad(loss, actor.parameters()))]))
    assert results[0][1:].abs().max() > 0.01 and torch.allclose(*results, rtol=0, atol=1e-12)


def test_the_fixture_has_work_in_flight_at_a_save_and_drops_for_both_reasons(tmp_path):
    torch.set_num_threads(1)
    Trainer(Settings("async-grpo", tmp_path, task="copy"), TorchLearner).run()
    events = [json.loads(line) for line in (tmp_path / "trace.jsonl").read_text().splitlines()]
    assert {event["reason"] for event in events if event["event"] == "drop"} == {"too old", "equal rewards"}
    assert {event["update"] - event["version"] for event in events if event["event"] == "sample"} == {0, 1}
    buffer, pending, controllers = (
        json.loads((tmp_path / f"checkpoint-2/{name}.json").read_text())
        for name in ("buffer", "pending_buffer", "controllers")
    )
    assert buffer and controllers["min_p_threshold"] > 0
    assert any(0 < len(sample["tokens"]) < 6 for group in pending for sample in group["samples"])
