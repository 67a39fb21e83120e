"""Whether all of the training was observed."""

from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE, Finding
from qualification.history.records import Observed
from qualification.io.messages import some

UNOBSERVED = Rule(
    "training.unobserved",
    (INCOMPLETE,),
    "Part of the training could not be observed: a rank, or the values of the trained tensors.",
    "Run all ranks on this host, with parameters that are ordinary tensors.",
)


def _unobserved(run: Observed) -> Iterator[Finding]:
    ranks = {rank.rank for rank in run.ranks}
    if len(ranks) < (world := max(rank.world for rank in run.ranks)):
        yield UNOBSERVED("ranks", f"only {len(ranks)} of {world} ranks were seen to train")
    done = {rank.rank: rank.done for rank in run.ranks if rank.rank is not None}
    if run.stopped and (behind := [rank for rank in done if done[rank] < max(done.values())]):
        message = f"rank {behind[0]} had done {done[behind[0]]} of {max(done.values())} updates when the run was ended"
        yield UNOBSERVED("ranks", message, hint="Look in the log for why that rank stopped stepping.")
    measures = (pair for rank in run.ranks for update in rank.updates for pair in rank.named(update.after).items())
    if unread := list(dict.fromkeys(name for name, (digest, _) in measures if not digest)):
        yield UNOBSERVED(unread[0], f"the values of {some(unread, 3)} could not be read")


def judge(evidence: Evidence) -> Result:
    return Result(findings=list(_unobserved(evidence.history)))


CHECK = Check("processes", (UNOBSERVED,), judge, needs_sound_run=True)
