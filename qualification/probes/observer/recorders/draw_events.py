"""What sampling.py writes of the tokens that a process draws."""

from __future__ import annotations

from dataclasses import dataclass

from ..events import Event
from ..tokens import Layout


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
    names: list[str]
    """Of those weights, where they are told for the first time."""
    layouts: list[Layout]


@dataclass
class Drew(Event):
    event = "drew"
    rollout: int
    time: int
    rows: list[int]
    tokens: list[int]
    measures: list[list[float]]
    stream: str
    """The state of the generator, if these are the rows' first draws."""


@dataclass
class Discarded(Event):
    """The latest draw of these rows was thrown away, and padding put in its place."""

    event = "discarded"
    rollout: int
    rows: list[int]
    filler: int


@dataclass
class StrayDraw(Event):
    """Something was drawn from scores that no pass over tokens was seen to give, or to a row that is not known."""

    event = "stray_draw"
    width: int


@dataclass
class ScoredTokens(Event):
    event = "scored_tokens"
    width: int
