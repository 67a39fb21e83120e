"""RECORD: the files that a distribution installed, with their digests."""

import base64
import binascii
import csv
import os
from dataclasses import dataclass
from pathlib import Path

from qualification.io.messages import InputError
from qualification.io.text import read_text


@dataclass(frozen=True, slots=True)
class Installed:
    name: str
    """As RECORD gives it: usually relative to the folder that holds the .dist-info."""
    path: str
    algorithm: str
    digest: str
    """In hex; empty if RECORD has none."""


def read(dist_info: str) -> list[Installed] | None:
    """None if the installer kept no RECORD."""
    record, root = Path(dist_info, "RECORD"), os.path.dirname(dist_info)
    if not record.is_file():
        return None
    files = []
    try:
        for name, stated, *_ in ([*row, ""] for row in csv.reader(read_text(record).split("\n")) if row):
            algorithm, _, encoded = stated.partition("=")
            is_hex = len(encoded) == 64 and algorithm == "sha256"  # Some build tools break the specification so.
            digest = encoded if is_hex else base64.urlsafe_b64decode(encoded + "==").hex()
            files.append(Installed(name, os.path.normpath(os.path.join(root, name)), algorithm, digest))
    except (csv.Error, binascii.Error, ValueError) as error:
        raise InputError(f"{record}: {error}") from None
    return files
