"""The `[native]` table."""

import re
from typing import Annotated, Literal

import msgspec

from qualification.core.stage import Entry, Module, Text


class Config(Entry, frozen=True, kw_only=True):
    paths: tuple[Text, ...] = ()
    preload: tuple[Module, ...] = ()
    ld_preload: tuple[Text, ...] = ()
    deny: tuple[Text, ...] = ()
    require: tuple[Text, ...] = ()
    exports: dict[str, tuple[Text, ...]] = {}

    machine: Literal["x86_64", "aarch64"] | None = None
    sysroot: str = ""
    library_path: tuple[Text, ...] = ()
    glibc: Annotated[str, msgspec.Meta(pattern=r"^\d+\.\d+$")] | None = None
    cpu_level: Annotated[int, msgspec.Meta(ge=1, le=4)] | None = None
    gpu: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _ = self.devices

    @property
    def devices(self) -> list[int]:
        """Compute capabilities without the dot."""
        names = (self.gpu,) if isinstance(self.gpu, str) else self.gpu
        matches = [re.fullmatch(r"(?:sm_?)?(\d{1,2})\.?(\d)[af]?", name.lower()) for name in names]
        if None in matches:
            raise ValueError('`gpu` takes architectures such as "sm_90" or "9.0"')
        return [int(match[1] + match[2]) for match in matches if match]
