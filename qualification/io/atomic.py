"""A file or a folder appears whole or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".partial-{secrets.token_hex(6)}")


@contextlib.contextmanager
def writing(path: Path, *, overwrite: bool = True, durable: bool = False) -> Iterator[BinaryIO]:
    """Raises FileExistsError if the file exists and `overwrite` is false."""
    partial = _beside(path)
    try:
        with partial.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(f"{path} exists")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write(path: Path, data: bytes, *, overwrite: bool = True, durable: bool = False) -> None:
    with writing(path, overwrite=overwrite, durable=durable) as file:
        file.write(data)


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    (partial := _beside(path.absolute())).mkdir()
    try:
        yield partial
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
