"""The commands `run`, `check`, `verify` and `diff` as functions. They print nothing, and raise only for bad input."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from qualification import frameworks
from qualification.checkpoints import diff as differ
from qualification.checkpoints.gaps import Gap
from qualification.checkpoints.policy import Tolerance
from qualification.core.findings import FAIL, INCOMPLETE, PASS, Finding, Verdict
from qualification.engine import run as runner
from qualification.engine import verify as verifier
from qualification.engine.collect import Silent
from qualification.evidence.manifest import Manifest
from qualification.io.hashing import default_jobs
from qualification.io.messages import InputError, PlanError
from qualification.scaffold.command import interpreter_of, plan_of

__all__ = ["Finding", "InputError", "PlanError", "Result", "Verdict", "check", "diff", "run", "verify"]

T = TypeVar("T")
Place = str | os.PathLike[str]
Words = str | Sequence[Place]
"""A list of arguments, or a text that is split as a shell would split it."""


@dataclass(frozen=True)
class Result:
    """True only for a pass, so that `assert qualification.run()` cannot let a fault through."""

    verdict: Verdict
    findings: tuple[Finding, ...]
    evidence: Path | None = None
    id: str = ""
    not_shown: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.verdict is PASS


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place)


def _text(place: Place | None) -> str | None:
    return None if place is None else os.fspath(place)


def _listed(items: str | Sequence[T]) -> list[str | T]:
    """A text is one item, and not a list of its characters."""
    return [items] if isinstance(items, str) else list(items)


def _words(words: Words, argument: str) -> list[str]:
    try:
        return shlex.split(words) if isinstance(words, str) else [os.fsdecode(word) for word in words]
    except (ValueError, TypeError) as error:
        raise PlanError(
            f"`{argument}` must be a list of arguments, or a text that a shell can split: {error}"
        ) from None


def _run(options: runner.Options) -> Result:
    ran = runner.run(runner.prepare(options), Silent())
    findings = tuple(finding for _, finding in ran.manifest.findings())
    return Result(ran.manifest.verdict, findings, ran.folder, ran.id, ran.manifest.scope.not_shown)


def run(
    plan: Place | None = None,
    *,
    stages: str | Sequence[str] = (),
    python: Place | None = None,
    out: Place | None = None,
    strict: bool = False,
    cold: bool = False,
) -> Result:
    chosen, subject = _listed(stages), _text(python)
    return _run(runner.Options(chosen, _path(plan), subject, _path(out), None, default_jobs(), cold, strict))


def check(
    command: Words,
    *,
    resume: Words | None = None,
    same: str | Sequence[Words] = (),
    against: Place | None = None,
    updates: int | None = None,
    miniature: bool = False,
    stand_in: bool | None = None,
    allow: str | Sequence[str] = (),
    require: str | Sequence[str] = (),
    must_repeat: bool = True,
    deadline: int | None = None,
    python: Place | None = None,
    out: Place | None = None,
    strict: bool = False,
    cold: bool = False,
) -> Result:
    if not (words := _words(command, "command")):
        raise PlanError("the command is empty")
    resuming = None if resume is None else _words(resume, "resume")
    twins = [_words(twin, "same") for twin in _listed(same)]
    keys = {"updates": updates, "miniature": miniature, "allow": _listed(allow), "require": _listed(require)}
    keys["deadline"] = deadline
    plan = plan_of(words, _text(python), resuming, twins, _text(against), must_repeat, stand_in, **keys)
    subject = _text(python) or interpreter_of(words)
    return _run(runner.Options(["training"], None, subject, _path(out), None, default_jobs(), cold, strict, None, plan))


def verify(
    folder: Place,
    *,
    signers: Place | None = None,
    plan: Place | None = None,
    commit: str | None = None,
    private: Place | None = None,
    strict: bool = False,
) -> Result:
    """Evidence that does not verify fails, with findings whose rules start with `evidence.`."""
    found = verifier.verify(Path(folder), verifier.Demands(_path(signers), _path(plan), commit, _path(private), strict))
    source = found.manifest or found.summary
    if found.problems or not source:
        return Result(FAIL, tuple(found.problems), found.folder, found.id)
    findings = tuple(finding for stage in source.stages.values() for finding in stage.findings)
    limits = source.scope.not_shown if isinstance(source, Manifest) else source.not_shown
    return Result(found.verdict, findings, found.folder, found.id, tuple(limits))


def diff(a: Place, b: Place, *, ignore: Sequence[str] = (), absolute: float = 0.0, relative: float = 0.0) -> Result:
    """A finding for each key that differs, or that only one side has."""
    try:
        tolerance = Tolerance(absolute, relative) if absolute or relative else None
    except ValueError as error:
        raise PlanError(str(error)) from None
    found = differ.diff(Path(a), Path(b), _listed(ignore), frameworks.layouts(), tolerance)
    findings = [
        Finding("diff.differs", FAIL, d.group, d.key, str(Gap(d.count, d.elements, d.max_abs, d.max_rel)), d.a, d.b)
        for d in found.differences
    ]
    for side, keys in (("first", found.only_in_a), ("second", found.only_in_b)):
        findings += [Finding("diff.absent", FAIL, group, key, f"only the {side} has it") for key, group in keys.items()]
    if findings:
        return Result(FAIL, tuple(findings))
    return Result(PASS if found.compared else INCOMPLETE, ())
