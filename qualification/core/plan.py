"""The plan: TOML in, typed and frozen values out. Parsing touches no file, so `verify` can do it anywhere."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from qualification.core.stage import Entry, Stages, Text
from qualification.core.subject import SubjectConfig, find_python
from qualification.io import placeholders, tables
from qualification.io.messages import PlanError
from qualification.io.text import MIB, parse_toml, read_text

DEFAULT_FILE = Path("qualify.toml")
MAX_PLAN_BYTES = MIB
MAX_ENTRIES = 1000
T = TypeVar("T")


class Waiver(msgspec.Struct, frozen=True):
    rule: Text
    reason: str
    where: Text = "*"
    name: Text = "*"

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("a waiver needs a `reason`")

    @property
    def stage(self) -> str:
        return self.rule.partition(".")[0]


@dataclass(frozen=True)
class Plan:
    text: str
    subject: SubjectConfig
    stages: Mapping[str, tuple[Entry, ...]]
    waivers: tuple[Waiver, ...]
    registry: Stages

    def entries(self, stage: str) -> tuple[Entry, ...]:
        """The stage's entries, or its defaults if the plan has none."""
        return self.stages.get(stage) or _named(stage, self.registry[stage].defaults)

    def python(self, base: Path, given: str | None) -> str:
        """The subject's interpreter."""
        if given:
            return find_python(given, Path.cwd())
        return find_python(self.subject.python, base) if self.subject.python else sys.executable


def _built_in(registry: Stages) -> str:
    lines = ["# No plan was given: audit the subject's environment and run the reference stack in it."]
    for name, stage in registry.items():
        if stage.without_plan:
            for entry in stage.defaults:
                lines.append(f"[{name}]" if stage.single else f'[[{name}]]\nreference = "{entry.natural_name}"')
    return "\n".join(lines) + "\n"


def load(path: Path | None, registry: Stages) -> tuple[Plan, Path]:
    """The plan and the folder that its paths are relative to."""
    if path is None and not DEFAULT_FILE.exists() and not DEFAULT_FILE.is_symlink():
        return parse(_built_in(registry), "the built-in plan", registry), Path.cwd()
    path = path or DEFAULT_FILE
    return parse(read_text(path, MAX_PLAN_BYTES), str(path), registry), path.absolute().parent


def parse(text: str, source: str, registry: Stages) -> Plan:
    document = parse_toml(text, source)
    try:
        document = tables.known_keys(document, ["format", "subject", "waive", *registry])
    except tables.TableError as error:
        raise PlanError(f"{source}{_line(text, error.key)}: {error}") from None
    if document.get("format", 1) != 1:
        raise PlanError(f"{source}{_line(text, 'format')}: plan format {document['format']} needs a newer qualify")

    def read(name: str, kind: type[T], single: bool) -> list[T]:
        value: Any = document.get(name, [])
        rows = value if isinstance(value, list) else [value]
        if len(rows) > (1 if single else MAX_ENTRIES):
            limit = f"write one [{name}] table" if single else f"more than {MAX_ENTRIES} [[{name}]] entries"
            raise PlanError(f"{source}{_line(text, name)}: {limit}")
        values = []
        for index, row in enumerate(rows):
            if name in registry and isinstance(row, dict):
                row = registry[name].migrate(row)
            try:
                values.append(tables.convert(row, kind))
            except tables.TableError as error:
                place = f"[{name}]" if single else f"[[{name}]] entry {index + 1}"
                raise PlanError(f"{source}{_line(text, error.key, name, index)}: {place}: {error}") from None
        return values

    try:
        stages = {name: _named(name, read(name, stage.config, stage.single)) for name, stage in registry.items()}
    except ValueError as error:
        raise PlanError(f"{source}: {error}") from None
    subject = next(iter(read("subject", SubjectConfig, True)), SubjectConfig())
    named_secrets = dict.fromkeys([*subject.secrets, *secrets_used(stages)])
    subject = msgspec.structs.replace(subject, secrets=tuple(named_secrets))
    waivers = tuple(read("waive", Waiver, False))
    for index, waiver in enumerate(waivers):
        if waiver.stage not in registry or "." not in waiver.rule:
            place = f"{source}{_line(text, 'rule', 'waive', index)}: [[waive]] entry {index + 1}"
            advice = tables.suggestion(waiver.stage, list(registry))
            raise PlanError(
                f"{place}: `rule` must start with a stage and a dot, as in native.missing-library; {advice}"
            )
    plan = Plan(text, subject, {name: entries for name, entries in stages.items() if entries}, waivers, registry)
    lent = [command for name in registry for entry in plan.entries(name) for command in entry.lends]
    for name, entry in ((name, entry) for name, entries in stages.items() for entry in entries):
        try:
            entry.check_borrowing(lent)
        except ValueError as error:
            raise PlanError(f"{source}: [[{name}]]: {error}") from None
    return plan


def secrets_used(entries: object) -> list[str]:
    """The variables that they name in a `{secret:NAME}`."""
    return list(dict.fromkeys(placeholders.SECRET.findall(repr(entries))))


def select(plan: Plan, requested: Sequence[str]) -> list[str]:
    """The stages that `--stage` asks for, in order. Outside `cpu`, a group brings its stages' defaults too."""
    groups = {name: stage.group for name, stage in plan.registry.items()}
    runnable = [name for name in groups if name in plan.stages or (groups[name] != "cpu" and plan.entries(name))]
    words, chosen = [*dict.fromkeys(groups.values()), "all"], set[str]()
    for word in [word.lower() for word in requested] or ["cpu"]:
        if word in words:
            chosen.update(name for name in runnable if word in (groups[name], "all"))
        elif word not in groups:
            raise PlanError(f"--stage {word}: no such stage; {tables.suggestion(word, [*words, *groups])}")
        elif not plan.entries(word):
            raise PlanError(f"--stage {word}: the plan has no [[{word}]] entry, and this stage has no defaults")
        else:
            chosen.add(word)
    if not chosen and (only := next(iter(plan.stages), "")):
        raise PlanError(f"the plan has only a {only}, which `--stage {groups[only]}` runs")
    if not chosen:
        raise PlanError(f"the plan configures no stage, so nothing would be checked; add one of {', '.join(groups)}")
    return [name for name in groups if name in chosen]


def _named(stage: str, entries: Sequence[Entry]) -> tuple[Entry, ...]:
    taken = [entry.name for entry in entries if entry.name]
    for name in taken:
        if taken.count(name) > 1:
            raise ValueError(f"two [[{stage}]] entries are named {name!r}")
    named = []
    for entry in entries:
        if not entry.name:
            natural = entry.natural_name or stage
            choices = (natural if number == 1 else f"{natural}-{number}" for number in range(1, len(taken) + 2))
            taken.append(next(choice for choice in choices if choice not in taken))
            entry = msgspec.structs.replace(entry, name=taken[-1])
        named.append(entry)
    return tuple(named)


def _line(text: str, key: str, table: str = "", index: int = 0) -> str:
    """`:N` for the line of a key, which tomllib does not keep."""
    headers = list(re.finditer(rf"(?im)^[ \t]*\[+\s*{re.escape(table)}\s*\]", text)) if table else []
    start = headers[index].start() if index < len(headers) else None
    found = re.compile(rf"(?im)^[^#\n]*?(?<![\w-]){re.escape(key)}[\"']?\s*[=\].,\n]").search(text, start or 0)
    position = found.start() if found and key else start
    return "" if position is None else f":{text.count(chr(10), 0, position) + 1}"
