"""Resolves a blend's lines in chunks, here or on Ray, and gives them back in order."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from qualification.blends import placeholders
from qualification.blends.placeholders import NeedsSource, Resolved
from qualification.blends.questions import Table
from qualification.io import datasets, rows
from qualification.io.messages import InputError
from qualification.probes import closed_ray

CHUNK_BYTES = 1 << 20
CHUNK_SECONDS = 1800
MAX_IN_FLIGHT = 8

Chunk = tuple[int, list[bytes]]
Start = Callable[[Chunk, str, Mapping[str, Table]], Callable[[], Resolved | str]]
"""Starts on a chunk, and gives a function that waits for its result, or for the name of a source that it lacked."""


def _attempt(chunk: Chunk, place: str, tables: Mapping[str, Table]) -> Resolved | str:
    try:
        return placeholders.resolve(*chunk, place, tables)
    except NeedsSource as needed:
        return str(needed)


@contextlib.contextmanager
def starter(ray_address: str | None) -> Iterator[Start]:
    if ray_address is None:
        yield lambda chunk, place, tables: lambda: _attempt(chunk, place, tables)
        return
    ray = datasets.optional("ray", "ray")
    options: dict[str, Any] = {}
    if ray_address == "local":
        closed_ray.close()
        options["include_dashboard"] = False
    try:
        ray.init(ray_address, log_to_driver=False, logging_level="error", **options)
        task = ray.remote(_attempt)

        def start(chunk: Chunk, place: str, tables: Mapping[str, Table]) -> Callable[[], Resolved | str]:
            promise = task.remote(chunk, place, dict(tables))
            return lambda: ray.get(promise, timeout=CHUNK_SECONDS)

        yield start
    except (ray.exceptions.RayError, ConnectionError) as error:
        advice = "Its nodes need qualify installed, and the output folder under the same path"
        raise InputError(f"Ray at {ray_address}: {str(error).strip().rpartition(chr(10))[2]}. {advice}") from None
    finally:
        ray.shutdown()


def chunks(path: Path, limit: int) -> Iterator[Chunk]:
    """Of the first `limit` rows, or of all for 0."""
    for first, lines in rows.blocks(path, CHUNK_BYTES):
        filled = [place for place, line in enumerate(lines) if line] if limit else []
        if 0 < limit <= len(filled):
            yield first, lines[: filled[limit - 1] + 1]
            return
        limit -= len(filled)
        yield first, lines


def resolved(
    source: Iterable[Chunk], place: str, start: Start, tables: dict[str, Table], build: Callable[[str], Table]
) -> Iterator[tuple[Resolved, int]]:
    """Each result with the bytes that it took in. A source is fetched only when a row names it."""
    waiting: collections.deque[tuple[Chunk, Callable[[], Resolved | str]]] = collections.deque()

    def finish() -> tuple[Resolved, int]:
        chunk, wait = waiting.popleft()
        while isinstance(result := wait(), str):
            tables[result] = tables.get(result) or build(result)
            wait = start(chunk, place, tables)
        return result, sum(map(len, chunk[1])) + len(chunk[1])

    for chunk in source:
        waiting.append((chunk, start(chunk, place, tables)))
        if len(waiting) >= MAX_IN_FLIGHT:
            yield finish()
    while waiting:
        yield finish()
