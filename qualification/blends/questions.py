"""The questions and answers of a source data set, by row number. They lie on disk, so memory does not grow with them."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qualification.io import datasets
from qualification.io.datasets import Source
from qualification.io.messages import InputError


@dataclass(frozen=True)
class Table:
    """Each row's question and then its answer, end to end in one file, with their bounds in another."""

    texts: str
    rows: int

    @property
    def bounds(self) -> str:
        return self.texts + ".bounds"


class Reader:
    def __init__(self, table: Table) -> None:
        self.rows, self._texts = table.rows, os.open(table.texts, os.O_RDONLY)
        self._bounds = np.memmap(table.bounds, np.int64, "r").data

    def __getitem__(self, row: int) -> tuple[str, str]:
        start, middle, end = self._bounds[2 * row : 2 * row + 3]
        data = os.pread(self._texts, end - start, start)
        return data[: middle - start].decode(), data[middle - start :].decode()

    def close(self) -> None:
        os.close(self._texts)


def _as_text(column: Any) -> Any:
    """A list or a number is written as JSON, which is how the sources write them too."""
    arrow = datasets.optional("pyarrow")
    if not (arrow.types.is_string(column.type) or arrow.types.is_large_string(column.type)):
        column = arrow.array(
            [None if value is None else json.dumps(value) for value in column.to_pylist()], arrow.string()
        )
    return column.cast(arrow.large_string()).fill_null("")


def _columns(batch: Any, place: object) -> tuple[Any, Any]:
    compute = datasets.optional("pyarrow.compute")
    try:
        prompts = batch.column("prompt")
        prompts = compute.if_else(compute.greater(compute.list_value_length(prompts), 0), prompts, None)
        questions = compute.struct_field(compute.list_element(prompts, 0), "content")
        return _as_text(questions), _as_text(compute.struct_field(batch.column("reward_model"), "ground_truth"))
    except (KeyError, ValueError, TypeError, NotImplementedError) as error:
        raise InputError(f"{place}: it needs prompt[0].content and reward_model.ground_truth: {error}") from None


def build(source: Source, files: list[str], path: Path, progress: Callable[[int, int], None]) -> Table:
    arrow, compute, rows = datasets.optional("pyarrow"), datasets.optional("pyarrow.compute"), 0
    with path.open("wb") as texts, open(Table(str(path), 0).bounds, "wb") as bounds:
        bounds.write(np.zeros(1, np.int64).tobytes())
        for number, name in enumerate(files, 1):
            with (local := source.fetch(name)).open("rb") as file:
                for batch in datasets.parquet_batches(file, ("prompt", "reward_model"), local):
                    pair = _columns(batch, local)
                    lengths = np.stack([compute.binary_length(column).to_numpy() for column in pair], 1).ravel()
                    bounds.write((texts.tell() + np.cumsum(lengths, dtype=np.int64)).tobytes())
                    joined = compute.binary_join_element_wise(*pair, arrow.scalar("", arrow.large_string()))
                    texts.write(memoryview(joined.buffers()[2] or b"")[: int(lengths.sum())])
                    rows += len(batch)
            progress(number, len(files))
    return Table(str(path), rows)
