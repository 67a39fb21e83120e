"""Saves and resumes in a loop that the program itself runs, where nothing else can bring it to the same place.

The resumed process goes through the first updates unobserved and uphill, so that whatever is not loaded is wrong.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .. import steps, variation

OWN_LOOP = "the program has a loop of its own, with no switch for it"


def between_updates(save: Callable[[str], Any], load: Callable[[str], Any]) -> Callable[[], None]:
    """What to call before each forward pass."""
    own, done = variation.wanted(), set()
    steps.run.to_replay = own.resume_after

    def attend() -> None:
        reached = -1 if steps.run.to_replay else own.resume_after + steps.run.updates
        for action, after in ((load, own.resume_after), (save, own.save_after)):
            if after and after == reached and after not in done:
                done.add(after)
                action(os.path.join(own.folder, str(after)))

    return attend
