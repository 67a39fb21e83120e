"""What the engine answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .. import gaps


@dataclass
class Logprob:
    logprob: float
    rank: int | None = None
    decoded_token: str | None = None


@dataclass
class CompletionOutput(gaps.Partial):
    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None
    logprobs: list[dict[int, Logprob]] | None
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    routed_experts: None = None

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass
class RequestOutput(gaps.Partial):
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[dict[int, Logprob] | None] | None
    outputs: list[CompletionOutput]
    finished: bool = True
    metrics: None = None
    lora_request: Any = None
    num_cached_tokens: int = 0
