"""A user's folder, and the real command run in it."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import textwrap
import venv
from dataclasses import dataclass
from pathlib import Path

from support import forked

ROOT = Path(__file__).parents[2]
FRAMEWORKS = ROOT / ".venv-frameworks" / "bin" / "python"
SMOLLM = ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")
QUALIFY = [sys.executable, "-m", "qualification"]
_NOT_INHERITED = ("GITHUB_", "PYTEST_", "PYTHONDONTWRITEBYTECODE", "VIRTUAL_ENV", "QUALIFY_", "LD_", "CONDA_")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def findings(self):
        return [finding for stage in self.json["stages"].values() for finding in stage["findings"]]

    @property
    def trouble(self):
        """Every rule that did not pass, with its verdict."""
        return {finding["rule"]: finding["verdict"] for finding in self.findings if finding["verdict"] != "pass"}

    def only(self, rule, name=None):
        (finding,) = [f for f in self.findings if f["rule"] == rule and name in (None, f["name"])]
        return finding

    def __repr__(self):
        return f"exit {self.status}\n{self.out[-6000:]}\n{self.err[-2000:]}"


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def table(header, **keys):
    return "\n".join([header, *(f"{key} = {toml(value)}" for key, value in keys.items())]) + "\n"


def reseal(bundle):
    """What a forger would do, written without the product's code."""
    names = sorted(str(p.relative_to(bundle)) for p in bundle.rglob("*") if p.is_file() and "SHA256SUMS" not in p.name)
    lines = [f"{hashlib.sha256((bundle / name).read_bytes()).hexdigest()}  {name}\n" for name in names]
    (bundle / "SHA256SUMS").write_text("".join(lines))


class Project:
    def __init__(self, scratch):
        self.root, self.tmp = scratch / "project", scratch / "tmp"
        self.root.mkdir()
        self.tmp.mkdir()
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        self.env["TMPDIR"] = str(self.tmp)
        self.bundle, self.prefix, self.patience = None, [], 500
        self._runs = 0

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def qualify(self, *arguments, **env):
        words, env = list(map(str, arguments)), self.env | env
        if self.prefix:
            command = [*self.prefix, *QUALIFY, *words]
            done = subprocess.run(
                command, cwd=self.root, env=env, capture_output=True, text=True, timeout=self.patience
            )
        else:
            done = forked.run(words, self.root, env)
        assert "Traceback" not in done.stderr and "internal error" not in done.stderr, done.stderr
        return Ran(done.returncode, done.stdout, done.stderr)

    def run(self, plan=None, *arguments, **env):
        if plan is not None:
            self.write("qualify.toml", plan)
        self._runs += 1
        self.bundle = self.root.parent / f"bundle-{self._runs}"
        return self.qualify("run", "--json", "--out", self.bundle, *arguments, **env)

    @contextlib.contextmanager
    def running(self, *arguments):
        """A run in the background. It yields the process, and a function that waits for its result."""
        self._runs += 1
        self.bundle = self.root.parent / f"bundle-{self._runs}"
        command = [*self.prefix, *QUALIFY, "run", "--json", "--out", *map(str, [self.bundle, *arguments])]
        with subprocess.Popen(
            command, cwd=self.root, env=self.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as process:

            def result():
                out, err = process.communicate(timeout=400)
                return Ran(process.returncode, out, err)

            try:
                yield process, result
            finally:
                process.terminate()

    def verify(self, *arguments):
        return self.qualify("verify", self.bundle, "--json", *arguments)

    def git(self, *arguments, folder="."):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "init.defaultBranch=main"]
        command = ["git", *identity, *arguments]
        return subprocess.run(
            command, cwd=self.root / folder, check=True, capture_output=True, text=True, timeout=60
        ).stdout.strip()

    def commit(self, folder="."):
        self.git("init", folder=folder)
        self.git("add", "-A", folder=folder)
        self.git("commit", "-m", "state", folder=folder)
        return self.git("rev-parse", "HEAD", folder=folder)

    def bare_environment(self):
        """An interpreter that has nothing installed. Returns it and its site-packages."""
        venv.create(self.root.parent / "env", symlinks=True)
        return self.root.parent / "env/bin/python", next((self.root.parent / "env/lib").glob("*/site-packages"))
