"""Megatron-LM and Megatron Core."""

import itertools
import os
import re

from qualification.checkpoints.layouts import STAMP, Layout
from qualification.checkpoints.values import Piece, Tensor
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
_BUCKET = re.compile(r"optimizer\.distributed\..*\.bucket_idx_\d+\.\w+$")
_ALIGNMENT = 64
# Megatron Bridge, which NeMo RL trains with, saves its whole configuration, and sets these anew to resume.
_BRIDGE = {
    r"run_config\.yaml/(?:checkpoint/(?:load\w*|save|pretrained_checkpoint|finetune|ckpt_step)|logger/.*)": STAMP,
    r"run_config\.yaml/train/(?:train_iters|exit_\w+)": STAMP,
    r"run_config\.yaml/.*": "other",
}


def _padding(key: str, tensor: Tensor) -> list[Piece]:
    """The distributed optimizer aligns each parameter in its bucket, and saves each gap as a chunk of `torch.empty`.

    So a chunk that starts out of line is a gap, unless it goes on with a parameter that the rank before it began.
    """

    def rank(piece: Piece) -> str:
        return os.path.basename(str(piece.span.source)).rpartition("_")[0]

    gaps: list[Piece] = []
    pieces = (
        sorted(tensor.pieces, key=lambda piece: piece.corner) if _BUCKET.search(key) and len(tensor.shape) == 1 else []
    )
    for before, piece in itertools.pairwise(pieces):
        fits = 0 < piece.corner[0] % _ALIGNMENT <= _ALIGNMENT - piece.shape[0]
        if fits and (rank(before) == rank(piece) or before in gaps[-1:]):
            gaps.append(piece)
    return gaps


BRIDGE = Framework("Megatron Bridge", layout=Layout("Megatron Bridge", r"run_config\.yaml/checkpoint/save", _BRIDGE))
MEGATRON = Framework(
    "Megatron",
    "megatron",
    "megatron-core",
    checkpoint="{out}/iter_{step:07d}",
    layout=Layout(
        "Megatron",
        rf"{_COMMON}/(?:checkpoint_version|iteration|opt_param_scheduler/num_steps)",
        _GROUPS,
        padding=_padding,
    ),
    options={"updates": ["train_iters"], "precision": ["params_dtype"], "offload": ["cpu_offload"]},
)
