"""Lines that fit the terminal."""

import re
import shutil
import sys
import textwrap

WIDTH = 100


def width() -> int:
    return min(shutil.get_terminal_size().columns, WIDTH) if sys.stdout.isatty() else WIDTH


def wrapped(text: str, indent: int) -> list[str]:
    """A path stays whole, so that it can be copied."""
    room = max(width() - indent, 20)
    wrapper = textwrap.TextWrapper(room, break_long_words=False, break_on_hyphens=False, replace_whitespace=False)
    return [piece for line in text.split("\n") for piece in wrapper.wrap(line) or [""]]


def inert(text: str) -> str:
    """A CI runner obeys `##[` anywhere, and `::` at the start of a line, even an indented one."""
    return re.sub(r"(?m)^([ \t]*):(?=:)", r"\1: ", re.sub(r"##(?=\w*\[)", "## ", text))
