"""What a stage adds to the reports, as data. Only evidence/reports knows HTML and Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

NOT_RUN = "not run"
Line = tuple[str, Mapping[str, float]]
"""A style, and values by update."""


@dataclass(frozen=True)
class Column:
    """Of the table of objectives and trainers. Entries of one name share a row."""

    position: int
    title: str
    cells: Mapping[str, str]
    absent: str = NOT_RUN


@dataclass(frozen=True)
class Bars:
    title: str
    series: dict[str, list[float]]
    """By name, a value for each of the same few things."""


@dataclass(frozen=True)
class Scatter:
    title: str
    points: dict[str, list[tuple[float, float]]]
    """By the name of each series."""
    edges: list[float]
    """The places on the horizontal axis that are marked."""


@dataclass(frozen=True)
class Figures:
    bars: Bars | None = None
    scatter: Scatter | None = None


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    legend: Mapping[str, str] = field(default_factory=dict)
    """By style, what its lines show."""
    grid: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By row and update, one word."""
    resumed_after: Sequence[int] = ()
    charts: Mapping[str, Sequence[Line]] = field(default_factory=dict)
    figures: Figures | None = None
    terms: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    """By label, a file of the bundle."""
