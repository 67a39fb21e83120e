"""Writes the checks that ran in a bundle into a plan's `require`, so that the gate notices when one stops running."""

import re
from collections.abc import Iterable, Sequence

from qualification.checks import resume, twins
from qualification.core import plan as plans
from qualification.core.facts import CHECKS
from qualification.core.plan import Plan
from qualification.core.redactor import REDACTED
from qualification.evidence.manifest import Manifest
from qualification.io import placeholders
from qualification.io.messages import InputError, PlanError
from qualification.io.text import toml_value
from qualification.stages import STAGES
from qualification.training import required
from qualification.training.config import PYTHON, Config

_STAGE = "training"
_HEADER = re.compile(rf"(?im)^[ \t]*\[\[\s*{_STAGE}\s*\]\].*\n")
_ANY_HEADER = re.compile(r"(?m)^[ \t]*\[+[\w. ]+\]+[ \t]*(?:#.*)?$")
_REQUIRE = re.compile(r"(?im)^[ \t]*require[ \t]*=[ \t]*\[[^\]]*\]")
_WIDTH = 120


def _entries(plan: Plan) -> list[Config]:
    return [entry for entry in plan.stages.get(_STAGE, ()) if isinstance(entry, Config)]


def _training_of(entry: Config) -> str:
    """What decides which checks can run, without secrets or the way in which the interpreter is named."""
    command = ["{python}" if PYTHON.fullmatch(word.rpartition("/")[2]) else word for word in entry.command]
    text = repr((command, entry.reference, entry.args, entry.env, entry.updates, entry.derive, entry.miniature))
    return re.sub(rf"{REDACTED}(?:-\d+)?", "", placeholders.SECRET.sub("", text))


def _ran_for(entry: Config, sealed: Plan, manifest: Manifest) -> list[str]:
    """Nothing unless the bundle is of the same training. Its own twins and resume count only if the entry has them too."""
    for earlier in sorted(_entries(sealed), key=lambda earlier: earlier.name != entry.name):
        result = manifest.entries(_STAGE).get(earlier.name)
        if result and _training_of(earlier) == _training_of(entry):
            ran = {check.name for check in CHECKS.of(result.facts) or ()}
            if not entry.same:
                ran.discard(twins.CHECK.name)
            if (earlier.resumes, earlier.splits) != (entry.resumes, entry.splits):
                ran.discard(resume.CHECK.name)
            return required.words_for(ran)
    return []


def _line(words: Iterable[str]) -> str:
    lines = ["require = ["]
    for word in map(toml_value, words):
        if len(lines[-1] + word) >= _WIDTH:
            lines.append(" " * len("require = ["))
        lines[-1] += f"{word}, "
    return "\n".join(line.rstrip() for line in lines).removesuffix(",") + "]"


def _written(text: str, number: int, words: Sequence[str]) -> str:
    start = list(_HEADER.finditer(text))[number].end()
    following = _ANY_HEADER.search(text, start)
    if old := _REQUIRE.search(text, start, following.start() if following else len(text)):
        return text[: old.start()] + _line(words) + text[old.end() :]
    return f"{text[:start]}{_line(words)}\n{text[start:]}"


def with_todays_checks(text: str, sealed: Plan, manifest: Manifest) -> tuple[str, list[str]]:
    """The plan's text, and the words that were added to it. None is ever taken away."""
    entries, added = _entries(plans.parse(text, "the plan", STAGES)), []
    for number, entry in enumerate(entries):
        stated = [word.lower() for word in entry.require]
        if new := [word for word in _ran_for(entry, sealed, manifest) if word not in stated]:
            words = (*entry.require, *new)
            try:
                edited = _written(text, number, words)
                is_right = _entries(plans.parse(edited, "the plan", STAGES))[number].require == words
            except (IndexError, InputError, PlanError):
                is_right = False
            if not is_right:
                raise PlanError(
                    f"[[{_STAGE}]] {entry.name} is written in a form that qualify cannot edit; give it {_line(words)}"
                )
            text = edited
            added += new
    return text, added
