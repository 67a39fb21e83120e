"""Ranks that should hold the same weights."""

from collections.abc import Iterator

from qualification.checks import peers
from qualification.checks.check import STAGE, Check, Evidence, Result, inapplicable, skipped
from qualification.checks.layout import CONTINUOUS
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, Finding
from qualification.history.records import ZERO, Observed, Process
from qualification.history.sketches import gap
from qualification.io.messages import count, some
from qualification.runs.run import Run

REPLICAS_DIFFER = Rule(
    "training.replicas-differ",
    (FAIL,),
    "Ranks that should hold the same weights do not.",
    "Check that gradients are averaged before each step, and that the ranks start from the same weights. If they average "
    "their weights only now and then, raise `updates` past the first time.",
    why="Each rank trains a model of its own, and the checkpoint usually holds only that of rank 0. Much of the other "
    "ranks' data and compute never reaches the model that you keep.",
)
LONGER, TIMES_LONGER = "longer", 8
"""The run that waits for ranks to average their weights."""


def _agreement(one: Process, other: Process) -> dict[str, list[bool]]:
    """By whole parameter, whether the two held the same value before each update."""
    shapes = {parameter.name: parameter.shape for parameter in other.parameters if not parameter.sharded}
    agreed: dict[str, list[bool]] = {p.name: [] for p in one.parameters if shapes.get(p.name) == p.shape}
    for ours, theirs in zip(one.updates, other.updates, strict=False):
        weights = other.weights(theirs)
        for name, digest in one.weights(ours).items():
            if name in agreed and name in weights:
                agreed[name].append(digest == weights[name])
    return {name: equal for name, equal in agreed.items() if equal}


def _parts_for_good(equal: list[bool]) -> bool:
    return equal[0] and not equal[-1] and equal == sorted(equal, reverse=True)


def _differences(one: Process, other: Process, agreed: dict[str, list[bool]]) -> Iterator[Finding]:
    ranks = peers.named(one, other)
    trained = {name for update in one.updates for name in one.named(update.after)}
    # Shards of a layer that was split by hand may start equal too, if they are all zeros or ones.
    telling = {parameter.name for parameter in one.parameters if not parameter.uniform or one.part is not None}
    # Ranks that average their weights from time to time come together again.
    parted = [name for name, equal in agreed.items() if _parts_for_good(equal)]
    reunions = [at for equal in agreed.values() for at in range(1, len(equal)) if equal[at] and not equal[at - 1]]
    parted = [name for name in parted if not reunions or agreed[name].index(False) <= max(reunions)]
    if telling.intersection(parted):
        update = min(agreed[name].index(False) for name in parted)
        ours, theirs = (rank.named(rank.updates[update - 1].gradient) for rank in (one, other))
        pairs = [(ours[name], theirs[name]) for name in parted if name in ours and name in theirs]
        cause = "their gradients are equal, so the steps differ"
        if any(a[0] != b[0] for a, b in pairs):
            cause = f"their gradients differ, by {gap(pairs):.2g} of their size"
        message = f"{ranks} start equal and part at update {update}, in {some(parted, 3)}. Cause, as measured: {cause}."
        yield REPLICAS_DIFFER(parted[0], message, also=tuple(parted[1:]))
    elif apart := [name for name, equal in agreed.items() if not any(equal) and name in trained]:
        ours, theirs = (rank.named(rank.updates[0].gradient) for rank in (one, other))
        averaged = [name for name in apart if name in ours and ours[name] == theirs.get(name) and ours[name][0] != ZERO]
        unconnected = len(one.updates) > 1 and not any(equal[-1] for name, equal in agreed.items() if name in trained)
        data_parallel = one.part is not None or one.updates[0].batch != other.updates[0].batch
        if names := averaged or (apart if unconnected and data_parallel else []):
            sharing = "they share gradients" if averaged else "they share no gradient either"
            message = f"{ranks} start from different values of {some(names, 3)} and never agree; {sharing}"
            yield REPLICAS_DIFFER(names[0], message, also=tuple(names[1:]))


def _pairs(run: Observed) -> list[tuple[Process, Process, dict[str, list[bool]]]]:
    return [(one, other, _agreement(one, other)) for one, *others in peers.possible(run) for other in others]


def _goes_alone(one: Process, agreed: dict[str, list[bool]]) -> bool:
    """Whether all that it trains has parted from an equal start, as between two averagings of local SGD."""
    moving = {one.parameters[place].name for update in one.updates for place in update.gradient}
    histories = [equal for name, equal in agreed.items() if name in moving]
    return bool(histories) and all(map(_parts_for_good, histories))


def _may_reunite(evidence: Evidence) -> bool:
    run = evidence.history
    if not run.stopped or run.migrated_from or evidence.ending(CONTINUOUS).problem:
        return False
    apart = [(one, agreed) for one, other, agreed in _pairs(run) if any(_differences(one, other, agreed))]
    return bool(apart) and all(_goes_alone(one, agreed) for one, agreed in apart)


def runs(evidence: Evidence) -> Iterator[Run]:
    if _may_reunite(evidence):
        yield Run(LONGER, evidence.request.command, TIMES_LONGER * evidence.request.updates + 1)


def _compare(run: Observed) -> Result:
    pairs = _pairs(run)
    findings = [finding for pair in pairs for finding in _differences(*pair)][:1]
    tensors = {name for _, _, agreed in pairs for name, equal in agreed.items() if any(equal) or findings}
    if not findings and (not tensors or run.done < 2):
        return skipped("No replicas were compared. That takes two updates, and two ranks that hold a tensor whole.")
    ranks = count(sum(map(len, peers.possible(run))), "rank")
    return Result(f"{count(len(tensors), 'tensor')} on {ranks}, before each of {count(run.done, 'update')}", findings)


def judge(evidence: Evidence) -> Result:
    run = evidence.history
    if len(run.ranks) < 2:
        return inapplicable(
            "Replicas were not compared. That takes a command on two ranks, as with `torchrun --nproc-per-node 2`."
        )
    if not _may_reunite(evidence):
        return _compare(run)
    longer = evidence.ending(LONGER)
    if longer.problem and longer.problem.rule == common.NOT_RUN.of(STAGE).id:
        return Result("", [longer.problem])
    # Even a run that broke off shows something, as far as it got.
    is_longer = longer.history.done > run.done and len(longer.history.ranks) == len(run.ranks)
    return _compare(longer.history if is_longer else run)


CHECK = Check("replicas agree", (REPLICAS_DIFFER,), judge, runs)
