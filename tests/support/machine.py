"""A user's machine in small: a project, a home, other folders and servers, all of the test's own making."""

import contextlib
import json
import os
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from support import hub, users
from support.project import Project, table

OTHER_USER = 54321
CHECKPOINT = b"\0weeks of training" * 120_000
LOOP = """
import torch
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(20):
    optimizer.zero_grad()
    model(torch.randn(4, 4)).square().mean().backward()
    optimizer.step()
"""


class Machine:
    def __init__(self, root, memory, isolation, user):
        self.root, self.memory, self.isolation, self.user = root, memory, isolation, user
        self.project = Project(root)
        self.home = root / "home"
        self.own_cache = self.home / ".cache/qualify"
        self.own_cache.mkdir(parents=True)
        inherited = {name: value for name, value in self.project.env.items() if not name.startswith(("XDG_", "HF_"))}
        self.project.env = inherited | {"HOME": str(self.home)}
        if user != os.getuid():
            self.project.prefix = [sys.executable, users.__file__, str(user)]

    @property
    def layered(self):
        return self.isolation == "auto"

    def keep(self, name, data=CHECKPOINT):
        """Makes a file of the user's."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def _files(self):
        ours = (self.project.tmp, self.root / "bundles", self.own_cache)
        for top in (self.root, self.memory):
            yield from (path for path in (top, *top.rglob("*")) if not any(map(path.is_relative_to, ours)))

    def _state(self):
        found = {}
        for path in self._files():
            status = path.lstat()
            content = path.read_bytes() if path.is_file() and not path.is_symlink() else None
            found[str(path)] = (status.st_mode, status.st_mtime_ns, status.st_ctime_ns, hash(content))
        return found

    def check(self, program, *, command=("{python}", "train.py"), env=None, more="", **keys):
        """Checks a program, and asserts that none of the user's files has changed in any way."""
        self.project.write("train.py", program)
        entry = table("[[training]]", command=command, updates=3, isolation=self.isolation, **keys)
        self.project.write("qualify.toml", entry + more)
        (self.root / "bundles").mkdir(exist_ok=True)
        self.project.bundle = Path(tempfile.mkdtemp(dir=self.root / "bundles"))
        for path in (*self._files(), self.project.tmp, self.own_cache, self.project.bundle, self.project.bundle.parent):
            os.lchown(path, self.user, -1 if self.user == os.getuid() else self.user)
        before = self._state()
        ran = self.project.qualify("run", "--json", "--out", self.project.bundle, **(env or {}))
        assert self._state() == before, ran
        return ran

    def train(self, before="", **keys):
        return self.check(textwrap.dedent(before) + LOOP, **keys)

    def log(self, run="continuous"):
        return (self.project.bundle / "stages/training/training" / run / "output.log").read_text()

    def refusals(self, kind, run="continuous"):
        record = json.loads((self.project.bundle / "stages/training/training" / run / "shield.json").read_text())
        assert record["layered"] == self.layered and record["supervised"]
        return {refusal["target"] for refusal in record["refusals"] if refusal["kind"] == kind}


@contextlib.contextmanager
def machine(isolation, as_root):
    if as_root and os.getuid():
        pytest.skip("needs root")
    user = os.getuid() if as_root or os.getuid() else OTHER_USER
    with tempfile.TemporaryDirectory() as root, tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        yield Machine(Path(root).resolve(), Path(memory), isolation, user)


def rows(ran):
    return {row["name"]: row["covered"] for row in ran.json["stages"]["training"]["checks"]["training"]}


@contextlib.contextmanager
def recording_server():
    """Yields its URL, and the list of the requests that have reached it."""
    requests = []

    class Recorder(hub.Handler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(f"{self.command} {self.path}")
            self.reply(200, b"{}")

        do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

    with hub.serving(Recorder) as url:
        yield url, requests
