"""A campaign on the toy trainer, whose resumed phase a test can hold and then interfere with."""

import contextlib

import psutil

from support.clusters import until
from support.project import table
from support.toy import TRAINER

WRAPPER = """
echo "${4##*/} $6 $CUDA_VISIBLE_DEVICES" >> "$CONTROL/calls"
env > "$CONTROL/environment"
case "$*" in *--resume*) if rm "$CONTROL/hold" 2>/dev/null; then echo $$ > "$CONTROL/pid"; exec sleep 300; fi;; esac
exec "$@"
"""
PHASES = ["arm-continuous 3", "arm-control 3", "arm-split-2 2", "arm-split-2 3", "arm-split-2 3"]


class Campaign:
    def __init__(self, project):
        self.project, self.control = project, project.root.parent / "control"
        self.control.mkdir()
        project.write("train.sh", WRAPPER)

    def plan(self, traits="", more="", env=None, **keys):
        train = ["sh", "train.sh", "{python}", TRAINER, "--out", "{out}", "--stop", "{stop}", "--with", traits]
        usual = {
            "device": "cpu",
            "train": train,
            "resume": [*train, "--resume"],
            "checkpoint": "{out}/checkpoint-{step}",
        }
        subject = table("[subject]", env={"CONTROL": self.control, **(env or {})})
        self.project.write(
            "qualify.toml", subject + table("[campaign]", **usual | {"trace": "{out}/trace.jsonl"} | keys) + more
        )

    def run(self, *arguments):
        return self.project.run(None, "--stage", "gpu", *arguments)

    @contextlib.contextmanager
    def held(self, *arguments):
        """Yields qualify's process, the held trainer's, and a function that waits for the result."""
        (self.control / "hold").touch()
        (pid := self.control / "pid").write_text("")
        with self.project.running("--stage", "gpu", *arguments) as (process, result):
            until(lambda: pid.read_text() or process.poll() is not None)
            assert pid.read_text(), result()
            yield process, psutil.Process(int(pid.read_text())), result

    @property
    def calls(self):
        path = self.control / "calls"
        return [line.strip() for line in path.read_text().splitlines()] if path.exists() else []

    @property
    def environment(self):
        return dict(line.partition("=")[::2] for line in (self.control / "environment").read_text().splitlines())


def ancestor(process, word):
    return next(parent for parent in process.parents() if word in " ".join(parent.cmdline()))


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
