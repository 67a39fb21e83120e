"""What a run without layers has made in places such as /tmp. Only those files are its own, and are removed after it.

Each is noted as a folder at the same path in a tree of claims, so that a rename takes along all that lies below.
"""

from __future__ import annotations

import contextlib
import os
import shutil

from .mirror import MEMORY

COMMON_PLACES = ("/tmp", "/var/tmp", MEMORY)
"""Programs make files in these under fixed names."""


class Claims:
    def __init__(self, folder: str) -> None:
        self._tree = os.path.join(folder, os.uname().nodename)
        self._places = [os.path.realpath(place) for place in COMMON_PLACES]

    def covers(self, path: str) -> bool:
        return any(path.startswith(place + "/") for place in self._places)

    def has(self, path: str) -> bool:
        return self.covers(path) and os.path.isdir(self._tree + path)

    def is_free(self, path: str) -> bool:
        parent = os.path.dirname(path)
        return not os.path.lexists(path) and (parent in self._places or self.has(parent))

    def add(self, path: str) -> None:
        os.makedirs(self._tree + path, exist_ok=True)

    def drop(self, path: str) -> None:
        """Whoever uses that name next is not the run."""
        shutil.rmtree(self._tree + path, ignore_errors=True)

    def add_moved(self, source: str, target: str) -> None:
        self.add(target)
        if os.path.islink(source):
            return
        for folder, children, files in os.walk(self._tree + source if self.has(source) else source):
            below = folder.removeprefix(self._tree).removeprefix(source)
            for name in (*children, *files):
                self.add(os.path.join(target + below, name))

    def left(self) -> list[str]:
        """Those that are still there, each before its folder."""
        found = []
        for place in self._places:
            for folder, _, _ in os.walk(self._tree + place, topdown=False):
                path = folder.removeprefix(self._tree)
                if path != place and os.path.lexists(path):
                    found.append(path)
        return found

    def remove_all(self) -> None:
        """A folder stays if someone else has put a file into it."""
        for path in self.left():
            if os.path.realpath(os.path.dirname(path)) == os.path.dirname(path):
                with contextlib.suppress(OSError):
                    if os.path.isdir(path) and not os.path.islink(path):
                        os.rmdir(path)
                    else:
                        os.remove(path)
