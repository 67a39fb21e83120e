"""The checks that a plan requires, so that one which stops running cannot leave a pass behind."""

from collections.abc import Collection, Iterator, Mapping

from qualification.checks import derived_twins, epoch_order, epoch_rows, registry, replicas, shared_data, twins
from qualification.checks.check import Result
from qualification.checks.objective import objective
from qualification.checks.rollouts import scores
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE, Finding
from qualification.io import tables

CHECK_MISSING = Rule(
    "training.check-missing",
    (INCOMPLETE,),
    "A check in `require` did not run.",
    "Undo what hid it, or give it what it lacks. If it no longer applies to this trainer, take it out of `require`.",
    why="After an upgrade or a refactoring, a check can stop applying without any error. CI would stay green while "
    "nothing looks for that fault.",
)

KINDS = {
    "sampler": (scores.CHECK.name,),
    "twins": (twins.CHECK.name, derived_twins.CHECK.name),
    "objective": (objective.CHECK.name,),
    "replicas": (replicas.CHECK.name,),
    "data": (shared_data.CHECK.name, epoch_order.CHECK.name, epoch_rows.CHECK.name),
}
"""A plan may name a check by its row, or by one of these words, which any of its checks satisfies."""


def _members(word: str) -> tuple[str, ...]:
    return KINDS.get(word.lower(), (word.lower(),))


def check_words(words: Collection[str]) -> None:
    known = list(dict.fromkeys([*KINDS, *(check.name for check in registry.CHECKS)]))
    for word in words:
        if word.lower() not in known:
            raise ValueError(f"`require`: there is no check `{word}`; {tables.suggestion(word.lower(), known)}")


def missing(words: Collection[str], results: Mapping[str, Result]) -> Iterator[Finding]:
    for word in dict.fromkeys(word.lower() for word in words):
        members = [results.get(name, Result()) for name in _members(word)]
        if not any(result.covered for result in members):
            reasons = "\n".join(reason for result in members for reason in result.not_shown)
            message = f"the plan requires `{word}`, and it did not run"
            yield CHECK_MISSING(
                word, message, actual=reasons or "qualify saw nothing in this run that it could check so."
            )


def words_for(ran: Collection[str]) -> list[str]:
    """A value for `require` that is no longer met if any of these rows goes."""
    words = [word for word, members in KINDS.items() if set(members) & set(ran)]
    implied = [KINDS[word][0] for word in words if len(KINDS[word]) == 1]
    rows = [check.name for check in registry.CHECKS if check.name in ran and check.name not in implied]
    return list(dict.fromkeys([*words, *rows]))
