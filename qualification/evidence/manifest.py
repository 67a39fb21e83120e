"""`run.json` records how a run was asked for; `manifest.json` is what the judges made of it, and only a claim."""

from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from qualification.core.facts import EntryResult, Fact
from qualification.core.findings import Finding, Verdict

FORMAT = 1
MANIFEST_FILE = "manifest.json"
RUN_FILE = "run.json"
PLAN_FILE = "plan.toml"
STAGES_FOLDER = "stages"

T = TypeVar("T")


class SubjectRecord(msgspec.Struct, frozen=True):
    name: str
    python: str
    cwd: str
    commit: str
    dirty: bool


class Run(msgspec.Struct, frozen=True):
    format: int
    nonce: str
    created: str
    subject: SubjectRecord
    requested: tuple[str, ...]
    stages: tuple[str, ...]
    strict: bool
    cold: bool
    jobs: int
    qualify: str
    judges: str
    """A digest of the code that judged."""
    seconds: dict[str, float]
    tables: dict[str, str] = {}
    """A salted digest of each table of the plan that held a secret which only the run's environment named."""


class StageResult(msgspec.Struct, frozen=True):
    verdict: Verdict
    findings: tuple[Finding, ...]
    coverage: str
    seconds: float
    entries: dict[str, EntryResult]


class Scope(msgspec.Struct, frozen=True):
    stages: tuple[str, ...]
    not_run: tuple[str, ...]
    """Stages that the plan has and the command line left out."""
    strict: bool
    not_shown: tuple[str, ...]


class Manifest(msgspec.Struct, frozen=True):
    format: int
    verdict: Verdict
    created: str
    nonce: str
    subject: SubjectRecord
    environment: str
    """A digest of the interpreter's version, its platform and every installed distribution's version."""
    versions: dict[str, str]
    scope: Scope
    stages: dict[str, StageResult]
    sizes: dict[str, int]

    def findings(self) -> Iterator[tuple[str, Finding]]:
        return ((name, finding) for name, stage in self.stages.items() for finding in stage.findings)

    def entries(self, stage: str) -> dict[str, EntryResult]:
        return self.stages[stage].entries if stage in self.stages else {}

    def having(self, fact: Fact[Any]) -> dict[str, EntryResult]:
        return {n: e for stage in self.stages.values() for n, e in stage.entries.items() if fact.name in e.facts}

    def values(self, fact: Fact[T]) -> dict[str, T]:
        """By entry."""
        return {name: value for name, entry in self.having(fact).items() if (value := fact.of(entry.facts))}

    def table(self, fact: Fact[dict[str, str]]) -> dict[str, str]:
        return {key: value for table in self.values(fact).values() for key, value in table.items()}
