"""A data set's files, in a folder or at one revision of the Hugging Face Hub, and the Parquet among them."""

import contextlib
import importlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO

from qualification.io.messages import InputError, some
from qualification.io.text import open_regular

_REVISION = re.compile(r"[0-9a-f]{40}")
_HUB_ID = re.compile(r"[\w.-]+/[\w.-]+")
_NAMED_FOR_A_SPLIT = re.compile(r"\w+-\d{5}-of-\d{5}")
BATCH_ROWS = 4096


def optional(module: str, extra: str = "data") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"this needs the `{extra}` extra (in a checkout: pip install '.[{extra}]'): {error}") from None


@dataclass(frozen=True)
class Source:
    name: str
    revision: str = ""
    """Empty for a file or a folder."""

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name

    @classmethod
    def parse(cls, text: str, revision: str | None = None) -> "Source":
        """A path, or `owner/name@REVISION`."""
        if Path(text).exists():
            return cls(text)
        name, _, given = text.partition("@")
        if not _HUB_ID.fullmatch(name) or not (pinned := (given or revision or "").lower()):
            raise InputError(f"{text}: no such file or folder; a Hub data set is written owner/name@REVISION")
        if not _REVISION.fullmatch(pinned):
            raise InputError(f"{text}: the revision must be a commit's full id, 40 hex digits, since a branch can move")
        return cls(name, pinned)

    @contextlib.contextmanager
    def _hub(self) -> Iterator[Any]:
        hub = optional("huggingface_hub")
        try:
            yield hub
        except InputError:
            raise
        except Exception as error:  # Its errors come from several HTTP libraries, with no common base.
            raise InputError(
                f"{self}: the Hub did not give it: {str(error).strip().partition(chr(10))[0][:300]}"
            ) from None

    def files(self) -> list[str]:
        if self.revision:
            with self._hub() as hub:
                return sorted(hub.HfApi().list_repo_files(self.name, revision=self.revision, repo_type="dataset"))
        root = Path(self.name)
        names = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
        return (
            sorted(str(name) for name in names if not any(part.startswith(".") for part in name.parts))
            if root.is_dir()
            else [root.name]
        )

    def fetch(self, name: str) -> Path:
        if not self.revision:
            return Path(self.name, name) if Path(self.name).is_dir() else Path(self.name)
        with self._hub() as hub:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision, repo_type="dataset"))

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """From the Hub, only the parts that are read are fetched."""
        if not self.revision:
            with open_regular(self.fetch(name)) as file:
                yield file
            return
        with self._hub() as hub, hub.HfFileSystem().open(f"datasets/{self.name}@{self.revision}/{name}", "rb") as file:
            yield file

    def parquet_files(self, split: str) -> list[str]:
        """Never those that are named for another split, whose rows would be taken for this one's."""
        files = [name for name in self.files() if name.lower().endswith(".parquet")]
        if not self.revision and Path(self.name).is_file():
            return self.files()
        for pattern in ("data/{}-*", "data/{}/*", "{}/*", "default/{}/*", "{}-*", "{}.*", "data/{}.*"):
            if found := [name for name in files if fnmatchcase(name.lower(), pattern.format(split))]:
                return found
        loose = [name for name in files if "/" not in name.removeprefix("data/")]
        named = any(map(_NAMED_FOR_A_SPLIT.search, loose))
        if not loose or named:
            raise InputError(f"{self}: no Parquet file of the split `{split}`; it has {some(files) or 'none'}")
        return loose


def parquet_batches(file: BinaryIO, columns: Sequence[str], place: object) -> Iterator[Any]:
    """Arrow batches of those columns that exist, in any letter case, under the names that were asked for."""
    arrow, parquet = optional("pyarrow"), optional("pyarrow.parquet")
    try:
        table = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        present = [name for name in table.schema_arrow.names if name.lower() in columns]
        for batch in table.iter_batches(BATCH_ROWS, columns=present, use_threads=False):
            yield batch.rename_columns([name.lower() for name in batch.schema.names])
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{place}: not readable as Parquet: {error}") from None
