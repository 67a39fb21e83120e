"""The trace that any trainer can write: JSON Lines of samples, updates and publications (docs/trace.md)."""

import codecs
import contextlib
import hashlib
import io
import math
import operator
import weakref
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from qualification.io import rows
from qualification.io.messages import InputError
from qualification.io.text import decode

FORMAT = 1
_CODES = {int: "q", float: "d"}


class Sample(msgspec.Struct, frozen=True):
    update: int
    version: int | None = None
    digest: str | None = None
    epoch: int | None = None
    prompt_id: int | str | None = None
    tokens: Sequence[int] | None = None
    reward: float | None = None
    rollout_logprobs: Sequence[float] | None = None
    trainer_logprobs: Sequence[float] | None = None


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
    logprob_gaps: tuple[float, float, int] = (0.0, 0.0, 0)
    """The largest, their sum and their number. Infinite where the two sides cannot even be paired."""


def _gaps(sample: Sample) -> tuple[float, float, int]:
    engine, trainer = sample.rollout_logprobs, sample.trainer_logprobs
    if engine is None or trainer is None:
        return 0.0, 0.0, 0
    if len(engine) != len(trainer) or (sample.tokens is not None and len(sample.tokens) != len(engine)):
        return math.inf, math.inf, 1
    gaps = list(map(abs, map(operator.sub, engine, trainer)))
    return (max(gaps, default=0.0), total, len(gaps)) if math.isfinite(total := sum(gaps)) else (math.inf, math.inf, 1)


def _packed(value: Any) -> Any:
    """A list of one kind of number takes a quarter of the memory as an array."""
    if type(value) is list and len(kinds := set(map(type, value))) == 1 and (code := _CODES.get(kinds.pop())):
        with contextlib.suppress(OverflowError):
            return array(code, value)
    return value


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
    fields, gaps = {name: _packed(value) for name, value in fields.items()}, (0.0, 0.0, 0)
    if isinstance(typed, Sample):
        arrays = {name: values for name in typed.__struct_fields__ if isinstance(values := fields.get(name), array)}
        gaps, typed = _gaps(typed), msgspec.structs.replace(typed, **arrays)
    update = fields.get("update")
    return Event(kind, update if type(update) is int else None, fields, typed, gaps)


def parse(data: bytes, source: str) -> list[Event]:
    events = []
    plain = data.isascii() and b"\r" not in data
    for number, line in enumerate(io.BytesIO(data if plain else decode(data, source).encode()), 1):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            key = hashlib.sha256(line).digest()
            if event := _parsed.get(key) or _event(line, source, number):
                events.append(_parsed.setdefault(key, event))
    return events
