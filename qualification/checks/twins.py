"""The twins that the plan names: runs that must train as the command does, up to rounding."""

from collections.abc import Iterator
from dataclasses import replace

from qualification.checks import repeatable, twin_gaps
from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.layout import NUDGED, REDRAWN, TWIN_BASE
from qualification.checks.twin_gaps import Comparison, Parted
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE
from qualification.history import chain
from qualification.history.records import Observed
from qualification.probes.observer.settings import NUDGE, REDRAW, TWIN
from qualification.runs.run import Run

TWIN_UNFIT = Rule(
    "training.twin-unfit",
    (INCOMPLETE,),
    "A twin cannot be compared: it may differ rightly, or rounding alone is as large as a fault would be.",
    "Compare them without sampling, noise or batch statistics, and in float32.",
    why="A real fault, such as a wrongly scaled loss, could hide within that gap. You cannot yet rely on the two "
    "settings to train the same model.",
)


def _measured(evidence: Evidence, name: str) -> Comparison:
    base, nudged, twin = (evidence.ending(run).history for run in (TWIN_BASE, NUDGED, name))
    return twin_gaps.compare(base, nudged, twin, evidence.noise)


def _swapped_seats(evidence: Evidence, name: str) -> tuple[str, ...]:
    """A twin with another launcher gets other seeds from qualify. If it parts, it is made again with the command's."""
    if any(evidence.ending(run).problem for run in (TWIN_BASE, NUDGED, name)):
        return ()
    ours, theirs = (evidence.ending(run).history.ranks[0] for run in (TWIN_BASE, name))
    if ours.seat == theirs.seat or not theirs.seeded or not _measured(evidence, name).parted:
        return ()
    return ours.seat, theirs.seat


def _final_name(evidence: Evidence, name: str) -> str:
    return f"{name}-reseeded" if _swapped_seats(evidence, name) else name


def _may_part_by_draws(evidence: Evidence, name: str) -> bool:
    if any(evidence.ending(run).problem for run in (TWIN_BASE, NUDGED, name)):
        return False
    base, twin, parted = (
        evidence.ending(TWIN_BASE).history,
        evidence.ending(name).history,
        _measured(evidence, name).parted,
    )
    return bool(parted and parted.link == "gradient" and twin_gaps.draws_otherwise(base, twin, parted))


def runs(evidence: Evidence) -> Iterator[Run]:
    request = evidence.request
    if request.twins:
        yield Run(TWIN_BASE, request.command, request.updates, experiments=(TWIN,))
        yield Run(NUDGED, request.command, request.updates, experiments=(TWIN, NUDGE))
    for name, twin in request.twins.items():
        # It starts cold, since it may import other things or set its libraries up otherwise.
        run = Run(name, twin.argv, request.updates, experiments=(TWIN,), python=twin.python, env=twin.env, cold=True)
        yield run
        if seats := _swapped_seats(evidence, name):
            yield replace(run, name=_final_name(evidence, name), swapped_seats=seats)
    if any(_may_part_by_draws(evidence, _final_name(evidence, name)) for name in request.twins):
        yield Run(REDRAWN, request.command, request.updates, experiments=(TWIN, REDRAW))


def _draws_matter(evidence: Evidence, twin: Observed, parted: Parted) -> bool:
    """Not if the command trains the same with other draws, or if those only make batches, and the twin had the same."""
    if evidence.ending(REDRAWN).problem:
        return True
    found = _measured(evidence, REDRAWN)
    if not found.parted:
        return found.equal < parted.update
    base = evidence.ending(TWIN_BASE).history
    if twin_gaps.is_regrouped(base, twin, parted):  # Noise on the inputs would fall on other rows.
        return True
    steps = chain.compare(base.ranks, evidence.ending(REDRAWN).history.ranks)
    has_other_batch = any("batch" in step.differs for step in steps if step.update == found.parted.update)
    return found.parted.update <= parted.update or not has_other_batch


def _compare(evidence: Evidence, name: str, label: str) -> Result:
    base, twin, found = evidence.ending(TWIN_BASE).history, evidence.ending(name).history, _measured(evidence, name)
    if found.unfit:
        return Result("", [TWIN_UNFIT(label, f"the twin `{label}` cannot be compared: {found.unfit}")])
    if parted := found.parted:
        finding = parted.finding(label)
        if parted.link == "gradient" and (
            reason := twin_gaps.excuse(base, twin, parted, _draws_matter(evidence, twin, parted))
        ):
            return Result("", [TWIN_UNFIT(label, f"{finding.message}. That may be right, since {reason}.")])
        return Result(found.covered(label), [finding])
    if twin.done != base.done:
        return Result(found.covered(label), [twin_gaps.other_count(label, twin.done, base.done)])
    return Result(found.covered(label))


def judge(evidence: Evidence) -> Result:
    written, derived = evidence.request.twins, evidence.setup.derived
    if not (written or derived.twins or derived.left_out):
        return skipped("No twin was compared. Give `--same ARGS` or `--against EXE`, or a [[training.same]] table.")
    if obstacle := repeatable.obstacle(evidence):
        return skipped(f"No twin was compared, since {obstacle}.")
    if not written:
        return Result()
    base, nudged = evidence.ending(TWIN_BASE), evidence.ending(NUDGED)
    if problem := base.problem or nudged.problem:
        return Result("", [problem])
    results = []
    for name, twin in written.items():
        ending = evidence.ending(final := _final_name(evidence, name))
        if ending.problem:
            results.append(Result("", [ending.problem]))
        else:
            results.append(_compare(evidence, final, twin.label))
    covered = "; ".join(result.covered for result in results if result.covered)
    if covered:
        covered += "; all with dropout off"
    return Result(covered, [finding for result in results for finding in result.findings])


CHECK = Check("twins", (twin_gaps.NOT_SAME, TWIN_UNFIT), judge, runs, needs_sound_run=True, needs_control=True)
