"""Finds the settings that an expectation is about, among a launch's arguments and configuration files."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from qualification import frameworks
from qualification.stages.recipe.arguments import ConfigFile, Launch, normalised, overrides_a_config

FALSE = ("false", "0", "no", "off", "none", "null")
# A part of the job, such as its rollout engine, has these under the same last name as the whole.
_OF_THE_WHOLE_JOB = ("nodes", "gpus_per_node")
_REFERENCE = re.compile(r"\$\{([\w.-]+)\}")
_MAX_REFERENCES = 10


class Mention(NamedTuple):
    key: str
    value: str
    source: str
    is_exact: bool

    @property
    def is_computed(self) -> bool:
        """Only the trainer can work it out, as with `${mul:2,3}`, or Hydra's `???` for a value to be given."""
        return "${" in self.value or self.value == "???"


def _followed(value: str, settings: Mapping[str, str]) -> str:
    for _ in range(_MAX_REFERENCES):
        if reference := _REFERENCE.fullmatch(value):
            value = settings.get(normalised(reference[1]), value)
    return value


def _matching(names: Collection[str], given: Mapping[str, str], in_files: Mapping[str, str]) -> list[str]:
    """A whole name is surer than the end of a longer one. A file has many parts, so there only the outermost counts."""

    def ending_so(keys: Collection[str]) -> list[str]:
        return [key for key in keys if any(key.endswith(f".{name}") for name in names)]

    whole_in_files = [name for name in names if name in in_files]
    if found := [name for name in names if name in given] or whole_in_files or ending_so(given):
        return found
    found = ending_so(in_files)
    outermost = min((key.count(".") for key in found), default=0)
    return [key for key in found if key.count(".") == outermost]


def _of_command(
    name: str, wanted: object, launcher: str, given: dict[str, str], files: list[ConfigFile]
) -> Iterator[Mention]:
    quantity = "" if name.startswith("-") else normalised(name).lower()
    spelt = frameworks.spellings(quantity)
    names = (quantity, *spelt) if spelt else (normalised(name),)
    in_files = {key: value for file in files for key, value in file.values.items()}
    settings = in_files | given
    found = {key: _followed(settings[key], settings) for key in _matching(names, given, in_files)}
    if quantity == "offload" and wanted is False:  # No offload means none of any part.
        for key, value in settings.items():
            if "offload" in key and not key.startswith("no_") and value.lower() == "true":
                found[key] = value
    if quantity == "precision":
        flags = {flag: flag for flag in ("fp32", "bf16", "fp16") if settings.get(flag, "false").lower() not in FALSE}
        if len(found) + len(flags) > 1:  # Switched off, it leaves the precision to another option.
            found = {key: value for key, value in found.items() if "mixed" not in key or value.lower() not in FALSE}
        found |= flags
    for key, value in found.items():
        source = launcher if key in given else next(file.name for file in reversed(files) if key in file.values)
        yield Mention(key, value, source, key in names)


def mentions(name: str, wanted: object, launch: Launch) -> list[Mention]:
    commands = launch.settings()
    found: list[Mention] = []
    for given, files in zip(commands, launch.configs or [[]] * len(commands), strict=True):
        found += _of_command(name, wanted, launch.launcher, given, files)
    if normalised(name).lower() in _OF_THE_WHOLE_JOB:
        return [mention for mention in found if mention.is_exact] or found
    return found


def unread(launch: Launch) -> list[str]:
    return [
        f"{file.name} was not read: {file.problem}" for files in launch.configs or () for file in files if file.problem
    ]


def has_configuration(launch: Launch) -> bool:
    """If so, a setting that the launch leaves out has a default that need not be false."""
    if launch.configs is None:
        return False
    return any(launch.configs) or any(overrides_a_config(command.words) for command in launch.commands())
