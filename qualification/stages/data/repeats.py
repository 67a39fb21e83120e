"""Finds the rows that repeat an earlier one's question, from a ledger of 28 bytes for each row."""

import contextlib
import struct
from pathlib import Path

import numpy as np

from qualification.io import questions, rows
from qualification.io.messages import InputError
from qualification.stages.data.records import MAX_EXAMPLES, File, Oddity

entry = struct.Struct("<16sQI").pack
"""From a question's digest, its line, and its answer's checksum."""
_ENTRY = np.dtype([("high", "<u8"), ("low", "<u8"), ("line", "<u8"), ("answer", "<u4")])


def notice(file: File, ledger: bytearray, path: Path, question_key: str) -> None:
    table = np.frombuffer(ledger, _ENTRY)
    ordered = np.sort(table["high"])
    table = table[np.isin(table["high"], ordered[1:][ordered[1:] == ordered[:-1]])]
    table = table[np.argsort(table["line"])]
    _, firsts, groups = np.unique(table[["high", "low"]], return_index=True, return_inverse=True)
    first = table[firsts[groups]]
    later, agrees = table["line"] != first["line"], table["answer"] == first["answer"]
    for kind, chosen in (("duplicate", later & agrees), ("conflict", later & ~agrees)):
        lines, earlier = (side["line"][chosen][:MAX_EXAMPLES].tolist() for side in (table, first))
        if lines:
            asked = _questions_at(path, lines, question_key)
            texts = [f"as on line {old}: {asked.get(new, '')}"[:200] for new, old in zip(lines, earlier, strict=True)]
            file.oddities[kind] = Oddity(int(chosen.sum()), list(zip(lines, texts, strict=True)))


def _questions_at(path: Path, lines: list[int], key: str) -> dict[int, str]:
    found = {}
    with contextlib.suppress(InputError):
        for first, block in rows.blocks(path):
            for line in (line for line in lines if first <= line < first + len(block)):
                found[line] = "".join(questions.questions(rows.parse(block[line - first], path, line), key)[:1])
            if len(found) == len(lines):
                break
    return found
