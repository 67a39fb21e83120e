"""The tokens that this process draws, each with the probability that it was really drawn with."""

from __future__ import annotations

import collections
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import generators, tensors
from ..events import Event
from ..journal import text_digest
from ..listener import Listener, guarded
from ..patching import Hook
from ..settings import TALLY_MARK
from ..tallies import tally
from ..tokens import Pass
from .model_calls import ModelCall

# Between the drawn distribution and the model's last scores. Below it, those are not what was drawn from.
LEAST_CORRELATION = 0.98
# In the run's folder, with an empty file for each size of vocabulary that any process has drawn from.
_WIDTHS_FOLDER = "drawn"
_MOST_ROWS = 2048


@dataclass
class RolloutBegan(Event):
    event = "rollout"
    number: int
    sampler: int
    time: int
    width: int
    precision: float
    rows: list[list[int]]
    padding: list[int]
    declared_stops: list[int]
    weights: list[str] | None


@dataclass
class Drew(Event):
    event = "drew"
    rollout: int
    time: int
    rows: list[int]
    tokens: list[int]
    measures: list[list[float]]


@dataclass
class Discarded(Event):
    """The latest draw of these rows was thrown away, and padding put in its place."""

    event = "discarded"
    rollout: int
    rows: list[int]


@dataclass
class StrayDraw(Event):
    """Something was drawn from scores that no pass over tokens was seen to give, or to a row that is not known."""

    event = "stray_draw"
    width: int


@dataclass
class ScoredTokens(Event):
    event = "scored_tokens"
    width: int


@dataclass
class _Sampled:
    rows: int
    digest: str
    stream: str
    """The state of the generator before the first draw."""


@dataclass
class _Fields:
    sampled: _Sampled | None


@dataclass
class Sampler:
    number: int
    embedding: Any
    head: Any
    """The module that makes the scores."""
    trunk: Any
    """The one whose output the head takes."""
    width: int
    has_prompts: bool
    """Its first rows had more than one token."""
    is_trained: bool = False


class _Scores(NamedTuple):
    """The last position of one output."""

    values: Tensor
    head: Any
    before: list[Any]
    """The modules that gave the outputs up to this one."""


@dataclass
class _Row:
    number: int
    text: str
    """With its padding. Token ids are held as characters, which compare quickly."""
    stopped: bool = False


@dataclass
class _Rollout:
    number: int
    sampler: Sampler
    rows: list[_Row]
    """Those that the latest pass was over."""
    scores: Tensor
    drawn: int = 0
    """How many of the rows have had their draw from these scores."""
    pid: int = field(default_factory=os.getpid)


class _Thread(threading.local):
    call: ModelCall | None = None
    """The latest without gradients, until something is drawn from it."""
    rollout: _Rollout | None = None
    precision = 0.0

    def __init__(self) -> None:
        self.scores: dict[int, _Scores] = {}
        """By their width, since a value head may be called between the scores and the draw."""
        self.modules: list[Any] = []


def _text(ids: list[int]) -> str:
    return "".join(map(chr, ids))


def _measure(probabilities: Tensor, scores: Tensor, chosen: Tensor) -> list[list[float]]:
    """For each row: the token's log-probability under the scores, the slope of the logarithms over the scores (which is
    one over the temperature), what a cut such as top-k added to the token's logarithm, and what anything else did."""
    logs = (probabilities.double() / probabilities.double().sum(1, keepdim=True)).log()
    kept, scores = logs > -60, scores.double()
    sharpness, correlation = fit_line(scores, logs, kept)
    tempered = (scores * sharpness[:, None]).log_softmax(1)
    cut = -tempered.exp().mul(kept).sum(1).log()
    processing = (logs - tempered).gather(1, chosen)[:, 0] - cut
    raw = scores.log_softmax(1).gather(1, chosen)[:, 0]
    measures = [raw, sharpness, cut, processing.where(correlation >= LEAST_CORRELATION, torch.nan)]
    return torch.stack(measures, 1).float().tolist()


def fit_line(x: Tensor, y: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, the slope and the correlation."""

    def centred(values: Tensor) -> Tensor:
        values = values.where(counted, 0)
        return (values - values.sum(1, keepdim=True) / counted.sum(1, keepdim=True)) * counted

    x, y = centred(x), centred(y)
    return (x * y).sum(1) / (x * x).sum(1), (x * y).sum(1) / (x.norm(dim=1) * y.norm(dim=1))


def _remaining(rows: list[_Row], fed: list[str]) -> list[_Row] | None:
    """The rows that go on, if the sampler takes finished ones out of its batch."""
    candidates = iter(rows)
    found = [next((row for row in candidates if not row.stopped and row.text.endswith(text)), None) for text in fed]
    return [row for row in found if row] if all(found) else None


def _declared_stops(model: Any) -> list[int]:
    stops = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    return [stop for stop in (stops if isinstance(stops, (list, tuple)) else [stops]) if isinstance(stop, int)]


class Sampling(Listener):
    def attach(self) -> None:
        self.samplers: dict[int, Sampler] = {}
        """By the ids of their heads."""
        self._thread = _Thread()
        self._numbers = itertools.count()
        self._told: set[tuple[Any, ...]] = set()
        self._new_rows: collections.deque[_Row] = collections.deque(maxlen=_MOST_ROWS)
        """Those since the last update."""
        self._stream: str | None = None
        self._last_weights: list[str] = []

    def hooks(self) -> Iterator[Hook]:
        yield Hook("torch:multinomial", self._multinomial)
        yield Hook("torch:Tensor.multinomial", self._multinomial)
        # The hooks are in place by now, and TorchScript has to know the wrapper as the function that it replaced.
        torch.jit._builtins._register_builtin(torch.multinomial, "aten::multinomial")

    def widths(self) -> set[int]:
        """The sizes of the vocabularies that any process of the run has drawn from."""
        try:
            return set(map(int, os.listdir(os.path.join(self.observer.journal.folder, _WIDTHS_FOLDER))))
        except FileNotFoundError:
            return set()

    def _is_new(self, *key: Any) -> bool:
        key = (os.getpid(), *key)  # A forked child has to speak for itself.
        is_new = key not in self._told
        self._told.add(key)
        return is_new

    def _publish(self, width: int) -> None:
        if self._is_new("width", width):
            folder = os.path.join(self.observer.journal.folder, _WIDTHS_FOLDER)
            os.makedirs(folder, exist_ok=True)
            open(os.path.join(folder, str(width)), "a").close()

    def tokens_scored(self, seen: Pass) -> None:
        """Little is done unless a draw follows."""
        thread = self._thread
        if thread.call and thread.call.includes(seen):
            return
        thread.call, thread.scores, thread.modules, thread.precision = ModelCall(seen), {}, [], 0.0
        latest: dict[int, tuple[Any, Tensor, list[Any]]] = {}
        for module, output in seen.outputs:
            if output.is_floating_point() and output.dim() in (2, 3) and len(output) == len(seen.ids):
                thread.precision = max(thread.precision, torch.finfo(output.dtype).eps)
                thread.modules.append(module)
                if not any(output is kept for _, kept, _ in latest.values()):  # An outer module only hands it on.
                    latest[output.shape[-1]] = (module, output, list(thread.modules))
        for module, output, modules in latest.values():
            self._keep(module, output, modules)
        seen.release_tensors()

    def module_left(self, module: Any, inputs: Any, output: Any, depth: int) -> None:
        thread = self._thread
        if depth or not thread.call or self.observer.passes.in_backward:
            return
        if torch.is_grad_enabled() or self.observer.passes.has_embedded_tokens:
            thread.call, thread.scores = None, {}
        elif thread.call.goes_on_with(module, output):
            thread.precision = max(thread.precision, torch.finfo(output.dtype).eps)
            thread.modules.append(module)
            self._keep(module, output, thread.modules)

    def _keep(self, module: Any, output: Tensor, modules: list[Any]) -> None:
        if not output.numel():
            return
        last = (output[:, -1] if output.dim() == 3 else output).clone()  # A sampler may divide them in place.
        self._thread.scores[output.shape[-1]] = _Scores(last, module, list(modules))
        if self._is_new("scored", output.shape[-1]):
            self.observer.journal.write(ScoredTokens(output.shape[-1]))

    def _multinomial(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling() or self.observer.capture:
            return original(*arguments, **named)
        probabilities: Any = arguments[0] if arguments else named.get("input")
        stream = self._stream
        if stream is None and self._thread.call and isinstance(probabilities, Tensor):
            default = torch.default_generator
            if probabilities.is_cuda:
                default = torch.cuda.default_generators[probabilities.device.index]
            stream = generators.state_of(named.get("generator") or default)
        chosen = original(*arguments, **named)
        if type(chosen) is Tensor and chosen.numel() and tensors.local(chosen) is not None:
            self._note_draw(probabilities, chosen, stream)
        return chosen

    @guarded
    @torch.no_grad()
    def _note_draw(self, probabilities: Tensor, chosen: Tensor, stream: str | None) -> None:
        thread, width = self._thread, probabilities.shape[-1]
        probabilities = probabilities.detach().reshape(-1, width)
        if thread.call and width in thread.scores:
            self._follow(thread.call, thread.scores[width])
            thread.call, thread.scores, self._stream = None, {}, stream
        rollout = thread.rollout
        rows = []
        if rollout and rollout.pid == os.getpid() and rollout.sampler.width == width:
            rows = rollout.rows[rollout.drawn : rollout.drawn + len(probabilities)]
        if not (rollout and len(rows) == len(probabilities) == chosen.numel()):
            if self._is_new("stray", width):
                self._publish(width)
                self.observer.journal.write(StrayDraw(width))
            return
        scores = rollout.scores[rollout.drawn : rollout.drawn + len(rows)]
        rollout.drawn += len(rows)
        chosen = chosen.reshape(-1, 1).to(scores.device)
        measures = _measure(probabilities.to(scores.device), scores, chosen)
        event = Drew(rollout.number, time.time_ns(), [], [], [])
        for row, token, measure in zip(rows, chosen[:, 0].tolist(), measures):
            if not row.stopped:
                row.text += chr(token)
                event.rows.append(row.number)
                event.tokens.append(token)
                event.measures.append(measure)
        self.observer.journal.write(event)

    def _sampler(self, call: ModelCall, scores: _Scores) -> Sampler:
        if id(scores.head) not in self.samplers:
            inner = set(map(id, scores.head.modules()))
            trunk = next((module for module in reversed(scores.before) if id(module) not in inner), None)
            width, has_prompts = scores.values.shape[1], call.ids.shape[1] > 1
            self.samplers[id(scores.head)] = Sampler(
                len(self.samplers), call.embedding, scores.head, trunk, width, has_prompts
            )
        return self.samplers[id(scores.head)]

    def _going_on(self, rollout: _Rollout, fed: list[str]) -> list[_Row] | None:
        """A row goes on if it is fed its latest tokens, whether those are all or only the newest."""
        if len(fed) != len(rollout.rows):
            return _remaining(rollout.rows, fed)
        pairs = [(row, text) for row, text in zip(rollout.rows, fed) if not row.stopped]
        if not any(row.text.endswith(text) for row, text in pairs):
            return None
        if discarded := [row for row, text in pairs if text[-1] != row.text[-1]]:
            self.observer.journal.write(Discarded(rollout.number, [row.number for row in discarded]))
        for row in discarded:
            row.text, row.stopped = row.text[:-1], True
        return rollout.rows

    def _follow(self, call: ModelCall, scores: _Scores) -> None:
        """Finds out which rows the coming draws are for."""
        thread, sampler, ids = self._thread, self._sampler(call, scores), call.ids.tolist()
        rollout, fed = thread.rollout, list(map(_text, ids))
        is_whole = rollout and rollout.pid == os.getpid() and rollout.drawn == len(rollout.rows)
        if rollout and is_whole and rollout.sampler is sampler and (rows := self._going_on(rollout, fed)):
            rollout.rows, rollout.scores, rollout.drawn = rows, scores.values, 0
        elif sampler.has_prompts and len(ids[0]) == 1:  # Their earlier tokens are in a cache.
            thread.rollout = None
        else:
            rows = [_Row(number, text) for number, text in enumerate(fed)]
            thread.rollout = _Rollout(next(self._numbers), sampler, rows, scores.values)
            self._begin(thread.rollout, call, ids)

    def _begin(self, rollout: _Rollout, call: ModelCall, ids: list[list[int]]) -> None:
        sampler = rollout.sampler
        self._publish(sampler.width)
        self._new_rows += rollout.rows
        began = RolloutBegan(
            number=rollout.number,
            sampler=sampler.number,
            time=time.time_ns(),
            width=sampler.width,
            precision=self._thread.precision,
            rows=ids,
            padding=[starts[0] for starts in call.starts],
            declared_stops=_declared_stops(call.root),
            weights=None if sampler.is_trained else self._weights(call),
        )
        self.observer.journal.write(began)

    def _weights(self, call: ModelCall) -> list[str]:
        digests = list(map(self.observer.models.digest, call.parameters()))
        if digests != self._last_weights[:-1]:
            self._last_weights = [*digests, f"{TALLY_MARK}{tally(call.parameters())}"]
        return self._last_weights

    def describe_window(self) -> _Fields:
        rows, stream = list(self._new_rows), self._stream
        self._new_rows.clear()
        self._stream, self._thread.rollout = None, None
        return _Fields(_Sampled(len(rows), text_digest([row.text for row in rows]), stream or "") if rows else None)
