"""Reads one file, by its content where that tells and by its name otherwise."""

import contextlib
import os
import struct
import tarfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qualification.checkpoints import binary, zips
from qualification.checkpoints.documents import JSON, SYNTAXES, Syntax
from qualification.checkpoints.flatten import Leaves, add, flatten, join
from qualification.checkpoints.spans import Malformed, Span
from qualification.checkpoints.values import Blob, Scalar
from qualification.io.messages import InputError
from qualification.io.text import MAX_TEXT_BYTES, MIB, decode, open_regular

# A file with one of these names that cannot be read is damaged, not unknown.
_PICKLED = (".pt", ".pth", ".pkl", ".pickle")
_NUMPY = (".npy", ".npz")
# Plain text, or a tokenizer's vocabulary, that is larger than this is compared by its bytes.
MAX_DOCUMENT_BYTES = 4 * MIB
MAX_ARCHIVE_DEPTH, MAX_INNER_MEMBERS = 2, 1000

_BROKEN = (
    *(ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, EOFError, SyntaxError),
    *(
        NotImplementedError,
        RuntimeError,
        struct.error,
        zlib.error,
        zipfile.BadZipFile,
        tarfile.TarError,
        tokenize.TokenError,
    ),
)


@dataclass(frozen=True)
class File:
    leaves: Leaves
    opaque: bool = False
    """Its format is unknown, so it is compared by its bytes."""
    archives: list[Span] = field(default_factory=list)
    document: tuple[Any, Syntax] | None = None


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Whatever a damaged or hostile file makes a parser do becomes one error that names the file."""
    try:
        yield
    except (Malformed, InputError) as error:
        text = str(error).removeprefix("its text: ")
        raise InputError(
            text if text.startswith(str(path.parent)) and path.parent.parts else f"{path}: {text}"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or 'not readable as what it claims to be'}") from None
    except _BROKEN as error:
        raise InputError(f"{path}: its structure is not what its format requires ({type(error).__name__})") from None


def whole(path: Path) -> Span:
    with open_regular(path) as file:
        return Span(str(path), 0, os.fstat(file.fileno()).st_size)


def read_file(path: Path) -> File:
    span = whole(path)
    with blaming(path):
        return _read(span, path.name, 0)


def _read(span: Span, name: str, depth: int) -> File:
    head, suffix = span.head(16), Path(name).suffix.lower()
    if binary.looks_like_safetensors(head):
        return File(binary.read_safetensors(span))
    if head.startswith(zips.MAGIC):
        if binary.is_one_object(members := zips.members(span)):
            return File(binary.read_members(members), archives=[span])
        inner = _read_archive(members, depth)
        return File(inner.leaves, inner.opaque, [*inner.archives, span])
    if head.startswith(binary.NUMPY_MAGIC):
        return File(binary.read_numpy(span))
    if suffix == ".safetensors":
        return File(binary.read_safetensors(span))
    if span.head(262)[257:] == zips.TAR_MAGIC and not binary.looks_like_pickle(head):
        return _read_archive(zips.tar_members(span), depth)
    if binary.looks_like_pickle(head) and suffix not in _PICKLED:
        with contextlib.suppress(Malformed):  # Two bytes are not proof.
            return File(binary.read_pickles(span))
    if file := _read_text(span, name, suffix):
        return file
    if suffix in _PICKLED + _NUMPY and not head:
        raise Malformed("truncated: the file is empty")
    if suffix in _NUMPY:
        raise Malformed("not a NumPy file")
    return File(binary.read_pickles(span)) if suffix in _PICKLED else File({"": Blob(span)}, opaque=True)


def _read_archive(members: dict[str, Span], depth: int) -> File:
    """Its members are read as a folder's files are. Inner archives come first, as their checksums must be mended first."""
    if depth == MAX_ARCHIVE_DEPTH or (depth and len(members) > MAX_INNER_MEMBERS):
        raise Malformed(
            f"archives nest more than {MAX_ARCHIVE_DEPTH} deep, or an inner one has over {MAX_INNER_MEMBERS:,} files"
        )
    leaves: Leaves = {}
    archives: list[Span] = []
    opaque = False
    for name, member in sorted(members.items()):
        try:
            file = _read(member, name.rpartition("/")[2], depth + 1)
        except Malformed as error:
            raise Malformed(f"{name}: {error}") from None
        for key, leaf in file.leaves.items():
            add(leaves, join(name.removesuffix(".npy"), key), leaf)
        opaque, archives = opaque or file.opaque, archives + file.archives
    return File(leaves, opaque, archives)


def _read_text(span: Span, name: str, suffix: str) -> File | None:
    limit = MAX_DOCUMENT_BYTES if name.startswith(("tokenizer", "vocab")) else MAX_TEXT_BYTES
    if span.length > (limit if suffix in SYNTAXES else MAX_DOCUMENT_BYTES):
        return None
    if suffix in SYNTAXES:
        return _read_document(decode(span.read(), "its text"), SYNTAXES[suffix])
    with contextlib.suppress(InputError):
        text = decode(span.read(), "its text")
        if text.lstrip().startswith(("{", "[")):
            with contextlib.suppress(InputError):
                return _read_document(text, JSON)
        if "\0" not in text and suffix not in _PICKLED + _NUMPY:
            return File({"": Scalar(text)})
    return None


def _read_document(text: str, syntax: Syntax) -> File:
    tree = syntax.parse(text)
    return File(flatten(tree, len(text)), document=(tree, syntax))
