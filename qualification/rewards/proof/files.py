"""Responses in files: their format, and their grades."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from qualification.io import rows
from qualification.io.messages import InputError
from qualification.rewards.proof import gate
from qualification.rewards.proof.reward import Grader, Record

MAX_RESPONSES = 100_000
_SHOWN = ("reward", "reason", "r_y", "r_meta", "s_prime", "error")


def read(path: Path) -> list[tuple[int, str, str]]:
    """Each row's line, problem and response."""
    found: list[tuple[int, str, str]] = []
    for number, row in rows.rows(path):
        if not isinstance(problem := rows.field(row, "problem"), str) or not problem.strip():
            raise InputError(f"{path}:{number}: no `problem`")
        if len(found) == MAX_RESPONSES:
            raise InputError(f"{path}: more than the limit of {MAX_RESPONSES:,} responses")
        try:
            found.append((number, problem, gate.text_of(rows.field(row, "response", "generated_sequence"))))
        except ValueError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    if not found:
        raise InputError(f"{path}: it has no rows")
    return found


def groups(path: Path, responses: list[tuple[int, str, str]], size: int | None) -> Iterator[list[tuple[int, str, str]]]:
    waiting: dict[str, list[tuple[int, str, str]]] = {}
    for response in responses:
        waiting.setdefault(response[1], []).append(response)
        if len(waiting[response[1]]) == (size or 1):
            yield waiting.pop(response[1])
    for group in waiting.values():
        raise InputError(
            f"{path}:{group[0][0]}: this problem has {len(group)} responses left over, and a group has {size}"
        )


def grade(
    grader: Grader, whole: list[list[tuple[int, str, str]]], jobs: int, done: Callable[[int], None]
) -> dict[str, Any]:
    def one(group: list[tuple[int, str, str]]) -> list[Record]:
        return grader.grade(group[0][1], [response for _, _, response in group])

    records: dict[int, Record] = {}
    pool = ThreadPoolExecutor(jobs)
    try:
        for group, graded in zip(whole, pool.map(one, whole), strict=True):
            records |= {number: record for (number, _, _), record in zip(group, graded, strict=True)}
            done(len(records))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    rewards = [record["reward"] for record in records.values() if record["reward"] is not None]
    return {
        "verdict": "pass" if len(rewards) == len(records) else "incomplete",
        "graded": len(rewards),
        "errors": len(records) - len(rewards),
        "mean_reward": sum(rewards) / len(rewards) if rewards else None,
        "malformed": dict(Counter(record["reason"] for record in records.values() if record["reason"])),
        "unreadable_verdicts": sum(False in (r.get("verifier_parsed"), r.get("meta_parsed")) for r in records.values()),
        "results": [
            {"line": number, **{key: records[number].get(key) for key in _SHOWN}} for number in sorted(records)
        ],
    }
