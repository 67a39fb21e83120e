"""Runs TrainParity and TrainCheck on the named cases, or on all that they can take, and rewrites their table."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks import cases, checking, overlays
from benchmarks.timing import ROOT

RESULTS = ROOT / "benchmarks/results/peers.json"
PINS, SECONDS = ("trainparity==0.1.0", "traincheck==0.2.0"), 300
_PARITY = "from trainparity.api import check_resume; print(check_resume('parity_case:Case').outcome.name)"


class NoResult(Exception):
    pass


def _call(step: str, python: Path, folder: Path, *words: str, **env: str) -> str:
    """In the side's own interpreter, which finds the peers after its own packages."""
    peers = next(overlays.interpreter(PINS).parents[1].glob("lib/*/site-packages"))
    (folder / "sitecustomize.py").write_text(f"import site\nsite.addsitedir({str(peers)!r})\n")
    env = os.environ | env | {"PYTHONPATH": str(folder), "PATH": f"{python.parent}:{os.environ['PATH']}"}
    command = ["timeout", "--kill-after=5", str(SECONDS), str(python), *words]
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        errors = re.findall(r"\b\w+(?:Error|Exception)\b", done.stdout)
        print(done.stdout[-1500:], file=sys.stderr)
        reason = f"took over {SECONDS} s" if done.returncode == 124 else f"ended with {(errors or ['an error'])[-1]}"
        raise NoResult(f"no result: {step} {reason}")
    return done.stdout


def _parity(case: cases.Case, scratch: Path) -> list[str]:
    """It resumes once, so it gets the first of the case's splits."""
    shutil.copy(Path(__file__).with_name("parity_case.py"), scratch)
    split = case.splits[0] if isinstance(case.splits[0], int) else case.splits[0][0]
    env = {"SPLIT": str(split), "TOTAL": str(case.updates)}
    sides = (cases.python_of(case, side) for side in cases.SIDES)
    return [_call("the check", python, scratch, "-c", _PARITY, **env).split()[-1] for python in sides]


def _invariants(case: cases.Case, scratch: Path) -> list[str]:
    """It learns from a run on the fixed release, and then checks one on the faulty release and another on the fixed."""
    fixed, buggy = cases.python_of(case, "fixed"), cases.python_of(case, "buggy")

    def collect(python: Path, name: str) -> None:
        options = ("--pyscript", "train.py", "--models-to-track", "model", "--output-dir", name)
        _call("collecting", python, scratch, "-m", "traincheck.collect_trace", *options)

    def check(python: Path, name: str) -> str:
        collect(python, name)
        options = ("--trace-folders", name, "--invariants", "invariants.json", "--output-dir", f"{name}-checked")
        said = _call("checking", fixed, scratch, "-m", "traincheck.checker", *options)
        return " of ".join(re.findall(r"failed invariants: (\d+)/(\d+)", said)[0]) + " invariants fail"

    collect(fixed, "learnt")
    _call("inferring", fixed, scratch, "-m", "traincheck.infer_engine", "--trace-folders", "learnt")
    return [check(buggy, "buggy"), check(fixed, "fixed")]


def _run(label: str, scratch: Path) -> list[str]:
    peer, name = label.split("/")
    shutil.copytree(cases.FOLDER / name, scratch, dirs_exist_ok=True)
    try:
        return (_parity if peer == "TrainParity" else _invariants)(cases.load()[name], scratch)
    except NoResult as error:
        return [str(error)] * 2


def main(labels: list[str]) -> None:
    known = [f"TrainParity/{name}" for name, case in cases.load().items() if case.splits]
    for name, case in cases.load().items():
        # It rewrites one script, and follows the model through a global variable.
        if case.command[1] == "train.py" and "\nmodel = " in (cases.FOLDER / name / "train.py").read_text():
            known.append(f"TrainCheck/{name}")
    results = checking.measure(RESULTS, known, labels, _run)
    heading = ["Peer", "Case", "On the faulty release", "On the fixed release"]
    checking.rewrite_table("casebook.md", [heading, *([*label.split("/"), *own] for label, own in results.items())])


if __name__ == "__main__":
    main(sys.argv[1:])
