"""The objectives verdict: every case agrees, in value and gradient, and the cases reached every branch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from qualification.core import calls
from qualification.core.findings import Finding, Outcome, fail, incomplete, note, warn
from qualification.core.folder import Folder
from qualification.io.errors import InputError
from qualification.io.words import count, some
from qualification.stages.objectives import diagnose
from qualification.stages.objectives.cases import EQUAL_REWARDS, Case
from qualification.stages.objectives.collect import CASES_FILE, REPLIES_FILE, Reply
from qualification.stages.objectives.compare import Trial, numbers
from qualification.stages.objectives.config import TOLERANCE, Config
from qualification.stages.objectives.definitions import DEFINITIONS, spelt
from qualification.stages.objectives.diagnose import Guess
from qualification.stages.objectives.oracle.answer import Answer

MAX_SHOWN_NUMBERS = 40

Pair = tuple[Trial, Answer]


def judge(config: Config, folder: Folder) -> Outcome:
    definition, settings = DEFINITIONS[config.defined_as], config.settings
    subject = config.function or f"the reference stack's {config.natural_name}"
    facts: dict[str, Any] = {"definition": config.defined_as, "settings": settings, "reference": bool(config.reference)}
    if problem := calls.problem(folder, "objectives", subject, REPLIES_FILE):
        return Outcome([problem], facts=facts)
    cases, replies = folder.read(CASES_FILE, list[Case]), folder.read(REPLIES_FILE, list[Reply])
    if len(cases) != len(replies):
        raise InputError(f"{folder.place(REPLIES_FILE)}: {len(replies)} replies to {len(cases)} cases")
    answers = [definition.oracle(case.arrays, **settings) for case in cases]
    pairs = [
        (Trial.of(case, reply, config.tolerance), answer)
        for case, reply, answer in zip(cases, replies, answers, strict=True)
        if not reply.error
    ]
    branches: Counter[str] = Counter()
    for answer in answers:
        branches.update(answer.branches)
    findings = [*_crashes(subject, cases, replies), *_mismatches(config, subject, pairs)]
    if unreached := [name for name, taken in branches.items() if not taken]:
        message = f"with these parameters no case reached: {', '.join(unreached)}"
        findings.append(incomplete("objectives.branch-unreached", config.defined_as, message))
    if config.tolerance != TOLERANCE:
        findings.append(
            note("objectives.tolerance", subject, f"results may differ by {config.tolerance:g} of their size")
        )
    agreeing = sum(
        trial.gradient_agrees(answer) and trial.value_agrees(answer, trial.case.residue) for trial, answer in pairs
    )
    near = sum(case.near for case in cases)
    parts = [
        f"{subject}: {agreeing} of {count(len(cases), 'case')} agree in value{' and gradient' * bool(definition.variable)}",
        f"{len(branches) - len(unreached)} of {count(len(branches), 'branch', 'branches')} reached" * bool(branches),
        f"{near} beside a threshold" * bool(near),
        f"as {config.defined_as}, {definition.meaning}" + f" ({spelt(settings)})" * bool(settings),
    ]
    return Outcome(findings, "; ".join(filter(None, parts)) if cases else "", facts | {"branches": dict(branches)})


def _shown(values: Any) -> str:
    array = np.round(numbers(values), 9) + 0.0  # Further digits would differ between the hosts that judge.
    flat = [f"{value:.6g}" for value in array.ravel()[:MAX_SHOWN_NUMBERS]]
    text = ", ".join(flat) + ", …" * (array.size > MAX_SHOWN_NUMBERS)
    return (
        text if array.size == 1 else f"[{text}]" + f" of shape {list(array.shape)}" * (array.size != max(array.shape))
    )


def _crashes(subject: str, cases: Sequence[Case], replies: Sequence[Reply]) -> Iterator[Finding]:
    if crashed := [
        (number, case, reply) for number, (case, reply) in enumerate(zip(cases, replies, strict=True)) if reply.error
    ]:
        number, case, reply = crashed[0]
        yield fail(
            "objectives.crashed",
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
        yield fail(
            "objectives.bad-result", subject, "its result has another shape", expected=shapes[0], actual=shapes[1]
        )
    elif wrong and all(trial.case.invariance for trial, _ in wrong):
        kinds = some(dict.fromkeys(trial.case.invariance for trial, _ in wrong))
        what = "equal rewards do not give zero" if kinds == EQUAL_REWARDS else f"its result changes with {kinds}"
        yield _finding(config, "not-invariant", subject, what, wrong, pairs)
    elif wrong and len(unbounded) == len(wrong):
        yield _finding(config, "not-finite", subject, "it gives NaN or infinity", wrong, pairs)
    elif gradients:
        what = "no gradient reaches its input" if all(t.gradient is None for t, _ in pairs) else "its gradient is wrong"
        yield _finding(config, "wrong-gradient", subject, what, gradients, pairs)
    elif wrong:
        what = "its value is wrong" + ", though its gradient is right," * bool(DEFINITIONS[config.defined_as].variable)
        yield _finding(config, "wrong-value", subject, what, wrong, pairs)
    elif rough := [(trial, answer) for trial, answer in pairs if not trial.value_agrees(answer)]:
        trial, answer = rough[0]
        yield warn(
            "objectives.rounding-residue",
            subject,
            f"rounding is taken for a signal with {trial.case.label}",
            expected=_shown(answer.value),
            actual=_shown(trial.value),
            hint="Subtract one of the group's rewards from all of them first, so that equal ones are exactly zero.",
        )


def _finding(
    config: Config, rule: str, subject: str, what: str, wrong: Sequence[Pair], pairs: Sequence[Pair]
) -> Finding:
    trial, answer = min(wrong, key=lambda pair: pair[0].size)
    # A guess knows nothing of overflow or accumulation, so those cases would defeat the right one.
    trials = [t for t, _ in pairs if np.isfinite(t.value).all() and t.arrays.get("micro_batches", 1) == 1]
    planned, explanation = Guess(config.defined_as, config.settings), ""
    scope = "every case" if len(trials) == len(pairs) else count(len(trials), "case")
    if (guess := diagnose.search(planned, trials, values=True)) and guess != planned:
        explanation = f" On {scope} it equals {guess.wording(planned)}{diagnose.doubts(guess, planned, trials)}."
    elif rule == "wrong-gradient" and (guess := diagnose.search(planned, trials, values=False)) and guess != planned:
        explanation = (
            f" On {scope} its gradient is that of {guess.wording(planned)}{diagnose.doubts(guess, planned, trials)}."
        )
    elif len(sizes := {trial.size for trial, _ in pairs}) > 1 and trial.size > min(sizes) and rule != "not-invariant":
        explanation = " The smaller cases agree, so look at how tokens and samples are combined."
    taken = ", ".join(name for name, tokens in answer.branches.items() if tokens)
    inputs = "; ".join(f"{key} {_shown(value)}" for key, value in trial.arrays.items())
    sides = [(answer.value, answer.gradient), (trial.value, trial.gradient_like(answer))]
    expected, actual = (
        f"value {_shown(value)}" + ("" if answer.gradient is None else f"; gradient {_shown(gradient)}")
        for value, gradient in sides
    )
    return fail(
        f"objectives.{rule}",
        subject,
        f"{what} in {len(wrong)} of {count(len(pairs), 'case')}, held against {config.defined_as}.{explanation}\n"
        f"The smallest: {trial.case.label}{f' ({taken})' * bool(taken)}.\nIts inputs: {inputs}",
        expected=expected,
        actual=actual,
        hint="Fix the function; or if it is meant so, state its `definition`, `reduction` and `parameters` in the plan.",
    )
