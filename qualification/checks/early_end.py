"""A run that does fewer updates than were asked for, or loses a process, while its command reports success."""

from collections.abc import Iterator

import msgspec

from qualification.checks.check import STAGE, Check, Evidence, Result
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE, WARN, Finding
from qualification.history.records import Observed, Process, Role
from qualification.io.messages import count

ENDED_EARLY = Rule(
    "training.ended-early",
    (INCOMPLETE, WARN),
    "The command reported success before it had done the updates that were asked for, and something shows that it did "
    "not simply finish: it went on running its model without stepping, or a process vanished or failed.",
    "Read the end of the log. Look for batches that are skipped, as for a loss that is not finite.",
    why="A scheduler or a pipeline sees exit status 0, and passes a barely trained model on as a finished one.",
)
# The passes after the last update are suspect from this many on, and from this many times those of any update.
FEWEST_IDLE_PASSES, TIMES_USUAL = 16, 4


class _ManyPasses(msgspec.Struct):
    after: int
    passes: int


def hidden_crash(run: Observed, what: str, log: str, tail: str) -> Finding | None:
    """For a command that did not fail itself.

    A process with no role may be a script's probe, which is meant to fail, and a server may report that it was told to stop.
    """
    for process in run.processes:
        if process.failure and (process.updates or (process.raised and process.roles != [Role.OTHER])):
            message = f"a process of {what}, the {process.roles[0]}, {process.failure}"
            if process.updates:
                message += f" after {count(process.done, 'update')}"
            return common.CRASHED.of(STAGE)(log, f"{message}, and the command hid that", actual=tail)
    return None


def _idle_passes(rank: Process) -> int:
    """Those after its last update, if they are too many for an update that was not finished."""
    told = rank.events("many_passes", _ManyPasses)
    idle = max((event.passes for event in told if event.after >= rank.done), default=0)
    usual = max((event.passes for event in told if event.after < rank.done), default=0)
    return idle if idle >= max(FEWEST_IDLE_PASSES, TIMES_USUAL * usual) else 0


def _signs(run: Observed) -> Iterator[Finding]:
    for rank in run.ranks:
        after = f"after update {rank.done}{rank.label}"
        if rank.vanished:
            hint = "Look in the log for a signal, as from a lack of memory or from a crash in native code."
            yield ENDED_EARLY("process", f"{after}, the process ended without reaching Python's exit", hint=hint)
        if passes := _idle_passes(rank):
            hint = f"{ENDED_EARLY.advice} If those passes are an evaluation, call `eval()` or use `no_grad`."
            message = f"{after}, the model was run for training at least {passes} more times, and no step was taken"
            yield ENDED_EARLY("steps", message, hint=hint)
    for process in run.processes:
        if process.raised:
            message = f"the command ended after {count(run.done, 'update')}, and a process of it {process.failure}"
            yield ENDED_EARLY("process", message, WARN, "Read the log, to see whether that cut the training short.")


def judge(evidence: Evidence) -> Result:
    run = evidence.history
    if run.migrated_from:
        return Result()
    if not run.stopped and run.done < evidence.request.updates:
        return Result(f"how it ended by itself, after {count(run.done, 'update')}", list(_signs(run))[:1])
    if any(process.raised for process in run.processes):
        return Result(not_shown=["A process that ran no model failed, and the training went on. Its log may say why."])
    return Result()


CHECK = Check("ends well", (ENDED_EARLY,), judge, needs_sound_run=True)
