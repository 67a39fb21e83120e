"""A program that is given a seed, and whose training still depends on the seeds that qualify fills in."""

from collections.abc import Iterator

import msgspec

from qualification.checks import noise, repeatable
from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.layout import OTHER_FILLED_SEEDS
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN
from qualification.history.records import Observed, Process, Role
from qualification.io.messages import some
from qualification.runs.run import OTHER_SEEDS, Run

UNSEEDED = Rule(
    "training.unseeded",
    (WARN,),
    "The program has a seed, but its training depends on a generator that the seed does not reach. Without qualify, which "
    "seeds that generator, two runs with one seed would differ.",
    "Seed the generators of Python, NumPy and torch in every process, before anything draws from them.",
    why="A result cannot be had again from its recorded seed. Two runs that should differ in one setting also differ "
    "by chance, which you may take for that setting's effect.",
)


class _Seeded(msgspec.Struct, frozen=True):
    generator: str
    is_late: bool


def _seedings(process: Process) -> list[_Seeded]:
    return process.events("seeded", _Seeded)


def _late(processes: list[Process]) -> list[str]:
    """Libraries draw from Python's own generator while they are imported, so that says nothing."""
    seedings = (seeded for process in processes for seeded in _seedings(process))
    return sorted({seeded.generator for seeded in seedings if seeded.is_late} - {"random"})


def has_a_seed(evidence: Evidence) -> bool:
    """A seed that comes after the first draws may be a framework's default, which promises nothing of those."""
    run = evidence.history
    return bool(evidence.request.reseeded) or (any(map(_seedings, run.processes)) and not _late(run.processes))


def runs(evidence: Evidence) -> Iterator[Run]:
    """Mostly the control has had other seeds, and has shown that they change nothing."""
    setup = evidence.setup
    if setup.tries_other_seeds and not setup.control_has_other_seeds and repeatable.repeats(evidence):
        yield Run(OTHER_FILLED_SEEDS, evidence.request.command, evidence.request.updates, seed=OTHER_SEEDS)


def _left_out(run: Observed) -> Iterator[str]:
    for process in run.processes:
        seedings, who = _seedings(process), f"the {' and '.join(process.roles)}"
        if process.roles == [Role.LOADER]:
            continue
        if not seedings:
            yield f"any generator in {'another process' if process.roles == [Role.OTHER] else who}"
        elif process.seeded:
            yield f"{some(process.seeded)} in {who}"
        if late := [seeded.generator for seeded in seedings if seeded.is_late]:
            yield f"{some(late)} in {who} before drawing from it"


def judge(evidence: Evidence) -> Result:
    setup, run = evidence.setup, evidence.history
    if not repeatable.repeats(evidence):
        return Result()
    if not setup.tries_other_seeds:
        if late := _late(run.processes):
            return skipped(
                f"Whether the command repeats without qualify was not tried: it draws from {some(late)} before it seeds that."
            )
        return Result()
    covered = "a run with other seeds for the generators that the program leaves to qualify"
    if setup.control_has_other_seeds:
        return Result(covered)
    other = evidence.ending(OTHER_FILLED_SEEDS)
    if other.problem:
        return skipped("Whether the command repeats without qualify is not known: it did not train with other seeds.")
    if not (parting := noise.of_runs(run, other.history).parting):
        if setup.started_cold or not evidence.must_repeat:
            return Result(covered)
        # The very same run was tried as the control first, and was given up because it differed.
        message = (
            "of three further runs, two equalled the first and one did not, though it was started as one of them was"
        )
        return Result(
            covered, [repeatable.NOT_REPEATABLE("", message, hint="Look for a race between threads or processes.")]
        )
    message = (
        f"with other seeds from qualify, a run parts at update {parting.update}{parting.rank.label}: {parting.cause}."
    )
    if left_out := list(dict.fromkeys(_left_out(run))):
        message += f" The program does not seed {'; or '.join(left_out)}."
    return Result(covered, [UNSEEDED(parting.link, message, actual=parting.sizes)])


CHECK = Check("seeds all it draws", (UNSEEDED,), judge, runs, needs_sound_run=True, needs_control=True)
