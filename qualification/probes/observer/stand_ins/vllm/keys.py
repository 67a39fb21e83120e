"""Seeds for the requests that bring none.

vLLM draws all of them from one stream, so a reply depends on the order of arrival, and on when the engine was started.
Here it depends on the prompt, and on how often that was asked since the weights last came.
"""

from __future__ import annotations

import collections
import contextlib
import hashlib
import itertools
import os
import shutil
from typing import Any


def _digest(*parts: Any) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], "big")


class OwnKeys:
    """For an engine whose caller waits for it, so that timing cannot decide what it is asked."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._asked: collections.Counter[int] = collections.Counter()

    def seed_for(self, *request: Any) -> int:
        key = _digest(self._seed, *request)
        self._asked[key] += 1
        return _digest(key, self._asked[key])

    def start_anew(self) -> None:
        self._asked.clear()


class SharedKeys:
    """For engines behind a load balancer. They count together, so it does not matter which of them gets a request."""

    def __init__(self, seed: int, folder: str) -> None:
        self._seeds, self._asked = os.path.join(folder, "engines"), os.path.join(folder, "asked")
        os.makedirs(os.path.join(self._seeds, str(seed)), exist_ok=True)

    def seed_for(self, *request: Any) -> int:
        key = _digest(min(map(int, os.listdir(self._seeds))), *request)
        for count in itertools.count(1):
            with contextlib.suppress(FileExistsError):  # Only one process can make the folder.
                os.makedirs(os.path.join(self._asked, f"{key}-{count}"))
                break
        return _digest(key, count)

    def start_anew(self) -> None:
        shutil.rmtree(self._asked, ignore_errors=True)
