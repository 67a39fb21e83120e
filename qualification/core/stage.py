"""A stage is a `Config`, a `collect` that has effects, and a `judge` that reads only what was collected."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from qualification.core.facts import Entries, EntryResult, Fact
from qualification.core.findings import Outcome
from qualification.core.folder import Folder, Recorder
from qualification.core.sections import Column, Section
from qualification.core.session import Session
from qualification.core.subject import Subject

Seconds = Annotated[float, msgspec.Meta(gt=0, le=30 * 24 * 3600)]
Text = Annotated[str, msgspec.Meta(min_length=1)]
Argv = Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
Function = Annotated[str, msgspec.Meta(pattern=r"^[^:\0]+:[^\W\d][\w.]*$")]
"""`module:name`, or `path/to/file.py:name`."""
Module = Annotated[str, msgspec.Meta(pattern=r"^[^\W\d]\w*(\.\w+)*$")]


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    """One table of the plan. `timeout` bounds each command that the entry runs."""

    name: str = ""
    timeout: Seconds = 600

    @property
    def natural_name(self) -> str:
        """The name to use when the plan gives none; the stage's own if this is empty."""
        return ""

    @property
    def imported_modules(self) -> tuple[str, ...]:
        return ()

    @property
    def independent(self) -> bool:
        """It runs only our own code on the CPU, so no earlier stage can matter to it."""
        return False

    @property
    def environments(self) -> Sequence[Mapping[str, str]]:
        """The variables that it sets, which may hold secrets."""
        return ()

    @property
    def lends(self) -> tuple[str, ...]:
        """The names of the commands that other entries may check."""
        return ()

    def check_borrowing(self, lent: Sequence[str]) -> None:
        """Raises ValueError if it needs a command that no entry lends."""

    @property
    def slug(self) -> str:
        """A folder name that is safe, and distinct even where letter case is not."""
        safe = re.sub(r"[^a-z0-9_.-]+", "-", self.name.lower()).strip(".-")[:60]
        return safe if safe == self.name else f"{safe or 'entry'}-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"


C = TypeVar("C", bound=Entry)


class Trained(msgspec.Struct, frozen=True):
    """`update` is the first that differs between two bundles, or 0. `link` is the first thing that differs in it."""

    summary: str
    update: int = 0
    link: str = ""


@dataclass(frozen=True)
class Stage(Generic[C]):
    config: type[C]
    collect: Callable[[C, Session, Recorder], None]
    judge: Callable[[C, Folder], Outcome]
    describe: Callable[[C, Subject], Sequence[str]]
    """What `collect` would do, for --dry-run."""
    rules: object
    """The module or other namespace that declares them, or a function that lists them."""
    check_inputs: Callable[[C, Path], None] = lambda config, base: None
    """Refuses bad input files before anything runs."""
    migrate: Callable[[dict[str, Any]], dict[str, Any]] = lambda table: table
    """Brings an entry's table, as a release took it, up to date before it is read."""
    single: bool = False
    """The plan has one `[table]`, not a list of `[[tables]]`."""
    concurrent: bool = False
    defaults: tuple[C, ...] = ()
    without_plan: bool = False
    """Its defaults run when there is no plan at all."""
    group: str = "cpu"
    after: tuple[str, ...] = ()
    """The groups that must pass first, where the run has them."""
    waits: bool = False
    """It starts only when every entry of the stages before it has ended."""
    narrates: bool = False
    """Its steps are long enough for each to have a line in a log."""
    keeps_work: Callable[[Path], bool] = lambda work: False
    """Whether the work folder helps someone to look into a failure."""
    commands: Callable[[C, str, Path], Mapping[str, Sequence[str]]] = lambda config, python, work: {}
    """Those that the entry `lends`."""
    public: tuple[Fact[Any], ...] = ()
    """The facts that hold only our own words and numbers, and so may be published."""
    report: Callable[[Entries], Iterable[Section | Column]] = lambda entries: ()
    limits: Callable[[Sequence[EntryResult]], Iterable[str]] = lambda entries: ()
    """What a run with these results, of any stages, has not shown. It is asked even if this stage did not run."""
    trained: Callable[[C, Folder, Folder], Trained | None] = lambda config, first, second: None
    """Whether an entry trained alike in two bundles. None if it did not train in both."""


Stages = Mapping[str, Stage[Any]]
