"""The `[deps]` table."""

from typing import Annotated

import msgspec

from qualification.core.stage import Entry, Text
from qualification.io.messages import InputError
from qualification.stages.deps.locks import requirements
from qualification.stages.deps.locks.model import Pin


class Config(Entry, frozen=True, kw_only=True):
    lock: str = ""
    pins: tuple[Text, ...] = ()
    extras: tuple[Text, ...] = ()
    groups: tuple[Text, ...] | None = None
    exact: bool = False
    files: bool = True
    driver: Annotated[str, msgspec.Meta(pattern=r"^\d{1,6}(\.\d+)*$")] | int | None = None

    def __post_init__(self) -> None:
        if self.exact and not (self.lock or self.pins):
            raise ValueError("`exact` needs a `lock`")
        _ = self.own_pins

    @property
    def own_pins(self) -> list[Pin]:
        try:
            parsed = [requirements.parse(line, "`pins`") for line in self.pins]
        except InputError as error:
            raise ValueError(str(error)) from None
        if None in parsed:
            raise ValueError("`pins`: each must name a package, as in torch==2.13.0")
        return [pin for pin in parsed if pin]
