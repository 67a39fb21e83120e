"""The reference stack and a campaign on a real GPU."""

import json

import pytest
import torch

from qualification.reference.config import TINY, ModelConfig
from qualification.reference.model.transformer import Actor, initialise
from qualification.reference.training.offload import Offload
from support.project import table


def test_the_model_gives_the_cpus_logits():
    config, tokens = ModelConfig.load(TINY), torch.tensor([[3, 11, 2, 7, 7]])
    actors = [Actor(config, device) for device in ("cpu", "cuda")]
    for actor in actors:
        initialise(actor, config, 0)
    assert torch.allclose(actors[0](tokens), actors[1](tokens.cuda()).cpu(), atol=1e-4)


def test_a_campaign_resumes_exactly_and_names_its_gpus(project):
    ran = project.run("", "--stage", "gpu")
    assert ran.status == 0 and not any("No GPU campaign" in limit for limit in ran.json["scope"]["not_shown"]), ran
    trainer, rollout = json.loads((project.bundle / "stages/campaign/attempts/ppo/resumed-1/workers.json").read_text())
    assert trainer["driver"] and trainer["gpus"][0]["uuid"]
    assert (trainer["gpus"][0]["uuid"] != rollout["gpus"][0]["uuid"]) == (torch.cuda.device_count() > 1)


def test_a_dropped_optimizer_is_caught_on_cuda(project):
    ran = project.run(table("[[resume]]", reference="grpo", fault="drop-optimizer", args=["--device", "cuda"]))
    assert "optimizer state is saved but not restored" in ran.only("resume.diverged")["message"]


def test_pausing_frees_memory_and_resuming_restores_it():
    pytest.importorskip("torch_memory_saver")
    offload = Offload(True, "cuda")
    with offload.region():
        offload.manage(torch.nn.Linear(8192, 8192, device="cuda"))
    with offload.paused():
        pass
    (pause,) = offload.pauses
    assert pause["before"] == pause["after"] and pause["freed"] >= 0.9 * pause["held"]


def test_the_observer_follows_a_resume_on_cuda(project):
    ran = project.run(table("[[training]]", reference="grpo", updates=6, args=["--device", "cuda"]), "--strict")
    assert ran.status == 0 and "(cuda)" in ran.only("training.ok")["message"], ran
