"""The reference stack and a campaign on a real GPU."""

import importlib.util
import json

import pytest
import torch

from qualification.reference.config import TINY, ModelConfig
from qualification.reference.model.transformer import Actor, initialise
from support.project import table


def test_the_model_gives_the_cpus_logits(cuda):
    config, tokens = ModelConfig.load(TINY), torch.tensor([[3, 11, 2, 7, 7]])
    actors = [Actor(config, device) for device in ("cpu", "cuda")]
    for actor in actors:
        initialise(actor, config, 0)
    assert torch.allclose(actors[0](tokens), actors[1](tokens.cuda()).cpu(), atol=1e-4)


def test_a_campaign_offloads_resumes_exactly_and_names_its_gpus(project, cuda):
    offload = bool(importlib.util.find_spec("torch_memory_saver"))
    ran = project.run(table("[campaign]", objectives=["ppo"], offload=offload), "--stage", "gpu")
    # The tiny fixture's weights are smaller than the blocks in which a GPU's memory is freed.
    assert set(ran.trouble) <= {"campaign.offload-idle"}, ran
    trainer, rollout = json.loads((project.bundle / "stages/campaign/attempts/ppo/resumed-1/workers.json").read_text())
    assert trainer["driver"] and trainer["gpus"][0]["uuid"] and bool(trainer["offload"]) == offload
    assert (trainer["gpus"][0]["uuid"] != rollout["gpus"][0]["uuid"]) == (torch.cuda.device_count() > 1)


def test_a_dropped_optimizer_is_caught(project, device):
    ran = project.run(table("[[resume]]", reference="grpo", fault="drop-optimizer", args=["--device", device]))
    assert "optimizer state is saved but not restored" in ran.only("resume.diverged")["message"]


@pytest.mark.parametrize("backend", ["torch", "megatron"])
def test_two_spawned_ranks_resume_exactly(project, device, backend):
    pytest.importorskip(backend)
    plan = table("[[resume]]", reference="grpo", backend=backend, ranks=2, args=["--device", device, "--spawn"])
    assert (ran := project.run(plan)).status == 0, ran
