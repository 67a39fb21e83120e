"""A model's last layer, where its library gives the result in another form than one vector for each row and position."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Head(NamedTuple):
    """A way to that form and back. It only moves values, and the gradient passes through it."""

    to_rows: Callable[[Any], Any]
    from_rows: Callable[[Any, Any], Any]
    """It is given the rows, and the output that they were made from."""
    is_echo: bool
    """Another rank sees the same rows, and speaks for both."""
