"""Lines that fit the terminal."""

import shutil
import sys
import textwrap

WIDTH = 100


def width() -> int:
    return min(shutil.get_terminal_size().columns, WIDTH) if sys.stdout.isatty() else WIDTH


def wrapped(text: str, indent: int) -> list[str]:
    """A path stays whole, so that it can be copied."""
    room = max(width() - indent, 20)
    return textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False, replace_whitespace=False) or [""]
