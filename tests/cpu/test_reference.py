"""The reference stack's parts, against worked values."""

import math
from pathlib import Path

import pytest
import torch

from qualification.reference.config import TINY, ModelConfig
from qualification.reference.model.transformer import Actor, initialise
from qualification.reference.training import advantages, objectives, storage
from qualification.reference.training.learner import TorchLearner
from qualification.reference.training.rollout import Publication, RolloutEngine, digest
from qualification.reference.training.settings import Settings
from qualification.reference.training.trainer import Trainer


def one_token(pi, old, mu, advantage):
    """The sampled token has these probabilities, in a vocabulary of two."""
    logits, old_logits = (torch.tensor([[[p, 1 - p]]], dtype=torch.float64).log() for p in (pi, old))
    rest = {"rollout_logprobs": math.log(mu), "mask": 1.0, "advantages": advantage}
    batch = {name: torch.tensor([[value]], dtype=torch.float64) for name, value in rest.items()}
    return batch | {
        "logits": logits.requires_grad_(),
        "old_logits": old_logits,
        "tokens": torch.tensor([[0]]),
        "temperature": 1.0,
    }


@pytest.mark.parametrize(
    ("objective", "token", "loss", "gradient"),
    [
        ("dppo", (0.32, 0.3, 0.1, 1), -2.133333, -2.133333 * 0.68),
        ("dppo", (0.75, 0.8, 0.9, -1), 0.833333, 0.833333 * 0.25),
        ("dppo", (0.4, 0.8, 0.1, -1), 1.6, 0),
        ("ppo", (0.9, 0.9, 0.1, 1), -1.2, 0),
        ("grpo", (0.5, 0.5, 0.2, -1), 2.5, 1.25),
        ("flow-dppo", (0.9, 0.5, 0.5, 1), -1.8, 0),
        ("flow-dppo", (0.1, 0.5, 0.5, -1), 0.2, 0),
        ("flow-dppo", (0.9, 0.5, 0.5, -1), 1.8, 0.18),
        ("flow-dppo", (0.75, 0.75, 0.5, 1), -1, -0.25),
    ],
)
def test_worked_losses_and_gradients(objective, token, loss, gradient):
    batch = one_token(*token)
    value = objectives.OBJECTIVES[objective](batch).value
    value.backward()
    assert (value.item(), batch["logits"].grad[0, 0, 0].item()) == pytest.approx((loss, gradient), abs=1e-6)


def test_worked_advantages():
    raw, returns = advantages.gae(torch.tensor([1.0]), torch.tensor([[0.2, -0.1, 0.4, 99.0]]), torch.tensor([3]))
    assert raw[0].tolist() == pytest.approx([0.7165, 1.07, 0.6, 0]) and returns[0, :3].tolist() == pytest.approx(
        [0.9165, 0.97, 1]
    )
    whitened = advantages.whiten(raw, torch.tensor([[1.0, 1, 1, 0]]))
    assert whitened[0, :3].tolist() == pytest.approx([-0.322770, 1.121523, -0.798753], abs=1e-5)
    assert advantages.group_advantages(torch.tensor([[0.0, 0, 0, 1]]))[0].tolist() == pytest.approx(
        [-0.499999] * 3 + [1.499997]
    )
    assert not advantages.group_advantages(torch.full((1, 7), 0.35)).any()
    with pytest.raises(ValueError, match="every token is masked"):
        advantages.whiten(raw, torch.zeros(1, 4))


def test_the_engine_changes_only_by_a_true_publication():
    config = ModelConfig.load(TINY)
    engine, actor = RolloutEngine(config, "cpu", torch.float32), Actor(config)
    initialise(actor, config, 0)
    weights = dict(actor.named_parameters())
    with pytest.raises(RuntimeError, match="no committed weights"):
        engine.generate([[2]], [0], 1, 1.0)
    engine.receive(first := Publication(1, digest(weights), weights))
    engine.receive(first)
    initialise(actor, config, 1)
    assert engine.held_digest() == first.digest != digest(weights)
    with pytest.raises(ValueError, match="cannot replace"):
        engine.receive(Publication(1, digest(weights), weights))
    with pytest.raises(ValueError, match="published digest"):
        engine.receive(Publication(2, first.digest, weights))
    with pytest.raises(RuntimeError, match="no committed weights"):
        engine.generate([[2]], [0], 1, 1.0)


def test_a_save_that_dies_leaves_no_checkpoint(tmp_path):
    with pytest.raises(OSError), storage.new_checkpoint(tmp_path, 1) as folder:
        (folder / "half").touch()
        raise OSError
    assert storage.latest_checkpoint(tmp_path) is None
    with pytest.raises(SystemExit, match="no checkpoint to resume from"):
        Trainer(Settings(out=tmp_path, resume=True), TorchLearner).run()


def test_a_config_that_asks_for_more_than_is_implemented_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(Path(TINY).read_text().replace('"silu"', '"silu", "qk_layernorm": true'))
    with pytest.raises(ValueError, match=r"config\.json.*qk_layernorm"):
        ModelConfig.load(tmp_path / "config.json")
