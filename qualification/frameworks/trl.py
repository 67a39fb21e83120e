"""TRL, whose checkpoints are the Transformers Trainer's."""

import json
from collections.abc import Iterator
from typing import Any

from qualification.core.diagnosis import Basis, Cause
from qualification.frameworks.framework import Framework, Split


def _preload(script: str) -> list[str]:
    """Its top level is lazy, so the trainer's own module is named."""
    return [
        f"trl.trainer.{kind.lower()}_trainer" for kind in ("GRPO", "RLOO", "DPO", "SFT") if f"{kind}Trainer" in script
    ]


def _argument(split: Split, name: str) -> Any:
    return json.loads(split.value(rf"training_args\.bin/{name}") or "null")


def _unsaved_completions(split: Split) -> Iterator[Cause]:
    names = ("steps_per_generation", "num_iterations", "gradient_accumulation_steps")
    steps, iterations, accumulation = (_argument(split, name) or 1 for name in names)
    if split.update * accumulation % (steps * iterations):
        text = f"the resumed run samples new completions, as the split falls inside a generation cycle of {steps * iterations} micro-steps"
        advice = (
            "TRL keeps them in `_buffered_inputs`, in memory only. Save that buffer, or save only when a cycle ends."
        )
        yield Cause(Basis.KNOWN_ISSUE, text, advice, "cursor")


def _first_epoch_order(split: Split) -> Iterator[Cause]:
    shuffles = _argument(split, "num_generations") and _argument(split, "shuffle_dataset") is not False
    if shuffles and float(split.value(r"trainer_state\.json/epoch") or 0) >= 1:
        advice = "TRL's RepeatSampler is neither saved nor told the epoch. Seed it in `set_epoch`, or set `shuffle_dataset=False`."
        yield Cause(Basis.KNOWN_ISSUE, "a later epoch is shuffled as if it were the first", advice, "cursor")


TRL = Framework(
    "TRL",
    "trl",
    "trl",
    hallmark=r"trl\.(?:[\w.]*Trainer\b|scripts\.(?!utils))",
    checkpoint="{out}/checkpoint-{step}",
    preload=_preload,
    options={
        "group_size": ["num_generations"],
        "steps_per_rollout": ["num_iterations"],
        "response_length": ["max_completion_length"],
    },
    known_issues=(_unsaved_completions, _first_epoch_order),
)
