"""The layouts that we know, as data: which keys are stamps, which are logs, and where state hides.

A stamp (a timing, a path, a flag that says "resume") is never compared. A log is compared, but is not state.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

STAMP = "stamp"

_TIMING = (
    r"(?:[^/]*/)*(?:[^/]*_)?(?:(?:run)?times?|timing|per_second|seconds|profiling|mem|memory|throughput)(?:[_/].*)?"
)
_MEGATRON_COMMON = r"(?:common\.pt|common_state(?:/shard[^/]*/0)?|model_optim_rng\.pt)"
_MEGATRON_LAUNCH = (
    r"load|save|\w+_(?:load|save|dir|path|port|addr|address|ip)|wandb_\w+|finetune|no_load_\w+|exit_\w+|stop_after\w*"
    r"|start_rollout_id|rlt_start_version|ckpt_step|do_(?:train|valid|test)|(?:curr_)?iteration|resume\w*|dump_details"
)


@dataclass(frozen=True)
class Layout:
    name: str
    marker: str
    rules: tuple[tuple[str, str], ...]
    """A pattern for the end of a key, and its group. The first that matches decides."""


LAYOUTS = (
    Layout(
        "Hugging Face Trainer",
        r"trainer_state\.json/global_step",
        (
            (rf"trainer_state\.json/log_history/\d+/{_TIMING}", STAMP),
            (r"training_args\.bin/(?:output_dir|logging_dir|run_name|resume_from_checkpoint)", STAMP),
            (r"trainer_state\.json/stateful_callbacks/TrainerControl/.*", STAMP),
            (r"trainer_state\.json/(?:log_history(?:/.*)?|total_flos|num_input_tokens_seen|best_\w+)", "logs"),
            (r"trainer_state\.json/(?:global_step|epoch)", "cursor"),
            (r"(?:trainer_state\.json|training_args\.bin|\w*config\.json|tokenizer\w*\.json)/.*", "other"),
            (r"scaler\.pt/.*", "optimizer"),
        ),
    ),
    Layout(
        "Megatron",
        rf"{_MEGATRON_COMMON}/(?:checkpoint_version|iteration|opt_param_scheduler/num_steps)",
        (
            (rf"{_MEGATRON_COMMON}/args/(?:{_MEGATRON_LAUNCH})(?:/.*)?", STAMP),
            (rf"{_MEGATRON_COMMON}/(?:args/(?:consumed|skipped)_\w+|iteration)", "cursor"),
            (rf"{_MEGATRON_COMMON}/(?:args/.*|num_floating_point_operations_so_far)", "logs"),
            (r"global_dataset_state_dict[^/]*/.*|latest_checkpointed_iteration\.txt", "cursor"),
        ),
    ),
    Layout(
        "verl",
        r"(?:actor|critic)/(?:fsdp_config\.json|ckpt_contents\.json|extra_state[^/]*)/.*",
        (
            (r"fsdp_config\.json/world_size|ckpt_contents\.json/(?:.*/)?\w*(?:time|_at|timestamp)", STAMP),
            (r"data\.pt/.*", "cursor"),
            (r"huggingface/[^/]*\.(?:json|txt|jinja)(?:/.*)?", "other"),
        ),
    ),
    Layout(
        "NeMo RL",
        r"training_info\.json/(?:consumed_samples|total_steps|current_step)",
        (
            (r"config\.yaml/(?:logger/.*|.*/(?:max_num_steps|train_iters|checkpoint_dir|\w*log_dir))", STAMP),
            (r"training_info\.json/(?:val[_:].*|train:.*|total_valid_tokens)", "logs"),
            (r"training_info\.json/.*|train_dataloader\w*\.pt/.*", "cursor"),
            (r"config\.yaml/.*|tokenizer/.*", "other"),
        ),
    ),
)


def _at_end(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|/)(?:{pattern})\Z")


def recognise(keys: Iterable[str]) -> list[Layout]:
    listed = list(keys)
    return [layout for layout in LAYOUTS if any(map(_at_end(layout.marker).search, listed))]


def rules(layouts: Iterable[Layout]) -> list[tuple[re.Pattern[str], str]]:
    return [(_at_end(pattern), group) for layout in layouts for pattern, group in layout.rules]
