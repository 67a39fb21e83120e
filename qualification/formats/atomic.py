"""A file appears whole or not at all."""

import os
import secrets
from pathlib import Path


def write(path: Path, data: bytes, *, overwrite: bool = True, durable: bool = False) -> None:
    """Raises FileExistsError if the file exists and `overwrite` is false."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{secrets.token_hex(6)}")
    try:
        with partial.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(f"{path} exists")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
