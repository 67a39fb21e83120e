"""A Harbor task's verifier. It is copied into the task, beside the reference and the grader.

Usage: check.py [ANSWER_FILE [LOG_FOLDER]]
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import stat
import sys
from pathlib import Path

from qualification.rewards.mathematics.grading import grade_row

MAX_BYTES = 262_144


def read_answer(path: str) -> str | None:
    """The solver made this file, and could have made it a link to the reference, or a pipe."""
    with (
        contextlib.suppress(OSError, UnicodeError),
        open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file,
    ):
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode) and len(data := file.read(MAX_BYTES + 1)) <= MAX_BYTES:
            return data.decode("utf-8-sig")
    return None


def main(answer_file: str = "/app/answer.txt", log_folder: str = "/logs/verifier") -> None:
    (logs := Path(log_folder)).mkdir(parents=True, exist_ok=True)
    for name in ("reward.txt", "reward.json", "grading.json"):  # Harbor reads either of the first two.
        (logs / name).unlink(missing_ok=True)
    answer = read_answer(answer_file)
    # An invalid reference raises here, and so leaves no reward.
    result = dataclasses.asdict(
        grade_row(answer or "", json.loads(Path(__file__).with_name("reference.json").read_bytes()))
    )
    (logs / "grading.json").write_text(json.dumps(result | ({"status": "invalid_artifact"} if answer is None else {})))
    (logs / "reward.txt").write_text(f"{result['reward']}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
