"""From a folder or a Hub revision to the splits of each blend. Nothing in the output changes until all of it is ready."""

import collections
import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import msgspec

from qualification.blends import placeholders, questions, workers
from qualification.blends.questions import Table
from qualification.io import atomic, blend_manifest
from qualification.io.blend_manifest import Blend, Manifest, Origin, Split
from qualification.io.datasets import Source
from qualification.io.hashing import sha256_file, sha256_files
from qualification.io.messages import InputError, count, some

BLENDS = ("rlvr1", "rlvr2", "rlvr3", "swe1", "swe2", "rlhf")
VAL_ROWS = 100
SCRATCH = ".partial"

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Request:
    source: Source
    out: Path
    sources: Mapping[str, Source]
    blends: tuple[str, ...] = ()
    sample: int = 0
    force: bool = False
    ray: str | None = None


@dataclass(frozen=True)
class Result:
    manifest: Manifest
    cached: list[str]
    warnings: list[str]


def _inputs(request: Request) -> dict[str, str]:
    """By blend, its file."""
    files, found = [name for name in request.source.files() if name.lower().endswith(".jsonl")], {}
    for blend in request.blends or BLENDS:
        matching = [name for name in files if PurePosixPath(name).stem.lower() == blend]
        if len(matching) != 1:
            problem = (
                f"several files are named {blend}.jsonl"
                if matching
                else f"there is no {blend}.jsonl; choose among its files with --blend"
            )
            raise InputError(f"{request.source}: {problem}: {some(matching or files) or 'it has none'}")
        found[blend] = matching[0]
    return found


def _origin(source: Source, files: list[str]) -> Origin:
    if source.revision:
        return Origin(source.name, source.revision, {})
    return Origin("local", None, dict(zip(files, sha256_files([source.fetch(name) for name in files]), strict=True)))


class _Output:
    def __init__(self, scratch: Path, name: str) -> None:
        (scratch / name).parent.mkdir(exist_ok=True)
        self.name, self.file, self.digest, self.rows = name, (scratch / name).open("wb"), hashlib.sha256(), 0

        # Writing and hashing release the interpreter's lock, so they go on while the next chunk is resolved.
        self._writer = ThreadPoolExecutor(1)
        self._pending = self._writer.submit(lambda: None)

    def _store(self, data: bytes) -> None:
        self.file.write(data)
        self.digest.update(data)

    def write(self, lines: list[bytes]) -> None:
        self._pending.result()
        self._pending = self._writer.submit(self._store, b"\n".join([*lines, b""]))
        self.rows += len(lines)

    def close(self) -> None:
        with self.file, self._writer:
            self._pending.result()
            self.file.flush()
            os.fsync(self.file.fileno())

    @property
    def split(self) -> Split:
        return Split(self.name, self.digest.hexdigest(), self.rows)


@dataclass
class _Kitchen:
    request: Request
    progress: Progress
    tables: dict[str, Table] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)

    def source(self, name: str) -> tuple[Source, list[str]]:
        hub_id, split = placeholders.SOURCES[name]
        if not (source := self.request.sources.get(name)):
            raise InputError(
                f"the blends have placeholders for {name}; give --{name} as Parquet files or as {hub_id}@REVISION"
            )
        return source, source.parquet_files(split)

    def origin(self, name: str) -> Origin:
        if name not in self.origins:
            given = self.request.sources.get(name)
            self.origins[name] = _origin(given, []) if given and given.revision else _origin(*self.source(name))
        return self.origins[name]

    def build(self, name: str) -> Table:
        path = self.request.out.absolute() / SCRATCH / f"{name}.table"
        return questions.build(*self.source(name), path, lambda done, total: self.progress(name, done, total))

    def is_current(self, old: Blend, given: Origin) -> bool:
        same_sources = all(
            name in self.request.sources and self.origin(name) == origin for name, origin in old.sources.items()
        )
        return (
            old.input == given
            and same_sources
            and all(_is_intact(self.request.out, split) for split in (old.train, old.val))
        )

    def make(self, blend: str, name: str, given: Origin, start: workers.Start) -> Blend:
        path, scratch = self.request.source.fetch(name), self.request.out / SCRATCH
        place, size = (
            f"{self.request.source}/{name}" if self.request.source.revision else str(path)
        ), path.stat().st_size
        lines = workers.chunks(path, self.request.sample)
        train, val = (_Output(scratch, f"{blend}/{part}-split.jsonl") for part in ("train", "val"))
        totals, tail, errors, used = collections.Counter[str](), list[bytes](), list[str](), set[str]()
        with contextlib.closing(train), contextlib.closing(val):
            for result, taken in workers.resolved(lines, place, start, self.tables, self.build):
                tail += result.lines
                train.write(tail[:-VAL_ROWS])
                tail, errors, used = (
                    tail[-VAL_ROWS:],
                    (errors + result.errors)[: placeholders.MAX_ERRORS],
                    used | result.sources,
                )
                totals.update(bytes=taken, restored=result.restored, failed=result.failed)
                self.progress(blend, totals["bytes"], size)
            (val if train.rows else train).write(tail)
        if errors or not train.rows:
            summary = (
                f"{count(totals['failed'], 'row')} of {blend} cannot be resolved" if errors else f"{place} has no rows"
            )
            raise InputError("\n  ".join([f"{summary}, so nothing was written", *errors]))
        sources = {source: self.origin(source) for source in sorted(used)}
        return Blend(given, sources, train.rows + val.rows, totals["restored"], train.split, val.split)


def _is_intact(out: Path, split: Split) -> bool:
    return (out / split.path).is_file() and sha256_file(out / split.path) == split.sha256


def _earlier(request: Request) -> Manifest | None:
    path = request.out / blend_manifest.FILE
    try:
        return blend_manifest.read(path) if path.exists() else None
    except InputError as error:
        if request.force:
            return None
        raise InputError(f"{error}; it was left alone, and --force replaces it") from None


def _require_ours(out: Path, earlier: Manifest | None, blend: str) -> None:
    known = earlier.splits() if earlier else {}
    for name in (f"{blend}/{part}-split.jsonl" for part in ("train", "val")):
        if os.path.lexists(out / name) and not (name in known and _is_intact(out, known[name])):
            raise InputError(f"{out / name} is not as `data prep` left it, so it was left alone; --force replaces it")


@contextlib.contextmanager
def _claimed(out: Path) -> Iterator[None]:
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(out, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(f"{out}: another `data prep` is writing there") from None
    except OSError:
        pass  # A file system without locks has to be trusted.
    try:
        shutil.rmtree(out / SCRATCH, ignore_errors=True)
        (out / SCRATCH).mkdir()
        yield
    finally:
        shutil.rmtree(out / SCRATCH, ignore_errors=True)
        if is_new and not any(out.iterdir()):
            out.rmdir()
        os.close(descriptor)


def prepare(request: Request, progress: Progress) -> Result:
    inputs, kitchen, out = _inputs(request), _Kitchen(request, progress), request.out
    with _claimed(out):
        earlier, origins = _earlier(request), {blend: _origin(request.source, [name]) for blend, name in inputs.items()}
        blends = (
            dict(earlier.blends) if earlier and (earlier.sample, earlier.val_rows) == (request.sample, VAL_ROWS) else {}
        )
        cached = [
            name
            for name in inputs
            if not request.force and name in blends and kitchen.is_current(blends[name], origins[name])
        ]
        stale = [blend for blend in inputs if blend not in cached]
        if not request.force:
            for blend in stale:
                _require_ours(out, earlier, blend)
        with workers.starter(request.ray if stale else None) as start:
            blends |= {blend: kitchen.make(blend, inputs[blend], origins[blend], start) for blend in stale}
        for name in (split.path for blend in stale for split in (blends[blend].train, blends[blend].val)):
            (out / name).parent.mkdir(exist_ok=True)
            (out / SCRATCH / name).replace(out / name)
        manifest = Manifest(blend_manifest.FORMAT, request.sample, VAL_ROWS, dict(sorted(blends.items())))
        if stale:
            atomic.write(
                out / blend_manifest.FILE, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n", durable=True
            )
    small = [name for name in inputs if not blends[name].val.rows]
    return Result(
        manifest,
        cached,
        [f"{name} has no more than {VAL_ROWS} rows, so its validation split is empty" for name in small],
    )
