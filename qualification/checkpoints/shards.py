"""Joins files that hold parts of one whole, so that keys do not depend on how it was split."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from qualification.checkpoints import gaps
from qualification.checkpoints.files import File
from qualification.checkpoints.flatten import add, join
from qualification.checkpoints.rebuild import Shard
from qualification.checkpoints.spans import Malformed
from qualification.checkpoints.values import Leaf, Shape, Tensor

INDEX_SUFFIX = ".index.json"
_NUMBERED = re.compile(r"-\d{3,}-of-(\d{3,})(?=\.[a-z]+$)")
_RANK = re.compile(r"[_-]?(?:world_size_\d+_)?rank[_-]?\d+", re.IGNORECASE)


def weight_map(name: str, file: File) -> dict[str, str] | None:
    tree = file.document[0] if file.document and name.endswith(INDEX_SUFFIX) else None
    table = tree.get("weight_map") if isinstance(tree, dict) else None
    return table if isinstance(table, dict) and all(isinstance(shard, str) for shard in table.values()) else None


def merge(files: Mapping[str, File]) -> dict[str, dict[str, Leaf]]:
    """By the name of the whole (`model.safetensors`, `model.pt`), its leaves."""
    remaining = dict(files)
    wholes: dict[str, dict[str, Leaf]] = defaultdict(dict)

    def gather(whole: str, names: list[str]) -> None:
        for name in names:
            for key, leaf in remaining.pop(name).leaves.items():
                if not (key.startswith("__metadata__/") and wholes[whole].get(key) == leaf):
                    add(wholes[whole], key, leaf.local if isinstance(leaf, Shard) else leaf)

    for name, file in files.items():
        if (table := weight_map(name, file)) is not None:
            del remaining[name]
            gather(name.removesuffix(INDEX_SUFFIX), _indexed(name, table, remaining))
    for whole, names in _families(remaining, _NUMBERED).items():
        match = _NUMBERED.search(names[0])
        if match and len(names) != int(match[1]) and not PurePosixPath(whole).name.startswith("shard-"):
            raise Malformed(f"{whole}: {len(names)} of its {int(match[1])} shards are there")
        gather(whole, names)
    for whole, names in _families(remaining, _RANK).items():
        if any(isinstance(leaf, Shard) for name in names for leaf in files[name].leaves.values()):
            _join_ranks(whole, {name: remaining.pop(name) for name in names}, wholes)
    for name in list(remaining):
        gather(name, [name])
    return wholes


def _families(files: Mapping[str, File], pattern: re.Pattern[str]) -> dict[str, list[str]]:
    families = defaultdict(list)
    for name in sorted(files):
        if pattern.search(name):
            families[join(*pattern.sub("", name).split("/"))].append(name)
    return families


def _indexed(index: str, table: dict[str, str], files: Mapping[str, File]) -> list[str]:
    names = {tensor: str(PurePosixPath(index).parent / shard) for tensor, shard in table.items()}
    for tensor, name in names.items():
        if name not in files:
            raise Malformed(f"{index} lists the shard {name}, which is missing")
        if not {tensor, f'"{tensor}"'} & files[name].leaves.keys():
            raise Malformed(f"{index} puts {tensor} in {name}, which does not hold it")
    return sorted(set(names.values()))


def _join_ranks(whole: str, ranks: dict[str, File], wholes: dict[str, dict[str, Leaf]]) -> None:
    """What ranks hold alike is kept once. A copy that differs from the first keeps its own file's name."""
    holders: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, file in ranks.items():
        for key, leaf in file.leaves.items():
            holders[key][name] = leaf
    for key, copies in holders.items():
        first: dict[Shape | None, Any] = {}
        for name, leaf in copies.items():
            place, local = (leaf.corner, leaf.local) if isinstance(leaf, Shard) else (None, leaf)
            if place not in first:
                first[place] = local
            elif gaps.between(first[place], local):
                add(wholes[name], key, local)
        if None in first:
            add(wholes[whole], key, first.pop(None))
        if first:
            shape = next(leaf.shape for leaf in copies.values() if isinstance(leaf, Shard))
            try:
                add(wholes[whole], key, Tensor.assemble(shape, [(at or (), part) for at, part in first.items()]))
            except Malformed as error:
                raise Malformed(f"{whole}/{key}: {error}; is a rank's file missing?") from None
