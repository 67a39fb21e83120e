"""What a framework can tell us of its checkpoints: which keys are stamps, which are logs, and where state hides.

A stamp (a timing, an output path, a flag that says "resume") is never compared. A log is compared, but is not state.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

STAMP = "stamp"


@dataclass(frozen=True)
class Layout:
    name: str
    marker: str
    """A pattern for the end of a key that only this layout has."""
    groups: dict[str, str]
    """By a pattern for the end of a key, its group. The first that matches decides."""

    def is_in(self, keys: Iterable[str]) -> bool:
        return any(map(at_end(self.marker).search, keys))


def at_end(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|/)(?:{pattern})\Z")
