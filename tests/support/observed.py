"""Running the trainers of support/trainers through `qualify check`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

TRAINERS = Path(__file__).with_name("trainers")
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
ENV = {"GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}


def check(project, *command, options=(), python=sys.executable):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    project.bundle = project.root.parent / f"checked-{len(list(project.root.parent.iterdir()))}"
    words = [*options, "--", *([python] if python else []), *command]
    return project.qualify("check", "--json", "--out", project.bundle, *words, **ENV)


def checks(ran):
    return {own["name"]: own for entry in ran.json["stages"]["training"]["checks"].values() for own in entry}


def assert_unchanged_by_watching(project, *command, python=sys.executable, least=4):
    """Each state that the observed run printed is one that a plain run prints."""
    log = (project.bundle / "stages/training/training/continuous/output.log").read_text()
    argv = [python, *(word.replace("{out}", str(project.tmp / "plain")) for word in command)]
    plain = subprocess.run(argv, cwd=project.root, env=project.env | ENV, capture_output=True, text=True, timeout=200)
    observed, unobserved = (re.findall(r"^state .*", text, re.MULTILINE) for text in (log, plain.stdout))
    assert plain.returncode == 0 and len(observed) >= least and set(observed) <= set(unobserved), plain.stderr
