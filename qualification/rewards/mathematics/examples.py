"""Streams the data set's rows from NDJSON, Parquet or the Hub, with ids that do not depend on limit or order."""

from __future__ import annotations

import hashlib
import itertools
import json
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from qualification.io import datasets, rows, tables
from qualification.io.datasets import Source
from qualification.io.messages import InputError
from qualification.rewards.mathematics import grading, prompts
from qualification.rewards.mathematics.catalog import LANGUAGES, MODES, MODULES, kind_of

DATASET, REVISION = "d0rj/mathematics_dataset", "d9f78d0665b3a13dad21c6830b9b358c8a25ae74"
MAX_SHUFFLE = 100_000
_COLUMNS = ("question", "answer", "category", "module", "language")
_CATEGORIES = tuple(category for categories in MODES.values() for category in categories)


@dataclass(frozen=True)
class Example:
    """The private record. A solver may see only `public()`."""

    id: str
    question: str
    answer: str
    module: str
    category: str
    language: str
    kind: str
    revision: str
    content_hash: str

    @property
    def prompt(self) -> str:
        return prompts.prompt(self.language, self.kind, self.question)

    def public(self) -> dict[str, str]:
        shared = {key: getattr(self, key) for key in ("prompt", "module", "category", "language")}
        return {"task_id": self.id, **shared, "dataset_revision": self.revision, "grading_version": grading.VERSION}

    def grade(self, response: object) -> grading.Grade:
        """Raises InvalidReference."""
        return grading.grade_row(response, asdict(self))


@dataclass(frozen=True)
class Selection:
    source: str = DATASET
    revision: str | None = None
    language: str = "ru"
    mode: str = "interpolate"
    categories: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    limit: int = 0
    shuffle: int = 0
    seed: int = 42

    def __post_init__(self) -> None:
        in_mode = _CATEGORIES if self.mode == "all" else MODES.get(self.mode, ())
        for what, given, known in (
            ("language", [self.language], LANGUAGES),
            ("mode", [self.mode], (*MODES, "all")),
            (f"category in the mode `{self.mode}`", self.categories, in_mode),
            ("module", self.modules, tuple(MODULES)),
        ):
            for word in set(given) - set(known):
                raise InputError(f"there is no {what} `{word}`; {tables.suggestion(word, known)}")
        if self.limit < 0 or not 0 <= self.shuffle <= MAX_SHUFFLE:
            raise InputError(f"the limit cannot be negative, and the shuffle buffer holds at most {MAX_SHUFFLE:,} rows")

    @property
    def origin(self) -> Source:
        return Source.parse(self.source, self.revision or (REVISION if self.source == DATASET else None))


def _rows(source: Source, language: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each with its place."""
    names = source.files()
    if not source.revision and names == [source.fetch("").name] and not names[0].lower().endswith(".parquet"):
        yield from ((f"{source}:{number}", row) for number, row in rows.rows(source.fetch("")))
        return
    for name in source.parquet_files(language):
        with source.open(name) as file:
            batches = datasets.parquet_batches(file, _COLUMNS, name)
            yield from ((f"{name}: row {n}", row) for n, row in enumerate(r for b in batches for r in b.to_pylist()))


def _word(place: str, row: Mapping[str, Any], key: str, known: Iterable[str], default: str | None = None) -> str:
    value = rows.field(row, key)
    if (word := str(default if value is None else value).strip().lower()) not in known:
        raise InputError(f"{place}: " + (f"no `{key}`" if value is None else f"there is no {key} {str(value)[:80]!r}"))
    return word


def _sha256(value: object, **style: Any) -> str:
    return hashlib.sha256(json.dumps(value, **style).encode(errors="surrogatepass")).hexdigest()


def _in_mode(selection: Selection, mode: str) -> Iterator[Example]:
    source = selection.origin
    categories = sorted(set(selection.categories) & set(MODES[mode])) if selection.categories else list(MODES[mode])
    modules, revision = sorted(set(selection.modules or MODULES)), source.revision or selection.revision or "local"
    wanted, kept = set(modules), 0
    for index, (place, row) in enumerate(_rows(source, selection.language) if categories else ()):
        category, module = _word(place, row, "category", _CATEGORIES), _word(place, row, "module", MODULES)
        language = _word(place, row, "language", LANGUAGES, selection.language)
        if language != selection.language or category not in categories or module not in wanted:
            continue
        question, answer = rows.field(row, "question"), rows.field(row, "answer")
        if not all(isinstance(text, str) and text.strip() for text in (question, answer)):
            raise InputError(f"{place}: `question` and `answer` must be texts, and not blank")
        content = _sha256([language, category, module, question, answer], separators=(",", ":"), ensure_ascii=False)
        origin, position = (source.name, kept) if source.revision else ("local", index)
        identity, kept = _sha256([origin, revision, position, categories, modules, content]), kept + 1
        yield Example(
            identity, question, answer, module, category, language, kind_of(module, question), revision, content
        )


def _shuffled(examples: Iterator[Example], size: int, seed: int) -> Iterator[Example]:
    draw, buffer = random.Random(seed), list(itertools.islice(examples, size))
    for example in examples:
        yield buffer[slot := draw.randrange(size)]
        buffer[slot] = example
    draw.shuffle(buffer)
    yield from buffer


def load(selection: Selection) -> Iterator[Example]:
    streams = (_in_mode(selection, mode) for mode in MODES if selection.mode in (mode, "all"))
    shuffled = (
        _shuffled(stream, selection.shuffle, selection.seed) if selection.shuffle else stream for stream in streams
    )
    return itertools.islice(itertools.chain.from_iterable(shuffled), selection.limit or None)


def load_valid(selection: Selection) -> list[Example]:
    """For an adapter: at least one, and each with a reference that can be graded."""
    if not (examples := list(load(selection))):
        raise InputError(
            f"{selection.source}: no row is in {selection.language}, in the mode `{selection.mode}` and in the filters"
        )
    for example in examples:
        try:
            example.grade(example.answer)
        except grading.InvalidReference as error:
            raise InputError(f"{selection.source}: {example.question[:80]!r}: {error}") from None
    return examples
