"""What users are told: the errors that stop a command, and the wording of counts and lists."""

from collections.abc import Iterable


class PlanError(Exception):
    """The plan or the command line asks for something that cannot be done."""


class InputError(Exception):
    """A file cannot be read as what it claims to be."""


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items and how many more there are."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
