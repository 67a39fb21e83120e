"""The rows of the ledger's runs as arrays, and the same rows in two runs side by side."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from qualification.history.sketches import values_of
from qualification.history.weighings import Row, Site, Weighings
from qualification.oracle.common import Floats

T = TypeVar("T")


def array(packed: str) -> Floats:
    return np.array(values_of(packed), dtype=np.float64)


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values)))) if len(values) else 0.0


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


@dataclass(eq=False)
class Line:
    """One row of a sheet."""

    row: Row
    number: int
    place_in_pass: int

    @functools.cached_property
    def weights(self) -> Floats:
        return array(self.row.weights)

    @functools.cached_property
    def logprobs(self) -> Floats:
        return array(self.row.logprobs)

    @property
    def pull(self) -> float:
        """The mean weight of the tokens that have one."""
        return self.row.total / max(self.row.weighted, 1)

    @property
    def group(self) -> tuple[int, int, int]:
        return self.row.round, self.row.prompt, self.row.drawn_at


class Sheet:
    def __init__(self, weighings: Weighings) -> None:
        self.weighings = weighings
        self.lines: list[Line] = []
        seen = Counter[int]()
        for number, row in enumerate(weighings.rows):
            seen[row.batch] += 1
            self.lines.append(Line(row, number, seen[row.batch]))

    @property
    def precision(self) -> float:
        return self.weighings.precision

    def of_round(self, number: int) -> list[Line]:
        return [line for line in self.lines if line.row.round == number]

    @functools.cached_property
    def replies(self) -> list[Line]:
        """Each reply once in a round, however many epochs train on it."""
        return [same[0] for same in grouped(self.lines, lambda line: (line.group, line.row.variant, line.row.text))]

    @functools.cached_property
    def groups(self) -> list[list[Line]]:
        """Those that have several replies, all of which were seen to be trained on."""
        groups = grouped(self.replies, lambda line: line.group)
        return [group for group in groups if len(group) > 1 and len(group) >= group[0].row.siblings]

    def scores(self, site: Site, line: Line) -> Floats | None:
        """What the site last made of this row before it was trained on."""
        scorings = [each for each in self._scorings.get((site.name, line.row.text), ()) if each[0] < line.row.update]
        found = array(scorings[-1][1]) if scorings else None
        return found if found is not None and len(found) == len(line.row.places) else None

    @functools.cached_property
    def _scorings(self) -> dict[tuple[str, int], list[tuple[int, str]]]:
        found = defaultdict(list)
        for site in self.weighings.scorers:
            for scoring in site.scorings:
                found[site.name, scoring.text].append((scoring.clock, scoring.logprobs))
        return found

    def place(self, line: Line) -> str:
        passes = sorted({other.row.batch for other in self.lines if other.row.update == line.row.update})
        return f"row {line.place_in_pass} of pass {passes.index(line.row.batch) + 1} in update {line.row.update}"


@dataclass(frozen=True, eq=False)
class Pair:
    base: Line
    changed: Line

    @property
    def shifts(self) -> Floats:
        return self.changed.logprobs - self.base.logprobs

    @property
    def responses(self) -> Floats:
        return self.changed.weights - self.base.weights

    def scaled(self, factor: float) -> "Pair":
        changed = replace(self.changed)
        changed.weights = self.changed.weights * factor
        return Pair(self.base, changed)


@dataclass(frozen=True)
class Comparison:
    """The rounds in which one experiment was made, beside the same rounds unchanged."""

    base: Sheet
    changed: Sheet
    pairs: Sequence[Pair]

    @property
    def is_aligned(self) -> bool:
        """Each row is in a pass and an update with as many tokens as before, so the reduction cannot move its weight."""
        before, after = (_sizes(sheet) for sheet in (self.base, self.changed))
        return bool(self.pairs) and all(before[pair.base.number] == after[pair.changed.number] for pair in self.pairs)


def _sizes(sheet: Sheet) -> list[int]:
    tokens = Counter[int]()
    for line in sheet.lines:
        tokens[line.row.update] += line.row.tokens
    return [tokens[line.row.update] for line in sheet.lines]


def compare(base: Sheet, changed: Sheet, rounds: Iterable[int]) -> Comparison:
    pairs = []
    for number in rounds:
        waiting = defaultdict(list)
        for line in changed.of_round(number):
            waiting[line.row.text, tuple(line.row.places)].append(line)
        for line in base.of_round(number):
            if others := waiting[line.row.text, tuple(line.row.places)]:
                pairs.append(Pair(line, others.pop(0)))
    return Comparison(base, changed, pairs)
