"""The tokens that a model samples in this process, each with the probability that it was really drawn with."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import generators, tensors
from ..journal import text_digest
from ..listener import Listener, guarded
from ..patching import Hook
from ..tokens import Pass
from ..updates import Step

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
    """How many optimizer steps had been taken."""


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
class Sampled:
    rows: int
    digest: str
    stream: str
    """The state of the generator before the first draw."""


@dataclass
class _Fields:
    sampled: Sampled | None


@dataclass
class _Round:
    """One pass of the sampler, after which each row gets a token."""

    rows: list[Sample]
    scores: Tensor
    drawn: int = 0


def text_of(ids: list[int]) -> str:
    return "".join(map(chr, ids))


def _measure(probabilities: Tensor, scores: Tensor, chosen: Tensor) -> list[list[float]]:
    """For each row, the first four fields of its `Draw`. The sharpness is the slope of the logarithms over the scores."""
    logs = (probabilities.double() / probabilities.double().sum(1, keepdim=True)).log()
    kept, scores = logs > -60, scores.double()

    def centred(values: Tensor) -> Tensor:
        values = values.where(kept, 0)
        return (values - values.sum(1, keepdim=True) / kept.sum(1, keepdim=True)) * kept

    x, y = centred(scores), centred(logs)
    sharpness = (x * y).sum(1) / (x * x).sum(1)
    correlation = (x * y).sum(1) / (x.norm(dim=1) * y.norm(dim=1))
    left = (scores * sharpness[:, None]).softmax(1).mul(kept).sum(1).log()
    logprob = logs.gather(1, chosen)[:, 0].where(correlation >= LEAST_CORRELATION, torch.nan)
    raw = scores.log_softmax(1).gather(1, chosen)[:, 0]
    return torch.stack([logprob, raw, sharpness, left], 1).tolist()


class Sampling(Listener):
    def attach(self) -> None:
        self.samples: collections.deque[Sample] = collections.deque(maxlen=MAX_SAMPLES)
        self.stepped: list[set[int]] = []
        """For each optimizer step so far, the ids of the modules that it changed."""
        self._samplers: dict[int, Sampler] = {}
        self._start_window()

    def _start_window(self) -> None:
        self._waiting: tuple[Pass, Tensor] | None = None
        """The latest pass without gradients and its last scores, until something is drawn from them."""
        self._round: _Round | None = None
        self._new: list[Sample] = []
        self._stream: str | None = None

    def hooks(self) -> Iterator[Hook]:
        yield Hook("torch:multinomial", self._multinomial)
        yield Hook("torch:Tensor.multinomial", self._multinomial)
        # The hooks are in place by now, and TorchScript has to know the wrapper as the function that it replaced.
        torch.jit._builtins._register_builtin(torch.multinomial, "aten::multinomial")

    def tokens_scored(self, seen: Pass) -> None:
        """Nothing more is done unless a draw follows."""
        self._waiting = None
        scores = seen.outputs[-1][1] if seen.outputs else seen.ids
        if scores.is_floating_point() and scores.dim() in (2, 3) and len(scores) == len(seen.ids):
            last = (scores[:, -1] if scores.dim() == 3 else scores).clone()  # A sampler may divide them in place.
            seen.release_tensors()
            self._waiting = (seen, last)

    def _multinomial(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling() or not (self._waiting or self._round):
            return original(*arguments, **named)
        probabilities = arguments[0] if arguments else named["input"]
        default = torch.default_generator
        if probabilities.is_cuda:
            default = torch.cuda.default_generators[probabilities.device.index]
        stream = generators.state_of(named.get("generator") or default) if self._stream is None else self._stream
        chosen = original(*arguments, **named)
        if type(chosen) is Tensor and tensors.local(chosen) is not None:
            self._note_draw(probabilities.detach(), chosen, stream)
        return chosen

    @guarded
    @torch.no_grad()
    def _note_draw(self, probabilities: Tensor, chosen: Tensor, stream: str) -> None:
        probabilities = probabilities.reshape(-1, probabilities.shape[-1])
        if self._waiting and self._waiting[1].shape[1] == probabilities.shape[1]:
            (seen, scores), self._waiting = self._waiting, None
            self._round, self._stream = _Round(self._rows(seen), scores), stream
            self.observer.passes.keeps_trained_outputs = True
        current = self._round
        if not current or chosen.numel() != len(probabilities):
            return
        start, end = current.drawn, current.drawn + len(probabilities)
        if end <= len(current.rows) and current.scores.shape[1] == probabilities.shape[1]:
            chosen = chosen.reshape(-1, 1).to(current.scores.device)
            measures = _measure(probabilities.to(chosen.device), current.scores[start:end], chosen)
            for row, token, measure in zip(current.rows[start:end], text_of(chosen[:, 0].tolist()), measures):
                if not row.stopped:
                    row.text, row.fed = row.text + token, row.fed + token
                    row.draws.append(Draw._make([*measure, len(self.stepped)]))
            current.drawn = end

    def _sampler(self, seen: Pass) -> Sampler:
        head, scores = seen.outputs[-1]
        if id(head) not in self._samplers:
            parts = set(map(id, head.modules()))
            trunk = next((module for module, _ in reversed(seen.outputs) if id(module) not in parts), None)
            self._samplers[id(head)] = Sampler(seen.root, head, trunk, scores.shape[-1], torch.finfo(scores.dtype).eps)
        return self._samplers[id(head)]

    def _rows(self, seen: Pass) -> list[Sample]:
        """A row goes on from the last round's if it is fed its newest token alone, or all of its tokens so far."""
        sampler, fed = self._sampler(seen), list(map(text_of, seen.ids.tolist()))
        before = [row for row in self._round.rows if row.sampler is sampler] if self._round else []
        pairs = list(zip(before, fed)) if len(before) == len(fed) else []
        if any(not row.stopped and new in (row.fed, row.fed[-1]) for row, new in pairs):
            for row, new in pairs:
                if (
                    not row.stopped and new[-1] != row.fed[-1]
                ):  # The draw was thrown away, and padding put in its place.
                    row.text, row.draws, row.stopped = row.text[:-1], row.draws[:-1], True
                    sampler.stops.update(map(ord, row.text[-1:]))
            return before
        rows = [Sample(sampler, len(text) - at, text[at:], text, at) for text, (at, *_) in zip(fed, seen.starts)]
        if sampler.is_copy and sampler.weights[0] != len(self.stepped):
            sampler.weights = (len(self.stepped), list(map(self.observer.models.digest, sampler.root.parameters())))
        self.samples.extend(rows)
        self._new.extend(rows)
        return rows

    def describe_window(self) -> _Fields:
        sampled = None
        if self._new:
            sampled = Sampled(len(self._new), text_digest([row.text for row in self._new]), self._stream or "")
        self._start_window()
        return _Fields(sampled)

    def step_taken(self, step: Step) -> None:
        self.stepped.append({id(slot.owner()) for slot in step.stepped.values()})
