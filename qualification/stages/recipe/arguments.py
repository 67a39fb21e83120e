"""Reads a launch's settings out of its words, in the styles of argparse, Hydra and SLURM."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from qualification.core import secrets

_PRECISIONS = dict.fromkeys(("float32", "float", "32", "no"), "fp32")
_PRECISIONS |= {"bfloat16": "bf16", "float16": "fp16", "half": "fp16"}
_SEPARATORS = (";", "&&", "||", "|", "&")
_SHAPE = ("nodes", "gres", "gpus_per_node", "ntasks", "ntasks_per_node", "partition")
_OPTION = re.compile(r"--?[A-Za-z][\w.-]*(?:=.*)?", re.DOTALL)
_OVERRIDE = re.compile(r"\+*([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_MAX_NESTING = 4


class ConfigFile(msgspec.Struct, frozen=True):
    """A file that a command names, with those that it inherits from."""

    name: str
    values: dict[str, str] = {}
    problem: str = ""
    """Why it could not be read."""


class Command(NamedTuple):
    words: list[str]
    folder: str
    """Where a `cd` before it has led, or empty."""


class Launch(msgspec.Struct, frozen=True):
    launcher: str
    argv: list[str]
    env: dict[str, str]
    directives: list[str] = []
    values: dict[str, Any] = {}
    """What a Python call was given, and what its program had parsed."""
    cwd: str = ""
    configs: list[list[ConfigFile]] | None = None
    """For each of its commands. None in a bundle from before they were read."""

    def commands(self) -> list[Command]:
        """The launcher's first, and then those that it strings together. NeMo RL's passes its driver in $COMMAND."""
        found = _commands([*self.directives, *self.argv], "", 0)
        if driver := self.env.get("COMMAND"):
            found += _commands(_opened(driver) or [driver], "", 1)
        return found

    def settings(self) -> list[dict[str, str]]:
        """Of each command, by normalised name."""
        given = dict(flattened(self.values))
        return [settings_in(command.words) | given for command in self.commands()]

    def secrets(self) -> set[tuple[str, str]]:
        named = [*flattened(self.values), *self.env.items()]
        named += [item for files in self.configs or () for file in files for item in file.values.items()]
        words = [word for command in self.commands() for word in command.words]
        return secrets.in_command([*words, *self.argv, *(f"{name}={value}" for name, value in named)])


def settings_in(words: Sequence[str]) -> dict[str, str]:
    """The last mention wins, as it does in the parsers; but a heterogeneous job's shape is component 0's."""
    found: dict[str, str] = {}
    shape: dict[str, str] | None = None
    for word, following in itertools.pairwise([*words, "--"]):
        if word in (":", "hetjob") and shape is None:
            shape = {name: found[name] for name in _SHAPE if name in found}
        elif _OPTION.fullmatch(word):
            name, equals, value = re.sub(r"^-N(\d)", r"-N=\1", word).partition("=")
            name = "nodes" if name == "-N" else normalised(name)
            if not equals:
                is_switch = _OPTION.fullmatch(following) or _OVERRIDE.fullmatch(following) or following in ("--", ":")
                value = "true" if is_switch else following
                if name.startswith("no_"):
                    found[name.removeprefix("no_")] = "false"
            found[name] = value
        elif override := _OVERRIDE.fullmatch(word):
            found[normalised(override[1])] = override[2]
    found |= shape or {}
    if gres := re.fullmatch(r"gpu:(?:\w+:)?(\d+)", found.get("gres", "")):
        found["gres_gpus"] = gres[1]
    return found


def overrides_a_config(words: Sequence[str]) -> bool:
    """A word such as `trainer.steps=3` changes a tree of settings that lies elsewhere."""
    return any("." in override[1] for override in map(_OVERRIDE.fullmatch, words) if override)


def normalised(name: str) -> str:
    return name.lstrip("-+").replace("-", "_")


def precision(text: str) -> str:
    text = text.lower().removeprefix("torch.").removesuffix("-mixed")
    return _PRECISIONS.get(text, text)


def _opened(word: str) -> list[str] | None:
    """The words of a command that travels inside one word: `bash -c "…"`, `--wrap="…"`."""
    inner = word.removeprefix("--wrap=")
    if not re.search(r"\s", inner) or inner.startswith("{") or re.match(r"--[\w-]+=[{\[]", inner):
        return None
    if inner == word and not re.search(r"\s-|\s\S+=|^-\w\s|^--[\w-]+\s|\.ya?ml\b", inner):
        return None
    lexer = shlex.shlex(inner.replace("\\\n", " "), posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return None


def _commands(words: Sequence[str], folder: str, depth: int) -> list[Command]:
    """A script inside a word has commands of its own, and never splits the command that carries it."""
    found: list[Command] = []
    for is_separator, group in itertools.groupby(filter(None, words), _SEPARATORS.__contains__):
        if is_separator:
            continue
        outer: list[str] = []
        carried: list[Command] = []
        for word in group:
            inner = _opened(word) if depth < _MAX_NESTING else None
            if inner is None:
                outer.append(word)
            elif len(commands := _commands(inner, folder, depth + 1)) == 1:
                outer += commands[0].words
            else:
                carried += commands
        found += [Command(outer, folder), *carried]
        if len(outer) == 2 and outer[0] == "cd":
            folder = posixpath.join(folder, outer[1])
    return found or [Command([], folder)]


def flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{normalised(name)}.")
        elif value is not None:
            yield prefix + normalised(name), " ".join(map(str, value)) if isinstance(value, list) else str(value)
