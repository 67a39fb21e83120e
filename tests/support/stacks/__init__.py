"""GPU commands for verl and OpenRLHF, as their users write them, and `qualify check` on them where nothing can get out."""

import contextlib
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from support import clusters

HERE = Path(__file__).parent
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


def prepare(folder, python):
    """What such a command is given: a model, prompts and a reward."""
    subprocess.run([python, HERE / "inputs.py"], cwd=folder, check=True, capture_output=True, timeout=300)
    for name in ("rewards.py", "planted.py"):
        shutil.copy(HERE / name, folder)
    return folder


@contextlib.contextmanager
def closed(project, python):
    """The project's commands then have that Python, and a network of their own."""
    with clusters.network() as network, tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path.
        project.prefix, project.patience, project.python = network.prefix, 3000, python
        project.env |= {"PATH": f"{python.parent}:{project.env['PATH']}", "TMPDIR": short, "HF_HUB_OFFLINE": "1"}
        project.bundle = project.root.parent / "bundle"
        yield project
