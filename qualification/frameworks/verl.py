"""verl."""

from qualification.checkpoints.layouts import STAMP, Layout
from qualification.frameworks.framework import Framework

_GROUPS = {
    r"fsdp_config\.json/world_size|ckpt_contents\.json/(?:.*/)?\w*(?:time|_at|timestamp)": STAMP,
    r"data\.pt/.*": "cursor",
    r"extra_state[^/]*/rng/.*": "rng",
    r"critic/model[^/]*\.pt/.*": "critic",
    r"huggingface/[^/]*\.(?:json|txt|jinja)(?:/.*)?": "other",
}
_OPTIONS = {"updates": ["total_training_steps"], "group_size": ["rollout.n"], "precision": ["model_dtype"]}
_OPTIONS |= {
    "response_length": ["max_response_length"],
    "offload": ["param_offload"],
    "gpus_per_node": ["trainer.n_gpus_per_node", "n_gpus_per_node"],
    "nodes": ["trainer.nnodes"],
}
_LAYOUT = Layout("verl", r"(?:actor|critic)/(?:fsdp_config\.json|ckpt_contents\.json|extra_state[^/]*)/.*", _GROUPS)

VERL = Framework(
    "verl",
    "verl",
    "verl",
    hallmark=r"verl\.(?:trainer|workers|experimental)\b",
    checkpoint="{out}/global_step_{step}",
    layout=_LAYOUT,
    options=_OPTIONS,
)
