"""The events of a ledger's run. They hold tokens, and never leave the work folder and the harness's memory."""

import math
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from qualification.history.token_events import TokenEvents, text_of

KINDS = ("variants", "replayed", "weighed", "paid")


class Texts:
    """Numbers the rows and prompts of all of a command's runs. It stays in the harness's memory."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._lock = threading.Lock()
        self.stops: frozenset[str] | None = None
        """Those at which the trainer was seen to end replies, in the first of the runs."""

    def number(self, text: str) -> int:
        with self._lock:
            return self._numbers.setdefault(text, len(self._numbers))

    def tokens(self, wanted: set[int]) -> tuple[list[int], ...]:
        """By number. Those that are not wanted are empty."""
        with self._lock:
            return tuple(list(map(ord, text)) if number in wanted else [] for text, number in self._numbers.items())


class PassRow(msgspec.Struct):
    tokens: list[int]
    logprobs: list[float]
    weights: list[float]
    bonuses: list[float]
    rests: list[float]
    divergences: dict[int, float]


class Pass(msgspec.Struct):
    site: str
    output: int
    kind: str
    model: int
    trains: bool
    update: int
    clock: int
    time: int
    precision: float
    rows: list[PassRow]
    process: int = 0


@dataclass
class WeighingEvents:
    """Those of one process."""

    variants: dict[int, dict[str, Any]] = field(default_factory=dict)
    logprobs: dict[tuple[int, int], list[float]] = field(default_factory=lambda: defaultdict(list))
    passes: list[Pass] = field(default_factory=list)
    paid: list[tuple[str, float]] = field(default_factory=list)

    def take(self, event: dict[str, Any]) -> None:
        match event["event"]:
            case "variants":
                self.variants[event["rollout"]] = event
            case "replayed":
                for row, logprob in zip(event["rows"], event["logprobs"], strict=True):
                    self.logprobs[event["rollout"], row].append(logprob)
            case "weighed":
                self.passes.append(msgspec.convert(event, Pass, str_keys=True))
            case "paid":
                self.paid.append((text_of(event["tokens"]), event["reward"]))


class Source(NamedTuple):
    """What one process of the run recorded."""

    tokens: TokenEvents
    ledger: WeighingEvents
    updates: int


def at(values: list[float], row: PassRow, place: int) -> float:
    """That of the position before this place of the whole row. A model may give only the last positions."""
    index = place - 1 - (len(row.tokens) - len(values))
    return values[index] if index >= 0 and place < len(row.tokens) else math.nan
