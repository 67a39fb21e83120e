"""PyTorch's distributed checkpoint, which Megatron also writes: `.metadata` and the archives that it points into."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from qualification.checkpoints import binary, pickles
from qualification.checkpoints.files import File, blaming, whole
from qualification.checkpoints.flatten import Leaves, add, join
from qualification.checkpoints.rebuild import fields, sizes
from qualification.checkpoints.spans import Malformed, Span
from qualification.checkpoints.values import Shape, Tensor, dimensions
from qualification.io.sums import is_safe_name

METADATA = ".metadata"


def is_distributed(folder: Path) -> bool:
    return (folder / METADATA).is_file() and binary.looks_like_pickle(whole(folder / METADATA).head(2))


def read_distributed(folder: Path) -> tuple[File, set[Path]]:
    """The values, and the files that they came from. The save's id and path are stamps, and are left out."""
    with blaming(folder / METADATA):
        metadata = fields(pickles.load(whole(folder / METADATA))[0])
        stored = _stored(folder, metadata["storage_data"].pairs)
        nesting = fields(metadata.get("planner_data"))
        leaves: Leaves = {}
        for name, entry in sorted(fields(metadata["state_dict_metadata"]).items()):
            path = nesting.get(name)
            nested = isinstance(path, tuple) and all(isinstance(part, str | int) for part in path)
            for key, leaf in _read_entry(name, fields(entry), stored[name]).items():
                add(leaves, join(*map(str, path if nested and path else [name]), key), leaf)
    archives = [span for parts in stored.values() for _, span in parts]
    return File(leaves, archives=archives), {folder / METADATA, *(Path(str(span.source)) for span in archives)}


def _stored(folder: Path, pairs: list[tuple[Any, Any]]) -> dict[str, list[tuple[Shape, Span]]]:
    files: dict[str, Span] = {}
    stored = defaultdict(list)
    for index, place in ((fields(index), fields(place)) for index, place in pairs):
        name = place["relative_path"]
        if not isinstance(index["fqn"], str) or not is_safe_name(name):
            raise Malformed("it names a file outside its folder")
        if place.get("transform_descriptors"):
            raise Malformed("its chunks were written through a stream transform, which cannot be read")
        files[name] = files.get(name) or whole(folder / name)
        with blaming(folder / name):
            span = files[name].part(*dimensions([place["offset"], place["length"]]))
        stored[index["fqn"]].append((sizes(index.get("offset") or ()), span))
    if sum(span.length for parts in stored.values() for _, span in parts) > sum(file.length for file in files.values()):
        raise Malformed("its chunks overlap")
    return stored


def _read_entry(name: str, entry: dict[str, Any], parts: list[tuple[Shape, Span]]) -> Leaves:
    try:
        if "size" not in entry:
            if len(parts) != 1:
                raise Malformed("it is not stored exactly once")
            return _read_chunk(parts[0][1])
        chunks = [(corner, _read_chunk(span).get("")) for corner, span in parts]
        tensors = [(corner, chunk) for corner, chunk in chunks if isinstance(chunk, Tensor)]
        return {"": Tensor.assemble(sizes(entry["size"]), tensors)}
    except Malformed as error:
        raise Malformed(f"{name}: {error}") from None


def _read_chunk(span: Span) -> Leaves:
    with blaming(Path(str(span.source))):
        return binary.read_pickles(span) if binary.looks_like_pickle(span.head(2)) else binary.read_zip(span)
