"""`manifest.json` of prepared blends. Its paths are from its own folder."""

from pathlib import Path

import msgspec

from qualification.io.messages import InputError
from qualification.io.text import parse_json, read_text

FORMAT = 1
FILE = "manifest.json"


class Split(msgspec.Struct, frozen=True):
    path: str
    sha256: str
    rows: int


class Origin(msgspec.Struct, frozen=True):
    """A Hub data set is known by its revision, and local files by their hashes."""

    name: str
    revision: str | None
    sha256: dict[str, str]


class Blend(msgspec.Struct, frozen=True):
    input: Origin
    sources: dict[str, Origin]
    rows: int
    resolved: int
    train: Split
    val: Split
    dropped: int = 0
    """Always 0: a row that cannot be resolved is an error."""


class Manifest(msgspec.Struct, frozen=True):
    format: int
    sample: int
    val_rows: int
    blends: dict[str, Blend]

    def splits(self) -> dict[str, Split]:
        return {split.path: split for blend in self.blends.values() for split in (blend.train, blend.val)}


def read(path: Path) -> Manifest:
    fields = parse_json(read_text(path), path)
    if isinstance(fields, dict) and isinstance(version := fields.get("format"), int) and version > FORMAT:
        raise InputError(f"{path}: manifest format {version} needs a newer qualify")
    try:
        return msgspec.convert(fields, Manifest)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: not a manifest of `qualify data prep`: {error}") from None
