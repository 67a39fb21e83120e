"""The one training loop: roll out, take the steps, publish, save."""

from __future__ import annotations

import dataclasses
import json
import random
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qualification.reference import advantages, ranks, storage, task
from qualification.reference.config import ModelConfig
from qualification.reference.learner import Learner, read
from qualification.reference.model import Actor, Critic, initialise
from qualification.reference.objectives import OBJECTIVES, Loss, token_logprobs, value_loss
from qualification.reference.rollout import Publication, RolloutEngine, digest
from qualification.reference.samples import Rollout, Sample
from qualification.reference.settings import Settings

MakeLearner = Callable[[nn.Module, str, float, Settings], Learner]
SEED_STRIDE = 1_000_003


class Trainer:
    def __init__(self, settings: Settings, make_learner: MakeLearner) -> None:
        self.settings = settings
        config, dtype = ModelConfig.load(settings.config), getattr(torch, settings.dtype)
        torch.manual_seed(settings.seed)
        random.seed(settings.seed)

        def build(kind: type[Actor | Critic], seed: int, optimizer: str, lr: float) -> Learner:
            model = kind(config, settings.device, dtype, settings.recompute)
            initialise(model, config, seed)
            return make_learner(model, optimizer, lr, settings)

        self.actor = build(Actor, settings.seed, settings.actor_optimizer, settings.lr)
        self.critic = None
        if settings.objective != "grpo":
            self.critic = build(Critic, settings.seed + 1, settings.critic_optimizer, settings.critic_lr)
        self.engine = RolloutEngine(config, settings.device, dtype)
        self.prompts = task.make_prompts(settings.dataset_size, config.vocab_size)
        self.cursor = task.Cursor(len(self.prompts), settings.seed)
        self.replay: list[Sample] = []
        self.updates_done = 0
        self.version = 1
        self.trace = storage.Trace(settings.out / "trace.jsonl")

    def run(self) -> None:
        found = storage.latest_checkpoint(self.settings.out)
        if self.settings.resume != bool(found):
            problem = "already holds checkpoints; pass --resume" if found else "holds no checkpoint to resume from"
            raise SystemExit(f"{self.settings.out} {problem}")
        if found:
            self.load(found)
        self.publish()
        while self.updates_done < self.settings.stop:
            fresh = self.roll_out()
            metrics = self.learn(Rollout(fresh + self.replay, self.settings.device))
            self.replay = self.choose_replay(fresh)
            self.updates_done += 1
            self.version += 1
            self.trace.write("update", update=self.updates_done, digest=digest(self.actor.weights()), **metrics)
            self.publish()
            self.save()

    def publication(self) -> Publication:
        weights = self.actor.weights()
        return Publication(self.version, digest(weights), weights)

    def publish(self) -> None:
        publication = self.publication()
        self.engine.receive(publication)
        self.trace.write(
            "publication", update=self.updates_done, version=publication.version, digest=publication.digest
        )

    def roll_out(self) -> list[Sample]:
        settings = self.settings
        chosen = [index for index in self.cursor.take(settings.prompts) for _ in range(settings.samples_per_prompt)]
        first = settings.seed + SEED_STRIDE * self.updates_done + self.cursor.sample_index
        seeds = [(first + offset) % 2**63 for offset in range(len(chosen))]
        self.cursor.sample_index += len(chosen)
        prompts = [self.prompts[index] for index in chosen]
        responses = self.engine.generate(prompts, seeds, settings.response_tokens, settings.temperature)
        samples = [
            Sample(prompt, response.tokens, response.logprobs, task.reward(prompt, response.tokens))
            for prompt, response in zip(prompts, responses, strict=True)
        ]
        rollout = Rollout(samples, settings.device)
        with torch.no_grad():
            scored = token_logprobs(rollout.outputs(self.actor, rollout.all_rows), rollout.tokens, settings.temperature)
        policy = {"update": self.updates_done + 1, "version": self.engine.version, "digest": self.engine.held_digest()}
        for index, seed, sample, row in zip(chosen, seeds, samples, scored.tolist(), strict=True):
            own = {"prompt_id": index, "seed": seed, "trainer_logprobs": row[: len(sample.tokens)]}
            self.trace.write("sample", **policy, **own, **dataclasses.asdict(sample))
        return samples

    def choose_replay(self, fresh: list[Sample]) -> list[Sample]:
        size = self.settings.samples_per_prompt
        groups = random.sample(range(self.settings.prompts), self.settings.replay)
        return [sample for group in groups for sample in fresh[group * size : (group + 1) * size]]

    def learn(self, rollout: Rollout) -> dict[str, Any]:
        settings, critic = self.settings, self.critic
        steps = torch.randperm(len(rollout.rewards)).to(settings.device).chunk(settings.steps_per_rollout)
        metrics: dict[str, Any] = {"mean_reward": float(rollout.rewards.mean()), "branches": Counter()}
        with torch.no_grad():
            old_logits = rollout.outputs(self.actor, rollout.all_rows)
        if critic:
            with torch.no_grad():
                old_values = rollout.outputs(critic, rollout.all_rows)
            raw, returns = advantages.gae(rollout.rewards, old_values, rollout.lengths)
            advantage = advantages.whiten(raw, rollout.mask)

            def critic_loss(rows: Tensor) -> Loss:
                return value_loss(rollout.outputs(critic, rows), old_values[rows], returns[rows], rollout.mask[rows])

            metrics["value_loss"], _ = self.descend(critic, critic_loss, steps, metrics["branches"])
        else:
            grouped = advantages.group_advantages(rollout.rewards.view(-1, settings.group_size))
            advantage = grouped.view(-1, 1).expand_as(rollout.mask)

        def actor_loss(rows: Tensor) -> Loss:
            fixed = {"old_logits": old_logits, "advantages": advantage, "rollout_logprobs": rollout.rollout_logprobs}
            batch = {
                key: value[rows] for key, value in {**fixed, "tokens": rollout.tokens, "mask": rollout.mask}.items()
            }
            logits = rollout.outputs(self.actor, rows)
            return OBJECTIVES[settings.objective]({**batch, "logits": logits, "temperature": settings.temperature})

        metrics["loss"], metrics["grad_norm"] = self.descend(self.actor, actor_loss, steps, metrics["branches"])
        return metrics

    def descend(
        self, learner: Learner, loss_of: Callable[[Tensor], Loss], steps: tuple[Tensor, ...], branches: Counter[str]
    ) -> tuple[float, float]:
        """Takes the steps, each rank on its share. Returns the mean loss and the largest gradient norm."""
        losses, norms = [], []
        for rows in steps:
            loss = loss_of(rows.chunk(self.settings.ranks)[ranks.index()])
            norms.append(learner.step(loss.value, len(rows)))
            branches.update(gradient_clip=int(norms[-1] > self.settings.max_grad_norm))
            for value, taken in ranks.gather((loss.value.item(), loss.branches)):
                losses.append(value)
                branches.update(taken)
        return sum(losses) / len(losses), max(norms)

    def rng_state(self) -> dict[str, Any]:
        return {"python": random.getstate(), "torch": torch.get_rng_state()}

    def load_rng_state(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        torch.set_rng_state(state["torch"])

    def save(self) -> None:
        with storage.new_checkpoint(self.settings.out, self.updates_done) as folder:
            self.actor.save(folder / "actor")
            if self.critic:
                self.critic.save(folder / "critic")
            if ranks.index() == 0:
                torch.save(self.rng_state(), folder / "rng.pt")
                progress = {"update": self.updates_done, "policy_version": self.version}
                for name, value in {
                    "cursor.json": self.cursor.state_dict(),
                    "replay.json": [dataclasses.asdict(sample) for sample in self.replay],
                    "progress.json": {"format": storage.CHECKPOINT_FORMAT, **progress},
                }.items():
                    (folder / name).write_text(json.dumps(value))

    def load(self, folder: Path) -> None:
        progress = json.loads((folder / "progress.json").read_bytes())
        if progress["format"] != storage.CHECKPOINT_FORMAT:
            raise SystemExit(f"{folder} has checkpoint format {progress['format']}, which needs a newer qualify")
        self.updates_done, self.version = progress["update"], progress["policy_version"]
        self.actor.load(folder / "actor")
        if self.critic:
            self.critic.load(folder / "critic")
        self.cursor.load_state_dict(json.loads((folder / "cursor.json").read_bytes()))
        self.replay = [Sample(**fields) for fields in json.loads((folder / "replay.json").read_bytes())]
        self.load_rng_state(read(folder / "rng.pt"))
