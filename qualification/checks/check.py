"""What a check of training declares, what it is given, and what it has to say."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qualification.checks.grids import Grid
from qualification.checks.layout import CONTINUOUS, CONTROL, Setup
from qualification.checks.noise import Noise, of_runs
from qualification.checks.objective.stated import Intention
from qualification.core.catalogue import Rule
from qualification.core.findings import Finding
from qualification.core.sections import Figures
from qualification.history.joining import Joined, join
from qualification.history.ledger import Ledger, of_observed
from qualification.history.records import Observed
from qualification.runs.run import Run

STAGE = "training"


class WrittenTwin(NamedTuple):
    label: str
    argv: tuple[str, ...]
    python: str = ""
    env: dict[str, str] | None = None


@dataclass(frozen=True)
class Request:
    """What the plan asks for."""

    command: tuple[str, ...]
    updates: int
    resume: tuple[str, ...] = ()
    """Empty unless a resume with the user's own command is to be tried."""
    reseeded: tuple[str, ...] = ()
    """The command with another seed, if it takes one."""
    twins: Mapping[str, WrittenTwin] = field(default_factory=dict)
    """By the names of their runs."""
    must_repeat: bool = True
    objective: Intention | None = None
    reward: str = ""
    max_policy_lag: int = 0


class Ending(NamedTuple):
    history: Observed
    problem: Finding | None = None
    """Why the run cannot be relied on. A run that has not been made has such a problem too."""
    command_line: str = ""
    log: str = ""
    """Its place in the bundle."""


@dataclass
class Evidence:
    """The runs that have been made so far. Each is read once, so a later run needs a new `Evidence`."""

    request: Request
    read_setup: Callable[[], Setup]
    read_ending: Callable[[str, bool], Ending]
    memos: dict[str, Any] = field(default_factory=dict)
    """For what several checks work out from the same runs."""
    _endings: dict[tuple[str, bool], Ending] = field(default_factory=dict)

    def ending(self, run: str, may_idle: bool = False) -> Ending:
        """With `may_idle`, a run that did no update has no problem for that reason."""
        if (run, may_idle) not in self._endings:
            self._endings[run, may_idle] = self.read_ending(run, may_idle)
        return self._endings[run, may_idle]

    @property
    def history(self) -> Observed:
        """That of the first run, which is the command unchanged."""
        return self.ending(CONTINUOUS).history

    @property
    def stated_lag(self) -> int:
        """In updates, as the settings of a stack that trains while it samples allow it."""
        loop = self.history.loop
        if not (loop and loop.lag):
            return 0
        return (loop.lag + 1) * loop.period - 1  # A rollout grows older with each of its own updates too.

    @property
    def allowed_lag(self) -> int:
        """A plan may hold a stack to less than its own settings do."""
        return self.request.max_policy_lag or self.stated_lag

    @property
    def must_repeat(self) -> bool:
        return self.request.must_repeat and not self.stated_lag

    @functools.cached_property
    def joined(self) -> list[Joined]:
        """The first run's draws, joined to its training."""
        return join(self.history)

    @functools.cached_property
    def noise(self) -> Noise:
        """How the control differs from the first run."""
        return of_runs(self.history, self.ending(CONTROL).history)

    @functools.cached_property
    def ledger(self) -> Ledger:
        return of_observed(self.joined)

    @property
    def trains_on_draws(self) -> bool:
        """As against a run that only prints a sample now and then."""
        return self.history.has_samples and any(each.holds_draws for each in self.joined)

    @functools.cached_property
    def setup(self) -> Setup:
        return self.read_setup()


@dataclass(frozen=True)
class Result:
    covered: str = ""
    """Empty if it did not run."""
    findings: Sequence[Finding] = ()
    not_shown: Sequence[str] = ()
    """Each with what would enable it. These may be published, so they hold no text of the subject's."""
    grids: Sequence[Grid] = ()
    figures: Figures | None = None
    applies: bool = True
    """If not, there is nothing to enable, and only the report says what is not shown."""


def skipped(reason: str) -> Result:
    return Result(not_shown=[reason])


def inapplicable(reason: str) -> Result:
    return Result(not_shown=[reason], applies=False)


def no_runs(_: Evidence) -> Iterable[Run]:
    return ()


@dataclass(frozen=True)
class Check:
    name: str
    """Its row in the table of results."""
    rules: tuple[Rule, ...]
    judge: Callable[[Evidence], Result]
    """Pure. It is called only if some process of the first run trained."""
    runs: Callable[[Evidence], Iterable[Run]] = no_runs
    """All that it wants besides the first. It is asked again after those are made, and may then want more."""
    needs_sound_run: bool = False
    """It is left out if the first run crashed or was cut short."""
    needs_control: bool = False
    """Its runs are made only once a second run has shown what they can be held to."""
