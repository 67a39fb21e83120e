"""Reads a share of a split's rows. A large file is shared among processes, each of which runs `main`."""

import functools
import hashlib
import itertools
import json
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from qualification.core.folder import to_json
from qualification.io import questions, rows
from qualification.io.messages import InputError
from qualification.stages.data import overlap, repeats
from qualification.stages.data.config import Config, path_of
from qualification.stages.data.records import MAX_SHAPES, File

PLACEHOLDER_KEYS = ("_hf_placeholder", "_hf_question_placeholder")
ROWS_BETWEEN_LOOKS = 16
REQUEST_FILE, SHARE_FILE, LEDGER_FILE = "request.json", "share.json", "ledger"


class Request(msgspec.Struct, frozen=True):
    config: Config
    base: str
    deadline: float
    part: int = 0
    parts: int = 1


class Share(msgspec.Struct):
    file: File
    leaks: list[tuple[int, str, int, str]] = []
    """The first line that matches each validation row: its number, the kind of match, that row's line, and its text."""


@functools.lru_cache(maxsize=256)
def _placeholders(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if key.lower() in PLACEHOLDER_KEYS]


def _check_row(
    config: Config, file: File, line: int, row: rows.Row, asked: list[str], name: str, answer: object
) -> None:
    if key := next((name for name in _placeholders(tuple(row)) if row[name] is not None), None):
        file.notice("placeholder", line, key)
        return
    if "{question}" in (text := "\n".join(asked)) and "{question}" in text.replace("\\text{question}", ""):
        file.notice("placeholder", line, "{question} is still in its text")
    if not asked:
        file.notice("no-question", line, f"it has {', '.join(row) or 'no keys'}")
    if absent := config.require and [
        required for required in config.require if questions.at(row, required) in (None, "", [], {})
    ]:
        file.notice("missing-key", line, f"no `{absent[0]}`")
    if name and (answer in ([], {}) or answer != answer or not str(answer).strip()):
        file.notice("blank-answer", line, f"`{name}` is blank")
    elif null := next((key for key in row if not name and key.lower() in questions.ANSWER_KEYS), None):
        file.notice("null-answer", line, f"`{null}` is null")
    elif not name:
        file.notice("no-answer", line, asked[0] if asked else "")
    if name and len(file.shapes) < MAX_SHAPES and sorted(row) not in file.shapes:
        file.shapes.append(sorted(row))
    file.with_answer += bool(name)
    file.with_question += bool(asked)


class Scanner:
    def __init__(self, request: Request, check: Callable[[], None] = lambda: None) -> None:
        self._request, self._config, self._check = request, request.config, check
        self.validation = overlap.Validation()

    def val(self, ledger: bytearray) -> File:
        file = File("")
        for line, asked, _ in self._questions(self._config.val, file, ledger, 0, 1):
            self.validation.add(line, asked)
        self.validation.close()
        return file

    def train(self, ledger: bytearray) -> Share:
        share, told, part, parts = Share(File("")), set(), self._request.part, self._request.parts
        for line, asked, digests in self._questions(self._config.train, share.file, ledger, part, parts):
            if self._config.val:
                equal = self.validation.equal_to(digests)
                kind, matches = ("overlap", equal) if equal else ("near", self.validation.near_to(asked[0]))
                for match in matches:
                    if (kind, match) not in told:
                        told.add((kind, match))
                        share.leaks.append((line, kind, match, asked[0][:200]))
        return share

    def _lines(self, name: str, file: File, part: int, parts: int) -> Iterator[tuple[int, bytes]]:
        path, following = path_of(Path(self._request.base), name), 1
        try:
            for turn, (first, block) in zip(itertools.cycle(range(parts)), rows.blocks(path)):
                following = first + len(block)
                if turn == part:
                    yield from enumerate(block, first)
        except InputError as error:
            if not part:
                file.notice("malformed", following, f"{str(error).rpartition(': ')[2]}; the rest was not read")
        file.whole = True

    def _questions(
        self, name: str, file: File, ledger: bytearray, part: int, parts: int
    ) -> Iterator[tuple[int, list[str], list[bytes]]]:
        config = self._config
        for line, text in self._lines(name, file, part, parts):
            if not text:
                continue
            if not file.rows % ROWS_BETWEEN_LOOKS:
                self._check()
                if time.monotonic() >= self._request.deadline:
                    return
            file.rows += 1
            try:
                asked = questions.questions(row := rows.parse(text, "", line), config.question_key)
            except InputError as error:
                file.notice("malformed", line, str(error).partition(": ")[2])
                continue
            key, value = questions.answer(row)
            _check_row(config, file, line, row, asked, key, value)
            digests = list(map(overlap.digest, asked))
            identity = digests[0] if digests else hashlib.blake2b(text, digest_size=16).digest()
            ledger += repeats.entry(identity, line, zlib.crc32(str(value).strip().encode(errors="surrogatepass")))
            if asked:
                yield line, asked, digests


def main(folder: Path) -> None:
    scanner = Scanner(request := msgspec.convert(json.loads((folder / REQUEST_FILE).read_bytes()), Request))
    if request.config.val:
        scanner.val(bytearray())
    (folder / SHARE_FILE).write_bytes(to_json(scanner.train(ledger := bytearray()), indent=None))
    (folder / LEDGER_FILE).write_bytes(ledger)
