"""Finds the final answer in a response, in linear time and without consulting the reference."""

from __future__ import annotations

import re

MAX_RESPONSE, MAX_ANSWER = 65_536, 2_048

_TAG = re.compile(r"(</?think>)")
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"[{}]")
_LABEL = re.compile(r"(?:(?:final )?answer|ответ)\s*:", re.IGNORECASE)


class Unreadable(ValueError):
    """The text is outside the grammar or its limits."""


def _without_reasoning(text: str) -> str:
    pieces = _TAG.split(text)
    if pieces[1:2] == ["</think>"]:  # The chat template wrote the opening tag.
        pieces = pieces[2:]
    if pieces[1::2] != ["<think>", "</think>"] * (len(pieces) // 4) or len(pieces) % 4 != 1:
        raise Unreadable("the reasoning's tags do not pair up")
    return "".join(pieces[::4])


def _boxed(text: str, start: int) -> str:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[start : brace.start()]
    raise Unreadable("the last box is not closed")


def _last_line(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    line = "".join((lines[:-1] if lines[-1:] == ["```"] else lines)[-1:])
    return line[label.end() :] if (label := _LABEL.match(line)) else line


def extract(response: object) -> str:
    if not isinstance(response, str) or len(response) > MAX_RESPONSE:
        raise Unreadable(f"not a text of at most {MAX_RESPONSE:,} characters")
    text = _without_reasoning(response) if "think>" in response else response
    starts = [box.end() for box in _BOX.finditer(text)]
    answer = (_boxed(text, starts[-1]) if starts else _last_line(text)).strip()
    answer = (answer[:-1] if answer.endswith(("$.", "\\).")) else answer).strip("$").strip()
    if answer.startswith("\\(") and answer.endswith("\\)"):
        answer = answer[2:-2].strip()
    if not 0 < len(answer) <= MAX_ANSWER:
        raise Unreadable(f"the answer is empty, or longer than {MAX_ANSWER:,} characters")
    return answer
