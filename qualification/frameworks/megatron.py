"""Megatron-LM and Megatron Core."""

from qualification.checkpoints.layouts import STAMP, Layout
from qualification.frameworks.framework import Framework

_COMMON = r"(?:common\.pt|common_state(?:/shard[^/]*/0)?|model_optim_rng\.pt)"
# Where a run writes and listens, and what it sets in order to resume. Where it reads data or weights from is compared.
_LAUNCH = (
    r"(?:critic_)?(?:load|save)|(?:tensorboard|log|config_logger|non_persistent_\w+)_dir|data_cache_path|wandb_\w+"
    r"|\w+_(?:port|addr|address|ip)|finetune|no_load_\w+|exit_\w+|stop_after\w*|start_rollout_id|rlt_start_version"
    r"|ckpt_step|do_(?:train|valid|test)|(?:curr_)?iteration|resume\w*|dump_details"
)
_GROUPS = {
    rf"{_COMMON}/args/(?:{_LAUNCH})(?:/.*)?": STAMP,
    rf"{_COMMON}/args/(?:consumed|skipped)_\w+|global_dataset_state_dict[^/]*/.*": "cursor",
    rf"{_COMMON}/(?:args/)?num_floating_point_operations_so_far": "logs",
    rf"{_COMMON}/args/.*": "other",
    r"optimizer\.(?:state|distributed)\..*": "optimizer",
}

MEGATRON = Framework(
    "Megatron",
    "megatron",
    "megatron-core",
    checkpoint="{out}/iter_{step:07d}",
    layout=Layout("Megatron", rf"{_COMMON}/(?:checkpoint_version|iteration|opt_param_scheduler/num_steps)", _GROUPS),
    options={"updates": ["train_iters"], "precision": ["params_dtype"], "offload": ["cpu_offload"]},
)
