"""Usage: python -m benchmarks.time_grader MODULE CALLS_FILE. Times one pass of the module's `score`, and counts its errors."""

import importlib
import json
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    score, calls = importlib.import_module(sys.argv[1]).score, json.loads(Path(sys.argv[2]).read_text())
    score(*calls[0][:2])
    started = time.perf_counter()
    graded = [(bool(score(response, row)), right) for response, row, right in calls]
    errors = {"accepts": graded.count((True, False)), "rejects": graded.count((False, True))}
    print(json.dumps({"seconds": time.perf_counter() - started, **errors}))
