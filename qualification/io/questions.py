"""Where a row of training data keeps its question and its answer."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from qualification.io import rows

QUESTION_KEYS = (
    *("question", "problem", "prompt", "responses_create_params"),
    *("messages", "instruction", "input", "query"),
)
ANSWER_KEYS = ("answer", "expected_answer", "ground_truth", "label", "reward_model.ground_truth")


def index_in(items: Any, part: str) -> int | None:
    """-1 is the last."""
    fits = isinstance(items, list) and re.fullmatch(r"-?[0-9]{1,9}", part) and -len(items) <= int(part) < len(items)
    return int(part) % len(items) if fits else None


def _item(items: Any, part: str) -> Any:
    return None if (index := index_in(items, part)) is None else items[index]


def at(row: Mapping[str, Any], key: str) -> Any:
    """A key may have dots, to reach into objects and lists, as `chosen.0.content` does."""
    value: Any = rows.field(row, key)
    if value is None and "." in key:
        value = row
        for part in key.split("."):
            value = rows.field(value, part) if isinstance(value, dict) else _item(value, part)
    return value


def _text(value: Any, depth: int = 0) -> str:
    """Of a text, of a request's `input`, or of the user's messages."""
    if isinstance(value, str) or depth > 5:
        return value if isinstance(value, str) else ""
    if isinstance(value, list):
        return "\n".join(filter(None, (_text(item, depth + 1) for item in value)))
    if isinstance(value, dict) and str(value.get("role", "user")).lower() == "user":
        return _text(value.get("input") or value.get("content") or value.get("text"), depth + 1)
    return ""


@functools.lru_cache(maxsize=256)
def _usual(keys: tuple[str, ...]) -> tuple[list[str], list[str], list[str]]:
    """Among a row's keys: those for a whole question, for half of one, and for an answer. Most rows have the same."""
    folded = {key.lower(): key for key in keys}
    whole, halves = (
        [folded[name] for name in keys if name in folded] for keys in (QUESTION_KEYS[:5], QUESTION_KEYS[5:])
    )
    return whole, halves, [name for name in ANSWER_KEYS if name in folded or name.partition(".")[0] in folded]


def questions(row: Mapping[str, Any], key: str = "") -> list[str]:
    """Every way in which the row asks it, the barest first."""
    whole, halves, _ = _usual(tuple(row))
    values = [at(row, key)] if key else [row[name] for name in whole] or [[row[name] for name in halves]]
    return list(dict.fromkeys(filter(str.strip, map(_text, values))))


def answer(row: Mapping[str, Any], key: str = "") -> tuple[str, Any]:
    """Its key and its value; or an empty key."""
    for name in [key] if key else _usual(tuple(row))[2]:
        if (value := at(row, name)) is not None:
            return name, value
    return "", None
