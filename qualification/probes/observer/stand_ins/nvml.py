"""The few calls by which programs ask NVIDIA's management library, through `pynvml`, for a GPU's id and its memory."""

from __future__ import annotations

import types
import uuid
from collections.abc import Iterator
from typing import Any

from ..journal import text_digest
from ..listener import Listener
from ..patching import Hook
from ..settings import CUDA
from . import telling

# Programs size their buffers by what is free, and these are real memory here.
TOTAL_BYTES, FREE_BYTES = 80 << 30, 4 << 30


class Nvml(Listener):
    def hooks(self) -> Iterator[Hook]:
        """Any other call gets the library's own error, which programs are used to."""
        memory = types.SimpleNamespace(total=TOTAL_BYTES, free=FREE_BYTES, used=TOTAL_BYTES - FREE_BYTES)
        yield Hook("pynvml:nvmlInit", lambda _: telling.used(CUDA), optional=True)
        yield Hook("pynvml:nvmlShutdown", lambda _: None, optional=True)
        yield Hook("pynvml:nvmlDeviceGetHandleByIndex", lambda _, index: index, optional=True)
        yield Hook("pynvml:nvmlDeviceGetUUID", self._id, optional=True)
        yield Hook("pynvml:nvmlDeviceGetMemoryInfo", lambda *_, **__: memory, optional=True)

    def _id(self, original: Any, handle: int) -> str:
        """Programs name sockets after it, so each run has ids of its own."""
        return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, text_digest((self.observer.journal.folder, handle)))}"
