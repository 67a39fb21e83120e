"""Where a row of training data keeps its question and its answer."""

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


def questions(row: Mapping[str, Any], key: str = "") -> list[str]:
    """Every way in which the row asks it, the barest first."""
    if key:
        values = [at(row, key)]
    else:
        folded = {name.lower(): value for name, value in row.items()}
        values = [folded[name] for name in QUESTION_KEYS[:5] if name in folded]
        # These hold half a question each, so they count only together.
        values = values or [[folded[name] for name in QUESTION_KEYS[5:] if name in folded]]
    return list(dict.fromkeys(text for text in map(_text, values) if text.strip()))


def answer(row: Mapping[str, Any], key: str = "") -> tuple[str, Any]:
    """Its key and its value; or an empty key."""
    return next(
        ((name, value) for name in ([key] if key else ANSWER_KEYS) if (value := at(row, name)) is not None), ("", None)
    )
