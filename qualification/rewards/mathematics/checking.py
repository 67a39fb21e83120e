"""Does every reference grade as correct against itself?"""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

from qualification.io.hashing import sha256_file
from qualification.rewards.mathematics import examples, grading
from qualification.rewards.mathematics.catalog import MODULES
from qualification.rewards.mathematics.examples import Selection

MAX_ERRORS = 100


def self_check(selection: Selection, require_all_modules: bool) -> dict[str, Any]:
    counts: dict[str, Counter[str]] = {"coverage": Counter(), "kinds": Counter(), "statuses": Counter()}
    errors: list[dict[str, str]] = []
    for example in examples.load(selection):
        status = grading.grade(example.module, example.question, example.answer, example.answer).status
        for name, key in zip(counts, (example.module, example.kind, status), strict=True):
            counts[name][key] += 1
        if status != grading.CORRECT and len(errors) < MAX_ERRORS:
            errors.append(
                {
                    "status": status,
                    **{key: getattr(example, key) for key in ("id", "module", "kind", "question", "answer")},
                }
            )
    # A mode is held only to the modules that it has.
    expected = [name for name, module in MODULES.items() if selection.mode in ("all", *module.modes)]
    missing = [name for name in expected if name not in counts["coverage"]]
    checked = counts["statuses"].total()
    return {
        "verdict": "fail" if errors or not checked or (missing and require_all_modules) else "pass",
        "checked": checked,
        **{name: dict(sorted(tally.items())) for name, tally in counts.items()},
        "missing_modules": missing,
        "errors": errors,
        "source_sha256": sha256_file(selection.source) if Path(selection.source).is_file() else None,
        "grading_version": grading.VERSION,
    }
