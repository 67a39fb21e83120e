"""A stage is a `Config`, a `collect` that has effects, and a `judge` that reads only what was collected."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from qualification.core.findings import Outcome
from qualification.core.folder import Folder, Recorder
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
    def slug(self) -> str:
        """A folder name that is safe, and distinct even where letter case is not."""
        safe = re.sub(r"[^a-z0-9_.-]+", "-", self.name.lower()).strip(".-")[:60]
        return safe if safe == self.name else f"{safe or 'entry'}-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"


C = TypeVar("C", bound=Entry)


def _accept(config: Any, base: Path) -> None:
    """Most stages read no file of the user's before they run."""


@dataclass(frozen=True)
class Stage(Generic[C]):
    config: type[C]
    collect: Callable[[C, Session, Recorder], None]
    judge: Callable[[C, Folder], Outcome]
    describe: Callable[[C, Subject], Sequence[str]]
    """What `collect` would do, for --dry-run."""
    check_inputs: Callable[[C, Path], None] = _accept
    """Refuses bad input files before anything runs."""
    single: bool = False
    """The plan has one `[table]`, not a list of `[[tables]]`."""
    concurrent: bool = False
    defaults: tuple[C, ...] = ()
