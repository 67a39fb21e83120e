"""What a framework declares."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from qualification.checkpoints.layouts import Layout, at_end
from qualification.checkpoints.policy import Values
from qualification.core.diagnosis import Cause


@dataclass(frozen=True)
class Split:
    """The checkpoint that a diverging run was resumed from."""

    update: int
    values: Values

    def value(self, ending: str) -> str:
        """Of the key that ends so, as JSON; empty if there is none."""
        return next((summary.value for key, summary in self.values.items() if at_end(ending).search(key)), "")


@dataclass(frozen=True)
class Framework:
    name: str
    module: str = ""
    """A script that imports it uses the framework, unless there is a hallmark."""
    package: str = ""
    """The distribution whose version reports give."""
    hallmark: str = ""
    """Where the module has other uses than training, a pattern for the start of a full name that the code must use."""
    checkpoint: str = ""
    """Where it keeps a step's checkpoint."""
    preload: Callable[[str], Sequence[str]] = lambda script: ()
    layout: Layout | None = None
    options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By quantity, such as `group_size`, its own names for it. A dotted name matches by its end."""
    logged: Callable[[Values], Iterable[tuple[str, int, float | None]]] = lambda values: ()
    """The metric, update and value of each point in a checkpoint's log."""
    known_issues: Sequence[Callable[[Split], Iterable[Cause]]] = ()

    def is_used(self, imported: Collection[str], used: Collection[str]) -> bool:
        """By code that imports and uses these full names."""
        if self.hallmark:
            return any(re.match(self.hallmark, name) for name in used)
        return bool(self.module) and any(name.partition(".")[0] == self.module for name in imported)
