"""The speed targets of a whole `qualify check`, on real trainers."""

import json
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks import cases
from benchmarks.timing import FRAMEWORKS, OURS, QUALIFY, ROOT, Command, Row, against, run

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
    run(script, scratch)  # It leaves the libraries compiled, and in the page cache.
    shutil.rmtree(scratch / "out")
    command: Command = ["env", f"XDG_CACHE_HOME={scratch / 'cache'}", QUALIFY, "check", "--", *script]
    first, second, plain = run(command, scratch), run(command, scratch), run(script, scratch)
    yield against(f"A bare `check` of `{name}`", first, "one cold run of that script", plain, 2)
    yield against("The same, a second time", second, "one cold run of that script", plain, 1.5)


def _slowest_run(scratch: Path, tensors: int, updates: int) -> tuple[float, float, float]:
    """The seconds of a plain run, of the check's slowest run, and of the whole check."""
    script: Command = [OURS / "python", ROOT / "benchmarks/many_tensors.py", str(tensors), str(updates)]
    (folder := scratch / f"{tensors}-{updates}").mkdir()
    whole = run([QUALIFY, "check", "--updates", str(updates), "--out", "bundle", "--", *script], folder)
    return run(script, folder), max(map(_seconds, folder.rglob("exit.json"))), whole


def tensors(scratch: Path) -> Iterator[Row]:
    *_, small = _slowest_run(scratch, 500, 12)
    for name, sizes in (("5,000 tensors", (5000, 12)), ("120 updates of 500 tensors", (500, 120))):
        plain, slowest, whole = _slowest_run(scratch, *sizes)
        yield against(f"`check` of {name}, its slowest run", slowest, "a plain run", plain, 3)
        yield against(f"`check` of {name}, in all", whole, "12 updates of 500 tensors", small, 10)


def warm(scratch: Path) -> Iterator[Row]:
    run([FRAMEWORKS / "python", "-c", _PREPARE, ROOT / "benchmarks/survey/scripts"], scratch)
    shutil.copy(cases.FOLDER / "trainer-later-epoch/train.py", scratch)
    commands: dict[str, list[str | Path]] = {
        "`trl sft`": [FRAMEWORKS / "trl", "sft", "--config", "sft.yaml"],
        "a `torchrun` command": [FRAMEWORKS / "torchrun", "--standalone", "train.py"],
    }
    for name, command in commands.items():
        bundle = scratch / f"bundle-{len(name)}"
        seconds = run([QUALIFY, "check", "--out", bundle, "--", *command], scratch)
        first, *later = sorted(bundle.rglob("exit.json"), key=lambda path: path.parent.name != "continuous")
        cold, usual = _seconds(first), statistics.median(map(_seconds, later))
        peer = f"its first run, which is cold: {cold:.1f} s; the median of its {len(later)} others: {usual:.1f} s"
        yield Row(f"The first verdict on {name}", f"{seconds:.0f} s", peer, "warm, with no `preload`", usual < cold / 2)


def ledger(scratch: Path) -> Iterator[Row]:
    shutil.copytree(ROOT / "benchmarks/survey/scripts", scratch, dirs_exist_ok=True)
    bundle, command = scratch / "bundle", [FRAMEWORKS / "python", "with_trl.py", "grpo"]
    run([QUALIFY, "check", "--jobs", "1", "--out", bundle, "--", *command], scratch, status=1)
    seconds = {path.parent.name: _seconds(path) for path in bundle.rglob("exit.json")}
    ours = sum(each for name, each in seconds.items() if name.startswith("ledger"))
    yield against(
        "The ledger's runs of TRL's GRPO", ours, "one warm run of 12 updates", seconds["derived-twin-base"], 2
    )


def _seconds(record: Path) -> float:
    return float(json.loads(record.read_bytes())["seconds"])
