"""The options of an observed program. They guide a check, and are never stored."""

from typing import Literal

import msgspec


class Option(msgspec.Struct, frozen=True):
    flag: str
    """As it is written in a command, without a value."""
    kind: Literal["switch", "truth", "number", "text", "word"]
    """A switch takes no value, and a truth takes True or False. Of a word, only the flag is known."""
    number: int = 0
    """Its value if it is a number, and otherwise whether it is set."""
    choices: list[str] = []


class Options(msgspec.Struct, frozen=True):
    options: list[Option] = []
    loads: bool = False
    """Its script has code that loads some state."""
