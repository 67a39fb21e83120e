"""The trainer's settings and its command line. The defaults are the fixture, in which all state matters."""

import argparse
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qualification.reference.config import TINY
from qualification.reference.trainable import TRAINABLE

CHOICES = {
    "objective": tuple(TRAINABLE),
    "task": ("fixture", "copy"),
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
    save_every: int = 1
    keep: int = 0
    """How many checkpoints stay; 0 for all."""
    backend: str = "torch"
    ranks: int = 1
    spawn: bool = False
    """Each rank is a new interpreter, as it always is on CUDA."""
    distributed_optimizer: bool = False
    """Megatron shares Adam's state out among the ranks."""
    streams: int = 0
    """Shares of the data; by default one for each rank. A resume may have any number of ranks that divides it."""
    config: Path = TINY
    model: str = ""
    """A Hugging Face folder, whose config, weights and tokenizer take the place of `config`."""
    device: str = "cpu"
    rollout_device: str = ""
    ray: bool = False
    """Trainer and rollout engine are actors on the cluster at $RAY_ADDRESS."""
    offload: bool = False
    """On CUDA, the trainer gives up its memory while the engine samples."""
    micro_batch: int = 0
    dtype: str = "float32"
    mixed_precision: bool = False
    recompute: bool = False
    pack: int = 0
    """The capacity of a packed row; 0 pads instead."""
    task: str = "fixture"
    rows: str = ""
    """JSON Lines of prompts and labels for `model`, in place of `task`."""
    prompt_key: str = "prompt"
    label_key: str = "label"
    prompt_tokens: int = 512
    chat: bool = False
    reward: str = "label"
    """label, math, proof, or module:function."""
    judge: str = ""
    judge_model: str = ""
    proof_alpha: float = 1.0
    proof_beta: float = 0.0
    zero_groups: bool = False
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
    constant_lr: bool = False
    weight_decay: float = 0.01
    momentum: float = 0.9
    max_grad_norm: float = 1.0
    kl_coefficient: float = 0.0
    kl_target: float = 0.1
    # Asynchronous GRPO. The published recipe has a maximum age of 4, a min-p of 0.001, an error threshold of 2 and an
    # on-policy ratio, under which nothing would be evicted, capped or clipped in three small updates.
    max_age: int = 1
    min_p: float = 0.1
    target_entropy: float = 0.4
    error_threshold: float = 4.0
    on_policy_ratio: bool = False

    def __post_init__(self) -> None:
        counts = (self.stop, self.updates, self.ranks, self.response_tokens, self.prompts, self.steps_per_rollout)
        if min(*counts, self.save_every) < 1 or min(self.temperature, self.kl_target) <= 0:
            raise ValueError("counts, --temperature and --kl-target must be positive")
        if min(self.keep, self.pack, self.streams, self.max_age, self.replay) < 0 or self.replay > self.prompts:
            raise ValueError("no count may be negative, and --replay must be at most --prompts")
        if self.stream_count % self.ranks or self.dataset_size < self.stream_count:
            raise ValueError("--streams must be a multiple of --ranks, and at most --dataset-size")
        shares = self.steps_per_rollout * self.stream_count
        if any(n % self.stream_count or n * self.samples_per_prompt % shares for n in (self.prompts, self.replay)):
            raise ValueError("new and replayed samples must divide evenly among the steps and the streams")
        if self.rows and not self.model:
            raise ValueError("--rows needs --model, for its tokenizer")
        if (self.ray or self.offload) and (self.ranks > 1 or self.backend != "torch"):
            raise ValueError("--ray and --offload run on one rank of the torch back end")
        if self.micro_batch < 0 or (self.micro_batch and self.asynchronous):
            raise ValueError(
                "--micro-batch must be positive, and is not for async-grpo, whose mean is over whole steps"
            )
        if self.asynchronous and self.stream_count > 1:
            raise ValueError("async-grpo runs on one rank")
        if self.distributed_optimizer and self.backend != "megatron":
            raise ValueError("--distributed-optimizer is for the Megatron back end")
        plain = self.dtype == "float32" and not (self.recompute or self.mixed_precision or self.pack)
        if self.backend == "megatron" and not plain:
            raise ValueError("the Megatron back end runs in float32, without --recompute or --pack")

    @property
    def asynchronous(self) -> bool:
        return TRAINABLE[self.objective].asynchronous

    @property
    def config_file(self) -> Path:
        return Path(self.model, "config.json") if self.model else self.config

    @property
    def engine_dtype(self) -> str:
        return "float16" if self.mixed_precision else self.dtype

    @property
    def grouped(self) -> bool:
        """Whether advantages come from groups, with no critic."""
        return not TRAINABLE[self.objective].critic

    @property
    def stream_count(self) -> int:
        return self.streams or self.ranks

    @property
    def samples_per_prompt(self) -> int:
        return self.group_size if self.grouped else 1

    @property
    def total_samples(self) -> int:
        return self.updates * (self.prompts + (0 if self.asynchronous else self.replay)) * self.samples_per_prompt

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
