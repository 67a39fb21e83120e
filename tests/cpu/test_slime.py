"""slime itself, unchanged, from a checkout and on stand-ins."""

import json
import os
import shutil
import subprocess

import pytest

from support import stacks
from support.project import ROOT, table
from support.stacks import SAMPLER, by_plan, check, covered, twins

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.timeout(3000)]
WITH_KL = ["--use-kl-loss", "--kl-loss-coef", "0.05", "--kl-loss-type", "low_var_kl"]
TWO_RANKS = ["--actor-num-gpus-per-node", "2", "--tensor-model-parallel-size", "2"]


@pytest.fixture(scope="module")
def checkout():
    stacks.checkout("MEGATRON_CHECKOUT")
    return stacks.checkout("SLIME_CHECKOUT")


@pytest.fixture(scope="module")
def inputs(checkout, tmp_path_factory, request):
    return stacks.prepare(tmp_path_factory.mktemp("inputs"), request.getfixturevalue("for_checkouts"))


@pytest.fixture
def slime(project, checkout, inputs, request):
    with stacks.within(project, request.getfixturevalue("for_checkouts"), checkout):
        yield project


def launched(project, inputs, *words, updates=6):
    return check(project, ["bash", inputs / "slime.sh", *words], "--python", project.python, "--updates", updates)


def test_grpo_passes_with_its_resume_its_twins_its_sampler_and_its_objective(slime, inputs):
    ran = launched(slime, inputs, "--colocate", *WITH_KL, "--rollout-temperature", "0.8", updates=8)
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert all(name in covered(ran, "stand-ins") for name in ("SGLang", "Transformer Engine", "torch_memory_saver"))
    assert "with the save and load of slime" in covered(ran, "resume")
    assert "against the trainer's, and whether each sync sent all of them" in covered(ran, *SAMPLER, "contexts")
    assert all(words in covered(ran, "objective") for words in ("over 4 replies", "clip 0.2 and 0.28", "k3 KL at 0.05"))
    assert len(twins(ran)) == 5


def converted(project, inputs):
    """A critic starts only from a checkpoint in Megatron's format, which slime's own tool makes."""
    script, folder = (inputs / "slime.sh").read_text(), project.tmp / "converted"
    sizes = script[script.index("--vocab-size") : script.index("--prompt-data")].replace("\\", "").split()
    tool = [project.python, stacks.HERE / "on_stand_ins.py", "tools/convert_hf_to_torch_dist.py", *sizes]
    paths = os.pathsep.join(map(str, (ROOT, project.root, stacks.checkout("MEGATRON_CHECKOUT"))))
    env = project.env | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [*project.prefix, *tool, "--hf-checkpoint", inputs / "model", "--save", folder]
    subprocess.run(command, cwd=project.root, env=env, check=True, timeout=600)
    return folder


def test_ppo_passes_on_two_tensor_parallel_ranks_that_broadcast_to_an_engine(slime, inputs):
    ppo = ["--advantage-estimator", "ppo", "--normalize-advantages", "--rollout-num-gpus", "1"]
    ran = launched(slime, inputs, *ppo, *TWO_RANKS, "--ref-load", converted(slime, inputs))
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "actor (2), critic (2)" in covered(ran, "processes", *SAMPLER, "resume", "derived twins", "ratio")


def test_its_training_half_runs_from_saved_rollouts_on_a_ray_with_one_gpu(slime, inputs):
    slime.env["GPUS"] = "1"
    saved = ["--load-debug-rollout-data", f"{inputs}/rollout-{{rollout_id}}.pt", "--num-rollout", "3"]
    ran = launched(slime, inputs, *saved)
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "with the save and load of slime" in covered(ran, "resume") and "2 ranks" in twins(ran)
    assert "SGLang" not in covered(ran, "stand-ins")


def planted(project, inputs, *words):
    command = ["bash", inputs / "slime.sh", "--colocate", *words]
    return by_plan(project, table("[[training]]", command=command, derive=False, stand_in=True, updates=6))


def test_a_weight_that_the_sync_leaves_out_is_named(slime, inputs):
    ran = planted(slime, inputs, "--custom-megatron-init-path", "planted_in_slime.leave_out_a_weight")
    assert ran.status == 1 and ran.only("training.stale-sampler")["where"] == "model.layers.0.mlp.up_proj.weight", ran


def test_advantages_over_the_wrong_groups_are_named(slime, inputs):
    ran = planted(slime, inputs, "--custom-reward-post-process-path", "planted_in_slime.mix_the_groups")
    assert ran.status == 1 and ran.trouble["training.wrong-group"] == "fail", ran


def test_the_template_shrinks_a_recipe_with_a_critic_for_eight_gpus(slime, inputs, tmp_path):
    own = shutil.copytree(inputs, tmp_path / "inputs")
    (own / "model/model.safetensors").unlink()
    config = own / "model/config.json"
    qwen = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}
    sizes = {"num_hidden_layers": 24, "hidden_size": 1024, "num_attention_heads": 16, "head_dim": 64}
    config.write_text(json.dumps(json.loads(config.read_text()) | qwen | sizes))
    large = "--num-layers 24 --hidden-size 1024 --num-attention-heads 16 --actor-num-gpus-per-node 8 --colocate"
    large += " --qk-layernorm --advantage-estimator ppo --balance-data --rollout-num-gpus-per-engine 2"
    large += " --tensor-model-parallel-size 2 --sequence-parallel --custom-megatron-init-path planted_in_slime.for_newer_torch"
    large += " --rollout-batch-size 32 --global-batch-size 64 --use-dynamic-batch-size --max-tokens-per-gpu 9216"
    plan = (ROOT / "examples/templates/slime.toml").read_text()
    plan = plan.replace('["bash", "run.sh"]', json.dumps(["bash", str(own / "slime.sh"), *large.split()]))
    ran = by_plan(slime, plan.replace("miniature = true", "miniature = true\nderive = false\nupdates = 4"))
    (changed,) = (line for line in ran.json["scope"]["not_shown"] if line.startswith("The recipe at its real size"))
    assert "actor_num_gpus_per_node=2" in changed and "rollout_batch_size=4" in changed
    assert ran.status == 0 and "actor (2), critic (2)" in covered(ran, "processes", *SAMPLER, "objective"), ran
