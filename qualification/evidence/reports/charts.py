"""The geometry of the report's charts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from qualification.core.sections import Bars, Scatter

WIDTH, HEIGHT = 300, 160
LEFT, RIGHT, TOP, BOTTOM = 58, 14, 12, 26
MAX_TICKS = 8

Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    lines: list[Points]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def line_chart(*series: Mapping[str, float]) -> Chart:
    """Each series maps an update to a value. They share both axes."""
    updates = sorted({int(update) for points in series for update in points})
    # Halved, so that the distance between two finite values is finite.
    low, high = (pick(value / 2 for points in series for value in points.values()) for pick in (min, max))

    def x(update: int) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * (update - updates[0]) / max(updates[-1] - updates[0], 1), 1)

    def y(value: float) -> float:
        return round(
            HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * ((value / 2 - low) / (high - low) if high > low else 0.5), 1
        )

    lines = [sorted((x(int(update)), y(value)) for update, value in points.items()) for points in series]
    shown = updates[:: -(-len(updates) // MAX_TICKS)]
    return Chart(
        lines, [(x(update), str(update)) for update in shown], [(y(2 * v), f"{2 * v:.3g}") for v in sorted({low, high})]
    )


def updates_of(grid: Mapping[str, Mapping[str, str]]) -> list[str]:
    return sorted({update for cells in grid.values() for update in cells}, key=int)


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    value: float


@dataclass(frozen=True)
class Drawing:
    """Each series has its bars, or its points."""

    bars: list[list[Bar]]
    points: list[Points]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    edges: list[tuple[float, str]]


def _between(value: float, values: list[float], start: float, end: float) -> float:
    low, high = min(values), max(values)
    return round(start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1)


def bar_chart(bars: Bars) -> Drawing:
    """The bars of one thing stand side by side, from a common zero."""
    values = [0.0, *(value for series in bars.series.values() for value in series)]
    things = max(map(len, bars.series.values()))
    slot = (WIDTH - LEFT - RIGHT) / things
    width = min(0.8 * slot / len(bars.series), 24)

    def y(value: float) -> float:
        return _between(value, values, HEIGHT - BOTTOM, TOP)

    def bar(thing: int, number: int, value: float) -> Bar:
        x = LEFT + (thing + 0.5) * slot + (number - len(bars.series) / 2) * width
        return Bar(round(x, 1), min(y(value), y(0)), round(width, 1), round(max(abs(y(value) - y(0)), 1), 1), value)

    drawn = [
        [bar(thing, number, value) for thing, value in enumerate(series)]
        for number, series in enumerate(bars.series.values())
    ]
    x_ticks = [(round(LEFT + (thing + 0.5) * slot, 1), str(thing + 1)) for thing in range(things)]
    ends = [value for value in (min(values), max(values)) if abs(y(value) - y(0)) > 12]
    return Drawing(drawn, [], x_ticks, [(y(value), f"{value:.3g}") for value in (0.0, *ends)], [])


def scatter_chart(scatter: Scatter) -> Drawing:
    """For ratios, on both axes."""
    xs = [0.0, 1.5, *(x for points in scatter.points.values() for x, _ in points)]
    ys = [-1.0, 1.0, *(y for points in scatter.points.values() for _, y in points)]

    def x(value: float) -> float:
        return _between(value, xs, LEFT, WIDTH - RIGHT)

    def y(value: float) -> float:
        return _between(value, ys, HEIGHT - BOTTOM, TOP + 6)

    drawn = [[(x(across), y(up)) for across, up in points] for points in scatter.points.values()]
    x_ticks = [(x(value), f"{value:g}") for value in (0, 0.5, 1, 1.5)]
    edges = [(x(edge), f"{edge:g}") for edge in scatter.edges]
    return Drawing([], drawn, x_ticks, [(y(value), str(value)) for value in (-1, 0, 1)], edges)
