"""Hands the whole request to the function that it names."""

from typing import Any


def observe(request: Any) -> Any:
    return request["function"](request)
