"""A project's scripts and configurations as text, and what its Python files import and use. Nothing is run."""

import ast
import contextlib
import functools
import os
import posixpath
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from qualification.io.messages import InputError
from qualification.io.text import MIB, read_text

MAX_FILES, MAX_DEPTH = 2000, 3
Texts = Mapping[str, str]
"""By path from the project's folder."""

_NOT_SOURCE = re.compile(
    r"\..*|tests?|docs?|build|evidence|node_modules|site-packages|__pycache__|wandb|checkpoint-\d+"
)
_WANTED = re.compile(r"\.(?:py|sh|ya?ml)$|^(?:readme.*|makefile|pyproject\.toml)$", re.IGNORECASE)


def read(folder: Path) -> Texts:
    """The nearest first."""
    found: dict[str, str] = {}
    for place, children, names in os.walk(folder):
        depth = len(Path(place).relative_to(folder).parts)
        is_environment = depth and ("pyvenv.cfg" in names or "conda-meta" in children)
        children[:] = (
            [] if is_environment or depth == MAX_DEPTH else sorted(n for n in children if not _NOT_SOURCE.fullmatch(n))
        )
        if not is_environment:
            for name in sorted(names):
                if _WANTED.search(name) and not re.match(r"test|conftest|setup", name) and len(found) < MAX_FILES:
                    with contextlib.suppress(InputError):
                        found[Path(place, name).relative_to(folder).as_posix()] = read_text(Path(place, name), MIB)
    return dict(sorted(found.items(), key=lambda item: item[0].count("/")))


@functools.lru_cache(maxsize=256)
def nodes(text: str) -> tuple[ast.AST, ...]:
    """The module first. A file that does not parse has none."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The project's bad escapes are not ours to report.
            return tuple(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()


def calls(text: str) -> list[ast.Call]:
    return [node for node in nodes(text) if isinstance(node, ast.Call)]


def dotted(node: ast.AST) -> str:
    """As `a.b.c`. A call stands for what it calls, and anything else for an empty name."""
    parts = []
    while isinstance(node, ast.Attribute | ast.Call):
        if isinstance(node, ast.Attribute):
            parts.append(node.attr)
        node = node.value if isinstance(node, ast.Attribute) else node.func
    return ".".join([getattr(node, "id", ""), *reversed(parts)])


def _import_clauses(text: str) -> Iterator[tuple[str, str | None]]:
    """The full name of what each imports, and its `as`. A relative name keeps its leading dots."""
    for node in nodes(text):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.asname) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (f"{node.module}." if node.module else "")
            yield from ((origin + alias.name, alias.asname or alias.name) for alias in node.names)


def imports(text: str) -> list[str]:
    return [name for name, _ in _import_clauses(text)]


def used_names(text: str) -> set[str]:
    """The imported things that the code goes on to use, by their full names."""
    meanings = {alias: name for name, alias in _import_clauses(text) if alias}
    meanings |= {name.partition(".")[0]: name.partition(".")[0] for name, alias in _import_clauses(text) if not alias}
    written = (dotted(node).partition(".") for node in nodes(text) if isinstance(node, ast.Name | ast.Attribute))
    return {meanings[first] + dot + rest for first, dot, rest in written if first in meanings}


def file_of(name: str, texts: Texts, folder: str = "") -> str | None:
    """The project's file that holds this module, or this member of a module, for code in `folder`."""
    parts = name.lstrip(".").split(".")
    level = len(name) - len(name.lstrip("."))
    roots = [posixpath.join(folder, *[".."] * (level - 1))] if level else [folder, "", "src"]
    for root in roots:
        for length in (len(parts), len(parts) - 1):
            path = posixpath.normpath(posixpath.join(root, *parts[:length]))
            for candidate in (f"{path}.py", f"{path}/__init__.py"):
                if candidate in texts and (length or level):
                    return candidate
    return None


def imported_files(script: str, texts: Texts) -> list[str]:
    found = (file_of(name, texts, posixpath.dirname(script)) for name in imports(texts[script]))
    return list(dict.fromkeys(filter(None, found)))
