"""Copies of an arm's folder, so that more than one run can start from the same checkpoint."""

import contextlib
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path


def copy(source: Path, target: Path) -> None:
    """In place of whatever is at `target`, and without sockets, pipes and devices."""

    def special(folder: str, names: list[str]) -> list[str]:
        plain = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
        return [name for name in names if stat.S_IFMT(Path(folder, name).lstat().st_mode) not in plain]

    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, symlinks=True, ignore=special)


def remember(folder: Path, step: int) -> None:
    copy(folder, _copy_at(folder, step))


def restore(folder: Path, step: int) -> None:
    copy(_copy_at(folder, step), folder)


@contextlib.contextmanager
def rewound(folder: Path, step: int, variant: str) -> Iterator[Path]:
    """Puts the folder as it was remembered at a step in its place, and yields where the real one waits.

    The copy runs under the real path because a trainer may have noted where its checkpoint is, in a link or a file.
    """
    real = folder.rename(_beside(folder, "real"))
    try:
        restore(folder, step)
        yield real
    finally:
        if folder.exists():
            shutil.rmtree(kept := _beside(folder, variant), ignore_errors=True)
            folder.rename(kept)
        real.rename(folder)


def undo_rewind(folder: Path) -> None:
    """After a process was killed inside `rewound`."""
    if (real := _beside(folder, "real")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        real.rename(folder)


def _copy_at(folder: Path, step: int) -> Path:
    return _beside(folder, f"at-{step}")


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f"{folder.name}.{suffix}")
