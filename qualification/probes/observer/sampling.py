"""The tokens that a model samples in this process, each with the probability that it was really drawn with."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import journal, seeds, tensors, tokens
from .patching import around

MAX_SAMPLES = 2048
# Between the drawn distribution and the model's last scores. Below it, those are not what was drawn from.
LEAST_CORRELATION = 0.98


class Draw(NamedTuple):
    logprob: float
    raw: float
    """The token's log-probability under the model's scores, before anything was done to them."""
    sharpness: float
    """One over the temperature."""
    kept: float
    """The logarithm of the probability that was left after a cut such as top-k."""
    steps: int


@dataclass
class Sampler:
    root: Any
    head: Any
    """The outermost module whose output is the scores."""
    trunk: Any
    """The one whose output the head takes."""
    width: int
    precision: float
    stops: set[int] = field(default_factory=set)
    """The tokens after which it was seen to stop a row."""
    is_copy: bool = True
    """Until it is seen to be the trained model itself."""
    weights: tuple[int, list[str]] = (-1, [])
    """After how many steps it last sampled, and the digests of its parameters then."""


@dataclass
class Sample:
    """Token ids are held as characters, which compare quickly."""

    sampler: Sampler
    prompt: int
    text: str
    fed: str
    """With its padding."""
    padding: int
    draws: list[Draw] = field(default_factory=list)
    stopped: bool = False


@dataclass
class _Step:
    rows: list[Sample]
    scores: Tensor
    drawn: int = 0


samples: collections.deque[Sample] = collections.deque(maxlen=MAX_SAMPLES)
stepped: list[set[int]] = []
"""For each optimizer step so far, the ids of the modules that it changed."""
_samplers: dict[int, Sampler] = {}
_latest: list[_Step] = []
_window: dict[str, Any] = {}
_new: list[Sample] = []


def text_of(ids: list[int]) -> str:
    return "".join(map(chr, ids))


def _sampler(seen: tokens.Pass) -> Sampler:
    head, scores = seen.outputs[-1]
    parts = set(map(id, head.modules()))
    trunk = next((module for module, _ in reversed(seen.outputs) if id(module) not in parts), None)
    own = Sampler(seen.root, head, trunk, scores.shape[-1], torch.finfo(scores.dtype).eps)
    return _samplers.setdefault(id(head), own)


_waiting: list[tuple[tokens.Pass, Tensor]] = []


def scored(seen: tokens.Pass) -> None:
    """After a pass without gradients. Nothing more is done unless a draw follows."""
    _waiting.clear()
    scores = seen.outputs[-1][1] if seen.outputs else seen.ids
    if scores.is_floating_point() and scores.dim() in (2, 3) and len(scores) == len(seen.ids):
        last = (scores[:, -1] if scores.dim() == 3 else scores).clone()  # A sampler may divide them in place.
        seen.outputs = collections.deque((module, own.new_empty(0, *own.shape[-1:])) for module, own in seen.outputs)
        seen.given_mask  # noqa: B018
        seen.calls = {depth: (module, ()) for depth, (module, _) in seen.calls.items()}
        _waiting.append((seen, last))


def _rows(seen: tokens.Pass) -> list[Sample]:
    """A row goes on from the last step's if it is fed its newest token alone, or all of its tokens so far."""
    sampler, fed = _sampler(seen), list(map(text_of, seen.ids.tolist()))
    before = [row for row in (_latest[0].rows if _latest else ()) if row.sampler is sampler]
    pairs = list(zip(before, fed)) if len(before) == len(fed) else []
    if pairs and any(not row.stopped and new in (row.fed, row.fed[-1]) for row, new in pairs):
        for row, new in pairs:
            if not row.stopped and new[-1] != row.fed[-1]:  # The draw was thrown away, and padding put in its place.
                row.text, row.draws, row.stopped = row.text[:-1], row.draws[:-1], True
                sampler.stops.update(map(ord, row.text[-1:]))
        return before
    rows = [Sample(sampler, len(own) - at, own[at:], own, at) for own, (at, *_) in zip(fed, seen.starts)]
    if sampler.is_copy and sampler.weights[0] != len(stepped):
        sampler.weights = (len(stepped), [tensors.digest(own) for own in sampler.root.parameters()])
    samples.extend(rows)
    _new.extend(rows)
    return rows


def _measure(probabilities: Tensor, scores: Tensor, chosen: Tensor) -> list[list[float]]:
    logs = (probabilities.double() / probabilities.double().sum(1, keepdim=True)).log()
    kept, scores = logs > -60, scores.double()
    x, y = (own.where(kept, 0) for own in (scores, logs))
    x, y = ((own - own.sum(1, keepdim=True) / kept.sum(1, keepdim=True)) * kept for own in (x, y))
    sharpness = (x * y).sum(1) / (x * x).sum(1)
    correlation = (x * y).sum(1) / (x.norm(dim=1) * y.norm(dim=1))
    left = (scores * sharpness[:, None]).softmax(1).mul(kept).sum(1).log()
    own, raw = (each.gather(1, chosen)[:, 0] for each in (logs, scores.log_softmax(1)))
    return torch.stack([own.where(correlation >= LEAST_CORRELATION, torch.nan), raw, sharpness, left], 1).tolist()


@journal.guarded
@torch.no_grad()
def _drew(probabilities: Tensor, chosen: Tensor, stream: str) -> None:
    probabilities = probabilities.reshape(-1, probabilities.shape[-1])
    if _waiting and _waiting[0][1].shape[1] == probabilities.shape[1]:
        seen, scores = _waiting.pop()
        _latest[:] = [_Step(_rows(seen), scores)]
        tokens.sampling_seen[0] = True
        _window.setdefault("stream", stream)
    if not _latest or chosen.numel() != len(probabilities):
        return
    step, end = _latest[0], _latest[0].drawn + len(probabilities)
    if end <= len(step.rows) and step.scores.shape[1] == probabilities.shape[1]:
        chosen = chosen.reshape(-1, 1).to(step.scores.device)
        measures = _measure(probabilities.to(chosen.device), step.scores[step.drawn : end], chosen)
        for row, token, measure in zip(step.rows[step.drawn : end], text_of(chosen[:, 0].tolist()), measures):
            if not row.stopped:
                row.text, row.fed = row.text + token, row.fed + token
                row.draws.append(Draw._make([*measure, len(stepped)]))
        step.drawn = end


def _multinomial(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    if torch.compiler.is_compiling() or not (_waiting or _latest):
        return original(*arguments, **named)
    probabilities = arguments[0] if arguments else named["input"]
    own = (
        torch.cuda.default_generators[probabilities.device.index] if probabilities.is_cuda else torch.default_generator
    )
    stream = "" if "stream" in _window else seeds.state_of(named.get("generator") or own)
    chosen = original(*arguments, **named)
    if type(chosen) is Tensor and tensors.local(chosen) is not None:
        _drew(probabilities.detach(), chosen, stream)
    return chosen


def of_window() -> dict[str, Any] | None:
    found = {**_window, "rows": len(_new), "digest": journal.text_digest([row.text for row in _new])} if _new else None
    for own in (_window, _new, _latest, _waiting):
        own.clear()
    return found


def attach(_: Any) -> None:
    for owner in (torch, Tensor):
        around(owner, "multinomial", _multinomial)
    torch.jit._builtins._register_builtin(torch.multinomial, "aten::multinomial")
