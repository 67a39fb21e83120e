"""Which ranks of a run hold the same part of a model."""

from qualification.history.records import Observed, Process


def possible(run: Observed) -> list[list[Process]]:
    """The groups of ranks that may be data-parallel."""
    groups: dict[object, dict[int, Process]] = {}
    for rank in run.ranks:
        if rank.rank is not None and (rank.part is not None or not rank.pipelined):
            names = frozenset(parameter.name for parameter in rank.parameters)
            groups.setdefault((rank.team, rank.part, names), {}).setdefault(rank.rank, rank)
    return [list(group.values()) for group in groups.values() if len(group) > 1]


def data_parallel(run: Observed) -> list[list[Process]]:
    """Where no wrapper says so, ranks with unequal weights may be parts of one model, which rightly share a batch."""
    groups = []
    for ranks in possible(run):
        initial = ranks[0].weights(ranks[0].updates[0])
        groups.append([rank for rank in ranks if rank.part is not None or rank.weights(rank.updates[0]) == initial])
    return [group for group in groups if len(group) > 1]


def named(one: Process, other: Process) -> str:
    return f"ranks {one.rank} and {other.rank}" + (f" of {one.team}" if one.team else "")
