"""The speed targets of data preparation and of the mathematics grader."""

import filecmp
import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pyarrow
import pyarrow.parquet

from benchmarks.timing import (
    DEADLINE_SECONDS,
    FRAMEWORKS,
    OURS,
    QUALIFY,
    ROOT,
    Row,
    against,
    peak_megabytes,
    race,
    run,
    within,
)
from qualification.blends.placeholders import HEAD, TAIL
from qualification.stages.reward import cases, collect
from qualification.stages.reward.config import Config

ROWS, SOURCE_ROWS = 1_000_000, 100_000
TEXT = (
    "A triangle has sides of {0}, {1} and 17 units. Find the radius of its inscribed circle, and explain each step. "
    * 3
)


def _write_blend(scratch: Path) -> None:
    """A quarter of its rows are placeholders."""
    prompts = [
        [{"role": "user", "content": f"{HEAD}\n\n{TEXT.format(n, n + 1)}\n\n{TAIL}"}] for n in range(SOURCE_ROWS)
    ]
    answers = [{"ground_truth": str(number)} for number in range(SOURCE_ROWS)]
    pyarrow.parquet.write_table(pyarrow.table({"prompt": prompts, "reward_model": answers}), scratch / "dapo.parquet")
    with (scratch / "rlvr1.jsonl").open("w") as file:
        for number in range(ROWS):
            row: dict[str, object] = {
                "agent_ref": {"type": "responses_api_agents", "name": "maths"},
                "dataset": "other",
            }
            if number % 4:
                message = {"role": "user", "content": TEXT.format(number, 3)}
                row |= {"responses_create_params": {"input": [message], "tools": []}, "expected_answer": str(number)}
            else:
                placeholder = {
                    "row": number * 7 % SOURCE_ROWS,
                    "question_template": {"prefix": "Solve:", "suffix": None},
                }
                row |= {"dataset": "super_v3_lcsft_step1000_dapo17k", "_hf_placeholder": placeholder}
            file.write(json.dumps(row, separators=(",", ":")) + "\n")


def prep(scratch: Path) -> Iterator[Row]:
    _write_blend(scratch)
    ours = [
        QUALIFY,
        "data",
        "prep",
        "--source",
        scratch,
        "--blend",
        "rlvr1",
        "--dapo",
        scratch / "dapo.parquet",
        "--out",
        scratch / "out",
    ]
    plain = [OURS / "python", "-m", "benchmarks.plain_prep", scratch]

    def fresh(command: list[str | Path], folder: str) -> float:
        shutil.rmtree(scratch / folder, ignore_errors=True)
        return run(command)

    seconds, peer = race(lambda: fresh(ours, "out"), lambda: fresh(plain, "plain"), rounds=3)
    if not all(
        filecmp.cmp(path, scratch / "plain" / path.name, shallow=False) for path in (scratch / "out/rlvr1").iterdir()
    ):
        raise SystemExit("the plain loop wrote other splits")
    yield against(
        "`data prep`, a million rows, a quarter of them placeholders",
        seconds,
        "a `json` loop with equal output",
        peer,
        0.5,
    )
    yield within("`data prep`, memory", peak_megabytes([*ours, "--force"]), 500, "MB")


def grader(scratch: Path) -> Iterator[Row]:
    """Calls in one process, after its imports. The huge answers are left out, since the peer spends seconds on each."""
    config = Config(rows="examples/mathematics/rows.ndjson", reference="math")
    sheet = collect.read_sheet(config, ROOT)
    chosen = [
        case
        for case in cases.build(config, sheet.rows)
        if case.kind not in ("huge", "broken", "unjudged") and not case.again
    ]
    calls = [(case.response, sheet.fields[case.row], case.kind in ("right", "long", "optional")) for case in chosen]
    (file := scratch / "calls.json").write_text(json.dumps(calls))
    ours, peer = (
        json.loads(
            subprocess.check_output(
                [FRAMEWORKS / "python", "-m", "benchmarks.time_grader", module, file],
                cwd=ROOT,
                timeout=DEADLINE_SECONDS,
            )
        )
        for module in ("qualification.rewards.mathematics", "examples.mathematics.peer")
    )
    speeds = [
        f"{len(calls) / side['seconds']:,.0f} a second, {side['accepts']} false accepts, {side['rejects']} false rejects"
        for side in (ours, peer)
    ]
    ratio = peer["seconds"] / ours["seconds"]
    met = ratio >= 20 and ours["accepts"] < peer["accepts"] and ours["rejects"] <= peer["rejects"]
    yield Row(
        "Mathematics grader",
        f"on {len(calls):,} responses: {speeds[0]}",
        f"`math-verify`: {speeds[1]}; {ratio:.0f} times slower",
        "20 times, and fewer errors",
        met,
    )
