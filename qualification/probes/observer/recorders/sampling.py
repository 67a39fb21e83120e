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

from .. import tensors
from ..journal import text_digest
from ..listener import Listener, guarded
from ..patching import Hook
from ..settings import TALLY_MARK
from ..tallies import tally
from ..tokens import Pass
from .draw_events import Discarded, Drew, RolloutBegan, ScoredTokens, StrayDraw
from .draw_measures import generator_state, measure
from .model_calls import ModelCall

# In the run's folder, with an empty file for each size of vocabulary that any process has drawn from.
_WIDTHS_FOLDER = "drawn"
_MOST_ROWS = 2048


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
    is_new: bool = True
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


def _remaining(rows: list[_Row], fed: list[str]) -> list[_Row] | None:
    """The rows that go on, if the sampler takes finished ones out of its batch."""
    candidates = iter(rows)
    found = [next((row for row in candidates if not row.stopped and row.text.endswith(text)), None) for text in fed]
    return [row for row in found if row] if all(found) else None


def _declared_stops(model: Any) -> list[int]:
    settings = (
        getattr(model, "generation_config", None) if hasattr(model, "generate") else getattr(model, "config", None)
    )
    stops = getattr(settings, "eos_token_id", None)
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
        self.uses_multinomial = False
        self.replayer: Any = None
        """In a run of the ledger, it chooses the tokens."""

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
        if (
            not isinstance(probabilities, Tensor)
            or not probabilities.numel()
            or tensors.local(probabilities[:0]) is None
        ):
            return original(*arguments, **named)
        draws = arguments[1] if len(arguments) > 1 else named.get("num_samples")
        self.uses_multinomial |= self.scores_of(probabilities.shape[-1]) is not None
        return self.drawn(
            probabilities,
            draws,
            lambda: original(*arguments, **named),
            lambda: generator_state(probabilities, named.get("generator")),
        )

    @property
    def has_scores(self) -> bool:
        return bool(self._thread.scores)

    def scores_of(self, width: int) -> Tensor | None:
        """Those of the latest pass, if nothing has been drawn from them yet."""
        scores = self._thread.scores.get(width)
        return scores.values if scores else None

    def drawn(self, probabilities: Tensor, draws: Any, draw: Callable[[], Tensor], state: Callable[[], str]) -> Tensor:
        """Returns the tokens. `draw` makes the program's own, and `state` gives that of its generator before."""
        rows, rollout = self._rows_for(probabilities, draws), self._thread.rollout
        if not (rows and rollout):
            return draw()
        stream = state() if rollout.is_new else ""
        self._stream = self._stream or stream
        flat = probabilities.detach().reshape(len(rows), -1)
        if self.replayer:
            chosen: Tensor = self.replayer.choose(rollout.number, [row.number for row in rows], flat)
            chosen = chosen.reshape(*probabilities.shape[:-1], 1)
        else:
            chosen = draw()
        self._note_draw(rollout, rows, flat, chosen, stream)
        return chosen

    @guarded
    @torch.no_grad()
    def _rows_for(self, probabilities: Tensor, draws: Any) -> list[_Row]:
        """Empty if it is not known what the draws are for."""
        thread, width = self._thread, probabilities.shape[-1]
        if thread.call and width in thread.scores:
            self._follow(thread.call, thread.scores[width])
            thread.call, thread.scores = None, {}
        rollout, size = thread.rollout, probabilities.numel() // width
        if rollout and rollout.pid == os.getpid() and rollout.sampler.width == width and draws == 1:
            rows = rollout.rows[rollout.drawn : rollout.drawn + size]
            if len(rows) == size:
                return rows
        if self._is_new("stray", width):
            self._publish(width)
            self.observer.journal.write(StrayDraw(width))
        return []

    @guarded
    @torch.no_grad()
    def _note_draw(
        self, rollout: _Rollout, rows: list[_Row], probabilities: Tensor, chosen: Tensor, stream: str
    ) -> None:
        scores = rollout.scores[rollout.drawn : rollout.drawn + len(rows)]
        rollout.drawn += len(rows)
        chosen = chosen.reshape(-1, 1).to(scores.device)
        measures = measure(probabilities.to(scores.device), scores, chosen)
        event = Drew(rollout.number, time.time_ns(), [], [], [], stream)
        for row, token, of_row in zip(rows, chosen[:, 0].tolist(), measures):
            if not row.stopped:
                row.text += chr(token)
                event.rows.append(row.number)
                event.tokens.append(token)
                event.measures.append(of_row)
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
        # A new batch's prompt may happen to be the end of an old row. The others then differ in more than a filler.
        fillers = {text[-1] for row, text in pairs if text[-1] != row.text[-1]}
        if len(fillers) > 1 or not all(row.text[:-1].endswith(text[:-1]) for row, text in pairs):
            return None
        if discarded := [row for row, text in pairs if text[-1] != row.text[-1]]:
            filler = ord(fillers.pop())
            self.observer.journal.write(Discarded(rollout.number, [row.number for row in discarded], filler))
        for row in discarded:
            row.text, row.stopped = row.text[:-1], True
        return rollout.rows

    def _follow(self, call: ModelCall, scores: _Scores) -> None:
        """Finds out which rows the coming draws are for."""
        thread, sampler, ids = self._thread, self._sampler(call, scores), call.ids.tolist()
        rollout, fed = thread.rollout, list(map(_text, ids))
        is_whole = rollout and rollout.pid == os.getpid() and rollout.drawn == len(rollout.rows)
        if rollout and is_whole and rollout.sampler is sampler and (rows := self._going_on(rollout, fed)):
            rollout.rows, rollout.scores, rollout.drawn, rollout.is_new = rows, scores.values, 0, False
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
            weights=None if sampler.is_trained or self.replayer else self._weights(call),
            names=call.parameter_names() if self._is_new("names", sampler.number) else [],
            layouts=call.layouts(),
        )
        self.observer.journal.write(began)
        if self.replayer:
            prompts = [row[padding:] for row, padding in zip(ids, began.padding)]
            self.replayer.begin(rollout.number, prompts, began.declared_stops)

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
