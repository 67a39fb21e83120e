"""Saves and resumes in a loop that the program itself runs, where nothing else can bring it to the same place.

The resumed process goes through the first updates unrecorded and uphill, so that whatever is not loaded is wrong.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from ..listener import Listener


class Replay(Listener):
    def attach(self) -> None:
        self._done: set[int] = set()
        """The updates after which it has saved or loaded."""

    def is_wanted(self) -> bool:
        return bool(self.observer.settings.vary.resume_after)

    def begin(self) -> None:
        """An integration calls this before the first update, if its loop is the program's."""
        self.observer.updates.to_skip = self.observer.settings.vary.resume_after

    def between_updates(self, save: Callable[[str], Any], load: Callable[[str], Any]) -> None:
        """An integration calls this before each forward pass, with its library's ways to save to a folder and load."""
        vary, updates = self.observer.settings.vary, self.observer.updates
        if updates.to_skip:
            return
        reached = vary.resume_after + updates.done
        for action, after in ((load, vary.resume_after), (save, vary.save_after)):
            if after and after == reached and after not in self._done:
                self._done.add(after)
                action(os.path.join(vary.folder, str(after)))

    def change_loss(self, loss: Any) -> Any:
        return -loss if self.observer.updates.to_skip else loss
