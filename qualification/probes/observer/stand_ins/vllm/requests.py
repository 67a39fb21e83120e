"""What a request to the engine is made of."""

from __future__ import annotations

import copy
import uuid
from dataclasses import dataclass
from typing import Any

from .. import telling

TokensPrompt = TextPrompt = dict
GREEDY_BELOW = 1e-5


def random_uuid() -> str:
    return uuid.uuid4().hex


@dataclass(init=False)
class SamplingParams:
    n: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int | None = None
    max_tokens: int | None = 16
    min_tokens: int = 0
    stop: Any = None
    stop_token_ids: Any = None
    ignore_eos: bool = False
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    include_stop_str_in_output: bool = False

    def __init__(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, name, value)
        self._check()

    def _check(self) -> None:
        """What vLLM refuses is the program's fault."""
        limits = {
            "n must be at least 1": self.n >= 1,
            "n must be 1 when using greedy sampling": self.n == 1 or not self.is_greedy,
            "temperature must be non-negative": self.temperature >= 0,
            "top_p must be in (0, 1]": 0 < self.top_p <= 1,
            "top_k must be 0 (disable), or at least 1": self.top_k >= -1,
            "min_p must be in [0, 1]": 0 <= self.min_p <= 1,
            "repetition_penalty must be greater than zero": self.repetition_penalty > 0,
            "max_tokens must be at least 1": self.max_tokens is None or self.max_tokens >= 1,
            "min_tokens must not exceed max_tokens": self.max_tokens is None or self.min_tokens <= self.max_tokens,
            "stop strings are only supported when detokenize is True": self.detokenize or not self.stop,
        }
        for limit, holds in limits.items():
            if not holds:
                raise ValueError(limit)

    def __setattr__(self, name: str, value: Any) -> None:
        if value and not hasattr(type(self), name):
            telling.refuse(f"vllm.SamplingParams({name}=...)")
        super().__setattr__(name, value)

    @property
    def is_greedy(self) -> bool:
        return self.temperature < GREEDY_BELOW

    @property
    def stop_strings(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else list(self.stop or ())

    def clone(self) -> SamplingParams:
        return copy.deepcopy(self)
