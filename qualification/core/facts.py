"""What a judge learnt besides its findings. Facts are stored as JSON, and are written and read through typed keys.

The keys here are read across stages, by reports and summaries. A stage declares any others beside its judge.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from qualification.core.findings import Facts, Verdict

T = TypeVar("T")


class EntryResult(msgspec.Struct, frozen=True):
    verdict: Verdict
    coverage: str
    facts: Facts


Entries = Mapping[str, EntryResult]


@dataclass(frozen=True)
class Fact(Generic[T]):
    name: str
    kind: type[T]
    by_rules: bool = False
    """It is not recorded but concluded, so another build of the judges may rightly conclude otherwise."""

    def __call__(self, value: T | None) -> Facts:
        return {self.name: msgspec.to_builtins(value)}

    def of(self, facts: Mapping[str, Any]) -> T | None:
        return None if facts.get(self.name) is None else msgspec.convert(facts[self.name], self.kind)


class Pinned(msgspec.Struct, frozen=True):
    digest: str
    files: int
    commit: str
    patch: str


class Measures(msgspec.Struct, frozen=True):
    """Of two unbroken runs. `match` has the hardware, and digests of the plan and the tokens."""

    seconds: dict[str, list[float]]
    peak_bytes: dict[str, list[int]]
    tokens: int
    match: dict[str, str]


class Check(msgspec.Struct, frozen=True):
    """One of several that an entry ran."""

    name: str
    verdict: Verdict
    covered: str


CHECKS = Fact("checks", list[Check])
RESUMED = Fact("resumed", bool)
NOT_SHOWN = Fact("not_shown", list[str])
WORTH_ENABLING = Fact("worth_enabling", list[str], by_rules=True)
"""Of what is not shown, that which applies to this subject, the most useful first."""
REHEARSAL = Fact("rehearsal", bool)
STAND_INS = Fact("stand_ins", list[str])
"""Those that answered for a GPU, in a run that had any."""
UNUSED = Fact("unused", list[str])
"""Of the packages whose versions reports give, those that the trainer did not import."""
OBJECTIVE = Fact("objective", str)
MEASURED_OBJECTIVE = Fact("measured_objective", str, by_rules=True)
"""What an RL run was measured to optimise, in one line."""
UPDATES = Fact("updates", int)
COUNTS = Fact("counts", dict[str, int])
PACKAGES = Fact("packages", dict[str, str])
TOOLCHAIN = Fact("toolchain", dict[str, str])
LIBRARIES = Fact("libraries", dict[str, str])
PIN = Fact("pin", Pinned)
MEASURES = Fact("measures", Measures)
