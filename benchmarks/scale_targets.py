"""The speed targets on large inputs: a long trace, a checkpoint of many keys, and a million rows."""

import dataclasses
import json
import random
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import DEADLINE_SECONDS, OURS, QUALIFY, ROOT, Command, Row, against, peak_megabytes, run, within
from qualification.io.text import toml_value

ROWS, KEYS = 1_000_000, 100_000
_PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def _resume(scratch: Path, *words: str, **keys: str) -> Command:
    train = ["{python}", str(ROOT / "benchmarks/large_trainer.py"), "{out}", "{stop}", *words]
    entry = {"train": train, "resume": train, "checkpoint": "{out}/step-{step}.json", **keys}
    (scratch / "qualify.toml").write_text(
        "\n".join(["[[resume]]", *(f"{k} = {toml_value(v)}" for k, v in entry.items())])
    )
    return [QUALIFY, "run", "--plan", scratch / "qualify.toml"]


def trace(scratch: Path) -> Iterator[Row]:
    command = _resume(scratch, "4", "1900", trace="{out}/trace.jsonl")
    yield within("`resume` with a trace of 64 MiB", run(command, scratch), 15)
    yield within("`resume` with that trace, memory", peak_megabytes([*command, "--out", scratch / "bundle"]), 400, "MB")


def keys(scratch: Path) -> Iterator[Row]:
    command = _resume(scratch, str(KEYS), "0")
    yield within("`resume` with 100,000 keys", seconds := run(command, scratch), 40)
    waits = []
    for share in (0.2, 0.5):
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            time.sleep(share * seconds)
            asked = time.perf_counter()
            process.send_signal(signal.SIGTERM)
            process.wait(DEADLINE_SECONDS)
            waits.append(time.perf_counter() - asked)
    yield within("The same, the slower of two stops on SIGTERM", max(waits), 2)


def data(scratch: Path) -> Iterator[Row]:
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnop", k=draw.randint(2, 8))) for _ in range(5000)]
    for name, rows in (("train", ROWS), ("val", 1000)):
        with (scratch / name).open("w") as file:
            for number in range(rows):
                question = f"Solve this. {' '.join(draw.choices(words, k=20))} What is {number} + {rows}?"
                file.write(json.dumps({"question": question, "answer": str(number + rows)}) + "\n")
    (scratch / "qualify.toml").write_text('[[data]]\ntrain = "train"\nval = "val"\n')
    seconds, peer = run([QUALIFY, "run"], scratch), run([OURS / "python", "-c", _PARSE, scratch / "train"])
    row = within("`[[data]]`, a million questions of 25 words", seconds, 12)
    yield dataclasses.replace(row, peer=against("", seconds, "only parsing them with `json`", peer, 0).peer)
