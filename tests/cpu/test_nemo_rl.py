"""NeMo RL itself, unchanged, from a checkout and on stand-ins."""

import json
import venv

import pytest

from support import stacks
from support.project import ROOT, table
from support.stacks import SAMPLER, by_plan, check, covered, twins

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.timeout(3000)]
GENERATION = "policy.generation"
# As in the published recipe for proofs.
ASYNCHRONOUS = [
    *("grpo.async_grpo.enabled=true", "grpo.async_grpo.in_flight_weight_updates=true", "cluster.gpus_per_node=2"),
    *(f"{GENERATION}.vllm_cfg.async_engine=true", f"{GENERATION}.colocated.enabled=false"),
    *(f"{GENERATION}.colocated.resources.gpus_per_node=1", "grpo.async_grpo.max_trajectory_age_steps=2"),
    *("loss_fn.use_importance_sampling_correction=true", "loss_fn.truncated_importance_sampling_type=tis"),
    *("loss_fn.truncated_importance_sampling_ratio=5", "loss_fn.force_on_policy_ratio=true"),
    *("loss_fn.token_level_loss=false", "loss_fn.reference_policy_kl_penalty=0"),
]


@pytest.fixture(scope="module")
def checkout():
    return stacks.checkout("NEMO_RL_CHECKOUT")


@pytest.fixture(scope="module")
def inputs(checkout, tmp_path_factory, request):
    return stacks.prepare(tmp_path_factory.mktemp("inputs"), request.getfixturevalue("for_checkouts"))


@pytest.fixture
def command(inputs):
    return [word.replace("{inputs}", str(inputs)) for word in stacks.NEMO_RL]


@pytest.fixture
def nemo_rl(project, checkout, inputs, request):
    with stacks.within(project, request.getfixturevalue("for_checkouts"), checkout):
        project.env["PYTHONPATH"] = f"{stacks.HERE / 'newer_python'}:{checkout}:{inputs}"
        yield project


def test_grpo_passes_with_its_resume_its_twins_its_sampler_and_its_objective(nemo_rl, command):
    ran = check(nemo_rl, command, "--updates", 5)
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "with the save and load of NeMo RL" in covered(ran, "resume")
    assert "against the trainer's, and whether each sync sent all of them" in covered(ran, *SAMPLER)
    assert all(words in covered(ran, "objective") for words in ("clip 0.2", "token mean", "k2 KL at 0.01"))
    assert twins(ran) == ["packing off", "activation checkpointing on", "2 ranks", "offload on"]


def test_asynchronous_grpo_is_held_to_its_own_lag_and_its_resume_skips_prompts(nemo_rl, command):
    command = [word.replace("sums.jsonl", "many.jsonl") for word in command]  # It reads its prompts only once.
    ran = check(nemo_rl, [*command, *ASYNCHRONOUS], "--updates", 6)
    assert ran.trouble == {"training.resume-diverged": "fail"}, ran
    assert "the driver skips prompts" in ran.only("training.resume-diverged")["message"]
    assert "with a lag of at most 2" in covered(ran, *SAMPLER) and "capped at 5" in covered(ran, "objective")


def planted(project, command, fault, **keys):
    command = [*command, f"policy.optimizer.name=planted_in_nemo_rl.{fault}"]
    return by_plan(project, table("[[training]]", command=command, derive=False, stand_in=True, **keys))


def test_a_refit_that_is_one_step_late_is_named_in_a_worker_with_an_environment_of_its_own(nemo_rl, command, tmp_path):
    own = tmp_path / "venvs/nemo_rl.models.policy.workers.dtensor_policy_worker.DTensorPolicyWorker"
    venv.create(own, symlinks=True)
    ours, theirs = (next(folder.glob("lib/*/site-packages")) for folder in (own, nemo_rl.python.parents[1]))
    (ours / "packages.pth").write_text(str(theirs))
    nemo_rl.env["NEMO_RL_VENV_DIR"] = str(own.parent)
    ran = planted(nemo_rl, command, "SyncingLate", updates=3, miniature=True)
    assert "the sampler's weights are 1 step old" in ran.only("training.stale-sampler")["message"], ran


def test_the_template_shrinks_a_recipe_for_eight_gpus(nemo_rl, command):
    large = ["cluster.gpus_per_node=8", "grpo.num_prompts_per_step=32", "policy.train_global_batch_size=64"]
    plan = (ROOT / "examples/templates/nemo-rl.toml").read_text()
    plan = plan.replace('["bash", "run.sh"]', json.dumps([*command, *large]))
    ran = by_plan(nemo_rl, plan.replace("miniature = true", "miniature = true\nderive = false\nupdates = 4"))
    (changed,) = (line for line in ran.json["scope"]["not_shown"] if line.startswith("The recipe at its real size"))
    assert "cluster.gpus_per_node=2" in changed and "grpo.num_prompts_per_step=4" in changed
    assert ran.status == 0 and "actor (2)" in covered(ran, "processes", *SAMPLER, "objective"), ran
