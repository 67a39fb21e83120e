"""The trace that any trainer can write: JSON Lines of samples, updates and publications (docs/trace.md)."""

from dataclasses import dataclass
from typing import Any

import msgspec

from qualification.io.messages import InputError
from qualification.io.text import decode, json_lines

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


def parse(data: bytes, source: str) -> list[Event]:
    events = []
    for number, row in json_lines(decode(data, source), source):
        if not isinstance(row, dict):
            raise InputError(f"{source}:{number}: expected a JSON object")
        fields = {name.lower(): value for name, value in row.items()}
        kind = str(fields.pop("event", "record")).lower()
        if kind == "start":
            if fields.get("format", FORMAT) != FORMAT:
                raise InputError(f"{source}:{number}: trace format {fields['format']} needs a newer qualify")
            continue
        try:
            typed = msgspec.convert(fields, _KINDS[kind]) if kind in _KINDS else None
        except msgspec.ValidationError as error:
            raise InputError(f"{source}:{number}: in this {kind} event: {error}") from None
        update = fields.get("update")
        events.append(Event(kind, update if type(update) is int else None, fields, typed))
    return events
