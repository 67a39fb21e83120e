"""A `[[model]]` entry."""

from pathlib import PurePath
from typing import Annotated, Literal

import msgspec

from qualification.core.stage import Entry, Function

Shipped = Literal["tiny", "nanbeige4.2-3b"]
Count = Annotated[int, msgspec.Meta(ge=1)]


class Expect(msgspec.Struct, frozen=True):
    actor: Count | None = None
    critic: Count | None = None
    layers: Count | None = None
    visits: Count | None = None
    blob: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-fA-F]{7,40}$")] | None = None


# What a shipped config must come to, where the plan does not say.
PUBLISHED: dict[Shipped, Expect] = {"tiny": Expect(), "nanbeige4.2-3b": Expect(4_169_800_704, 3_659_409_408, 22, 44)}


class Config(Entry, frozen=True, kw_only=True):
    config: str = ""
    reference: Shipped | None = None
    build: Function | None = None
    expect: Expect = Expect()
    megatron: bool = False
    transformers: bool = False
    draft: str = ""
    draft_budget: Count | None = None
    fault: str = ""

    def __post_init__(self) -> None:
        if self.config and self.reference:
            raise ValueError("give either `config` or `reference`")
        if not self.has_model and (not self.draft or self.build or self.megatron or self.expect != Expect()):
            raise ValueError("missing key `config`: a config.json, or the checkpoint folder that holds one")
        if self.build and (self.megatron or self.transformers or self.fault or self.expect.critic):
            raise ValueError(
                "`megatron`, `transformers`, `fault` and `expect.critic` are for the reference modules, not for `build`"
            )
        if self.transformers and not self.config:
            raise ValueError("`transformers` needs a checkpoint folder as `config`")

    @property
    def counts(self) -> dict[str, int | None]:
        published = PUBLISHED[self.reference] if self.reference else Expect()
        return {
            name: getattr(self.expect, name) or getattr(published, name)
            for name in ("actor", "critic", "layers", "visits")
        }

    @property
    def has_model(self) -> bool:
        return bool(self.config or self.reference)

    @property
    def independent(self) -> bool:
        return bool(self.reference) and not (self.build or self.draft)

    @property
    def natural_name(self) -> str:
        path = PurePath(self.config or self.draft)
        return self.reference or (path.parent.name if path.name == "config.json" else path.stem)


DEFAULTS = tuple(Config(reference=name) for name in PUBLISHED)
