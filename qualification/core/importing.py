"""Imports modules in a fresh process of the subject's interpreter (probes/importer.py)."""

from collections.abc import Mapping, Sequence

import msgspec

from qualification.core import exits, rules
from qualification.core.catalogue import Rule
from qualification.core.findings import Finding
from qualification.core.folder import Folder, Recorder
from qualification.core.session import LOG_FILE, Shell

IMPORTED_FILE = "imported.json"


class Imported(msgspec.Struct, frozen=True):
    places: dict[str, list[str]]
    """By module, its folders or its file."""
    empty: list[str]
    """The modules that are only folders, with no code anywhere in them."""
    errors: dict[str, str]
    mapped: list[str]
    arithmetic: dict[str, tuple[str, str]]
    torch: dict[str, str]
    cuda: str
    cuda_callers: list[str]
    visible: list[str]


def import_modules(
    shell: Shell,
    modules: Sequence[str],
    timeout: float,
    out: Recorder,
    *,
    without: Sequence[str] = (),
    symbols: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> Imported | None:
    answer = shell.probe("importer", {"modules": modules, "without": without, "symbols": symbols}, timeout, out, env)
    if answer is None:
        return None
    out.record(IMPORTED_FILE, answer)
    return msgspec.convert(answer, Imported)


def import_problem(folder: Folder, rule: Rule, what: str) -> Finding | None:
    """None if every module was imported and the process then ended well."""
    stage = rule.id.partition(".")[0]
    if crash := exits.problem(folder, stage, what):
        return crash
    if not folder.has(IMPORTED_FILE):
        message = f"{what} ended the process"
        return rules.CRASHED.of(stage)(folder.place(LOG_FILE), message, actual=exits.last_lines(folder))
    for module, error in folder.read(IMPORTED_FILE, Imported).errors.items():
        return rule(module, f"{what} failed", actual=error, hint=f"See {folder.place(LOG_FILE)}.")
    return None
