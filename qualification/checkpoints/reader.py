"""A checkpoint, from a file or a folder."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from qualification.checkpoints import distributed, shards
from qualification.checkpoints.files import File, blaming, read_file
from qualification.checkpoints.flatten import add, join
from qualification.checkpoints.values import Blob, Leaf, Tensor
from qualification.io.messages import InputError
from qualification.io.sums import is_safe_name
from qualification.io.text import MAX_DEPTH

MAX_FILES = 100_000
# Views and tied tensors let the values outgrow their storage, but only so far.
FREE_BYTES, EXPANSION = 512 << 20, 100


@dataclass(frozen=True)
class Checkpoint:
    leaves: dict[str, Leaf] = field(default_factory=dict)
    opaque: list[str] = field(default_factory=list)
    """The files of unknown format, which are compared by their bytes."""
    files: dict[Path, File] = field(default_factory=dict)


def read(path: Path) -> Checkpoint:
    """A lone file's keys do not hold its name, so that two files of different names can be equal."""
    return read_all({"": path})


def read_all(parts: Mapping[str, Path]) -> Checkpoint:
    """Several files or folders as one checkpoint, each under a prefix."""
    checkpoint = Checkpoint()
    for prefix, root in parts.items():
        if not root.exists():
            raise InputError(f"{root}: no such file or folder")
        folder = root.is_dir()
        files = dict(_read_folder(root, ())) if folder else _read_alone(root)
        named = {_name(path, root if folder else root.parent): file for path, file in files.items()}
        with blaming(root):
            wholes = shards.merge(named) if folder or len(named) > 1 else shards.merge({"": files[root]})
            for whole, leaves in sorted(wholes.items()):
                for key, leaf in leaves.items():
                    add(checkpoint.leaves, join(prefix, whole if folder else "", key) or "(value)", leaf)
        checkpoint.opaque.extend(
            join(prefix, name) if folder else prefix or name for name, f in named.items() if f.opaque
        )
        checkpoint.files.update(files)
        _check_expansion(root, checkpoint)
    return checkpoint


def _name(path: Path, root: Path) -> str:
    """A distributed checkpoint goes by the name of its folder."""
    return "/".join((path.parent if path.name == distributed.METADATA else path).relative_to(root).parts)


def _read_alone(path: Path) -> dict[Path, File]:
    files = {path: read_file(path)}
    for shard in set((shards.weight_map(path.name, files[path]) or {}).values()):
        if not is_safe_name(shard):
            raise InputError(f"{path}: it names a file outside its folder")
        files[path.parent / shard] = read_file(path.parent / shard)
    return files


def _read_folder(folder: Path, above: tuple[Path, ...], seen: list[int] | None = None) -> Iterator[tuple[Path, File]]:
    """Follows links, as a trainer would, but not round in a circle."""
    seen = seen or [0]
    real = folder.resolve()
    if real in above:
        return
    with blaming(folder):
        paths = [folder / name for name in sorted(os.listdir(folder))]
    seen[0] += len(paths)
    if len(above) > MAX_DEPTH or seen[0] > MAX_FILES:
        raise InputError(f"{folder}: deeper than the limit of {MAX_DEPTH}, or more than {MAX_FILES:,} files")
    used: set[Path] = set()
    if distributed.is_distributed(folder):
        file, used = distributed.read_distributed(folder)
        yield folder / distributed.METADATA, file
    elif any(path.suffix == ".distcp" for path in paths):
        raise InputError(
            f"{folder}: a distributed checkpoint without a readable {distributed.METADATA}; its save did not end"
        )
    for path in paths:
        if path.is_dir():
            yield from _read_folder(path, (*above, real), seen)
        elif path not in used:
            yield path, read_file(path)


def _check_expansion(root: Path, checkpoint: Checkpoint) -> None:
    values = 0
    sources: set[str | bytes] = set()
    for leaf in checkpoint.leaves.values():
        if isinstance(leaf, Tensor):
            values += leaf.elements * leaf.dtype.size
            sources.update(piece.span.source for piece in leaf.pieces)
        elif isinstance(leaf, Blob):
            values += leaf.span.length
            sources.add(leaf.span.source)
    stored = sum(len(source) if isinstance(source, bytes) else os.path.getsize(source) for source in sources)
    if values > FREE_BYTES + EXPANSION * stored:
        raise InputError(
            f"{root}: its views expand {stored:,} bytes to {values:,}, over the limit of {EXPANSION} times"
        )
