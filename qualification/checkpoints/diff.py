"""What differs between two checkpoints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from qualification.checkpoints import gaps, layouts, reader
from qualification.checkpoints.policy import Policy, Tolerance
from qualification.checkpoints.summary import Summary, describe
from qualification.io import globs


class Difference(msgspec.Struct, frozen=True):
    key: str
    group: str
    a: str
    b: str
    count: int
    elements: int
    max_abs: float | None
    max_rel: float | None
    max_ulp: int | None


class Diff(msgspec.Struct, frozen=True):
    equal: bool
    compared: dict[str, int]
    """How many keys of each group both sides have."""
    differences: list[Difference]
    only_in_a: dict[str, str]
    """Keys, with their groups."""
    only_in_b: dict[str, str]
    ignored: list[str]
    stamps: list[str]
    """Timings, paths and metadata that differ, and are not values."""
    unused_ignores: list[str]
    compared_as_bytes: list[str]
    layouts: list[str]
    tolerated: list[Difference] = []


def _is_inexact(first: Summary, second: Summary, group: str) -> bool:
    """torch keeps some counts as floats, such as an optimizer's steps."""
    counts = all(side.elements == 1 and side.value.rstrip("]").endswith(".0") for side in (first, second))
    return first.floating and group not in ("cursor", "rng") and not counts


def diff(
    first: Path,
    second: Path,
    ignore: Sequence[str] = (),
    known: Sequence[layouts.Layout] = (),
    tolerance: Tolerance | None = None,
) -> Diff:
    a, b = (
        replace(side, leaves=layouts.without_padding(side.leaves, known)) for side in map(reader.read, (first, second))
    )
    left, right = ({key: describe(leaf) for key, leaf in side.leaves.items()} for side in (a, b))
    groups = {key: role.group for key, role in Policy(known).between(left, right).items()}
    # A lone file's keys do not hold its name, but a pattern may.
    names = [f"{path.name}/" for path in (first, second) if not path.is_dir()]
    spelt = {key: [key, *(name + key for name in names)] for key in groups} if ignore else {}
    matched = {p: {key for key, ways in spelt.items() if any(globs.covers(way, p) for way in ways)} for p in ignore}
    ignored = set().union(*matched.values())
    kept = [key for key in sorted(groups) if key not in ignored]
    found = gaps.among({key: (a.leaves[key], b.leaves[key]) for key in kept if key in left and key in right})
    values = [key for key in kept if groups[key] != layouts.STAMP]
    differences = [
        Difference(key, groups[key], str(left[key]), str(right[key]), *msgspec.structs.astuple(found[key]))
        for key in values
        if key in found
    ]
    # A count or a generator's state is never nearly equal to another.
    near = {
        d.key
        for d in differences
        if tolerance and _is_inexact(left[d.key], right[d.key], d.group) and tolerance.allows(found[d.key])
    }
    tolerated, differences = ([d for d in differences if (d.key in near) is side] for side in (True, False))
    only_a, only_b = ({key: groups[key] for key in values if key not in other} for other in (right, left))
    return Diff(
        equal=not (differences or only_a or only_b),
        compared=dict(Counter(groups[key] for key in values if key in left and key in right)),
        differences=differences,
        only_in_a=only_a,
        only_in_b=only_b,
        ignored=sorted(ignored),
        stamps=[k for k in kept if groups[k] == layouts.STAMP and (k in found or (k in left) != (k in right))],
        unused_ignores=[pattern for pattern, keys in matched.items() if not keys],
        compared_as_bytes=sorted({*a.opaque, *b.opaque}),
        layouts=[layout.name for layout in known if layout.is_in(groups)],
        tolerated=tolerated,
    )
