"""Decides whether a run may change a path."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from urllib.parse import quote

from . import paths
from .mirror import MEMORY, Mirror, is_kernel
from .paths import ALTER, CREATE, LINK, MOVE, OPEN, REMOVE, REPLACE, Change
from .policy import SHARED_FILE, WRITE, Policy, Refusals, is_under, touch

COMMON_PLACES = ("/tmp", "/var/tmp", MEMORY)
"""Programs make files in these under fixed names. Without layers a run may too, and they are removed after it."""
_OF_A_PROCESS = re.compile(r"/proc/\d+/.+")


class Files:
    def __init__(self, policy: Policy, refusals: Refusals) -> None:
        self._policy, self._refusals = policy, refusals
        self._mirrors = [Mirror(root) for root in (policy.mirror, policy.cache_mirror) if root]
        self._writable = [*policy.writable, *(mirror.root for mirror in self._mirrors)]
        self._common = [os.path.realpath(place) for place in COMMON_PLACES]
        self._claims = os.path.join(policy.claims, os.uname().nodename)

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
        if not self._policy.layers:
            devices = {os.stat(_nearest(os.path.dirname(path))).st_dev for _, path in resolved}
            if len(devices) == 1:  # A rename between two file systems fails, and changes nothing.
                for change, path in resolved:
                    self._note(change, path)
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

    def _claim_of(self, path: str) -> str | None:
        """The file that says that the run made this path's entry in a common place, if the path is in one."""
        for place in self._common:
            if path.startswith(place + "/"):
                entry = os.path.join(place, path[len(place) + 1 :].partition("/")[0])
                return os.path.join(self._claims, quote(os.fsencode(entry), safe=""))
        return None

    def _is_own(self, path: str) -> bool:
        if is_under(path, self._writable):
            return True
        claim = self._claim_of(path)
        return claim is not None and os.path.exists(claim)

    def _may_change(self, thread: int, change: Change, path: str) -> bool:
        theirs = paths.seen_by(thread, path)
        if change.action == OPEN and os.path.exists(theirs):
            only_reads = not change.flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC)
            if only_reads or stat.S_ISCHR(os.stat(theirs).st_mode) or _OF_A_PROCESS.fullmatch(path):
                return True
        if is_kernel(path):
            return False
        if self._policy.layers:
            return not _is_read_only(theirs)
        return self._is_own(path) or (os.path.dirname(path) in self._common and not os.path.lexists(path))

    def _note(self, change: Change, path: str) -> None:
        """Keeps account of what the run does in the places that other runs can see."""
        exists = os.path.lexists(path)
        if _natural_error(change, path):
            return
        in_common_place = os.path.dirname(path) in self._common and not is_under(path, self._writable)
        # Shared memory is made all the time, under names that no other run would choose.
        if is_under(path, [self._policy.cache_mirror]) or (in_common_place and not is_under(path, [MEMORY])):
            touch(os.path.join(self._policy.state, SHARED_FILE))
        claim = self._claim_of(path)
        if not in_common_place or not claim:
            return
        if not exists:
            touch(claim)
        elif change.action in (REMOVE, MOVE) and not _removal_fails(change, path):
            with contextlib.suppress(FileNotFoundError):  # Whoever uses that name next is not the run.
                os.remove(claim)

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


def _removal_fails(change: Change, path: str) -> bool:
    is_folder = os.path.isdir(path) and not os.path.islink(path)
    if change.action == MOVE:
        return False
    if change.flags & os.O_DIRECTORY:
        return not is_folder or bool(os.listdir(path))
    return is_folder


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
