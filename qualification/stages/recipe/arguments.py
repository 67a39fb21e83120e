"""Reads a launch's settings out of its words, in the styles of argparse, Hydra and SLURM."""

import contextlib
import itertools
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from qualification.core import secrets

_PRECISIONS = dict.fromkeys(("float32", "float", "32", "no"), "fp32")
_PRECISIONS |= {"bfloat16": "bf16", "float16": "fp16", "half": "fp16"}
_SEPARATORS = (";", "&&", "||", "|", "&")
_SHAPE = ("nodes", "gres", "gpus_per_node", "ntasks", "ntasks_per_node", "partition")
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*(?:=.*)?", re.DOTALL)
_OVERRIDE = re.compile(r"\+*([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)


class Launch(msgspec.Struct, frozen=True):
    launcher: str
    argv: list[str]
    env: dict[str, str]
    directives: list[str] = []
    values: dict[str, Any] = {}
    """What a Python call was given, and what its program had parsed."""

    def words(self) -> list[str]:
        """In rising order of precedence. NeMo RL's launcher passes its driver in $COMMAND."""
        return list(_unquoted([*self.directives, self.env.get("COMMAND", ""), *self.argv], 0))

    def commands(self) -> list[dict[str, str]]:
        """The settings of each command that the launch strings together."""
        parts = [
            list(words) for between, words in itertools.groupby(self.words(), _SEPARATORS.__contains__) if not between
        ]
        return [self._settings(words) for words in parts or [[]]]

    def _settings(self, words: list[str]) -> dict[str, str]:
        """By normalised name. The last mention wins, as it does in the parsers; but the shape is component 0's."""
        found: dict[str, str] = {}
        shape: dict[str, str] | None = None
        for word, following in zip(words, [*words[1:], "--"], strict=False):
            if word in (":", "hetjob") and shape is None:
                shape = {name: found[name] for name in _SHAPE if name in found}
            elif _OPTION.fullmatch(word):
                name, equals, value = re.sub(r"^-N(\d)", r"-N=\1", word).partition("=")
                takes = not (_OPTION.fullmatch(following) or _OVERRIDE.fullmatch(following) or following in ("--", ":"))
                name = "nodes" if name == "-N" else normalised(name)
                found[name] = value if equals else following if takes else "true"
                if name.startswith("no_") and not equals:
                    found[name.removeprefix("no_")] = "false"
            elif override := _OVERRIDE.fullmatch(word):
                found[normalised(override[1])] = override[2]
        found |= shape or {}
        found.update(_flattened(self.values, ""))
        if gres := re.fullmatch(r"gpu:(?:\w+:)?(\d+)", found.get("gres", "")):
            found["gres_gpus"] = gres[1]
        return found

    def secrets(self) -> set[tuple[str, str]]:
        settings = [f"{name}={value}" for name, value in (*_flattened(self.values, ""), *self.env.items())]
        return secrets.in_command([*self.words(), *self.argv, *settings])


def normalised(name: str) -> str:
    return name.lstrip("-+").replace("-", "_")


def precision(text: str) -> str:
    text = text.lower().removeprefix("torch.").removesuffix("-mixed")
    return _PRECISIONS.get(text, text)


def _unquoted(words: Iterable[str], depth: int) -> Iterator[str]:
    """Opens the commands that travel inside one word: `bash -c "…"`, `--wrap="…"`."""
    for word in filter(None, words):
        inner = word.removeprefix("--wrap=")
        if (
            depth < 4
            and re.search(r"\s", inner)
            and not inner.startswith("{")
            and (inner != word or re.search(r"\s-|\s\S+=|^-\w\s|^--[\w-]+\s", inner))
        ):
            with contextlib.suppress(ValueError):
                if not re.match(r"--[\w-]+=[{\[]", inner):
                    lexer = shlex.shlex(inner.replace("\\\n", " "), posix=True, punctuation_chars=";&|")
                    lexer.whitespace_split = True
                    yield from _unquoted(list(lexer), depth + 1)
                    continue
        yield word


def _flattened(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{normalised(name)}.")
        elif value is not None:
            yield prefix + normalised(name), " ".join(map(str, value)) if isinstance(value, list) else str(value)
