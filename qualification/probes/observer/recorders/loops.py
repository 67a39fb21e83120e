"""Which framework's loop the program trains in, and its settings. The harness derives twins and resumes from them."""

from __future__ import annotations

from collections.abc import Callable

from ..integrations.base import Loop
from ..listener import Listener
from ..updates import Step


class Loops(Listener):
    _claim: tuple[str, Callable[[], Loop]] | None = None
    _has_told = False

    def claim(self, framework: str, describe: Callable[[], Loop]) -> None:
        """Frameworks are built on one another. The outermost comes first, and is the one that counts."""
        if not self._claim:
            self._claim = (framework, describe)

    def prepare_step(self, step: Step) -> None:
        """At the first update the loop is all set up."""
        if self._claim and not self._has_told:
            framework, describe = self._claim
            try:
                self.observer.journal.write(describe())
            except (AttributeError, TypeError):
                self.observer.cannot_see(f"the settings of this release of {framework}")
        self._has_told = True
