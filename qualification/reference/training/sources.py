"""Where an update's samples come from. This is the synchronous way; asynchronous.py has the other."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from qualification.reference.training import ranks, storage, task
from qualification.reference.training.learner import Learner, read
from qualification.reference.training.objectives import token_logprobs
from qualification.reference.training.offload import Offload
from qualification.reference.training.rollout import Engine
from qualification.reference.training.samples import Rollout, Sample
from qualification.reference.training.settings import Settings

SEED_STRIDE = 1_000_003


@dataclass(frozen=True)
class Supplies:
    settings: Settings
    prompts: Sequence[list[int]]
    rewards: Callable[[int, list[list[int]]], list[float]]
    engine: Engine
    actor: Learner
    trace: storage.Trace
    offload: Offload

    def reward(self, group: Sequence[Sample]) -> None:
        for sample, reward in zip(
            group, self.rewards(group[0].prompt_id, [member.tokens for member in group]), strict=True
        ):
            sample.reward = reward

    def record(self, update: int, samples: Sequence[Sample]) -> None:
        for sample in samples:
            self.trace.write("sample", update=update, **dataclasses.asdict(sample))


class Source(Protocol):
    def collect(self, update: int) -> tuple[list[Sample], dict[str, Any]]:
        """The samples that this update trains on, a prompt's together, and figures for the trace."""

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


class Stream:
    """A share of the data, with a cursor and a generator of its own. A rank owns one; after a resume on fewer, several."""

    def __init__(self, number: int, prompts: int, settings: Settings) -> None:
        self.number = number
        self.cursor = task.Cursor(range(number, prompts, settings.stream_count), settings.seed)
        self.generator = torch.Generator().manual_seed(settings.seed + 1 + number)

    def folder(self, checkpoint: Path) -> Path:
        return checkpoint / f"stream-{self.number}"

    def save(self, checkpoint: Path) -> None:
        (folder := self.folder(checkpoint)).mkdir()
        storage.write_json(folder / "cursor.json", self.cursor.state_dict())
        torch.save(self.generator.get_state(), folder / "rng.pt")

    def load(self, checkpoint: Path) -> None:
        self.cursor.load_state_dict(storage.read_json(self.folder(checkpoint) / "cursor.json"))
        self.generator.set_state(read(self.folder(checkpoint) / "rng.pt"))


class SynchronousSource:
    """Rolls out with the newest weights, and trains again on a part of the previous rollout."""

    def __init__(self, supplies: Supplies) -> None:
        self.supplies, settings = supplies, supplies.settings
        numbers = range(ranks.index(), settings.stream_count, ranks.size())
        self.streams = [Stream(number, len(supplies.prompts), settings) for number in numbers]
        self.replay: list[Sample] = []

    def collect(self, update: int) -> tuple[list[Sample], dict[str, Any]]:
        by_stream = {}
        for stream in self.streams:
            samples = self.roll_out(stream, update)
            by_stream[stream.number] = samples, self.choose_replay(stream, samples)
        parts = [part for _, part in sorted(item for rank in ranks.gather(by_stream) for item in rank.items())]
        fresh, replayed = [sample for samples, _ in parts for sample in samples], self.replay
        self.replay = [sample for _, chosen in parts for sample in chosen]
        self.supplies.record(update, fresh)
        return fresh + replayed, {"mean_reward": sum(sample.reward for sample in fresh) / len(fresh)}

    def roll_out(self, stream: Stream, update: int) -> list[Sample]:
        supplies, settings, cursor = self.supplies, self.supplies.settings, stream.cursor
        engine = supplies.engine
        policy, samples = (engine.version, engine.held_digest()), []
        for epoch, prompt_id in cursor.take(settings.prompts // settings.stream_count):
            for _ in range(settings.samples_per_prompt):
                index = cursor.sample_index * settings.stream_count + stream.number
                seed = (settings.seed + SEED_STRIDE * (update - 1) + index) % 2**63
                samples.append(Sample(epoch, prompt_id, supplies.prompts[prompt_id], seed, *policy))
                cursor.sample_index += 1
        prompts, seeds = [sample.prompt for sample in samples], [sample.seed for sample in samples]
        with supplies.offload.paused():
            responses = engine.generate(prompts, seeds, settings.response_tokens, settings.temperature)
        for sample, response in zip(samples, responses, strict=True):
            sample.tokens, sample.rollout_logprobs = response.tokens, response.logprobs
        for first in range(0, len(samples), settings.samples_per_prompt):
            supplies.reward(samples[first : first + settings.samples_per_prompt])
        self.score(samples)
        return samples

    @torch.no_grad()
    def score(self, samples: list[Sample]) -> None:
        settings = self.supplies.settings
        rollout = Rollout(samples, settings.device, settings.pack)
        logits = rollout.outputs(self.supplies.actor, rollout.all_rows)
        for sample, row in zip(
            samples, token_logprobs(logits, rollout.tokens, settings.temperature).tolist(), strict=True
        ):
            sample.trainer_logprobs = row[: len(sample.tokens)]

    def choose_replay(self, stream: Stream, fresh: list[Sample]) -> list[Sample]:
        settings = self.supplies.settings
        size = settings.samples_per_prompt
        groups = torch.randperm(len(fresh) // size, generator=stream.generator)[
            : settings.replay // settings.stream_count
        ]
        return [sample for group in groups.tolist() for sample in fresh[group * size : (group + 1) * size]]

    def save(self, folder: Path) -> None:
        for stream in self.streams:
            stream.save(folder)
        if ranks.index() == 0:
            storage.write_json(folder / "replay.json", [dataclasses.asdict(sample) for sample in self.replay])

    def load(self, folder: Path) -> None:
        for stream in self.streams:
            stream.load(folder)
        self.replay = [Sample(**fields) for fields in storage.read_json(folder / "replay.json")]
