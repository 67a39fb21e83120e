"""Draws that are made by taking the largest of noisy scores: the Gumbel trick, and probabilities over `exponential_`.

These functions are wrapped only between a pass without gradients and the next training pass, since compiled models
use them too.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..listener import Listener, guarded
from ..patching import Hook, Patches
from ..tokens import Pass
from .draw_measures import LEAST_CORRELATION, fit_line, generator_state
from .sampling import Sampling

_EXPONENTIAL, _UNIFORM = ("Tensor.exponential_",), ("Tensor.uniform_", "rand", "rand_like")


class _Noise(NamedTuple):
    exponential: Tensor
    stream: str


def _chances(noisy: Tensor, exponential: Tensor, scores: Tensor) -> Tensor | None:
    """What was drawn from, if taking the noise out again leaves something that follows the model's scores."""
    noisy, logs = noisy.double(), exponential.log()
    for candidate in (noisy + logs, noisy.log() + logs):
        candidate = candidate.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
        kept = candidate > candidate.amax(1, keepdim=True) - 60
        correlations = fit_line(scores.double(), candidate, kept)[1][kept.sum(1) > 2]
        if len(correlations) and correlations.median() > LEAST_CORRELATION:
            return candidate.softmax(1).float()
    return None


class Races(Listener):
    def attach(self) -> None:
        self._sampling = self.observer.find(Sampling)
        self._patches: Patches | None = None
        self._noise: _Noise | None = None
        self.observer.patches.on_undo(self._unwrap)

    def tokens_scored(self, seen: Pass) -> None:
        self._noise = None
        if self._sampling.uses_multinomial:
            self._unwrap()
        elif not self._patches:
            self._patches = Patches()
            hooks = [
                Hook(f"torch:{name}", functools.partial(self._make_noise, name)) for name in _EXPONENTIAL + _UNIFORM
            ]
            for hook in (*hooks, Hook("torch:argmax", self._argmax), Hook("torch:Tensor.argmax", self._argmax)):
                self._patches.apply(hook, sys.modules["torch"])

    def training_pass_started(self, module: Any, arguments: Any) -> None:
        self._unwrap()

    def _unwrap(self) -> None:
        if self._patches:
            self._patches.undo()
        self._patches = self._noise = None

    def _make_noise(self, name: str, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling() or self.observer.capture or not self._sampling.has_scores:
            return original(*arguments, **named)
        like = (
            arguments[0]
            if arguments and isinstance(arguments[0], Tensor)
            else torch.empty(0, device=named.get("device"))
        )
        stream = generator_state(like, named.get("generator"))
        noise = original(*arguments, **named)
        if noise.dim() and self._sampling.scores_of(noise.shape[-1]) is not None:
            values = noise.detach().double().clone()
            self._noise = _Noise(values if name in _EXPONENTIAL else -values.clamp(min=1e-20).log(), stream)
        return noise

    @guarded
    def _drawn_from(self, noisy: Any, chosen: Tensor, noise: _Noise) -> Tensor | None:
        if not isinstance(noisy, Tensor) or noisy.shape != noise.exponential.shape:
            return None
        width = noisy.shape[-1]
        scores = self._sampling.scores_of(width)
        if scores is None or not chosen.numel() == len(scores) == noisy.numel() // width:
            return None
        return _chances(noisy.detach().reshape(-1, width), noise.exponential.reshape(-1, width), scores)

    def _argmax(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        chosen = original(*arguments, **named)
        if torch.compiler.is_compiling() or not self._noise:
            return chosen
        noise = self._noise
        chances = self._drawn_from(arguments[0] if arguments else None, chosen, noise)
        if chances is None:
            return chosen
        self._noise = None
        return self._sampling.drawn(chances, 1, lambda: chosen, lambda: noise.stream).reshape(chosen.shape)
