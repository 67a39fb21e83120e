"""The list of faults, and the ways to put one in."""

from collections.abc import Callable
from typing import Any

FAULTS: dict[str, Callable[[], None]] = {}
Original = Callable[..., Any]


def fault(plant: Callable[[], None]) -> Callable[[], None]:
    FAULTS[plant.__name__.replace("_", "-")] = plant
    return plant


def replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """The replacement is called with the original, then the original's arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **named: replacement(original, *arguments, **named))


def skip(owner: Any, name: str) -> None:
    setattr(owner, name, lambda *_: None)


def after(owner: Any, name: str, action: Callable[[Any], object]) -> None:
    """The action is given the object whose method has just returned."""

    def both(original: Original, self: Any, *arguments: Any, **named: Any) -> Any:
        result = original(self, *arguments, **named)
        action(self)
        return result

    replace(owner, name, both)
