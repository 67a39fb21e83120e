"""SHA-256 of files, streamed and in parallel."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_BLOCK = 1 << 20
_LARGE = 1 << 17


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_jobs() -> int:
    return min(cores(), 8)


def sha256_file(path: Path | str) -> str:
    digest = hashlib.sha256()
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while block := os.read(descriptor, _BLOCK):
            digest.update(block)
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def sha256_files(paths: Sequence[Path | str]) -> list[str]:
    """Large files go to threads, largest first. Small ones stay here, where they do not fight over the GIL."""
    sizes = [os.stat(path).st_size for path in paths]
    large = sorted((i for i, size in enumerate(sizes) if size >= _LARGE), key=lambda i: -sizes[i])
    pool = ThreadPoolExecutor(min(cores(), 16))
    try:
        pending = {i: pool.submit(sha256_file, paths[i]) for i in large}
        small = {i: sha256_file(path) for i, path in enumerate(paths) if i not in pending}
        return [small[i] if i in small else pending[i].result() for i in range(len(paths))]
    finally:
        pool.shutdown(cancel_futures=True)
