"""From a tree of containers and records to keys such as `state/3/exp_avg`, within a budget."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from qualification.checkpoints.dtypes import DTYPES
from qualification.checkpoints.pickles import Global, Record
from qualification.checkpoints.rebuild import Shard, Storages, interpret
from qualification.checkpoints.spans import Malformed, Span
from qualification.checkpoints.values import Blob, Leaf, Scalar, Tensor
from qualification.io.text import MAX_DEPTH

MAX_KEYS = 1_000_000
MAX_KEY_LENGTH = 4096
# References let a few bytes stand for a huge tree, so the work allowed grows with the size of the source.
FREE_VISITS, VISITS_PER_BYTE, MAX_VISITS = 200_000, 4, 20_000_000

Leaves = dict[str, Leaf | Shard]


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


def add(leaves: dict[str, Any], key: str, leaf: Any) -> None:
    """Two values that come to the same key are both kept."""
    if len(leaves) >= MAX_KEYS or len(key) > MAX_KEY_LENGTH:
        raise Malformed(f"more than the limit of {MAX_KEYS:,} keys, or a key longer than {MAX_KEY_LENGTH}")
    unique, number = key, 1
    while unique in leaves:
        number += 1
        unique = f"{key}#{number if number < 100 else len(leaves) + number}"
    leaves[unique] = leaf


def flatten(tree: Any, size: int, storages: Storages | None = None) -> Leaves:
    """`size` is the number of bytes that the tree was parsed from."""
    walker = _Walker(min(FREE_VISITS + VISITS_PER_BYTE * size, MAX_VISITS), storages)
    walker.visit(tree, "", None)
    return walker.leaves


class _Walker:
    def __init__(self, budget: int, storages: Storages | None) -> None:
        self.budget, self.storages = budget, storages
        self.leaves: Leaves = {}
        self.ancestors: list[int] = []

    def spend(self, visits: int) -> None:
        self.budget -= visits
        if self.budget < 0:
            raise Malformed("its references expand to far more data than the file holds")

    def visit(self, value: Any, key: str, holder: Any) -> None:
        self.spend(1 + len(key) // 64)
        if type(value) is float:
            return add(self.leaves, key, Scalar(value, holder))
        if isinstance(value, Tensor | Shard | Scalar | Blob):
            return add(self.leaves, key, value)
        if isinstance(value, Span | bytes):
            return add(self.leaves, key, Blob(value if isinstance(value, Span) else Span.of(value)))
        if not isinstance(value, Record | dict | list | tuple | set):
            return add(self.leaves, key, Scalar(self.plain(value), holder))
        if id(value) in self.ancestors:
            return add(self.leaves, key, Scalar(f"<cycle, {self.ancestors[::-1].index(id(value)) + 1} up>"))
        if len(self.ancestors) >= MAX_DEPTH:
            raise Malformed(f"nested more deeply than the limit of {MAX_DEPTH}")
        self.ancestors.append(id(value))
        if isinstance(value, Record):
            self.record(value, key)
        elif isinstance(value, dict):
            self.mapping(value.items(), key, value)
        elif isinstance(value, set):
            self.record(Record("set", items=list(value)), key)
        else:
            self.sequence(value, key)
        self.ancestors.pop()

    def plain(self, value: Any) -> bool | int | float | str | None:
        if isinstance(value, str):
            self.spend(len(value) // 64)
        if isinstance(value, int) and value.bit_length() > 4096:
            self.spend(value.bit_length() // 64)
            return hex(value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        return f"<{value.name}>" if isinstance(value, Global) else str(value)

    def sequence(self, items: list[Any] | tuple[Any, ...], key: str) -> None:
        self.spend(len(items))
        if not items:
            return add(self.leaves, key, Scalar("<empty list>"))
        floats = all(isinstance(item, float) for item in items)
        if floats or all(type(item) is int and -(1 << 63) <= item < 1 << 63 for item in items):
            dtype = DTYPES["float64" if floats else "int64"]
            packed = Span.of(np.array(items, dtype.native).tobytes(), items)
            return add(self.leaves, key, Tensor.over(packed, dtype, (len(items),)))
        for index, item in enumerate(items):
            self.visit(item, join(key, str(index)), (items, index))

    def mapping(self, pairs: Iterable[tuple[Any, Any]], key: str, owner: Any = None) -> None:
        labelled = sorted(((self.label(name), name, item) for name, item in pairs), key=lambda row: row[0])
        if not labelled:
            add(self.leaves, key, Scalar("<empty mapping>"))
        for label, name, item in labelled:
            self.visit(item, join(key, label), (owner, name))

    def label(self, name: Any) -> str:
        """A key's text. The string "3" is quoted, since it is not the number 3."""
        if isinstance(name, str):
            self.spend(len(name) // 64)
            return f'"{name}"' if name.removeprefix("-").isdecimal() else name
        if not isinstance(name, Record | tuple | list | Span):
            return str(self.plain(name))
        outer, self.leaves = self.leaves, {}
        self.visit(name, "", None)
        parts, self.leaves = self.leaves, outer
        return "(" + ", ".join(self.spell(leaf) for leaf in parts.values()) + ")"

    def spell(self, leaf: Leaf | Shard) -> str:
        if isinstance(leaf, Scalar):
            return repr(leaf.value)
        if isinstance(leaf, Blob):
            self.spend(leaf.span.length)
            return repr(leaf.span.read())
        tensor = leaf.local if isinstance(leaf, Shard) else leaf
        self.spend(tensor.elements)
        if isinstance(numbers := tensor.pieces[0].span.origin, list | tuple):
            return ", ".join(map(repr, numbers))
        return b"".join(block.tobytes() for block in tensor.blocks()).hex()

    def record(self, record: Record, key: str) -> None:
        simpler = interpret(record, self.storages) if self.storages else record
        if simpler is not record:
            self.spend(simpler.length // 64 if isinstance(simpler, Span) else 0)
            return self.visit(simpler, key, None)
        if record.name == "dict" and record.state is None and not record.items:
            return self.mapping(record.pairs, key)
        if record.name == "set" and record.state is None and not record.pairs:
            members = sorted(self.label(item) for item in record.items)
            return add(self.leaves, key, Scalar("<set of " + ", ".join(members) + ">"))
        add(self.leaves, join(key, "__class__"), Scalar(record.name))
        attributes = isinstance(record.state, Record) and record.state.name == "dict"
        parts = {"__args__": record.args, "__items__": record.items, "" if attributes else "__state__": record.state}
        for name, part in parts.items():
            if part is not None and not (isinstance(part, list | tuple) and not part):
                self.visit(part, join(key, name), None)
        if record.pairs:
            self.mapping(record.pairs, key)
