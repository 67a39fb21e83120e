"""NeMo RL."""

from qualification.checkpoints.layouts import STAMP, Layout
from qualification.frameworks.framework import Framework

_GROUPS = {
    r"config\.yaml/(?:logger/.*|.*/(?:max_num_steps|train_iters|checkpoint_dir|\w*log_dir))": STAMP,
    r"training_info\.json/(?:val[_:].*|train:.*|total_valid_tokens)": "logs",
    r"training_info\.json/consumed_samples|train_dataloader\w*\.pt/.*": "cursor",
    r"(?:training_info\.json|config\.yaml|tokenizer)/.*": "other",
}
_OPTIONS = {
    "updates": ["grpo.max_num_steps", "max_num_steps"],
    "group_size": ["grpo.num_generations_per_prompt", "num_generations_per_prompt"],
}
_OPTIONS |= {
    "response_length": ["policy.generation.max_new_tokens", "max_new_tokens"],
    "precision": ["policy.precision"],
}
_OPTIONS |= {"nodes": ["cluster.num_nodes"], "gpus_per_node": ["cluster.gpus_per_node"]}
_LAYOUT = Layout("NeMo RL", r"training_info\.json/(?:consumed_samples|total_steps|current_step)", _GROUPS)

NEMO_RL = Framework("NeMo RL", "nemo_rl", checkpoint="{out}/step_{step}", layout=_LAYOUT, options=_OPTIONS)
