"""The speed targets of a whole `qualify check`, on real trainers."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks import cases
from benchmarks.timing import FRAMEWORKS, OURS, QUALIFY, ROOT, Row, against, race, run

_PREPARE = """
import sys
sys.path.insert(0, sys.argv[1])
import tiny
from datasets import Dataset
Dataset.from_dict({"text": tiny.texts(64)}).to_json("rows/train.json")
with open("sft.yaml", "w") as file:
    file.write(f"{{model_name_or_path: {tiny.saved()}, dataset_name: rows, output_dir: out, use_cpu: true, bf16: false}}")
"""


def check(scratch: Path) -> Iterator[Row]:
    name = "trainer-later-epoch"
    case = cases.load()[name]
    shutil.copytree(cases.FOLDER / name, scratch, dirs_exist_ok=True)
    script = [word.format(python=cases.python_of(case, "fixed"), out="out") for word in case.command]
    ours, plain = race(lambda: run([QUALIFY, "check", "--", *script], scratch), lambda: run(script, scratch), rounds=1)
    yield against(f"A bare `check` of `{name}`", ours, "one cold run of that script", plain, 3)


def warm(scratch: Path) -> Iterator[Row]:
    """The first verdict, so no round comes before it."""
    run([FRAMEWORKS / "python", "-c", _PREPARE, ROOT / "benchmarks/survey/scripts"], scratch)
    shutil.copy(ROOT / "examples/pytorch/train.py", scratch)
    commands: dict[str, list[str | Path]] = {
        "`trl sft`": [FRAMEWORKS / "trl", "sft", "--config", "sft.yaml"],
        "a `torchrun` command": [OURS / "torchrun", "--standalone", "train.py", "--out", "plain", "--stop", "12"],
    }
    for name, command in commands.items():
        ours, cold = (run([QUALIFY, "check", *flags, "--", *command], scratch) for flags in ([], ["--cold"]))
        yield against(f"The first verdict on {name}, with no `preload`", ours, "`--cold`", cold, 1)
