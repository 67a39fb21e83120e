"""verl and OpenRLHF themselves, unchanged, on stand-ins."""

import json
import shlex
import shutil

import pytest

from qualification.core.folder import Folder
from qualification.history import stored
from support import stacks
from support.project import ROOT, table
from support.stacks import OPENRLHF, SAMPLER, VERL, check, covered, run, twins

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3000)]
ACTOR = "actor_rollout_ref.actor"
PLANTED = ["actor_rollout_ref.model.external_lib=planted", f"{ACTOR}.optim.lr_warmup_steps=4"]
SAVING = ["trainer.total_training_steps=3", "trainer.save_freq=1", "trainer.default_local_dir=saves"]
PLAIN = {"derive": False, "stand_in": True, "timeout": 1800}
TWO_RANKS = ["trainer.n_gpus_per_node=2", "actor_rollout_ref.rollout.tensor_model_parallel_size=2"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, verl):
    return stacks.prepare(tmp_path_factory.mktemp("inputs"), verl)


@pytest.fixture
def on_verl(project, inputs, verl):
    shutil.copytree(inputs, project.root, dirs_exist_ok=True)
    with stacks.closed(project, verl):
        yield project


@pytest.fixture
def on_openrlhf(project, inputs, openrlhf):
    shutil.copytree(inputs, project.root, dirs_exist_ok=True)
    with stacks.closed(project, openrlhf):
        yield project


@pytest.mark.long
def test_verls_gpu_command_passes_with_its_resume_its_twins_and_its_sampler(on_verl):
    ran = check(on_verl, [*VERL, "trainer.total_training_steps=2"])
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "actor, sampler, driver" in covered(ran, "processes")
    assert all(name in covered(ran, "stand-ins") for name in ("CUDA", "NCCL", "Ray's GPUs", "flash-attn", "vLLM"))
    assert "bit for bit up to update 2, with the save and load of verl" in covered(ran, "resume")
    assert "against the trainer's, and whether each sync sent all of them" in covered(ran, *SAMPLER, "padding")
    assert twins(ran) == [
        *("micro-batches of 2", "dynamic batching on", "packing off"),
        *("activation checkpointing off", "2 ranks", "offload on"),
    ]


@pytest.mark.long
def test_verls_ppo_passes_on_two_ranks_of_the_first_fsdp_and_is_resumed_across_its_epochs(on_verl):
    critic = ["critic.model.path=model", "critic.ppo_micro_batch_size_per_gpu=2", "critic.optim.lr=1e-3"]
    wide = [f"{ACTOR}.strategy=fsdp", f"{ACTOR}.use_kl_loss=True", f"{ACTOR}.fsdp_config.param_offload=True"]
    ran = check(
        on_verl,
        [*VERL, "algorithm.adv_estimator=gae", *critic, *TWO_RANKS, *wide, "actor_rollout_ref.rollout.temperature=0.7"],
        "--stand-in",
    )
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "2 whole epochs" in covered(ran, "rows per epoch", "order reshuffled", "data not shared", *SAMPLER)
    assert "actor and critic (2)" in covered(ran, "processes")
    assert len(twins(ran)) == 6 and {"1 rank", "offload off"} <= set(twins(ran))
    assert "resumed after 2 then 4, after 6, after 8," in covered(ran, "resume")


@pytest.mark.long
def test_verls_megatron_back_end_passes_with_packed_rows_on_two_tensor_parallel_ranks(on_verl):
    (packages,) = ROOT.glob(".venv-verl-megatron/lib/*/site-packages")
    command = [word.replace("path=model", "path=even-model") for word in VERL if "strategy=" not in word]
    megatron = [f"{ACTOR}.megatron.{setting}" for setting in ("vanilla_mbridge=True", "tensor_model_parallel_size=2")]
    command += ["model_engine=megatron", *megatron, "trainer.n_gpus_per_node=2", "trainer.total_training_steps=3"]
    ran = check(on_verl, command, "--stand-in", PYTHONPATH=str(packages))
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "Transformer Engine" in covered(ran, "stand-ins") and "actor (2)" in covered(ran, "processes", *SAMPLER)
    assert "with the save and load of verl" in covered(ran, "resume", "derived twins", "objective")


@pytest.mark.long
def test_a_weight_that_verls_sync_leaves_out_is_named(on_verl):
    ran = check(on_verl, [*VERL, *PLANTED], "--stand-in", PLANTED="sync", PYTHONPATH=str(on_verl.root))
    assert ran.status == 1 and ran.only("training.stale-sampler")["where"] == "model.layers.0.mlp.up_proj.weight", ran


@pytest.mark.long
def test_a_sync_that_is_one_step_late_fails_on_two_ranks(on_verl):
    keys = {"command": [*VERL, *TWO_RANKS, PLANTED[0]], "updates": 3, **PLAIN}
    ran = run(on_verl, table("[[training]]", **keys), PLANTED="late sync", PYTHONPATH=str(on_verl.root))
    assert "the sampler's weights are 1 step old" in ran.only("training.stale-sampler")["message"], ran


def resumed(project, planted):
    command = [*VERL, *PLANTED, *SAVING]
    plan = table("[[training]]", command=command, resume=command, splits=[1], **PLAIN)
    return run(project, plan, PLANTED=planted, PYTHONPATH=str(project.root))


def test_verl_samples_from_its_trained_weights_and_resumes_bit_for_bit(on_verl):
    ran = resumed(on_verl, planted="nothing")
    assert (ran.status, ran.trouble) == (0, {}), ran
    assert "resumed after 1, and compared bit for bit up to update 3" in covered(ran, "resume")
    assert "against the trainer's, and whether each sync sent all of them" in covered(ran, *SAMPLER, "padding")


@pytest.mark.long
def test_a_scheduler_that_verls_resume_loses_is_named(on_verl):
    ran = resumed(on_verl, planted="scheduler")
    assert ran.trouble == {"training.resume-diverged": "fail"}, ran
    assert ran.only("training.resume-diverged")["where"].startswith("schedule")


def by_template(project, name, command, *keys):
    """For a model that has only its configuration."""
    (project.root / "model/model.safetensors").unlink()
    config = project.root / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 2048}))
    project.write("run.sh", shlex.join(command))
    plan = (ROOT / f"examples/templates/{name}.toml").read_text()
    ran = run(project, plan.replace("miniature = true", "\n".join(["miniature = true", *keys])))
    (first,) = project.bundle.glob("stages/training/*/continuous")
    assert min(update.backwards for rank in stored.read(Folder(first)).ranks for update in rank.updates) > 1, ran
    (changed,) = (line for line in ran.json["scope"]["not_shown"] if line.startswith("The recipe at its real size"))
    return ran, changed


@pytest.mark.long
def test_verls_template_shrinks_a_recipe_for_eight_gpus_in_a_copy_of_the_project(on_verl):
    large = ["trainer.n_gpus_per_node=8", "data.train_batch_size=1024", f"{ACTOR}.ppo_mini_batch_size=256"]
    large += [f"{ACTOR}.use_dynamic_bsz=True", "data.max_prompt_length=1024"]
    ran, changed = by_template(on_verl, "verl", [*VERL, *large], 'isolation = "copy"', "derive = false", "updates = 4")
    assert "trainer.n_gpus_per_node=2" in changed and "data.train_batch_size=4" in changed
    assert ran.status == 0 and "actor (2)" in covered(ran, "processes", *SAMPLER), ran


@pytest.mark.long
def test_openrlhfs_template_shrinks_a_recipe_for_eight_gpus_whose_dynamic_batching_fails(on_openrlhf):
    large = ["--actor.num_gpus_per_node", "8", "--rollout.batch_size", "512", "--train.batch_size", "256"]
    large += ["--train.dynamic_batch_enable", "--data.max_len", "1024"]
    ran, changed = by_template(on_openrlhf, "openrlhf", [*OPENRLHF, *large], "splits = []", "updates = 4")
    failed = [finding["message"] for finding in ran.findings if finding["verdict"] == "fail"]
    assert ran.status == 1 and "`dynamic batching off`" in failed[0] and "adds up its micro-batches" in failed[0], ran
    assert "actor.num_gpus_per_node=2" in changed and "actor (2)" in covered(ran, "processes", *SAMPLER)


@pytest.mark.long
def test_openrlhf_gets_warnings_of_its_three_known_faults(on_openrlhf):
    ran = check(on_openrlhf, OPENRLHF)
    known = ("training.not-same", "training.resume-diverged", "training.unseeded")
    assert (ran.status, ran.trouble) == (0, dict.fromkeys(known, "warn")), ran
    assert "`dynamic batching on`" in ran.only("training.not-same")["message"]
    assert ran.only("training.resume-diverged")["where"] == "rng: shuffle"
    assert len(twins(ran)) == 6 and covered(ran, *SAMPLER, "rows per epoch", "order reshuffled", "padding")


@pytest.mark.long
def test_openrlhfs_ppo_trains_with_zero_3_beside_its_engines(on_openrlhf):
    ranks = [word for model in ("actor", "critic", "ref") for word in (f"--{model}.num_gpus_per_node", "2")]
    beside = ["--train.colocate_all", "--vllm.num_engines", "2", "--vllm.enable_sleep", "--ds.enable_sleep"]
    ppo = ["--algo.advantage.estimator", "gae", "--critic.model_name_or_path", "model", "--algo.kl.init_coef", "0.01"]
    ran = check(
        on_openrlhf, [*OPENRLHF, *ranks, *beside, *ppo, "--ds.zero_stage", "3", "--train.micro_batch_size", "2"]
    )
    assert "actor (2), critic (2)" in covered(ran, "processes"), ran
    assert ran.status == 0 and covered(ran, *SAMPLER, "resume", "derived twins", "padding"), ran
