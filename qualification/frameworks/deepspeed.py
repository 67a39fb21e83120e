"""DeepSpeed."""

from qualification.checkpoints.layouts import Layout
from qualification.frameworks.framework import Framework

_GROUPS = {
    # Under ZeRO, the optimizer's files hold the weights that learn.
    r"optim_states\.pt/optimizer_state_dict/(?:fp32_flat_groups|single_partition_of_fp32_groups)/\d+": "weights",
    r"model_states\.pt/(?:ds_config/.*|random_ltd|data_sampler|global_\w+|skipped_steps)": "other",
}
_LAYOUT = Layout(
    "DeepSpeed", r"[^/]*model_states\.pt/ds_version", {f"[^/]*{key}": group for key, group in _GROUPS.items()}
)

DEEPSPEED = Framework(
    "DeepSpeed",
    "deepspeed",
    "deepspeed",
    hallmark=r"deepspeed\.initialize\b",
    checkpoint="{out}/global_step{step}",
    layout=_LAYOUT,
)
