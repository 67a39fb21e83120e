"""A `[[reward]]` entry."""

from typing import Annotated, Literal

import msgspec

from qualification.core.stage import Entry, Function, Seconds, Text


class Config(Entry, frozen=True, kw_only=True):
    rows: Text
    function: Function | None = None
    url: str = ""
    reference: Literal["math"] | None = None
    adapter: Literal["verl", "slime"] | None = None
    options: dict[str, bool | int | float | str] = {}
    question_key: str = ""
    answer_key: str = ""
    formats: tuple[Text, ...] = ()
    threshold: Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)] = 0.5
    max_rows: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 2000
    thorough_rows: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 100
    response_length: Annotated[int, msgspec.Meta(ge=0, le=10_000_000)] = 60_000
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 32
    call_timeout: Seconds = 10
    memory_gib: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 2

    def __post_init__(self) -> None:
        if sum(map(bool, (self.function, self.url, self.reference))) != 1:
            raise ValueError("give one of `function`, `url` and `reference`")
        if (self.adapter and not self.function) or (self.options and not self.adapter):
            raise ValueError("`adapter` needs a `function`, and `options` need an `adapter`")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("`url` must start with http:// or https://")
        if not all("{answer}" in text for text in self.formats):
            raise ValueError("each of `formats` must have {answer}")

    @property
    def natural_name(self) -> str:
        return self.function or self.reference or ""

    @property
    def subject(self) -> str:
        return self.function or self.url or "the mathematics grader"
