"""A command whose seed changes nothing."""

from collections.abc import Iterator

from qualification.checks import repeatable
from qualification.checks.check import Check, Evidence, Result, inapplicable, skipped
from qualification.checks.layout import OTHER_SEED
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN
from qualification.history import chain
from qualification.io.messages import count
from qualification.runs.run import Run

SEED_IGNORED = Rule(
    "training.seed-ignored",
    (WARN,),
    "With another value for the command's seed, every update is the same.",
    "Pass the seed on to the generators, and see that nothing seeds them again with a constant.",
    why="A sweep over seeds pays for the same run several times, and its spread of zero makes a lucky result look "
    "certain.",
)


def runs(evidence: Evidence) -> Iterator[Run]:
    if evidence.setup.other_seed and repeatable.repeats(evidence):
        yield Run(OTHER_SEED, evidence.request.reseeded, evidence.request.updates)


def judge(evidence: Evidence) -> Result:
    if not evidence.setup.other_seed:
        return inapplicable("No other seed was tried. That takes a `--seed N` in the command, and no `derive = false`.")
    if not repeatable.repeats(evidence):
        return skipped("No other seed was tried, since the command does not repeat itself with this one.")
    reseeded = evidence.ending(OTHER_SEED)
    if reseeded.problem:
        return skipped("No other seed was compared, since the command did not train with it.")
    findings = []
    if not any(step.matters for step in chain.compare(evidence.history.ranks, reseeded.history.ranks)):
        updates = count(reseeded.history.done, "update")
        findings.append(SEED_IGNORED("seed", f"with the next seed, all {updates} are the same bit for bit"))
    return Result("a run with the next seed", findings)


CHECK = Check("seed matters", (SEED_IGNORED,), judge, runs, needs_sound_run=True, needs_control=True)
