"""Makes each reply a function of its prompt and its variant, which is how often that prompt had been asked before.

No generator is drawn from, so the rest of the program gets the same random numbers whatever the replies are.
"""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...events import Event
from ...journal import text_digest
from ...listener import Listener
from ...patching import Hook
from ...recorders.sampling import Sampling
from ...recorders.token_calls import TokenCalls
from ...settings import VARIANTS_PER_RANK
from .rewards import Rewards

# A small random model hardly ever stops, and replies of one length would not show how the loss is averaged.
_SHORTEST_REPLY, _CHANCE_OF_STOP = 2, 0.15


@dataclass
class Variants(Event):
    event = "variants"
    rollout: int
    site: str
    clock: int
    variants: list[int]


@dataclass
class Replayed(Event):
    event = "replayed"
    rollout: int
    rows: list[int]
    logprobs: list[float]


@dataclass
class _Reply:
    key: str
    length: int = 0

    def chance(self, purpose: str) -> float:
        digest = hashlib.sha256(f"{self.key} {self.length} {purpose}".encode()).digest()
        return (int.from_bytes(digest[:6], "big") + 0.5) / 2**48


class Draws(Listener):
    def attach(self) -> None:
        self.sampler_sites: set[str] = set()
        self._replies: dict[tuple[int, int], _Reply] = {}
        self._stops: dict[int, list[int]] = {}
        self._next_variant: dict[str, int] = {}
        self._is_disturbed = False

    def is_wanted(self) -> bool:
        return self.observer.settings.trial is not None

    def check_hooks(self) -> Iterator[Hook]:
        trial, texts = self.observer.settings.trial, self.observer.settings.texts
        assert trial
        self._trial = trial
        self._swaps = {(text_digest(texts[swap.prompt]), swap.variant): swap.other for swap in trial.swaps}
        self.observer.find(Sampling).replayer = self
        if trial.reversed_batches:
            yield Hook("torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch", self._fetch)

    def _fetch(self, original: Callable[..., Any], fetcher: Any, indices: Any) -> Any:
        is_listed = isinstance(indices, (list, tuple)) and tuple(indices) in self._trial.reversed_batches
        return original(fetcher, indices[::-1] if is_listed else indices)

    def _claim(self, prompt: str) -> int:
        """Engines that share the requests count together. Only one process can make a folder."""
        rank = os.environ.get("RANK", "")
        first = int(rank) * VARIANTS_PER_RANK if rank.isdecimal() and torch.distributed.is_initialized() else 0
        for variant in itertools.count(self._next_variant.get(prompt, first)):
            try:
                os.makedirs(os.path.join(self.observer.journal.folder, "variants", f"{prompt}-{variant}"))
            except FileExistsError:
                continue
            break
        self._next_variant[prompt] = variant + 1
        return variant

    def disturb_once(self) -> None:
        if self._trial.disturbs and not self._is_disturbed:
            self._is_disturbed = True
            self.observer.find(Rewards).chance.disturb()

    def window_closed(self) -> None:
        self.disturb_once()

    def begin(self, rollout: int, prompts: list[list[int]], stops: list[int]) -> None:
        calls, variants = self.observer.find(TokenCalls), []
        for row, tokens in enumerate(prompts):
            prompt = text_digest(tokens)
            variant = self._claim(prompt)
            variants.append(self._swaps.get((prompt, variant), variant))
            self._replies[rollout, row] = _Reply(f"{prompt} {variants[-1]}")
        self._stops[rollout] = stops[:1] if self._trial.shortens else []
        site = calls.current.site if calls.current else ""
        self.observer.journal.write(Variants(rollout, site, calls.clock(), variants))
        self.disturb_once()

    def choose(self, rollout: int, rows: list[int], probabilities: Tensor) -> Tensor:
        if call := self.observer.find(TokenCalls).current:
            self.sampler_sites.add(call.site)
        replies = [self._replies[rollout, row] for row in rows]
        sums = probabilities.double().cumsum(1)
        chances = sums.new_tensor([[reply.chance("token")] for reply in replies])
        chosen = (sums < chances * sums[:, -1:]).sum(1, keepdim=True).clamp(max=sums.shape[1] - 1)
        for place, reply in enumerate(replies):
            is_due = reply.length >= _SHORTEST_REPLY and reply.chance("stop") < _CHANCE_OF_STOP
            for stop in self._stops[rollout]:
                if is_due and stop < sums.shape[1] and probabilities[place, stop] > 0:
                    chosen[place] = stop
            reply.length += 1
        logprobs = (probabilities.double().gather(1, chosen) / sums[:, -1:]).log()
        self.observer.journal.write(Replayed(rollout, rows, logprobs[:, 0].tolist()))
        return chosen
