"""The framework that a command trains with, as far as the project's code that it reaches shows."""

import itertools
from collections.abc import Collection, Iterator, Sequence

from qualification.frameworks import FRAMEWORKS, plain
from qualification.frameworks.framework import Framework
from qualification.scaffold import commands, scripts, sources, started
from qualification.scaffold.sources import Texts


def _first(imported: Collection[str], used: Collection[str]) -> Framework | None:
    return next((known for known in FRAMEWORKS if known.is_used(imported, used)), None)


def of_script(text: str) -> Framework | None:
    return _first(sources.imports(text), sources.used_names(text))


def _of_words(words: Sequence[str]) -> Framework | None:
    """For a command that starts a framework's own program."""
    names = started.modules(words)
    for word, kind in itertools.pairwise(words):
        if word.rpartition("/")[2] == "trl" and kind in commands.TRL_KINDS:
            names.append(f"trl.{kind.upper()}Trainer")
    return _first(names, names)


def _reached(entries: list[str], texts: Texts) -> Iterator[str]:
    """The nearest first."""
    files = list(entries)
    for name in files:
        yield name
        files += [other for other in sources.imported_files(name, texts) if other not in files]


def _signs(command: Sequence[str], texts: Texts) -> Iterator[Framework | None]:
    words, own = list(command), started.by_command(command, texts)
    entries = [own] if own else []
    if own and own.endswith(".sh"):
        words, entries = started.shell_words(texts[own]), started.by_shell(own, texts)
    yield _of_words(words)
    for name in _reached([entry for entry in entries if entry == own or not scripts.has_other_job(entry)], texts):
        yield of_script(texts[name])


def of_command(command: Sequence[str], texts: Texts) -> Framework | None:
    found = None
    for sign in _signs(command, texts):
        # Code that trains with a framework imports torch too.
        if sign and sign is not plain.PYTORCH:
            return sign
        found = found or sign
    return found
