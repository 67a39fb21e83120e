"""Under `nn.DataParallel` the layers run as replicas, which have no parameters, in threads of their own."""

import pytest
import torch
from torch import nn

from qualification.history.sketches import gap
from qualification.probes.observer.settings import NUDGE, PADDING, TWIN
from support.in_process import Summing, network, train
from support.observed import check, checks
from support.trainers import spreading

TRAINER = """
import os
import sys
import spreading
import torch
import transformers as hf

torch.nn.DataParallel.forward = spreading.forward
hf.TrainingArguments.n_gpu = property(lambda _: 1 if "WORLD_SIZE" in os.environ else 2)
hf.set_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=24, **sizes))
rows = [{"input_ids": row, "labels": row[0] % 2} for row in torch.randint(1, 24, (32, 6)).tolist()]
settings = hf.TrainingArguments("out", per_device_train_batch_size=2, gradient_accumulation_steps=2, use_cpu=True)
trainer = hf.Trainer(model, settings, train_dataset=rows)
trainer.model_accepts_loss_kwargs = "undivided" in sys.argv
trainer.train()
"""


@pytest.fixture(autouse=True)
def two_devices(monkeypatch):
    monkeypatch.setattr(nn.DataParallel, "forward", spreading.forward)


def first_update(observe, wrap, *experiments):
    with observe(experiments=experiments) as watched:
        train(wrap(network()), 1)
    return watched.updates[0]


def test_replicas_are_recorded_as_the_model_itself(observe):
    plain, spread = (first_update(observe, wrap, TWIN) for wrap in (lambda model: model, nn.DataParallel))
    for name in ("batch", "called", "first", "precision"):
        assert getattr(spread, name) == getattr(plain, name), name
    assert spread.directions and gap([(("", plain.directions), ("", spread.directions))]) < 1e-5


def test_replicas_are_nudged(observe):
    usual, nudged = (first_update(observe, nn.DataParallel, TWIN, *more).gradient for more in ((), (NUDGE,)))
    assert 0 < gap(zip(usual.values(), nudged.values(), strict=True)) < 1e-5


@pytest.mark.parametrize("leaks", [False, True])
def test_padding_is_probed_in_the_rows_of_each_replica(observe, leaks):
    ids = torch.tensor([[0, 0, 5, 6, 7], [4, 5, 6, 7, 8]] * 2)
    with observe(experiments=(PADDING,)) as watched:
        model = nn.DataParallel(Summing(leaks))
        model(ids, ids.ne(0).long()).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    assert [probe.gap > 1e-3 for probe in watched.trainer.padding] == [leaks, leaks]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("loss", "trouble"), [("divided", {}), ("undivided", {"training.not-same": "fail"})])
def test_a_trainer_on_a_host_with_two_gpus_gets_its_twins(project, frameworks, loss, trouble):
    project.write("spread.py", TRAINER)
    ran = check(project, "spread.py", loss, python=frameworks, options=["--updates", "3"])
    assert ran.trouble == trouble, ran
    assert all(twin in checks(ran)["derived twins"]["covered"] for twin in ("1 micro-batch of 8", "2 ranks")), ran
