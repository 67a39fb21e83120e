"""Puts back the questions that a blend names only by their row in DAPO or Skywork. Every other row keeps its bytes."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from qualification.blends.questions import Reader, Table
from qualification.io import rows
from qualification.io.messages import InputError

PLACEHOLDER, LATER_PLACEHOLDER = "_hf_placeholder", "_hf_question_placeholder"
SOURCES = {"dapo": ("BytedTsinghua-SIA/DAPO-Math-17k", "train"), "skywork": ("Skywork/Skywork-OR1-RL-Data", "math")}
KEYS = {
    "super_v3_lcsft_step1000_dapo17k": "dapo",
    "nano_v3_sft_profiled_dapo17k": "dapo",
    "super_v3_lcsft_step1000_skyworks": "skywork",
    "nano_v3_sft_profiled_skywork_no_omni": "skywork",
}
# DAPO wraps every question in these two sentences.
HEAD = (
    "Solve the following math problem step by step. The last line of your response should be of the form Answer: $Answer"
    " (without quotes) where $Answer is the answer to the problem."
)
TAIL = 'Remember to put your answer on its own line after "Answer:".'
MAX_ERRORS = 20


class _Peek(msgspec.Struct, gc=False):
    """Decoding into this checks the whole line, and builds nothing else of it."""

    placeholder: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name=PLACEHOLDER)
    later: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name=LATER_PLACEHOLDER)


class _Unresolved(Exception):
    pass


class NeedsSource(Exception):
    """Its argument is a key of SOURCES."""


@dataclass(frozen=True)
class Resolved:
    lines: list[bytes]
    restored: int
    errors: list[str]
    failed: int
    sources: set[str]


_peek, _encode = msgspec.json.Decoder(_Peek).decode, msgspec.json.Encoder().encode


def _dapo(text: str, template: Any) -> str:
    _, head, rest = text.partition(HEAD)
    inner, tail, _ = rest.rpartition(TAIL)
    if not head:
        raise _Unresolved("the source row does not have DAPO's opening sentence; is it the right revision?")
    if not isinstance(template, dict):
        raise _Unresolved("its `question_template` must be an object with `prefix` or `suffix`")
    inner, prefix, suffix = inner if tail else rest, template.get("prefix"), template.get("suffix")
    if prefix and isinstance(prefix, str):
        return prefix + inner.removesuffix("\n\n")
    if suffix and isinstance(suffix, str):
        return inner + suffix
    raise _Unresolved("its `question_template` has neither a `prefix` nor a `suffix`")


def _skywork(text: str, template: Any) -> str:
    if isinstance(template, dict):
        template = template.get("template")
    if not isinstance(template, str) or "{question}" not in template:
        raise _Unresolved("its `question_template` has no {question}")
    return template.replace("{question}", text)


def _answer(text: str) -> str:
    """A JSON list gives its first item. An interval or a set that is no JSON stays as it is."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "{}"):
        with contextlib.suppress(ValueError, RecursionError):
            parsed = json.loads(text, parse_int=str, parse_float=str)
            first = next(iter(parsed.values() if isinstance(parsed, dict) else parsed), None)
            if first is None:
                first = ""
            text = first if isinstance(first, str) else json.dumps(first)
    if not text.strip():
        raise _Unresolved("the source row has no answer")
    return text


def _restore(row: dict[str, Any], readers: Mapping[str, Reader], used: set[str]) -> None:
    placeholder, name = row.pop(PLACEHOLDER), KEYS.get(str(row.get("dataset")))
    if not name:
        raise _Unresolved(f"its `dataset` is {str(row.get('dataset'))[:80]!r}, not one of {', '.join(KEYS)}")
    if name not in readers:
        raise NeedsSource(name)
    used.add(name)
    index = placeholder.get("row") if isinstance(placeholder, dict) else None
    if type(index) is not int or not 0 <= index < readers[name].rows:
        raise _Unresolved(f"its `row` is {str(index)[:40]}, and {name} has rows 0 to {readers[name].rows - 1:,}")
    question, answer = readers[name][index]
    if not question.strip():
        raise _Unresolved("the source row has no question")
    content = (_dapo if name == "dapo" else _skywork)(question, placeholder.get("question_template"))
    row["question"], row["expected_answer"] = content if name == "dapo" else question, _answer(answer)
    row["responses_create_params"] = {"input": [{"role": "user", "content": content}]}


def _is_plain(line: bytes) -> bool:
    """False also if in doubt."""
    try:
        seen = _peek(line)
        return not (seen.placeholder or seen.later) and (line.isascii() or bool(line.decode()))
    except (ValueError, RecursionError):
        return False


def _resolve(line: bytes, place: str, number: int, readers: Mapping[str, Reader], used: set[str]) -> bytes:
    row = rows.parse(line, place, number)
    if row.get(LATER_PLACEHOLDER) is not None:
        raise _Unresolved(f"`{LATER_PLACEHOLDER}` belongs to a later family of blends, which cannot be resolved here")
    if row.get(PLACEHOLDER) is None:  # As a table with that column writes its ordinary rows.
        return line
    _restore(row, readers, used)
    try:  # msgspec would write NaN as null, and refuses a lone surrogate.
        return json.dumps(row).encode() if b"NaN" in line or b"Infinity" in line else _encode(row)
    except (ValueError, OverflowError):
        return json.dumps(row).encode()


def resolve(first: int, lines: Sequence[bytes], place: str, tables: Mapping[str, Table]) -> Resolved:
    """Raises NeedsSource if a row names a source that is not among the tables."""
    results, errors, restored, used = [], [], 0, set[str]()
    with contextlib.ExitStack() as stack:
        readers = {name: stack.enter_context(contextlib.closing(Reader(table))) for name, table in tables.items()}
        for number, line in enumerate(lines, first):
            if not line:
                continue
            try:
                result = line if _is_plain(line) else _resolve(line, place, number, readers, used)
            except (_Unresolved, InputError) as error:
                errors.append(str(error) if isinstance(error, InputError) else f"{place}:{number}: {error}")
                continue
            results.append(result)
            restored += result is not line
    return Resolved(results, restored, errors[:MAX_ERRORS], len(errors), used)
