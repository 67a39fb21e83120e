"""An RL loop that optimises something else than it should, in the same way in every run."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from qualification.reference.faults.planting import Original, after, fault, replace
from qualification.reference.model.transformer import Actor
from qualification.reference.training import advantages, objectives, rollout, task, trainer
from qualification.reference.training.rollout import RolloutEngine
from qualification.reference.training.samples import Rollout
from qualification.reference.training.trainer import Trainer

END_TOKEN = 1


@fault
def prompt_loses_its_start() -> None:
    def shortened(original: Original, self: Rollout, samples: Any, *rest: Any) -> None:
        original(self, [dataclasses.replace(sample, prompt=sample.prompt[1:]) for sample in samples], *rest)

    replace(Rollout, "__init__", shortened)


@fault
def end_token_masked() -> None:
    after(Rollout, "__init__", lambda self: self.mask.mul_(self.tokens != END_TOKEN))


@fault
def paid_alike() -> None:
    task.REWARDS["fixture"] = lambda prompt, response: 1.0


@fault
def one_seed_for_a_group() -> None:
    def generate(original: Original, self: RolloutEngine, prompts: Any, seeds: Any, *rest: Any) -> Any:
        return original(self, prompts, [seeds[row - row % 2] for row in range(len(seeds))], *rest)

    replace(RolloutEngine, "generate", generate)


@fault
def norm_left_out_of_the_sync() -> None:
    def put(original: Original, self: RolloutEngine, name: str, tensor: Tensor) -> None:
        if not self.version or name != "model.norm.weight":
            original(self, name, tensor)

    def commit(_: Original, self: RolloutEngine, version: int, published: str) -> None:
        self.version, self.committed = version, published

    replace(RolloutEngine, "put", put)
    replace(RolloutEngine, "commit", commit)


@fault
def old_scores_shifted() -> None:
    after(Rollout, "__init__", lambda self: setattr(self, "rollout_logprobs", self.rollout_logprobs.roll(1, 1)))


@fault
def rewards_on_the_next_row() -> None:
    replace(advantages, "group_advantages", lambda estimate, rewards: estimate(rewards.roll(1, 1)))


@fault
def groups_across_prompts() -> None:
    def estimate(original: Original, rewards: Tensor) -> Any:
        return original(rewards.reshape(rewards.shape[1], -1).T).T.reshape(rewards.shape)

    replace(advantages, "group_advantages", estimate)


@fault
def kl_subtracted() -> None:
    replace(objectives, "k3", lambda k3, *scores: -k3(*scores))


@fault
def reference_is_the_policy() -> None:
    after(Trainer, "__init__", lambda self: setattr(self, "frozen", self.actor))


@fault
def reference_from_another_seed() -> None:
    def other(self: Any) -> None:
        self.frozen = trainer.initial_model(Actor, self.engine.config, self.settings, 0).requires_grad_(False)

    after(Trainer, "__init__", other)


@fault
def upper_clip_ignored() -> None:
    replace(objectives, "_clipped", lambda clip, ratio, advantage, low, high: clip(ratio, advantage, low, 0.28))


@fault
def draws_by_inversion() -> None:
    def draw(_: Original, logprobs: Tensor, generator: torch.Generator) -> int:
        return int((logprobs.exp().cumsum(0)[:-1] < torch.rand((), generator=generator)).sum())

    replace(rollout, "_draw", draw)


@fault
def values_past_the_end() -> None:
    def estimate(original: Original, rewards: Tensor, values: Tensor, lengths: Tensor) -> Any:
        following = values.gather(1, lengths.clamp(max=values.shape[1] - 1)[:, None])[:, 0]
        return original(rewards + following * (lengths < values.shape[1]), values, lengths)

    replace(advantages, "gae", estimate)
