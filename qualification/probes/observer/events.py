"""The lines of a journal. An event that only one listener writes is defined beside that listener."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar


class Event:
    """Each kind is a dataclass. Its line is a JSON object of its fields, with `event` for its name."""

    event: ClassVar[str]


@dataclass
class Process(Event):
    """The first line of each process."""

    event = "process"
    warm: bool
    pid: int
    parent: int
    rank: int | None


@dataclass
class Cold(Event):
    """It did its imports itself, since a warm interpreter had seen other values of these variables."""

    event = "cold"
    variables: list[str]


@dataclass
class Library(Event):
    """The program imported a library that has an integration."""

    event = "library"
    library: str
    version: str
    known: bool


@dataclass
class MissingHook(Event):
    """This release of the library lacks a function that the observer must wrap."""

    event = "missing_hook"
    library: str
    hook: str
    needed_by: str


@dataclass
class Unseen(Event):
    """Something that this process did could not be observed."""

    event = "unseen"
    what: str


@dataclass
class Parked(Event):
    """The process has done its updates, and waits to be ended."""

    event = "parked"


@dataclass
class Broken(Event):
    """The observer itself raised an exception."""

    event = "broken"
    what: str


@dataclass
class NeedsGpu(Event):
    """The program asked for something that only a real GPU, or a real library, could do."""

    event = "needs_gpu"
    what: str


@dataclass
class Unsent(Event):
    """An engine was asked to sample from these parameters, which it was never sent or had discarded."""

    event = "unsent"
    names: list[str]
