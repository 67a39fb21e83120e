"""The resume check on this host."""

from collections.abc import Iterator, Sequence

from qualification.checks.rollouts import traces
from qualification.core.catalogue import declared_in
from qualification.core.facts import OBJECTIVE, RESUMED, Entries, EntryResult
from qualification.core.sections import NOT_RUN, Column, Section
from qualification.core.stage import Stage
from qualification.reference.trainable import SYNCHRONOUS
from qualification.resume import collect, comparing, facts, judge, migration, rules
from qualification.resume.config import DEFAULTS, Config


def _report(entries: Entries) -> Iterator[Section | Column]:
    ran = {OBJECTIVE.of(entry.facts) for entry in entries.values()}
    unrun = {name: NOT_RUN for name in SYNCHRONOUS if name not in (*ran, *entries)}
    yield Column(1, "CPU resume", {name: entry.verdict for name, entry in entries.items()} | unrun)
    yield from facts.sections(entries)


def _limits(entries: Sequence[EntryResult]) -> Iterator[str]:
    resumed = [entry.facts for entry in entries if facts.START.of(entry.facts) or RESUMED.of(entry.facts)]
    if all(map(OBJECTIVE.of, resumed)):
        yield "No trainer of the subject's own was resumed" + (", only the reference stack." if resumed else ".")


STAGE = Stage(
    Config,
    collect.collect,
    judge.judge,
    collect.describe,
    lambda: (*declared_in(rules), *traces.RULES),
    migrate=migration.with_listed_groups,
    concurrent=True,
    defaults=DEFAULTS,
    without_plan=True,
    keeps_work=lambda work: True,
    public=facts.PUBLIC,
    report=_report,
    limits=_limits,
    trained=comparing.trained,
)
