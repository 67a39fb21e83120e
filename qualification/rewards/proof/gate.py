"""The format that a response must have before any judge sees it, and how a score is read."""

import contextlib
from dataclasses import dataclass
from typing import Any

SOLUTION, SELF_EVALUATION = "## Solution", "## Self Evaluation"
MAX_PROOF, MAX_ANALYSIS = 40_000, 20_000


@dataclass(frozen=True)
class Parts:
    reason: str | None
    """Why the response is not well formed."""
    proof: str = ""
    analysis: str = ""
    self_score: float | None = None


def boxed_score(text: str) -> float | None:
    """Of the last box alone: 0, 0.5 or 1."""
    _, box, rest = text.rpartition("\\boxed{")
    inside, closed, _ = rest.partition("}")
    with contextlib.suppress(ValueError):
        return abs(value) if box and closed and (value := float(inside)) in (0, 0.5, 1) else None
    return None


def split(response: str, assert_think_end: bool = False) -> Parts:
    if not response.strip():
        return Parts("empty_response")
    if assert_think_end and "</think>" not in response:
        return Parts("missing_think_end")
    _, header, body = response.rpartition("</think>")[2].partition(SOLUTION)
    if not header:
        return Parts("missing_solution_header")
    proof, header, analysis = (part.strip() for part in body.partition(SELF_EVALUATION))
    if not header:
        return Parts("missing_self_eval_header")
    if (score := boxed_score(analysis)) is None:
        return Parts("invalid_boxed_score")
    if len(proof) > MAX_PROOF:
        return Parts("proof_too_long")
    return Parts("self_verification_too_long") if len(analysis) > MAX_ANALYSIS else Parts(None, proof, analysis, score)


def text_of(response: Any) -> str:
    """Of a plain text, or of a Responses API object: its assistant messages, without its reasoning."""
    if isinstance(response, str):
        return response
    try:
        messages = [
            item
            for item in response["output"]
            if item.get("type", "message") == "message" and item.get("role") == "assistant"
        ]
        return "".join(
            part["text"] for message in messages for part in message["content"] if part.get("type") == "output_text"
        )
    except (TypeError, KeyError, AttributeError):
        raise ValueError("`response` must be a text, or a Responses API object with `output`") from None
