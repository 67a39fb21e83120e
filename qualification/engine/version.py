"""Tells one build of the judges from another, whether or not anyone raised the version number."""

import functools
import hashlib
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_NEVER_JUDGE = {"blends", "cli", "rewards", "probes", "reference", "scaffold"}


@functools.cache
def judges_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*")):
        name = path.relative_to(_PACKAGE)
        if path.suffix in (".py", ".j2", ".css", ".toml") and name.parts[0] not in _NEVER_JUDGE:
            digest.update(name.as_posix().encode() + b"\0" + path.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    return digest.hexdigest()
