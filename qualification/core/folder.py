"""One folder of a bundle: collectors write through `Recorder`, and judges read through `Folder`."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from qualification.core.redactor import Redactor
from qualification.io import atomic
from qualification.io.messages import InputError
from qualification.io.text import MIB, read_bytes

MAX_RECORD_BYTES = 512 * MIB
MAX_LOG_BYTES = 8 * MIB
LONGEST_SECRET_BYTES = 8192

T = TypeVar("T")


def to_json(value: Any, indent: int | None = 1) -> bytes:
    """ASCII, so that a file name which is not valid Unicode survives."""
    return json.dumps(msgspec.to_builtins(value), indent=indent, allow_nan=False).encode() + b"\n"


@dataclass(frozen=True)
class Folder:
    """Errors name files from the bundle's root, so that they read the same wherever the bundle lies."""

    root: Path
    name: str = ""

    def __truediv__(self, child: str) -> "Folder":
        return Folder(self.root, self.place(child))

    def place(self, child: str) -> str:
        return f"{self.name}/{child}" if self.name else child

    def has(self, child: str = "") -> bool:
        return (self.root / self.name / child).exists()

    def children(self) -> list[str]:
        path = self.root / self.name
        return sorted(os.listdir(path)) if path.is_dir() else []

    def bytes(self, child: str) -> bytes:
        try:
            return read_bytes(self.root / self.name / child, MAX_RECORD_BYTES)
        except InputError as error:
            raise InputError(f"{self.place(child)}: {str(error).rpartition(': ')[2]}") from None

    def text(self, child: str) -> str:
        return self.bytes(child).decode(errors="replace")

    def read(self, child: str, kind: type[T]) -> T:
        try:
            return msgspec.convert(json.loads(self.bytes(child)), kind, str_keys=True)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise InputError(f"{self.place(child)}: {error}") from None


@dataclass(frozen=True)
class Recorder:
    """Writes the raw files. `redact` knows the secrets, which are replaced on the way from there into the bundle."""

    folder: Folder
    redact: Redactor

    def __truediv__(self, child: str) -> "Recorder":
        return Recorder(self.folder / child, self.redact)

    @property
    def path(self) -> Path:
        return self.folder.root / self.folder.name

    def write(self, child: str, data: bytes) -> None:
        atomic.write(self.path / child, data)

    def record(self, child: str, value: Any, indent: int | None = 1) -> None:
        self.write(child, to_json(value, indent))

    def keep_log(self, child: str, log: Path) -> None:
        """Keeps the start and the end of a long log, cut so that no half of a secret escapes."""
        with log.open("rb") as file:
            size, half, margin = os.fstat(file.fileno()).st_size, MAX_LOG_BYTES // 2, LONGEST_SECRET_BYTES
            if size <= MAX_LOG_BYTES:
                return self.write(child, file.read())
            head = file.read(half + margin)
            file.seek(size - half - margin)
            tail = file.read(half + margin)
        head = head[: min([half, *(start for start, end, _ in self.redact.spans(head) if end > half)])]
        tail = tail[max([margin, *(end for start, end, _ in self.redact.spans(tail) if start < margin)]) :]
        # A secret that nothing has named yet is not among the spans, but it is one word.
        head, tail = re.sub(rb"\s\S{1,512}\Z", b"", head), re.sub(rb"\A\S{1,512}\s", b"", tail)
        self.write(child, head + f"\n[{size - len(head) - len(tail):,} bytes left out]\n".encode() + tail)
