"""The peer of `data prep`: a plain json loop that resolves, splits and hashes the benchmark's one blend."""

import collections
import hashlib
import json
import os
import sys
from pathlib import Path

import pyarrow.parquet

from qualification.blends.placeholders import HEAD, TAIL


def main(folder: Path) -> None:
    source, tail = pyarrow.parquet.read_table(folder / "dapo.parquet").to_pylist(), collections.deque[str]()
    (out := folder / "plain").mkdir()
    with (folder / "rlvr1.jsonl").open() as lines, (out / "train-split.jsonl").open("w") as train:
        for row in map(json.loads, lines):
            if placeholder := row.pop("_hf_placeholder", None):
                found = source[placeholder["row"]]
                inner = found["prompt"][0]["content"].partition(HEAD)[2].rpartition(TAIL)[0]
                row["question"] = placeholder["question_template"]["prefix"] + inner.removesuffix("\n\n")
                row["expected_answer"] = found["reward_model"]["ground_truth"].strip()
                row["responses_create_params"] = {"input": [{"role": "user", "content": row["question"]}]}
            tail.append(encode(row) + "\n")
            if len(tail) > 100:
                train.write(tail.popleft())
        train.flush()
        os.fsync(train.fileno())
    (out / "val-split.jsonl").write_text("".join(tail))
    for path in (folder / "rlvr1.jsonl", folder / "dapo.parquet", *out.iterdir()):
        with path.open("rb") as file:
            print(hashlib.file_digest(file, "sha256").hexdigest())


encode = json.JSONEncoder(separators=(",", ":")).encode

if __name__ == "__main__":
    main(Path(sys.argv[1]))
