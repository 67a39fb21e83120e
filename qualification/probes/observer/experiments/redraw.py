"""Gives the global generators other seeds at the first training pass, which shows whether their draws change anything."""

from __future__ import annotations

from typing import Any

from ..listener import Listener
from ..settings import REDRAW
from .seeding import Seeding


class Redraw(Listener):
    _is_done = False

    def is_wanted(self) -> bool:
        return REDRAW in self.observer.settings.experiments

    def training_pass_started(self, module: Any, arguments: Any) -> None:
        if not self._is_done:
            self._is_done = True
            self.observer.find(Seeding).seed_anew()
