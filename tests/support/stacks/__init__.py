"""GPU commands for RL stacks, as their users write them, and `qualify check` on them where nothing can get out."""

import contextlib
import os
import secrets
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import clusters
from support.observed import checks

HERE = Path(__file__).parent
SAMPLER = ("draws joined", "sampler's scores", "sampled tokens", "sampler's weights")
VERL = shlex.split("""python -m verl.trainer.main_ppo algorithm.adv_estimator=grpo
    data.train_files=sums.parquet data.val_files=sums.parquet data.train_batch_size=4 data.dataloader_num_workers=0
    data.max_prompt_length=32 data.max_response_length=8 actor_rollout_ref.model.path=model
    actor_rollout_ref.model.use_remove_padding=True actor_rollout_ref.actor.strategy=fsdp2
    actor_rollout_ref.actor.optim.lr=1e-3
    actor_rollout_ref.actor.ppo_mini_batch_size=4 actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=4
    actor_rollout_ref.rollout.name=vllm actor_rollout_ref.rollout.n=2 actor_rollout_ref.rollout.tensor_model_parallel_size=1
    actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=4 actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=4
    actor_rollout_ref.rollout.agent.num_workers=1 actor_rollout_ref.rollout.checkpoint_engine.update_weights_bucket_megabytes=1
    reward.num_workers=1 reward.custom_reward_function.path=rewards.py
    transfer_queue.backend.SimpleStorage.num_data_storage_units=1
    trainer.n_gpus_per_node=1 trainer.nnodes=1 trainer.val_before_train=False""")
OPENRLHF = shlex.split(
    """python -m openrlhf.cli.train_ppo_ray --actor.model_name_or_path model --reward.remote_url rewards.py
    --actor.num_gpus_per_node 1 --vllm.num_engines 1 --vllm.tensor_parallel_size 1
    --algo.advantage.estimator group_norm --algo.kl.init_coef 0 --actor.adam.lr 1e-3
    --data.prompt_dataset sums.jsonl --data.input_key question --data.label_key sum --data.apply_chat_template
    --data.max_len 40 --rollout.max_new_tokens 8 --rollout.batch_size 4 --rollout.n_samples_per_prompt 2
    --train.batch_size 8 --train.micro_batch_size 4 --rollout.micro_batch_size 4 --train.num_episodes 2
    --ds.zero_stage 2 --ds.param_dtype bf16 --ds.packing_samples"""
)

NEMO_RL = shlex.split("""python examples/run_grpo.py policy.model_name={inputs}/model
    policy.dtensor_cfg._v2=false checkpointing.model_save_format=null policy.optimizer.kwargs.lr=1e-3
    policy.max_total_sequence_length=64 policy.generation.max_new_tokens=8 policy.train_global_batch_size=16
    grpo.num_prompts_per_step=4 grpo.num_generations_per_prompt=4 grpo.max_num_epochs=10 grpo.val_period=0
    data.train.dataset_name=ResponseDataset +data.train.data_path={inputs}/sums.jsonl +data.train.input_key=question
    +data.train.output_key=sum data.train.split_validation_size=0 data.default.prompt_file=null data.num_workers=0
    env.math.num_workers=1""")


def prepare(folder, python):
    """What such a command is given: a model, prompts and a reward."""
    subprocess.run([python, HERE / "inputs.py"], cwd=folder, check=True, capture_output=True, timeout=300)
    for path in (HERE / "rewards.py", HERE / "slime.sh", *HERE.glob("planted*.py")):
        shutil.copy(path, folder)
    return folder


@contextlib.contextmanager
def closed(project, python):
    """The project's commands then have that Python, and a network of their own."""
    with clusters.network() as network, tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path.
        project.prefix, project.patience, project.python = network.prefix, 3000, python
        project.env |= {"PATH": f"{python.parent}:{project.env['PATH']}", "TMPDIR": short, "HF_HUB_OFFLINE": "1"}
        project.bundle = project.root.parent / "bundle"
        yield project


def checkout(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to a checkout; CONTRIBUTING.md says of which commit")
    return Path(os.environ[variable]).resolve()


@contextlib.contextmanager
def within(project, python, checkout):
    """As `closed`, for a stack that is run in its own checkout."""
    with closed(project, python):
        project.root = checkout
        project.env["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # Since Ray 2.61, `ray start` needs one.
        yield project


def check(project, command, *options, **env):
    before = sorted(project.root.rglob("*"))
    options = ("--timeout", 1800, *options)  # Beside other tests, a cold start of a dozen processes takes minutes.
    ran = project.qualify("check", "--json", "--out", project.bundle, *options, "--", *command, **env)
    assert sorted(project.root.rglob("*")) == before
    assert project.verify().trouble == ran.trouble
    return ran


def run(project, plan, **env):
    return project.run(plan, "--stage", "cpu", "--python", project.python, **env)


def covered(ran, *names):
    """What those checks covered, all of which must have run."""
    return " | ".join(checks(ran)[name]["covered"] for name in names)


def twins(ran):
    return covered(ran, "derived twins").split("`")[1::2]


def by_plan(project, plan, **env):
    """The plan lies outside the checkout, and the commands run inside it."""
    path = project.tmp / "qualify.toml"
    path.write_text(f'[subject]\ncwd = "{project.root}"\n\n{plan}')
    options = ("--json", "--out", project.bundle, "--plan", path, "--python", project.python)
    return project.qualify("run", *options, **env)
