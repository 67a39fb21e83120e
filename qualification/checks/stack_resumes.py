"""What a resume shows in an RL stack, where one process reads the prompts and others cut each rollout into batches."""

import msgspec
from msgspec.structs import replace

from qualification.core.findings import Finding
from qualification.history.records import Observed


class _Reseeded(msgspec.Struct, frozen=True):
    done: int
    state: str


def _prompts(run: Observed, after: int, before: int) -> list[int]:
    """The rows that the driver read while the count of updates was in that range."""
    batches = (batch for epoch in run.readers[0].epochs for batch in epoch.batches)
    return [index for batch in batches if after <= batch.update < before for index in batch.indices]


def with_prompts(finding: Finding, unbroken: Observed, run: Observed, start: int, update: int) -> Finding:
    """For a run that was resumed after `start`, and whose model is given another batch at `update`."""
    due, read = _prompts(unbroken, start, update), _prompts(run, 0, update - start)
    if not (unbroken.driver and due and read):
        return finding
    if read != due:
        return replace(finding, message=f"{finding.message} The driver read other prompts.")
    return replace(
        finding,
        message=f"{finding.message} The driver read the same prompts, so the replies or their order differ.",
        hint="See that the engine is sent the loaded weights, and that the generators which sample and shuffle are saved.",
        matters="Much, if the engine holds other weights. Little, if it only draws other replies, or they are shuffled anew.",
    )


def loses_shuffle(unbroken: Observed, run: Observed, start: int) -> bool:
    """Whether a rank's generator had another state than in the unbroken run, just before qualify seeded it anew."""
    for ours, theirs in zip(unbroken.ranks, run.ranks, strict=False):
        due = [event.state for event in ours.events("reseeded", _Reseeded) if event.done == start]
        found = [event.state for event in theirs.events("reseeded", _Reseeded) if event.done == 0]
        if due and found and due[0] != found[0]:
            return True
    return False
