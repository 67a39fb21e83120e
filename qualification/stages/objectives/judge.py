"""The objectives verdict: every case agrees, in value and gradient, and the cases reached every branch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from qualification.core import diagnosis, exits
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.core.facts import Fact
from qualification.core.findings import Finding, Outcome
from qualification.core.folder import Folder
from qualification.io.messages import InputError, count, some
from qualification.oracle.answer import Answer
from qualification.oracle.parameters import spelt
from qualification.stages.objectives import precision, rules
from qualification.stages.objectives.cases import EQUAL_REWARDS, Case
from qualification.stages.objectives.collect import CASES_FILE, REPLIES_FILE, Reply
from qualification.stages.objectives.compare import Trial, numbers
from qualification.stages.objectives.config import TOLERANCE, Config
from qualification.stages.objectives.definitions import DEFINITIONS
from qualification.stages.objectives.diagnose import DIAGNOSES, Guess, Mismatch

MAX_SHOWN_NUMBERS = 40
DEFINITION, SETTINGS = Fact("definition", str), Fact("settings", dict[str, bool | float | str])
REFERENCE, BRANCHES = Fact("reference", bool), Fact("branches", dict[str, int])

Pair = tuple[Trial, Answer]


def judge(config: Config, folder: Folder) -> Outcome:
    definition, settings = DEFINITIONS[config.defined_as], config.settings
    subject = config.function or f"the reference stack's {config.natural_name}"
    facts = DEFINITION(config.defined_as) | SETTINGS(settings) | REFERENCE(bool(config.reference))
    if problem := exits.call_problem(folder, "objectives", subject, REPLIES_FILE):
        return Outcome([problem], facts=facts)
    cases, replies = folder.read(CASES_FILE, list[Case]), folder.read(REPLIES_FILE, list[Reply])
    if len(cases) != len(replies):
        raise InputError(f"{folder.place(REPLIES_FILE)}: {len(replies)} replies to {len(cases)} cases")
    answers = [definition.oracle(case.arrays, **settings) for case in cases]
    pairs = [
        (Trial.of(case, reply, config.tolerance, precision.gradient_rounding(config.dtype)), answer)
        for case, reply, answer in zip(cases, replies, answers, strict=True)
        if not reply.error
    ]
    branches: Counter[str] = Counter()
    for answer in answers:
        branches.update(answer.branches)
    findings = [*_crashes(subject, cases, replies), *_mismatches(config, subject, pairs)]
    if unreached := [name for name, taken in branches.items() if not taken]:
        message = f"with these parameters no case reached: {', '.join(unreached)}"
        findings.append(rules.BRANCH_UNREACHED(config.defined_as, message))
    if config.tolerance != TOLERANCE:
        findings.append(rules.TOLERANCE(subject, f"results may differ by {config.tolerance:g} of their size"))
    agreeing = sum(
        trial.gradient_agrees(answer) and trial.value_agrees(answer, trial.case.residue) for trial, answer in pairs
    )
    near = sum(case.near for case in cases)
    parts = [
        f"{subject}: {agreeing} of {count(len(cases), 'case')} agree in value{' and gradient' if definition.family.variable else ''}",
        f"{len(branches) - len(unreached)} of {count(len(branches), 'branch', 'branches')} reached" if branches else "",
        f"given {config.dtype}" if config.dtype != "float32" else "",
        f"{near} beside a threshold" if near else "",
        f"as {config.defined_as}, {definition.meaning}" + (f" ({spelt(settings)})" if settings else ""),
    ]
    return Outcome(findings, "; ".join(filter(None, parts)) if cases else "", facts | BRANCHES(dict(branches)))


def _shown(values: Any) -> str:
    array = np.round(numbers(values), 9) + 0.0  # Further digits would differ between the hosts that judge.
    flat = [f"{value:.6g}" for value in array.ravel()[:MAX_SHOWN_NUMBERS]]
    text = ", ".join(flat) + (", …" if array.size > MAX_SHOWN_NUMBERS else "")
    return (
        text
        if array.size == 1
        else f"[{text}]" + (f" of shape {list(array.shape)}" if array.size != max(array.shape) else "")
    )


def _crashes(subject: str, cases: Sequence[Case], replies: Sequence[Reply]) -> Iterator[Finding]:
    if crashed := [
        (number, case, reply) for number, (case, reply) in enumerate(zip(cases, replies, strict=True)) if reply.error
    ]:
        number, case, reply = crashed[0]
        yield common.CRASHED.of("objectives")(
            subject,
            f"it raised an error on {len(crashed)} of {count(len(cases), 'case')}, first on case {number}: {case.label}",
            actual=reply.error,
            hint=f"The batch has {', '.join(case.batch)}; see docs/objectives.md.",
        )


def _mismatches(config: Config, subject: str, pairs: Sequence[Pair]) -> Iterator[Finding]:
    """The gravest kind alone, since one fault shows in several."""
    misshapen = [(trial, answer) for trial, answer in pairs if not trial.has_shape_of(answer)]
    wrong = [(t, a) for t, a in pairs if not (t.gradient_agrees(a) and t.value_agrees(a, t.case.residue))]
    gradients = [(trial, answer) for trial, answer in wrong if not trial.gradient_agrees(answer)]
    unbounded = [(t, a) for t, a in wrong if not (np.isfinite(t.value).all() and np.isfinite(t.gradient_like(a)).all())]
    if misshapen:
        trial, answer = misshapen[0]
        shapes = [f"shape {list(side.shape)}" if side.ndim else "a scalar" for side in (answer.value, trial.value)]
        yield rules.BAD_RESULT(subject, "its result has another shape", expected=shapes[0], actual=shapes[1])
    elif wrong and len(unbounded) == len(wrong):
        yield _finding(config, rules.NOT_FINITE, subject, "it gives NaN or infinity", wrong, pairs)
    elif wrong and all(trial.case.invariance for trial, _ in wrong):
        kinds = some(dict.fromkeys(trial.case.invariance for trial, _ in wrong))
        what = "equal rewards do not give zero" if kinds == EQUAL_REWARDS else f"its result changes with {kinds}"
        yield _finding(config, rules.NOT_INVARIANT, subject, what, wrong, pairs)
    elif gradients:
        what = "no gradient reaches its input" if all(t.gradient is None for t, _ in pairs) else "its gradient is wrong"
        yield _finding(config, rules.WRONG_GRADIENT, subject, what, gradients, pairs)
    elif wrong:
        what = "its value is wrong" + (
            ", though its gradient is right," if DEFINITIONS[config.defined_as].family.variable else ""
        )
        yield _finding(config, rules.WRONG_VALUE, subject, what, wrong, pairs)
    elif rough := [(trial, answer) for trial, answer in pairs if not trial.value_agrees(answer)]:
        trial, answer = rough[0]
        message = f"rounding is taken for a signal with {trial.case.label}"
        yield rules.ROUNDING_RESIDUE(subject, message, expected=_shown(answer.value), actual=_shown(trial.value))


def _finding(
    config: Config, rule: Rule, subject: str, what: str, wrong: Sequence[Pair], pairs: Sequence[Pair]
) -> Finding:
    trial, answer = min(wrong, key=lambda pair: pair[0].size)
    planned, trials = Guess(config.defined_as, config.settings), [t for t, _ in pairs]
    causes = diagnosis.diagnose(DIAGNOSES, Mismatch(planned, trials, trial, rule is rules.WRONG_GRADIENT))
    taken = ", ".join(name for name, tokens in answer.branches.items() if tokens)
    inputs = "; ".join(f"{key} {_shown(value)}" for key, value in trial.arrays.items())
    sides = [(answer.value, answer.gradient), (trial.value, trial.gradient_like(answer))]
    expected, actual = (
        f"value {_shown(value)}" + ("" if answer.gradient is None else f"; gradient {_shown(gradient)}")
        for value, gradient in sides
    )
    return rule(
        subject,
        f"{what} in {len(wrong)} of {count(len(pairs), 'case')}, held against {config.defined_as}. {diagnosis.wording(causes[:1])}\n"
        f"The smallest: {trial.case.label}{f' ({taken})' if taken else ''}.\nIts inputs: {inputs}",
        expected=expected,
        actual=actual,
    )
