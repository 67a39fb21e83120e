"""What a framework can tell us of its checkpoints: which keys are stamps, which are logs, and where state hides.

A stamp (a timing, an output path, a flag that says "resume") is never compared. A log is compared, but is not state.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from qualification.checkpoints.spans import Span
from qualification.checkpoints.values import Leaf, Piece, Tensor

STAMP = "stamp"


@dataclass(frozen=True)
class Layout:
    name: str
    marker: str
    """A pattern for the end of a key that only this layout has."""
    groups: dict[str, str]
    """By a pattern for the end of a key, its group. The first that matches decides."""
    seeds: str = "(?!)"
    """A pattern for the end of a key that holds a seed, whatever its group."""
    padding: Callable[[str, Tensor], Collection[Piece]] = lambda key, tensor: ()
    """The parts of a tensor that were saved without ever being written."""

    def is_in(self, keys: Collection[str]) -> bool:
        # One search of all the keys at once rules most layouts out, and is many times faster.
        likely = re.search(rf"/(?:{self.marker})$", "\n/".join(["", *keys]), re.MULTILINE)
        return bool(likely) and any(map(at_end(self.marker).search, keys))


def at_end(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|/)(?:{pattern})\Z")


def without_padding(leaves: Mapping[str, Leaf], layouts: Collection[Layout]) -> dict[str, Leaf]:
    """Padding reads as zeros."""
    found = dict(leaves)
    for key, leaf in leaves.items():
        if isinstance(leaf, Tensor) and len(leaf.pieces) > 1:
            blank = {piece.corner for layout in layouts for piece in layout.padding(key, leaf)}
            pieces = (replace(p, span=Span.of(bytes(p.span.length))) if p.corner in blank else p for p in leaf.pieces)
            found[key] = replace(leaf, pieces=tuple(pieces))
    return found
