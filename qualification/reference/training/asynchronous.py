"""Asynchronous rollouts on a logical clock, so that their schedule is the same in every run.

At each tick, every running sample gets one token. Each prompt first waits a while of its own, as if it were long.
Generation goes on while the trainer steps, and across a publication, so one response can come from several versions.
A finished group waits in the buffer, until it is used once, is too old, or turns out to have nothing to teach.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from qualification.reference.training import storage, task
from qualification.reference.training.objectives import token_logprobs
from qualification.reference.training.samples import Sample, last_outputs
from qualification.reference.training.sources import SEED_STRIDE, Supplies

TICKS_WHILE_TRAINING = 3
MAX_ROUNDS_WAITING = 50


@dataclass
class Group:
    delay: int
    samples: list[Sample]

    @property
    def version(self) -> int:
        return self.samples[0].version

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Group:
        return cls(fields["delay"], [Sample(**sample) for sample in fields["samples"]])


def simulated_delay(prompt_id: int) -> int:
    return 16 if prompt_id % 7 == 0 else prompt_id % 3


class AsynchronousSource:
    def __init__(self, supplies: Supplies) -> None:
        self.supplies, self.settings = supplies, supplies.settings
        self.cursor = task.Cursor(range(len(supplies.prompts)), self.settings.seed)
        self.pending: list[Group] = []
        self.buffer: list[Group] = []

    def collect(self, update: int) -> tuple[list[Sample], dict[str, Any]]:
        for _ in range(MAX_ROUNDS_WAITING * (self.settings.response_tokens + 2)):
            self.evict(update)
            if len(self.buffer) >= self.settings.prompts:
                break
            self.tick(update)
        else:
            raise SystemExit("no batch could be filled: the rewards within every group are equal")
        self.buffer.sort(key=lambda group: group.version)  # Stable, so ties keep their order of arrival.
        chosen, self.buffer = self.buffer[: self.settings.prompts], self.buffer[self.settings.prompts :]
        samples = [sample for group in chosen for sample in group.samples]
        self.supplies.record(update, samples)
        for _ in range(TICKS_WHILE_TRAINING):
            self.tick(update)
        return samples, {
            "mean_reward": sum(sample.reward for sample in samples) / len(samples),
            "avg_trajectory_age": self.supplies.engine.version - sum(group.version for group in chosen) / len(chosen),
            "pending": len(self.pending) + len(self.buffer),
        }

    def reason_to_drop(self, group: Group) -> str:
        if self.supplies.engine.version - group.version > self.settings.max_age:
            return "too old"
        return "equal rewards" if len({sample.reward for sample in group.samples}) == 1 else ""

    def evict(self, update: int) -> None:
        judged, self.buffer = [(group, self.reason_to_drop(group)) for group in self.buffer], []
        for group, reason in judged:
            if reason:
                first = group.samples[0]
                self.supplies.trace.write(
                    "drop", update=update, epoch=first.epoch, prompt_id=first.prompt_id, reason=reason
                )
            else:
                self.buffer.append(group)

    def dispatch(self, update: int) -> None:
        supplies, settings = self.supplies, self.settings
        free = settings.prompts * (settings.max_age + 1) - len(self.pending)
        policy = (supplies.engine.version, supplies.engine.held_digest() if free else "")
        for epoch, prompt_id in self.cursor.take(free):
            seeds = [settings.seed + self.cursor.sample_index + offset for offset in range(settings.group_size)]
            self.cursor.sample_index += settings.group_size
            samples = [Sample(epoch, prompt_id, supplies.prompts[prompt_id], seed, *policy) for seed in seeds]
            self.pending.append(Group(simulated_delay(prompt_id), samples))
            supplies.trace.write("draw", update=update, epoch=epoch, prompt_id=prompt_id)

    def is_done(self, sample: Sample) -> bool:
        ended = bool(sample.tokens) and sample.tokens[-1] in self.supplies.engine.config.eos_tokens
        return ended or len(sample.tokens) == self.settings.response_tokens

    def tick(self, update: int) -> None:
        self.dispatch(update)
        if running := [s for group in self.pending if not group.delay for s in group.samples if not self.is_done(s)]:
            self.extend(running)
        capacity, unfinished = 2 * self.settings.prompts * max(self.settings.max_age, 1), []
        for group in self.pending:
            group.delay = max(group.delay - 1, 0)
            if all(map(self.is_done, group.samples)) and len(self.buffer) < capacity:
                self.supplies.reward(group.samples)
                self.buffer.append(group)
            else:
                unfinished.append(group)
        self.pending = unfinished

    @torch.no_grad()
    def extend(self, samples: list[Sample]) -> None:
        """The trainer scores each token now, while it still holds the weights that drew it."""
        sequences, device = [sample.prompt + sample.tokens for sample in samples], self.settings.device
        seeds = [(sample.seed + SEED_STRIDE * len(sample.tokens)) % 2**63 for sample in samples]
        drawn = self.supplies.engine.step(sequences, seeds, self.settings.temperature)
        tokens = torch.tensor([token for token, _ in drawn], device=device)
        scored = token_logprobs(last_outputs(self.supplies.actor, sequences, device), tokens, self.settings.temperature)
        for sample, (token, logprob), score in zip(samples, drawn, scored.tolist(), strict=True):
            sample.tokens.append(token)
            sample.rollout_logprobs.append(logprob)
            sample.trainer_logprobs.append(score)

    def save(self, folder: Path) -> None:
        storage.write_json(folder / "cursor.json", self.cursor.state_dict())
        for name, groups in (("buffer.json", self.buffer), ("pending_buffer.json", self.pending)):
            storage.write_json(folder / name, [dataclasses.asdict(group) for group in groups])

    def load(self, folder: Path) -> None:
        self.cursor.load_state_dict(storage.read_json(folder / "cursor.json"))
        self.buffer, self.pending = (
            [Group.from_dict(fields) for fields in storage.read_json(folder / name)]
            for name in ("buffer.json", "pending_buffer.json")
        )
