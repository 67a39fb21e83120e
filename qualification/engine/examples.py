"""A rule's small faulty example, and its fix."""

import functools
from importlib import resources
from typing import Literal

import msgspec


class Example(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    faulty: str
    fixed: str
    language: Literal["python", "sh", "toml"] = "python"


@functools.cache
def by_rule() -> dict[str, Example]:
    data = resources.files(__package__).joinpath("examples.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, Example])
