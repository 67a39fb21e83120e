"""Decides whether a run may change a path."""

from __future__ import annotations

import contextlib
import errno
import os
import pathlib
import re
import stat

from . import paths
from .claims import Claims
from .mirror import MEMORY, Mirror, is_kernel
from .paths import ALTER, CREATE, LINK, MOVE, OPEN, REMOVE, REPLACE, Change
from .policy import SHARED_FILE, WRITE, Policy, Refusals, is_under, touch

_OF_A_PROCESS = re.compile(r"/proc/\d+/.+")


class Files:
    def __init__(self, policy: Policy, refusals: Refusals) -> None:
        self._policy, self._refusals = policy, refusals
        self._mirrors = [Mirror(root) for root in (policy.mirror, policy.cache_mirror) if root]
        self._writable = [*policy.writable, *(mirror.root for mirror in self._mirrors)]
        self._claims = Claims(policy.claims)

    def decide(self, thread: int, changes: list[Change]) -> int | None:
        """The error that the call gets, or None if it may go ahead."""
        resolved = []
        for change in changes:
            path = self._resolve(thread, change)
            if path is None:
                continue
            if not self._may_change(thread, change, path):
                return self._refuse(thread, change, path)
            resolved.append((change, path))
        if not self._policy.layers and not _will_fail(resolved):
            self._note(resolved)
        return None

    def _resolve(self, thread: int, change: Change) -> str | None:
        def copy_up(link: str, followed: bool) -> bool:
            mirror = next((mirror for mirror in self._mirrors if is_under(link, [mirror.root])), None)
            if not mirror:
                return False
            # A name that is removed or replaced needs no copy, and a link of the run's own is no stand-in.
            needs_content = change.action in (OPEN, ALTER, LINK) or change.flags & os.O_DIRECTORY
            if not followed and not (needs_content and mirror.is_stand_in(link)):
                return False
            target = os.readlink(link)
            if not os.path.isabs(target) or is_kernel(target) or self._is_own(target):
                return False
            if not os.path.isfile(target) and not os.path.isdir(target):
                return False
            with contextlib.suppress(OSError):  # Then it leads to the real path, which is refused.
                mirror.copy_up(link, with_content=not change.flags & os.O_TRUNC)
            return not os.path.islink(link)

        return paths.resolve(thread, change.path, change.follow, copy_up)

    def _is_own(self, path: str) -> bool:
        return is_under(path, self._writable) or self._claims.has(path)

    def _may_change(self, thread: int, change: Change, path: str) -> bool:
        theirs = paths.seen_by(thread, path)
        if change.action == OPEN and os.path.exists(theirs):
            only_reads = not change.flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC)
            if only_reads or stat.S_ISCHR(os.stat(theirs).st_mode) or _OF_A_PROCESS.fullmatch(path):
                return True
        if is_kernel(path):
            return False
        if not self._policy.layers:
            return self._is_own(path) or self._claims.is_free(path)
        if change.action == OPEN and pathlib.Path(path).is_fifo() and not is_under(path, self._writable):
            return False  # In a layer it is another pipe, which nobody reads.
        return not _is_read_only(theirs)

    def _note(self, changes: list[tuple[Change, str]]) -> None:
        """Keeps account of what the run does in the places that other runs can see."""
        claimed = [(change, path) for change, path in changes if not is_under(path, self._writable)]
        claimed = [(change, path) for change, path in claimed if self._claims.has(path) or self._claims.is_free(path)]
        # Shared memory is made all the time, under names that no other run would choose.
        in_common = any(not is_under(path, [MEMORY]) for _, path in claimed)
        if in_common or any(is_under(path, [self._policy.cache_mirror]) for _, path in changes):
            touch(os.path.join(self._policy.state, SHARED_FILE))
        for change, path in reversed(claimed):
            if change.action == REPLACE:
                self._claims.add_moved(changes[0][1], path)
            elif change.action in (REMOVE, MOVE):
                self._claims.drop(path)
            else:
                self._claims.add(path)

    def _refuse(self, thread: int, change: Change, path: str) -> int:
        theirs = paths.seen_by(thread, path)
        if error := _natural_error(change, theirs):
            return error
        if change.action == LINK:  # Programs copy the file instead.
            return errno.EXDEV
        if error := _denial(change, path):
            return error
        if "__pycache__" not in path.split("/"):  # Python does without.
            self._refusals.add(WRITE, path)
        # Programs expect that they may not change the mode of a shared folder, and go on.
        return errno.EPERM if change.action == ALTER else errno.EROFS


def _will_fail(changes: list[tuple[Change, str]]) -> bool:
    """Whether the kernel will turn the call down, so that it makes and removes nothing."""
    if len({os.stat(_nearest(os.path.dirname(path))).st_dev for _, path in changes}) > 1:
        return True
    for change, path in changes:
        if _natural_error(change, path):
            return True
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        if change.action == REMOVE and is_folder != bool(change.flags & os.O_DIRECTORY):
            return True
        if change.action in (REMOVE, REPLACE) and is_folder and os.listdir(path):
            return True
    return False


def _nearest(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def _is_read_only(path: str) -> bool:
    return bool(os.statvfs(_nearest(os.path.dirname(path) if os.path.islink(path) else path)).f_flag & os.ST_RDONLY)


def _natural_error(change: Change, path: str) -> int:
    """The error of a call that would change nothing anyway, or 0. Programs rely on these, as in `mkdir -p`."""
    if os.path.lexists(path):
        if change.action == OPEN and os.path.isdir(path):
            return errno.EISDIR
        return errno.EEXIST if change.action == CREATE else 0
    creates = change.action in (CREATE, REPLACE) or change.flags & os.O_CREAT
    return 0 if creates and os.path.isdir(os.path.dirname(path)) else errno.ENOENT


def _denial(change: Change, path: str) -> int:
    """The error that the user would get without a sandbox too, or 0. That failure is not ours."""
    if _is_read_only(path):
        return errno.EROFS
    if change.action == ALTER:
        return 0
    governing = path if change.action == OPEN else os.path.dirname(path)
    return 0 if os.access(_nearest(governing), os.W_OK) else errno.EACCES
