"""Which commit a folder is at, and how it differs from it."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from qualification.core.session import Shell


class Revision(msgspec.Struct, frozen=True):
    """`commit` is empty outside a repository, and for a folder with no tracked file."""

    commit: str = ""
    dirty: bool = False


def git(shell: Shell, folder: Path, *arguments: str) -> str | None:
    return shell.output(["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments], 120, folder)


def revision(
    shell: Shell, folder: Path, scope: str = ":/", outputs: Sequence[Path] = (), untracked: bool = True
) -> Revision:
    """Untracked files make a tree dirty too, except under `outputs`, where qualify itself writes."""
    answer = git(shell, folder, "rev-parse", "--show-toplevel", "HEAD")
    if not answer or not git(shell, folder, "ls-files", "--", scope):
        return Revision()
    top, commit = answer.splitlines()[-2:]
    listing = f"--untracked-files={'all' if untracked else 'no'}"
    changes = git(shell, folder, "status", "--porcelain", "-z", listing, "--", scope)
    if changes is None:
        return Revision(commit, True)
    ours = [output.resolve() for output in outputs]

    def counts(change: str) -> bool:
        path = Path(top, change[3:])
        return not change.startswith("??") or not ("__pycache__" in path.parts or any(map(path.is_relative_to, ours)))

    return Revision(commit, any(counts(change) for change in changes.split("\0") if change))
