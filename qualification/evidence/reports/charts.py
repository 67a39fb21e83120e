"""The geometry of the report's line charts."""

from collections.abc import Mapping
from dataclasses import dataclass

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
