"""Which processes took part, in which roles, and whether all of their training was observed."""

from collections import Counter
from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result
from qualification.checks.layout import CONTINUOUS
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE, Finding
from qualification.history.records import Observed, Process, Role
from qualification.io.messages import count, some

UNOBSERVED = Rule(
    "training.unobserved",
    (INCOMPLETE,),
    "Part of the training could not be observed: a rank, or the values of the trained tensors.",
    "Run all ranks on this host, with parameters that are ordinary tensors.",
    why="Faults such as drifting replicas or shared data show only when all ranks and their values are seen. The part "
    "that was seen cannot speak for the rest.",
)
MISSING_HOOK = Rule(
    "training.missing-hook",
    (INCOMPLETE,),
    "A library that the command imports lacks something that qualify must watch, so the checks may have been blind.",
    "This is no fault of the trainer. Use a newer qualify, or report it with the library's version.",
    why="A check that hears nothing finds nothing, so a real fault in that library's part of the training could pass "
    "for a clean run.",
)


def _absent_ranks(team: list[Process], stopped: bool) -> Iterator[Finding]:
    whose = f" of {team[0].team}" if team[0].team else ""
    seen, world = {process.rank for process in team}, max(process.world for process in team)
    if len(seen) < world:
        yield UNOBSERVED("ranks", f"only {len(seen)} of {world} ranks{whose} were seen to train")
    done = {process.rank: process.done for process in team if process.rank is not None}
    if stopped and (behind := [rank for rank in done if done[rank] < max(done.values())]):
        progress = f"{done[behind[0]]} of {max(done.values())} updates"
        message = f"rank {behind[0]}{whose} had done {progress} when the run was ended"
        yield UNOBSERVED("ranks", message, hint="Look in the log for why that rank stopped stepping.")


def _unread_values(run: Observed) -> Iterator[Finding]:
    measures = (pair for rank in run.ranks for update in rank.updates for pair in rank.named(update.after).items())
    if unread := list(dict.fromkeys(name for name, (digest, _) in measures if not digest)):
        yield UNOBSERVED(unread[0], f"the values of {some(unread, 3)} could not be read")


def missing_hooks(run: Observed) -> Iterator[Finding]:
    for missing in run.missing_hooks:
        library = f"{missing.library} {missing.version}".strip()
        yield MISSING_HOOK(
            missing.hook, f"{library} has no `{missing.hook}`, which qualify needs for {missing.needed_by}"
        )


def _unchecked(run: Observed) -> Iterator[str]:
    others = [process for process in run.processes if not process.updates]
    is_read_for_driver = run.driver and run.driver.epochs and not run.driver.loaded_batches
    if sum(bool(process.loaded_batches) for process in others if process is not run.driver) > bool(is_read_for_driver):
        yield "A process that takes no step reads a DataLoader. Its rows and their order were not checked."
    if any(process.backward for process in others):
        yield "A process computes gradients and takes no step. They were seen only where another process stepped on them."


def _cast(run: Observed) -> str:
    kinds = Counter(tuple(process.roles) for process in run.processes)
    ordered = sorted(kinds, key=lambda roles: list(map(list(Role).index, roles)))
    return ", ".join(" and ".join(roles) + (f" ({kinds[roles]})" if kinds[roles] > 1 else "") for roles in ordered)


def judge(evidence: Evidence) -> Result:
    run = evidence.history
    findings = list(missing_hooks(run))
    if not evidence.ending(CONTINUOUS).problem:  # Otherwise ranks are absent because the run broke off.
        for team in dict.fromkeys(process.team for process in run.ranks):
            findings += _absent_ranks([process for process in run.ranks if process.team == team], run.stopped)
        findings += _unread_values(run)
    return Result(f"{count(len(run.processes), 'process', 'processes')}: {_cast(run)}", findings, list(_unchecked(run)))


CHECK = Check("processes", (UNOBSERVED, MISSING_HOOK), judge)
