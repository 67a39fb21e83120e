"""Where a run is stopped and resumed, for every stage that does so."""

import itertools
from collections.abc import Iterable

MAX_SPLITS = 64
Chain = tuple[int, ...]
"""The updates after which one arm stops and resumes."""


def check_rising(chains: Iterable[Chain], updates: int) -> None:
    for chain in chains:
        if not chain or any(a >= b for a, b in itertools.pairwise((0, *chain, updates))):
            raise ValueError(f"`splits`: {list(chain)} must rise, from at least 1 to at most {updates - 1}")


def arm_name(chain: Chain) -> str:
    return "-".join(["split", *map(str, chain)])
