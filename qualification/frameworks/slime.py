"""slime, whose checkpoints are Megatron's."""

from qualification.frameworks.framework import Framework

_OPTIONS = {
    "updates": ["num_rollout"],
    "group_size": ["n_samples_per_prompt"],
    "steps_per_rollout": ["num_steps_per_rollout"],
    "response_length": ["rollout_max_response_len"],
    "offload": ["offload_train"],
    "nodes": ["actor_num_nodes"],
    "gpus_per_node": ["actor_num_gpus_per_node"],
    "rollout_gpus": ["rollout_num_gpus"],
}

SLIME = Framework("slime", "slime", checkpoint="{out}/iter_{step0:07d}", options=_OPTIONS)
