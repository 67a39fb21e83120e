"""The `[deps]` table."""

import glob
import os
from pathlib import Path
from typing import Annotated

import msgspec

from qualification.core.stage import Entry, Text
from qualification.core.subject import find_python
from qualification.io.messages import InputError
from qualification.stages.deps.locks import requirements
from qualification.stages.deps.locks.model import Pin

MAX_INTERPRETERS = 100


class Config(Entry, frozen=True, kw_only=True):
    lock: str = ""
    pins: tuple[Text, ...] = ()
    extras: tuple[Text, ...] = ()
    groups: tuple[Text, ...] | None = None
    exact: bool = False
    files: bool = True
    interpreters: tuple[Text, ...] = ()
    same: tuple[Text, ...] = ()
    driver: Annotated[str, msgspec.Meta(pattern=r"^\d{1,6}(\.\d+)*$")] | int | None = None

    def __post_init__(self) -> None:
        if self.exact and not (self.lock or self.pins):
            raise ValueError("`exact` needs a `lock`")
        if self.same and not self.interpreters:
            raise ValueError("`same` needs `interpreters`")
        _ = self.stated_pins

    def others(self, base: Path) -> list[str]:
        """The paths of `interpreters`."""
        found: list[str] = []
        for pattern in map(os.path.expanduser, self.interpreters):
            found += [find_python(match, base) for match in sorted(glob.glob(pattern, root_dir=base)) or [pattern]]
        if len(found) > MAX_INTERPRETERS:
            raise InputError(f"`interpreters` matches more than the limit of {MAX_INTERPRETERS}")
        return list(dict.fromkeys(found))

    @property
    def stated_pins(self) -> list[Pin]:
        try:
            parsed = [requirements.parse(line, "`pins`") for line in self.pins]
        except InputError as error:
            raise ValueError(str(error)) from None
        if None in parsed:
            raise ValueError("`pins`: each must name a package, as in torch==2.13.0")
        return [pin for pin in parsed if pin]
