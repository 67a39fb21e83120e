"""Sequences of tokens without their tokens.

A stored sequence says only how far it agrees with others. That is all that a join needs, and no text can be got back
from it, as it could from the digest of each prefix, by trying one token after another.
"""

import bisect
import os
from collections.abc import Iterator

Outline = list[tuple[int, int]]
"""Pairs of a sequence's number and a length, rising: up to that length, the first sequence with these tokens was that
one. Two sequences start with the same `n` tokens exactly if their outlines name the same sequence at `n`."""


def spans(outline: Outline) -> Iterator[tuple[int, int, int]]:
    """A sequence's number, and the start and the end of the tokens that it had first."""
    start = 0
    for number, end in outline:
        yield number, start, end
        start = end


def length(outline: Outline) -> int:
    return outline[-1][1] if outline else 0


def owner(outline: Outline, size: int) -> int:
    """The first sequence that had these first `size` tokens."""
    return next(number for number, end in outline if size <= end)


def shared(one: Outline, other: Outline) -> int:
    """How many tokens the two start with alike."""
    size = 0
    for (ours, our_end), (theirs, their_end) in zip(one, other, strict=False):
        if ours != theirs:
            break
        size = min(our_end, their_end)
        if our_end != their_end:
            break
    return size


def measured_places(outline: Outline, start: int, stride: int) -> list[int]:
    """The places, from `start` on, whose log-probabilities are stored. Equal prefixes get the same choice."""
    places: list[int] = []
    for number, first, end in spans(outline):
        first = max(first, start)
        places += range(first + -(first + number) % stride, end, stride)
    return places


def agreement(one: str, other: str) -> int:
    """How many tokens two sequences start with alike, where they are still held as characters."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


class Outliner:
    """Outlines the sequences of one run. Token ids are held as characters, which compare quickly."""

    def __init__(self) -> None:
        self._sorted: list[str] = []
        self._outlines: dict[str, Outline] = {}

    def outline(self, text: str) -> Outline:
        if text in self._outlines:
            return self._outlines[text]
        at = bisect.bisect(self._sorted, text)
        # No sequence agrees with it further than one of its neighbours in sorted order does.
        neighbours = self._sorted[max(at - 1, 0) : at + 1]
        agreements = ((agreement(text, other), other) for other in neighbours)
        size, nearest = max(agreements, default=(0, ""))
        outline = [
            (number, min(end, size)) for number, start, end in spans(self._outlines.get(nearest, [])) if start < size
        ]
        if size < len(text):
            outline.append((len(self._outlines), len(text)))
        self._sorted.insert(at, text)
        self._outlines[text] = outline
        return outline
