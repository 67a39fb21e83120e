"""The rollout engine. It has its own copy of the weights, and a publication is the only way to change them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from qualification.reference.config import ModelConfig
from qualification.reference.model.transformer import Actor, KVCache, blank
from qualification.reference.tensor_files import raw_bytes
from qualification.reference.training.objectives import log_distribution
from qualification.reference.training.samples import last_outputs


def digest(weights: Mapping[str, Tensor]) -> str:
    """Covers names, dtypes, shapes and values, so it does not depend on files or sharding."""
    total = hashlib.sha256()
    for name in sorted(weights):
        tensor = weights[name].detach().cpu().contiguous()
        total.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        total.update(raw_bytes(tensor))
    return total.hexdigest()


@dataclass(frozen=True)
class Publication:
    version: int
    digest: str
    weights: Mapping[str, Tensor]


@dataclass(frozen=True)
class Response:
    tokens: list[int]
    logprobs: list[float]


class Engine(Protocol):
    """What the trainer asks of an engine, in its own process or in another."""

    config: ModelConfig
    version: int

    def held_digest(self) -> str: ...

    def receive(self, publication: Publication) -> None: ...

    def step(
        self, sequences: Sequence[list[int]], seeds: Sequence[int], temperature: float
    ) -> list[tuple[int, float]]: ...

    def generate(
        self, prompts: Sequence[list[int]], seeds: Sequence[int], limit: int, temperature: float
    ) -> list[Response]: ...


def _draw(logprobs: Tensor, generator: torch.Generator) -> int:
    return int(torch.multinomial(logprobs.exp(), 1, generator=generator))


class RolloutEngine:
    def __init__(self, config: ModelConfig, device: str, dtype: torch.dtype) -> None:
        self.config, self.device = config, device
        self.model = blank(Actor, config, device, dtype).requires_grad_(False)
        self.version = 0
        self.committed: str | None = None

    def held_digest(self) -> str:
        """Of the weights that it holds now, whatever it was told."""
        return digest(dict(self.model.named_parameters()))

    def receive(self, publication: Publication) -> None:
        self.begin(publication.version, publication.digest)
        for name, tensor in publication.weights.items():
            self.put(name, tensor)
        self.commit(publication.version, publication.digest)

    def begin(self, version: int, published: str) -> None:
        if version < self.version or (version == self.version and self.committed not in (None, published)):
            raise ValueError(f"version {version} cannot replace version {self.version}")
        self.committed = None

    def put(self, name: str, tensor: Tensor) -> None:
        self.model.get_parameter(name).copy_(tensor.detach())

    def commit(self, version: int, published: str) -> None:
        if self.held_digest() != published:
            raise ValueError(f"the weights of version {version} do not have the published digest")
        self.version, self.committed = version, published

    def _require_weights(self) -> None:
        if self.committed is None:
            raise RuntimeError("the engine has no committed weights")

    @torch.no_grad()
    def step(self, sequences: Sequence[list[int]], seeds: Sequence[int], temperature: float) -> list[tuple[int, float]]:
        """One more token for each sequence, with its log-probability. No cache is kept, so weights may change between steps."""
        self._require_weights()
        logprobs = log_distribution(last_outputs(self.model, sequences, self.device), temperature).cpu()
        drawn = [_draw(row, torch.Generator().manual_seed(seed)) for row, seed in zip(logprobs, seeds, strict=True)]
        return [(token, float(row[token])) for token, row in zip(drawn, logprobs, strict=True)]

    def generate(
        self, prompts: Sequence[list[int]], seeds: Sequence[int], limit: int, temperature: float
    ) -> list[Response]:
        """Each sample has its own generator, so the global RNG plays no part."""
        self._require_weights()
        responses = [Response([], []) for _ in prompts]
        for length in sorted({len(prompt) for prompt in prompts}):
            rows = [row for row, prompt in enumerate(prompts) if len(prompt) == length]
            generators = [torch.Generator().manual_seed(seeds[row]) for row in rows]
            tokens = torch.tensor([prompts[row] for row in rows], device=self.device)
            self._decode(tokens, generators, [responses[row] for row in rows], limit, temperature)
        return responses

    @torch.no_grad()
    def _decode(
        self,
        tokens: Tensor,
        generators: list[torch.Generator],
        responses: list[Response],
        limit: int,
        temperature: float,
    ) -> None:
        cache = KVCache(self.config)
        active = set(range(len(responses)))
        for _ in range(limit):
            logprobs = log_distribution(self.model(tokens, cache)[:, -1], temperature).cpu()
            drawn = [_draw(row, generator) for row, generator in zip(logprobs, generators, strict=True)]
            for row in active:
                responses[row].tokens.append(drawn[row])
                responses[row].logprobs.append(float(logprobs[row, drawn[row]]))
            active = {row for row in active if drawn[row] not in self.config.eos_tokens}
            if not active:
                return
            tokens = torch.tensor(drawn, device=self.device)[:, None]
