"""Reads the configuration files that a command names, and those that they inherit from. Nothing in them is run."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from qualification.checkpoints.documents import SYNTAXES
from qualification.checkpoints.spans import Malformed
from qualification.io.messages import InputError, PlanError
from qualification.io.text import MIB, parse_toml, read_text
from qualification.stages.recipe.arguments import Command, ConfigFile, normalised, settings_in

MAX_VALUES, MAX_FILES, MAX_DEPTH = 20_000, 100, 30
_YAML = (".yaml", ".yml")
_CONFIG_OPTION = re.compile(r"--?(?:[\w-]*[_-])?(?:config|cfg|deepspeed)(?:[_-](?:file|path))?")


class _Reader:
    """Gathers one file's values by their dotted names. What is read later wins."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given
        self.values: dict[str, str] = {}
        self._files = self._visited = 0

    def read(self, path: Path, prefix: str = "") -> None:
        self._files += 1
        if self._files > MAX_FILES:
            raise InputError(f"it inherits from itself, or from more than {MAX_FILES} files")
        tree = _parsed(path)
        parents = tree.pop("defaults") if isinstance(tree.get("defaults"), str | list) else []
        if isinstance(parents, str):
            parents = [parents]
        if "_self_" not in parents:
            parents = [*parents, "_self_"]
        for parent in parents:
            if parent == "_self_":
                self._add(tree, prefix, 0)
            else:
                self._inherit(path, parent, prefix)

    def _inherit(self, child: Path, parent: Any, prefix: str) -> None:
        """A path as NeMo RL writes it, or Hydra's `name` or `group: option`. What else Hydra offers is left unknown."""
        if isinstance(parent, str) and "@" not in parent:
            group = "" if parent.endswith(_YAML) else parent.rpartition("/")[0]
            file = parent
        elif isinstance(parent, dict) and len(parent) == 1 and re.fullmatch(r"[\w/-]+", str(*parent)):
            ((group, option),) = parent.items()
            option = self._given.get(normalised(group), option)  # The command may choose another.
            file = f"{group}/{option}"
        else:
            raise InputError(f"{child.name}: qualify does not follow this entry of `defaults`")
        if group:
            prefix += normalised(group.strip("/").replace("/", ".")) + "."
        self.read(child.parent / (file if file.endswith(_YAML) else f"{file}.yaml"), prefix)

    def _add(self, tree: dict[Any, Any], prefix: str, depth: int) -> None:
        self._visited += len(tree) + 1
        if self._visited > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(f"it has more than {MAX_VALUES:,} values, or more than {MAX_DEPTH} levels")
        merged = tree.get("<<", [])
        for anchor in reversed(merged if isinstance(merged, list) else [merged]):
            if isinstance(anchor, dict):
                self._add(anchor, prefix, depth + 1)
        if tree.get("_override_") is True:  # NeMo RL then drops what this section had inherited.
            self._drop(prefix)
        for key, value in tree.items():
            name = prefix + normalised(str(key))
            if key == "<<":
                continue
            if isinstance(value, dict):
                self.values.pop(name, None)
                self._add(value, f"{name}.", depth + 1)
            elif not isinstance(value, list):
                if value is None:
                    self._drop(f"{name}.")
                self.values[name] = "null" if value is None else str(value)
            elif not any(isinstance(item, dict | list) for item in value):
                self.values[name] = " ".join(map(str, value))

    def _drop(self, prefix: str) -> None:
        for name in [name for name in self.values if name.startswith(prefix)]:
            del self.values[name]


def _parsed(path: Path) -> dict[Any, Any]:
    if path.suffix not in (*_YAML, ".json", ".toml"):
        raise InputError(f"{path.name} is not YAML, JSON or TOML")
    text = read_text(path, MIB)
    if re.search(r"^#\s*@package\b", text, re.MULTILINE):
        raise InputError(f"{path.name}: qualify does not follow `@package`")
    try:
        tree = parse_toml(text, path.name) if path.suffix == ".toml" else SYNTAXES[path.suffix].parse(text)
    except Malformed as error:
        raise InputError(f"{path.name}: {error}") from None
    if not isinstance(tree, dict):
        raise InputError(f"{path.name} holds no table of settings")
    return tree


def _named_by(words: list[str]) -> Iterator[str]:
    settings = settings_in(words)
    if name := settings.get("config_name") or settings.get("cn"):
        # Hydra looks from the script's folder.
        script = next((word for word in words if word.endswith(".py")), "")
        folder = settings.get("config_path") or settings.get("cp") or settings.get("config_dir") or ""
        yield str(Path(script).parent / folder / (name if name.endswith(_YAML) else f"{name}.yaml"))
        return
    pieces = [piece for word in words for piece in (word.split("=", 1) if word.startswith("-") else [word])]
    for before, word in itertools.pairwise(["", *pieces]):
        is_option = _CONFIG_OPTION.fullmatch(before) and re.fullmatch(r"[^-{].*\.[a-z]+", word)
        is_positional = word.endswith(_YAML) and "=" not in word and not re.match(r"--\w", before)
        if is_option or is_positional:
            yield word


def read(command: Command, cwd: Path) -> list[ConfigFile]:
    """A folder that is not on this host is a container's, for which the launch's own folder stands in."""
    folder = cwd / command.folder
    found = []
    for name in dict.fromkeys(_named_by(command.words)):
        reader = _Reader(settings_in(command.words))
        try:
            reader.read((folder if os.path.isdir(folder) else cwd) / name)
            found.append(ConfigFile(name, reader.values))
        except (InputError, PlanError) as error:
            # The part that was not read could override any of the rest.
            found.append(ConfigFile(name, problem=str(error)))
    return found
