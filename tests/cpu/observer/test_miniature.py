"""What goes wrong while a miniature is made is the program's fault only if the real model would have failed too."""

import json

import pytest

from support.observed import TORCHRUN, check

pytestmark = [pytest.mark.slow, pytest.mark.long]
TRAINER = """
import json
import torch
import transformers

model = transformers.AutoModelForCausalLM.from_pretrained("large")
for name, value in json.load(open("large/generation_config.json")).items():
    assert getattr(model.generation_config, name) == value, name
optimizer, ids = torch.optim.SGD(model.parameters(), 0.1), torch.arange(5, 13).view(2, 4)
for _ in range(2):
    optimizer.zero_grad()
    model(ids, labels=ids).loss.backward()
    optimizer.step()
"""
LLAMA = {"model_type": "llama", "vocab_size": 100, "hidden_size": 8192, "num_hidden_layers": 80}
LLAMA |= {"num_attention_heads": 64, "intermediate_size": 28672}


@pytest.mark.parametrize(
    ("changes", "generation", "trouble"),
    [
        ({}, {"eos_token_id": 2}, {}),
        ({}, {"top_p": 0.5, "do_sample": False}, {}),
        ({"vocab_size": 10**7}, {}, {"harness.error": "incomplete"}),
        ({"hidden_size": "wide"}, {}, {"training.crashed": "fail"}),
    ],
    ids=["nothing-said-of-sampling", "settings-that-cannot-be-saved", "cannot-be-made-small", "bad-configuration"],
)
def test_a_miniature_trains_or_the_right_one_is_blamed(project, frameworks, changes, generation, trouble):
    project.write("large/config.json", json.dumps(LLAMA | changes))
    project.write("large/generation_config.json", json.dumps(generation))
    project.write("loads.py", TRAINER)
    ran = check(project, "loads.py", python=frameworks, options=["--miniature", "--updates", "1"])
    assert ran.trouble == trouble, ran


def test_every_rank_gets_a_miniature_even_if_it_builds_its_model_empty(project, openrlhf):
    """On OpenRLHF's Transformers, since the newest cannot load any model empty beside `kernels`."""
    project.write("large/config.json", json.dumps(LLAMA))
    project.write("large/generation_config.json", "{}")
    empty = "with accelerate.init_empty_weights():\n    transformers.AutoModelForCausalLM.from_pretrained('large')\n"
    joined = "import accelerate, torch, transformers\ntorch.distributed.init_process_group('gloo')\n"
    project.write(
        "loads.py", joined + empty + TRAINER.replace("view(2, 4)", "view(2, 4) + torch.distributed.get_rank()")
    )
    ran = check(project, *TORCHRUN, "loads.py", python=openrlhf, options=["--miniature", "--updates", "1"])
    assert ran.trouble == {}, ran
