"""The Transformers Trainer."""

import re
from collections.abc import Iterator

from qualification.checkpoints.layouts import STAMP, Layout
from qualification.checkpoints.policy import Values
from qualification.frameworks.framework import Framework

_TIMING = (
    r"(?:[^/]*/)*(?:[^/]*_)?(?:(?:run)?times?|timing|per_second|seconds|profiling|mem|memory|throughput)(?:[_/].*)?"
)
_LOGGED = re.compile(r"(.*log_history/\d+/)(loss|reward|grad_norm)$")
_GROUPS = {
    rf"trainer_state\.json/log_history/\d+/{_TIMING}": STAMP,
    r"training_args\.bin/(?:output_dir|logging_dir|run_name|resume_from_checkpoint)": STAMP,
    r"trainer_state\.json/stateful_callbacks/TrainerControl/.*": STAMP,
    r"trainer_state\.json/(?:log_history(?:/.*)?|total_flos|num_input_tokens_seen|best_\w+)": "logs",
    # It has no other cursor: a resume skips as many batches as these imply.
    r"trainer_state\.json/(?:global_step|epoch)": "cursor",
    r"(?:trainer_state\.json|training_args\.bin|\w*config\.json|tokenizer\w*\.json)/.*": "other",
    r"scaler\.pt/.*": "optimizer",
}


def _logged(values: Values) -> Iterator[tuple[str, int, float | None]]:
    for key, summary in values.items():
        if (match := _LOGGED.match(key)) and (step := values.get(match[1] + "step")) and step.number:
            yield match[2], int(step.number), summary.number


TRAINER = Framework(
    "Hugging Face Trainer",
    "transformers",
    "transformers",
    hallmark=r"(?:sentence_)?transformers\.[\w.]*Trainer\b",
    checkpoint="{out}/checkpoint-{step}",
    preload=lambda script: ["transformers.trainer"],
    layout=Layout("Hugging Face Trainer", r"trainer_state\.json/global_step", _GROUPS),
    options={"updates": ["max_steps"], "precision": ["torch_dtype", "mixed_precision"]},
    logged=_logged,
)
