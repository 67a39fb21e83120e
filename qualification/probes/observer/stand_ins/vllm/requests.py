"""What a request to the engine is made of."""

from __future__ import annotations

import copy
import enum
import uuid
from dataclasses import dataclass, fields
from typing import Any

from .. import gaps, telling

TokensPrompt = TextPrompt = dict
GREEDY_BELOW, LEAST_TEMPERATURE = 1e-5, 1e-2
# Not implemented, so accepted only as None, or at these values, with which they change nothing.
_NEUTRAL: dict[str, Any] = {
    "bad_words": [],
    "extra_args": {},
    "logits_processors": [],
    "flat_logprobs": False,
    "spaces_between_special_tokens": True,
}
# They decide only speed.
_WITHOUT_EFFECT = ("skip_clone", "skip_reading_prefix_cache")


def random_uuid() -> str:
    return uuid.uuid4().hex


class RequestOutputKind(enum.Enum):
    """A request has one output here, which is whole and so is of every kind."""

    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass(init=False)
class SamplingParams(gaps.Partial):
    n: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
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
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE

    def __init__(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, name, value)
        self._settle()

    def __setattr__(self, name: str, value: Any) -> None:
        is_known = name in _WITHOUT_EFFECT or any(name == option.name for option in fields(self))
        if not is_known and value is not None and value != _NEUTRAL.get(name):
            telling.refuse(f"vllm.SamplingParams({name}=...)")
        super().__setattr__(name, value)

    def _settle(self) -> None:
        """vLLM changes these values without being asked, and programs read them back."""
        if 0 < self.temperature < LEAST_TEMPERATURE:
            self.temperature = LEAST_TEMPERATURE
        if self.seed == -1:
            self.seed = None
        self.stop = [self.stop] if isinstance(self.stop, str) else list(self.stop or ())
        self.stop_token_ids = list(self.stop_token_ids or ())
        self._check()
        if self.is_greedy:
            self.top_p, self.top_k, self.min_p = 1.0, 0, 0.0

    def _check(self) -> None:
        """What vLLM refuses is the program's fault."""
        limits = {
            "n is below 1": self.n >= 1,
            "n is above 1 at temperature 0": self.n == 1 or not self.is_greedy,
            "temperature is negative": self.temperature >= 0,
            "top_p is outside (0, 1]": 0 < self.top_p <= 1,
            "top_k is not a whole number from -1 up": isinstance(self.top_k, int) and self.top_k >= -1,
            "min_p is outside [0, 1]": 0 <= self.min_p <= 1,
            "repetition_penalty is not positive": self.repetition_penalty > 0,
            "presence_penalty is outside [-2, 2]": abs(self.presence_penalty) <= 2,
            "frequency_penalty is outside [-2, 2]": abs(self.frequency_penalty) <= 2,
            "max_tokens is below 1": self.max_tokens is None or self.max_tokens >= 1,
            "min_tokens is negative": self.min_tokens >= 0,
            "min_tokens is above max_tokens": self.max_tokens is None or self.min_tokens <= self.max_tokens,
            "logprobs is below -1": (self.logprobs or 0) >= -1,
            "prompt_logprobs is below -1": (self.prompt_logprobs or 0) >= -1,
            "stop has an empty string": all(self.stop),
            "stop has strings, and detokenize is off": self.detokenize or not self.stop,
        }
        for problem, holds in limits.items():
            if not holds:
                raise ValueError(f"vLLM would reject these SamplingParams: {problem}")

    def for_engine(self, vocabulary: int, max_logprobs: int) -> SamplingParams:
        """A copy, checked again, since a program may have changed it and only an engine knows these limits."""
        options = self.clone()
        options._settle()
        for asked in (options.logprobs or 0, options.prompt_logprobs or 0):
            if 0 <= max_logprobs < (vocabulary if asked == -1 else asked):
                raise ValueError(f"more log-probabilities were asked for than the {max_logprobs} of max_logprobs")
        if options.allowed_token_ids is not None and not options.allowed_token_ids:
            raise ValueError("allowed_token_ids allows no token")
        for token in (*(options.logit_bias or ()), *(options.allowed_token_ids or ())):
            if not 0 <= token < vocabulary:
                raise ValueError(f"the SamplingParams name the token {token}, which is outside the vocabulary")
        return options

    @classmethod
    def from_optional(cls, **options: Any) -> SamplingParams:
        """None is the default of an option, but for `max_tokens`, where it lifts the limit."""
        return cls(**{name: value for name, value in options.items() if value is not None or name == "max_tokens"})

    @property
    def is_greedy(self) -> bool:
        return self.temperature < GREEDY_BELOW

    def clone(self) -> SamplingParams:
        return copy.deepcopy(self)
