"""A rollout engine that does not sample from the policy that the trainer scores."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from qualification.reference.faults.planting import Original, after, fault, replace
from qualification.reference.training import rollout, sources
from qualification.reference.training.rollout import RolloutEngine
from qualification.reference.training.trainer import Trainer


@fault
def stale_weights() -> None:
    def load(original: Original, self: Trainer, folder: Any) -> None:
        initial = self.publication()
        initial = dataclasses.replace(initial, weights={name: w.clone() for name, w in initial.weights.items()})
        original(self, folder)
        waiting = [dataclasses.replace(initial, version=self.version)]
        replace(self, "publication", lambda current: waiting.pop() if waiting else current())

    replace(Trainer, "load", load)


@fault
def frozen_engine() -> None:
    def receive(original: Original, self: RolloutEngine, publication: Any) -> None:
        if self.version == 0:
            original(self, publication)
        self.version = publication.version

    replace(RolloutEngine, "receive", receive)


@fault
def reset_version() -> None:
    after(Trainer, "load", lambda self: setattr(self, "version", 1))


@fault
def stale_prefix_cache() -> None:
    """The engine holds the right weights, so only the log-probabilities can show it."""
    remembered: dict[tuple[int, ...], Tensor] = {}

    def embed(original: Original, tokens: Tensor) -> Tensor:
        rows = zip(tokens.tolist(), original(tokens), strict=True)
        return torch.stack([remembered.setdefault(tuple(row), state) for row, state in rows])

    after(RolloutEngine, "__init__", lambda self: replace(self.model.model.embed_tokens, "forward", embed))


@fault
def score_without_temperature() -> None:
    replace(sources, "token_logprobs", lambda score, logits, tokens, temperature: score(logits, tokens, 1.0))


@fault
def renormalise_top_k() -> None:
    def truncated(original: Original, logits: Tensor, temperature: float) -> Any:
        return original(logits.masked_fill(logits < logits.topk(6).values[..., -1:], -torch.inf), temperature)

    replace(rollout, "log_distribution", truncated)


@fault
def dropout_in_scoring() -> None:
    def noisy(self: Any) -> None:
        self.actor.model.model.norm.register_forward_hook(lambda _, __, out: torch.nn.functional.dropout(out, 0.1))

    after(Trainer, "__init__", noisy)
