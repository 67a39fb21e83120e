"""The files of a tree, or of a module as it is really imported, are the ones that were pinned."""

from pathlib import Path

from qualification.core.facts import PIN, Pinned
from qualification.core.findings import Outcome
from qualification.core.folder import Folder, Recorder
from qualification.core.importing import import_problem
from qualification.core.session import Session
from qualification.core.stage import Stage
from qualification.core.subject import Subject
from qualification.io.messages import InputError, count, some
from qualification.io.text import read_text
from qualification.stages.sources import pins, rules
from qualification.stages.sources.tree import IMPORT_FOLDER, Config, Tree, observe

PIN_FILE, TREE_FILE = "pinned.sha256", "tree.json"
_CHANGES = {"changed": rules.CHANGED, "missing": rules.MISSING, "added": rules.ADDED}


def _read_pin(config: Config, base: Path) -> pins.Pin:
    path = base / config.pin
    if not path.exists():
        raise InputError(f"{path}: there is no such pin yet; write it with `qualify pin`")
    return pins.parse(read_text(path), str(path))


def check_inputs(config: Config, base: Path) -> None:
    _read_pin(config, base)


def describe(config: Config, subject: Subject) -> list[str]:
    return [f"hold the files of {config.module or config.path} against {config.pin}"]


def collect(config: Config, session: Session, out: Recorder) -> None:
    out.write(PIN_FILE, pins.render(_read_pin(config, session.base)))
    if observed := observe(config, session, session.base, out):
        out.record(TREE_FILE, observed[0])


def judge(config: Config, folder: Folder) -> Outcome:
    if config.module and (
        problem := import_problem(folder / IMPORT_FOLDER, rules.NOT_IMPORTABLE, f"importing {config.module}")
    ):
        return Outcome([problem])
    pinned, tree = pins.parse(folder.text(PIN_FILE), folder.place(PIN_FILE)), folder.read(TREE_FILE, Tree)
    changes, findings = pins.changes(pinned, tree.pin), []
    for kind, names in changes.items():
        if names:
            message = f"{count(len(names), 'file')} {kind} in {some(tree.roots)} since {config.pin} was written"
            findings.append(_CHANGES[kind](names[0], message, actual=some(names, 20), also=tuple(names[1:])))
    if pinned.commit and tree.pin.commit != pinned.commit and not findings:
        message = "the files are the pinned ones, though the commit is not"
        findings.append(rules.OTHER_COMMIT(config.name, message, expected=pinned.commit, actual=tree.pin.commit))
    same = len(pinned.files) - len(changes["changed"]) - len(changes["missing"])
    facts = PIN(Pinned(tree.pin.digest, len(tree.pin.files), tree.pin.commit, tree.pin.patch))
    return Outcome(findings, f"{same:,} of {count(len(pinned.files), 'file')} as pinned", facts)


STAGE = Stage(Config, collect, judge, describe, rules, check_inputs, concurrent=True)
