"""Reads both splits once, and records what is odd in them: how often, and the first few places."""

import functools
import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from qualification.core.folder import Recorder
from qualification.core.session import Session
from qualification.core.stage import Entry, Seconds, Text
from qualification.core.subject import Subject
from qualification.io import blend_manifest, questions, rows
from qualification.io.blend_manifest import Split
from qualification.io.hashing import sha256_file
from qualification.io.messages import InputError
from qualification.stages.data import overlap

SCAN_FILE = "scan.json"
MAX_EXAMPLES, ROWS_BETWEEN_LOOKS = 5, 16
PLACEHOLDER_KEYS = ("_hf_placeholder", "_hf_question_placeholder")


class Config(Entry, frozen=True, kw_only=True):
    train: Text
    val: str = ""
    manifest: str = ""
    question_key: str = ""
    require: tuple[Text, ...] = ()
    timeout: Seconds = 3600

    @property
    def files(self) -> dict[str, str]:
        """Validation first, since it is the one that is remembered."""
        return {role: path for role, path in (("val", self.val), ("train", self.train)) if path}


class Oddity(msgspec.Struct):
    count: int = 0
    examples: list[tuple[int, str]] = []


class File(msgspec.Struct):
    sha256: str
    rows: int = 0
    with_question: int = 0
    with_answer: int = 0
    whole: bool = False
    oddities: dict[str, Oddity] = {}
    shapes: list[list[str]] = []
    """The keys of the rows that have an answer: the first two ways in which they come."""
    listed: Split | None = None

    def notice(self, kind: str, line: int, text: str) -> None:
        own = self.oddities.setdefault(kind, Oddity())
        own.count += 1
        own.examples += [(line, text[:200])] if len(own.examples) < MAX_EXAMPLES else []


class Scan(msgspec.Struct):
    files: dict[str, File]
    manifest: str
    near_rows: int
    bad_manifest: str


def _path(base: Path, name: str) -> Path:
    return base / Path(name).expanduser()


def check_inputs(config: Config, base: Path) -> None:
    for name in config.files.values():
        if not _path(base, name).is_file():
            raise InputError(f"{_path(base, name)}: not a file")
    if config.manifest:
        blend_manifest.read(_path(base, config.manifest))


def describe(config: Config, subject: Subject) -> list[str]:
    return [f"read {' and '.join(config.files.values())}"]


@functools.lru_cache(maxsize=256)
def _placeholders(keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if key.lower() in PLACEHOLDER_KEYS]


def _check_row(
    config: Config, file: File, line: int, row: rows.Row, asked: list[str], name: str, answer: object
) -> None:
    if key := next((own for own in _placeholders(tuple(row)) if row[own] is not None), None):
        file.notice("placeholder", line, key)
        return
    if "{question}" in (text := "\n".join(asked)) and "{question}" in text.replace("\\text{question}", ""):
        file.notice("placeholder", line, "{question} is still in its text")
    if not asked:
        file.notice("no-question", line, f"it has {', '.join(row) or 'no keys'}")
    if absent := config.require and [own for own in config.require if questions.at(row, own) in (None, "", [], {})]:
        file.notice("missing-key", line, f"no `{absent[0]}`")
    if name and (answer in ([], {}) or answer != answer or not str(answer).strip()):
        file.notice("blank-answer", line, f"`{name}` is blank")
    elif null := next((key for key in row if not name and key.lower() in questions.ANSWER_KEYS), None):
        file.notice("null-answer", line, f"`{null}` is null")
    elif not name:
        file.notice("no-answer", line, asked[0] if asked else "")
    if name and len(file.shapes) < 2 and sorted(row) not in file.shapes:
        file.shapes.append(sorted(row))
    file.with_answer += bool(name)
    file.with_question += bool(asked)


def _questions(
    config: Config, path: Path, file: File, go_on: Callable[[], bool]
) -> Iterator[tuple[int, list[str], list[bytes]]]:
    seen: dict[bytes, tuple[int, int]] = {}
    try:
        for line, text in rows.lines(path):
            if not file.rows % ROWS_BETWEEN_LOOKS and not go_on():
                return
            file.rows += 1
            try:
                asked = questions.questions(row := rows.parse(text, "", line), config.question_key)
            except InputError as error:
                file.notice("malformed", line, str(error).partition(": ")[2])
                continue
            name, value = questions.answer(row)
            _check_row(config, file, line, row, asked, name, value)
            digests = list(map(overlap.digest, asked))
            key = digests[0] if digests else hashlib.blake2b(text, digest_size=16).digest()
            answer = hash(str(value).strip())
            if (first := seen.setdefault(key, (line, answer)))[0] != line:
                file.notice(
                    "duplicate" if first[1] == answer else "conflict",
                    line,
                    f"as on line {first[0]}: {''.join(asked[:1])}",
                )
            if asked:
                yield line, asked, digests
    except InputError as error:
        file.notice("malformed", file.rows + 1, f"{str(error).rpartition(': ')[2]}; the rest was not read")
    file.whole = True


def _manifest(config: Config, base: Path) -> tuple[str, dict[str, Split], str]:
    """The plan's, or the one that `data prep` left above these files: its name, its files by real path, and any error."""
    train = _path(base, config.train).absolute()
    path = _path(base, config.manifest) if config.manifest else train.parent.parent / blend_manifest.FILE
    if not config.manifest and not (train.name == "train-split.jsonl" and path.exists()):
        return "", {}, ""
    try:
        listed = {os.path.realpath(path.parent / name): own for name, own in blend_manifest.read(path).splits().items()}
    except InputError as error:
        return "", {}, str(error)
    ours = config.manifest or os.path.realpath(train) in listed
    return (config.manifest or os.path.relpath(path, base), listed, "") if ours else ("", {}, "")


def collect(config: Config, session: Session, out: Recorder) -> None:
    deadline, validation, files = time.monotonic() + config.timeout, overlap.Validation(), {}
    manifest, listed, bad_manifest = _manifest(config, session.base)
    told: Counter[tuple[str, int]] = Counter()

    def go_on() -> bool:
        session.launcher.check()
        return time.monotonic() < deadline

    for role, name in config.files.items():
        path = _path(session.base, name)
        file = files[role] = File(sha256_file(path), listed=listed.get(os.path.realpath(path)))
        for line, asked, digests in _questions(config, path, file, go_on):
            if role == "val":
                validation.add(line, asked)
            elif config.val:
                equal = validation.equal_to(digests)
                kind, lines = ("overlap", equal) if equal else ("near", validation.near_to(asked[0]))
                for match in ((kind, own) for own in lines):
                    told[match] += 1
                    if told[match] == 1:
                        files["val"].notice(match[0], match[1], f"line {line} of {config.train}: {asked[0]}")
        if role == "val":
            validation.close()
    out.record(SCAN_FILE, Scan(files, manifest, len(validation.phrases), bad_manifest))
