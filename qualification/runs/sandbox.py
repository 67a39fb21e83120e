"""The sandbox of one entry: the best that this kernel offers, and the workspaces that its runs get in it."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from qualification.core.session import Session
from qualification.probes.sandbox import allowed, mirror
from qualification.probes.sandbox.mirror import Mirror
from qualification.probes.sandbox.policy import FAILURE, is_under
from qualification.runs import downloads, running_ray
from qualification.runs.workspace import Means, Terms, Workspace, copy_for_writing, remove_tree

Isolation = Literal["auto", "copy", "none"]
MAX_CACHE_ENTRIES = 2_000
# The supervisor must be able to read a call's arguments, and to put a socket in the caller's place.
_TRIAL = (
    "import os, socket; os.mkdir('/proc/qualify/ask'); socket.socket(type=socket.SOCK_DGRAM).connect(('127.0.0.1', 53))"
)


class NoSandbox(Exception):
    """The kernel offers no way to keep a command from the user's files and hosts."""


def _candidates(isolation: Isolation, opens_hosts: bool) -> list[Means]:
    """Best first. An open host needs the host's network, and so a supervisor."""
    if isolation == "none":
        return [Means(layered=False, supervised=False, private_network=False)]
    found = [
        Means(layered=True, supervised=True, private_network=True),
        Means(layered=True, supervised=True, private_network=False),
        Means(layered=False, supervised=True, private_network=False),
        Means(layered=True, supervised=False, private_network=True),
    ]
    if opens_hosts:
        found = [means for means in found if not means.private_network]
    if isolation == "copy":
        found = [means for means in found if not means.layered]
    return found


class Sandbox:
    def __init__(self, session: Session, isolation: Isolation, allow: Sequence[str], env: Mapping[str, str]) -> None:
        """`env` is what the entry adds to the subject's variables."""
        self._session = session
        self.env = {**session.subject.env, **env}
        self._folder = session.scratch()
        self._open_workspaces = 0
        self._caches_are_new = False
        self._lock = threading.Lock()
        self.runs_must_take_turns = False
        """A run has written where a run beside it would see that."""
        self.terms = Terms(
            Means(False, False, False),
            tuple(allow),
            self._folder / "caches" / "root",
            running_ray.folders(allow),
        )
        self._choose_means(isolation)

    def close(self) -> None:
        remove_tree(self._folder)

    def _choose_means(self, isolation: Isolation) -> None:
        before, reason = self.terms, ""
        for means in _candidates(isolation, bool(allowed.openings(before.allow))):
            self.terms = replace(before, means=means)
            reason = self._try_means() if isolation != "none" else ""
            if not reason:
                return
        self.terms = before
        raise NoSandbox(reason)

    def _try_means(self) -> str:
        """Why they do not work here, or nothing."""
        if sys.platform != "linux":
            return "it needs Linux"
        program = [sys.executable, "-I", "-S", "-c", _TRIAL if self.terms.means.supervised else ""]
        with Workspace.opened(self._session, self.terms, bare=True) as workspace:
            enclosed = workspace.enclose("trial", program, self.env)
            command = self._session.command(enclosed.argv, 30, enclosed.env, workspace.cwd)
            if self._session.launcher.run(command).status == 0:
                return ""
        lines = command.log.read_text(errors="replace").strip().splitlines() or ["its trial did not end"]
        return lines[-1].removeprefix(f"{FAILURE}: ")

    @contextlib.contextmanager
    def workspace(self, keep_downloads: bool = False) -> Iterator[Workspace]:
        """With `keep_downloads`, later workspaces start with the models and data sets that this one fetched."""
        with Workspace.opened(self._session, self.terms) as workspace:
            store = workspace.changes if self.terms.means.layered else self.terms.cache_mirror
            with self._lock:
                if self.terms.means.layered:
                    downloads.plant_in_layers(self._downloads, store)
                elif not self._caches_are_new and not self._open_workspaces:
                    self._renew_caches()
                self._open_workspaces += 1
            try:
                yield workspace
                if keep_downloads:
                    downloads.gather(
                        store, self.terms.means.layered, self.env, self._session.subject.cwd, self._downloads
                    )
            finally:
                with self._lock:
                    self._open_workspaces -= 1
                    if workspace.used_shared_places():
                        self.runs_must_take_turns, self._caches_are_new = True, False

    def for_warm_interpreter(self) -> contextlib.AbstractContextManager[Workspace]:
        """Its imports cannot write to the runs' caches, where what they left would come and go."""
        return Workspace.opened(self._session, self.terms, bare=True)

    @property
    def _downloads(self) -> Path:
        return self._folder / ("layered-downloads" if self.terms.means.layered else "downloads")

    def _renew_caches(self) -> None:
        """All runs without layers find their caches at one path, since a warm interpreter has read it for them."""
        remove_tree(self.terms.cache_mirror.parent)
        caches = Mirror(str(self.terms.cache_mirror), [str(self._session.shared), str(self._session.work)])
        for folder in sorted(set(mirror.caches(self.env).values())):
            if not is_under(folder, [str(self._session.shared), str(self._session.work)]):
                caches.copy_tree(folder, 0, MAX_CACHE_ENTRIES)
        for path in self.terms.copied:
            if is_under(path, mirror.caches(self.env).values()):
                copy_for_writing(caches, path)
        downloads.plant_in_mirror(self._downloads, caches)
        self._caches_are_new = True

    def make_room_for(self, refused: Sequence[str], argv: Sequence[str]) -> bool:
        """Gives later runs a private version of paths that a run could not write to. Whether that changes anything."""
        before = self.terms
        if before.means.layered:
            folders = {next(filter(os.path.isdir, map(str, Path(path).parents))) for path in refused}
            self.terms = replace(before, covered=before.covered | folders - {"/"})
            return self.terms != before
        cwd = os.path.realpath(self._session.subject.cwd)
        caches = list(mirror.caches(self.env).values())
        named = [word.rpartition("=")[2] for word in (*argv[1:], *self.env.values())]
        named = [os.path.realpath(word) for word in named if word.startswith("/") and os.pathsep not in word]
        for path in refused:
            # A file's name may be the start of others, as with a database and its journal.
            leading = [place for place in named if path.startswith(place) and place not in ("/", *caches)]
            if leading:
                self.terms = replace(self.terms, redirected=self.terms.redirected | {max(leading, key=len)})
            if leading or is_under(path, [cwd, *caches]):
                self.terms = replace(self.terms, copied=self.terms.copied | {path})
        self._caches_are_new = False
        return self.terms != before

    def give_up_layers(self) -> bool:
        """Whether the runs had layers, and can work in a copy instead."""
        if not self.terms.means.layered:
            return False
        try:
            self._choose_means("copy")
        except NoSandbox:
            return False
        return True
