"""The twins that the plan names: runs that must train as the command does, up to rounding."""

from collections.abc import Iterator

from qualification.checks import repeatable, twin_gaps
from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.layout import NUDGED, TWIN_BASE
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE
from qualification.history.records import Observed
from qualification.probes.observer.settings import NUDGE, TWIN
from qualification.runs.run import Run

TWIN_UNFIT = Rule(
    "training.twin-unfit",
    (INCOMPLETE,),
    "A twin cannot be compared: it may differ rightly, or rounding alone is as large as a fault would be.",
    "Compare them without sampling, noise or batch statistics, and in float32.",
)


def runs(evidence: Evidence) -> Iterator[Run]:
    request = evidence.request
    if request.twins:
        yield Run(TWIN_BASE, request.command, request.updates, experiments=(TWIN,))
        yield Run(NUDGED, request.command, request.updates, experiments=(TWIN, NUDGE))
    for name, twin in request.twins.items():
        # It starts cold, since it may import other things or set its libraries up otherwise.
        yield Run(name, twin.argv, request.updates, experiments=(TWIN,), python=twin.python, env=twin.env, cold=True)


def _compare(label: str, base: Observed, nudged: Observed, twin: Observed) -> Result:
    found = twin_gaps.compare(base, nudged, twin)
    if found.unfit:
        return Result("", [TWIN_UNFIT(label, f"the twin `{label}` cannot be compared: {found.unfit}")])
    if parted := found.parted:
        finding = parted.finding(label)
        if parted.link == "gradient" and (reason := twin_gaps.excuse(base, twin, parted)):
            return Result("", [TWIN_UNFIT(label, f"{finding.message}. That may be right, since {reason}.")])
        return Result(found.covered(label), [finding])
    if twin.done != base.done:
        return Result(found.covered(label), [twin_gaps.other_count(label, twin.done, base.done)])
    return Result(found.covered(label))


def judge(evidence: Evidence) -> Result:
    written, derived = evidence.request.twins, evidence.setup.derived
    if not (written or derived.twins or derived.left_out):
        return skipped("No twin was compared. Give `--same ARGS` or `--against EXE`, or a [[training.same]] table.")
    if not repeatable.repeats(evidence):
        return skipped("No twin was compared, since the command does not repeat itself.")
    if not written:
        return Result()
    base, nudged = evidence.ending(TWIN_BASE), evidence.ending(NUDGED)
    if problem := base.problem or nudged.problem:
        return Result("", [problem])
    results = []
    for name, twin in written.items():
        ending = evidence.ending(name)
        if ending.problem:
            results.append(Result("", [ending.problem]))
        else:
            results.append(_compare(twin.label, base.history, nudged.history, ending.history))
    covered = "; ".join(result.covered for result in results if result.covered)
    if covered:
        covered += "; all with dropout off"
    return Result(covered, [finding for result in results for finding in result.findings])


CHECK = Check("twins", (twin_gaps.NOT_SAME, TWIN_UNFIT), judge, runs, needs_sound_run=True, needs_repeatable_run=True)
