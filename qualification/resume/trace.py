"""The trace that any trainer can write: JSON Lines of samples, updates and publications (docs/trace.md)."""

import codecs
import functools
import hashlib
import math
import operator
import weakref
from dataclasses import dataclass
from typing import Any

import msgspec

from qualification.io import rows
from qualification.io.messages import InputError
from qualification.io.text import decode

FORMAT = 1


class Sample(msgspec.Struct, frozen=True):
    update: int
    version: int | None = None
    digest: str | None = None
    epoch: int | None = None
    prompt_id: int | str | None = None
    tokens: list[int] | None = None
    reward: float | None = None
    rollout_logprobs: list[float] | None = None
    trainer_logprobs: list[float] | None = None


class Update(msgspec.Struct, frozen=True):
    update: int
    digest: str | None = None
    loss: float | None = None
    mean_reward: float | None = None
    grad_norm: float | None = None
    branches: dict[str, int] = {}
    pending: int = 0


class Draw(msgspec.Struct, frozen=True):
    update: int
    epoch: int
    prompt_id: int | str


class Drop(msgspec.Struct, frozen=True):
    update: int
    epoch: int
    prompt_id: int | str


class Publication(msgspec.Struct, frozen=True):
    """`update` counts the updates that these weights have had."""

    update: int
    version: int
    digest: str


Typed = Sample | Update | Publication | Draw | Drop
_KINDS: dict[str, type[Typed]] = {
    "draw": Draw,
    "drop": Drop,
    "sample": Sample,
    "update": Update,
    "publication": Publication,
}


@dataclass(frozen=True)
class Event:
    kind: str
    update: int | None
    fields: dict[str, Any]
    typed: Typed | None
    """None for a kind of the trainer's own."""

    @functools.cached_property
    def logprob_gaps(self) -> tuple[float, float, int]:
        """The largest, their sum and their number. Infinite where the two sides cannot even be paired."""
        sample = self.typed
        if not isinstance(sample, Sample) or sample.rollout_logprobs is None or sample.trainer_logprobs is None:
            return 0.0, 0.0, 0
        engine, trainer = sample.rollout_logprobs, sample.trainer_logprobs
        if len(engine) != len(trainer) or (sample.tokens is not None and len(sample.tokens) != len(engine)):
            return math.inf, math.inf, 1
        gaps = list(map(abs, map(operator.sub, engine, trainer)))
        return (
            (max(gaps, default=0.0), total, len(gaps)) if math.isfinite(total := sum(gaps)) else (math.inf, math.inf, 1)
        )


# Arms that agree have the same lines, so each is parsed and held once.
_parsed: "weakref.WeakValueDictionary[bytes, Event]" = weakref.WeakValueDictionary()


def _event(line: bytes, source: str, number: int) -> Event | None:
    fields = {name.lower(): value for name, value in rows.parse(line, source, number).items()}
    kind = str(fields.pop("event", "record")).lower()
    if kind == "start":
        if fields.get("format", FORMAT) != FORMAT:
            raise InputError(f"{source}:{number}: trace format {fields['format']} needs a newer qualify")
        return None
    try:
        typed = msgspec.convert(fields, _KINDS[kind]) if kind in _KINDS else None
    except msgspec.ValidationError as error:
        raise InputError(f"{source}:{number}: in this {kind} event: {error}") from None
    update = fields.get("update")
    return Event(kind, update if type(update) is int else None, fields, typed)


def parse(data: bytes, source: str) -> list[Event]:
    events = []
    for number, line in enumerate((data if data.isascii() else decode(data, source).encode()).splitlines(), 1):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            key = hashlib.sha256(line).digest()
            if event := _parsed.get(key) or _event(line, source, number):
                events.append(_parsed.setdefault(key, event))
    return events
