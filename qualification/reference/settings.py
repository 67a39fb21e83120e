"""The trainer's settings and its command line. The defaults are the fixture, in which all state matters."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qualification.reference.config import TINY

CHOICES = {
    "objective": ("ppo", "grpo", "dppo", "flow-dppo"),
    "backend": ("torch", "megatron"),
    "dtype": ("float32", "float64", "bfloat16"),
    "actor_optimizer": ("adam", "sgd"),
    "critic_optimizer": ("adam", "sgd"),
}


@dataclass(frozen=True)
class Settings:
    objective: str = "ppo"
    out: Path = Path("out")
    stop: int = 3
    resume: bool = False
    updates: int = 3
    """The schedule's length, which `stop` does not change."""
    backend: str = "torch"
    ranks: int = 1
    config: Path = TINY
    device: str = "cpu"
    dtype: str = "float32"
    recompute: bool = False
    seed: int = 42
    temperature: float = 0.8
    response_tokens: int = 6
    dataset_size: int = 30
    prompts: int = 12
    group_size: int = 4
    """GRPO's samples per prompt; the other objectives take one."""
    steps_per_rollout: int = 2
    replay: int = 8
    """Prompts of the previous rollout whose samples are trained on again. They make mu differ from pi_0."""
    actor_optimizer: str = "adam"
    critic_optimizer: str = "sgd"
    lr: float = 0.03
    critic_lr: float = 0.2
    weight_decay: float = 0.01
    momentum: float = 0.9
    max_grad_norm: float = 1.0

    def __post_init__(self) -> None:
        counts = (self.stop, self.updates, self.ranks, self.response_tokens, self.dataset_size, self.prompts)
        if min(*counts, self.steps_per_rollout) < 1 or self.temperature <= 0 or not 0 <= self.replay <= self.prompts:
            raise ValueError("counts and --temperature must be positive, and --replay at most --prompts")
        if self.ranks > 1 and self.backend != "megatron":
            raise ValueError("--ranks needs --backend megatron")
        if any(
            n * self.samples_per_prompt % (self.steps_per_rollout * self.ranks) for n in (self.prompts, self.replay)
        ):
            raise ValueError("new and replayed samples must divide evenly among the steps and the ranks")

    @property
    def samples_per_prompt(self) -> int:
        return self.group_size if self.objective == "grpo" else 1

    @property
    def total_samples(self) -> int:
        return self.updates * (self.prompts + self.replay) * self.samples_per_prompt

    @property
    def warmup_samples(self) -> int:
        return self.prompts * self.samples_per_prompt


def parse(arguments: Sequence[str] | None = None) -> Settings:
    parser = argparse.ArgumentParser(prog="python -m qualification.reference", allow_abbrev=False)
    for field in dataclasses.fields(Settings):
        flag = "--" + field.name.replace("_", "-")
        if isinstance(field.default, bool):
            parser.add_argument(flag, action="store_true")
        else:
            parser.add_argument(flag, type=type(field.default), default=field.default, choices=CHOICES.get(field.name))
    try:
        return Settings(**vars(parser.parse_args(arguments)))
    except ValueError as error:
        parser.error(str(error))
