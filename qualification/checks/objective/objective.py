"""The objective as it was measured, against what the plan and the framework say that it is."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qualification.checks.check import Check, Evidence, Result
from qualification.checks.layout import TWIN_BASE
from qualification.checks.objective import figures, intentions, plan, reading, reductions, summary
from qualification.checks.objective.reading import Reading
from qualification.checks.objective.sheets import grouped
from qualification.checks.objective.stated import Intention
from qualification.checks.rollouts.terms import reinforces
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, WARN, Finding
from qualification.io.messages import count, some
from qualification.oracle.parameters import spelt
from qualification.runs.run import Run

NO_SIGNAL = Rule(
    "training.no-signal",
    (INCOMPLETE,),
    "No drawn token has a weight other than that of a KL term or a bonus for entropy, so nothing of the RL loop was checked.",
    'See that the rewards vary among the replies to a prompt. If a small model cannot earn them, set `reward = "module:function"`'
    " in the plan, and qualify adds a planted reward to what that function returns.",
    why="If the real run is like this one, it spends its whole budget on sampling and learns nothing from its "
    "rewards.",
)
WRONG_OBJECTIVE = Rule(
    "training.wrong-objective",
    (FAIL, WARN),
    "The run optimises something else than the plan or its framework's settings say. Where neither says anything, it is a "
    "warning that a token's weight depends on which rows share its micro-batch.",
    "Look for an option that is accepted and ignored, or for the wrong divisor. If the run is right, change what is stated.",
    why="Results are credited to an algorithm or a setting that did not run, and tuning that setting tells you "
    "nothing.",
)
NOT_MEASURED = Rule(
    "training.objective-unmeasured",
    (INCOMPLETE,),
    "The plan states an objective, or one of its parameters, that could not be measured.",
    "Raise `updates`, or give each rollout more replies of various lengths. Otherwise take that key out of the plan.",
    why="An option that is accepted and ignored would go unseen, while the plan reads as if it had been checked.",
)
DISTILLATION = "distillation: a loss over the whole vocabulary, at the places of the drawn tokens"
_UNEVEN = 1.05
_MORE_STEPS = "Take several steps on each rollout, so that a clip can act. Otherwise take that key out of the plan."


def _against_python(evidence: Evidence) -> Iterator[tuple[str, Run]]:
    """The twins that are the same command on another interpreter, and that did not train as it does."""
    base = plan.base_run(evidence)
    for name, twin in evidence.request.twins.items() if base else ():
        ours, theirs = (evidence.ending(run).history for run in (TWIN_BASE, name))
        gradients = [[update.gradient for rank in run.ranks for update in rank.updates] for run in (ours, theirs)]
        if base and twin.python and ours.done and theirs.done and gradients[0] != gradients[1]:
            yield twin.label, replace(
                base, name=f"{name}-{base.name}", argv=twin.argv, python=twin.python, env=twin.env
            )


def runs(evidence: Evidence) -> Iterator[Run]:
    if found := reading.of(evidence):
        yield found.base_run
        yield from found.runs()
        for _, base in _against_python(evidence):
            yield base
            yield from Reading(evidence, base).runs()


def _differences(found: Reading, intention: Intention, is_required: bool) -> Iterator[Finding]:
    # Both edges of a clip that is not there are one fault.
    for alike in grouped(
        intentions.hold(found, intention), lambda held: (held.agrees, held.measured or held.obstacle or held.name)
    ):
        held, stated = alike[0], spelt({held.name: held.stated for held in alike})
        if held.agrees is False:
            message = f"{intention.source} says `{stated}`, and the run was measured to have {held.measured}"
            yield WRONG_OBJECTIVE(held.name, message, expected=stated, actual=summary.line(found))
        elif held.agrees is None and is_required:
            message = f"{intention.source} says `{stated}`, and that could not be measured"
            if held.obstacle:
                yield NOT_MEASURED(held.name, f"{message}: {held.obstacle}", hint=_MORE_STEPS)
            else:
                yield NOT_MEASURED(held.name, message)


def _uneven_micro_batches(found: Reading) -> Iterator[Finding]:
    fitting = found.baseline.reductions
    if reductions.names(fitting) != [reductions.MICRO_BATCH_MEAN]:
        return
    shares = found.shares[fitting[0]]
    updates = grouped(found.sheet.lines, lambda line: line.row.update)
    of_updates = [shares[[line.number for line in lines]] for lines in updates]
    if (factor := max(float(np.max(each) / np.min(each)) for each in of_updates)) > _UNEVEN:
        message = (
            "each micro-batch's loss is the mean over its own tokens, so a token counts up to "
            f"{factor:.1f} times as much as another of the same update, by which rows it is grouped with"
        )
        yield WRONG_OBJECTIVE(
            "reduction", message, WARN, "Divide each micro-batch's sum by the tokens of the whole update."
        )


def _without_signal(evidence: Evidence, found: Reading) -> Result:
    notes = list(_notes(evidence))
    if reinforces(evidence.ledger) and not found.sheet.weighings.scorers:
        return Result(not_shown=["The objective was not measured: only later rollouts had rewards that vary.", *notes])
    rollouts = count(len({line.row.round for line in found.sheet.lines}), "rollout")
    message = f"in {rollouts}, no token was pushed up or down by its reward, as when all replies are paid alike"
    return Result("", [NO_SIGNAL("rewards", message)], notes)


def _notes(evidence: Evidence) -> Iterator[str]:
    told = [event for process in evidence.history.processes for event in process.more.get("pays", ())]
    if any(event["planted"] for event in told):
        yield "Training on the real rewards alone: a planted reward was added to each reply's."
    elif evidence.request.reward and not told:
        yield "No reward was planted: the function that `reward` names was never called with replies."


def _changes(evidence: Evidence, found: Reading) -> Iterator[Finding]:
    for label, base in _against_python(evidence):
        other = Reading(evidence, base)
        if other.can_experiment:
            held = intentions.hold(other, intentions.measured(found, "the command"))
            if changed := [each.name for each in held if each.agrees is False]:
                message = f"the objective changes in `{label}`, in its {some(changed)}"
                yield WRONG_OBJECTIVE(label, message, expected=summary.line(found), actual=summary.line(other))


def _measured(evidence: Evidence) -> Result:
    found, stated = reading.of(evidence), evidence.request.objective
    if not found or found.obstacle:
        reason = found.obstacle if found else "no drawn token was seen to be trained on"
        findings = [NOT_MEASURED("objective", f"the objective was not measured: {reason}")] if stated else []
        return Result("", findings, [f"The objective was not measured: {reason}."] if found else [])
    if not found.has_signal:
        return _without_signal(evidence, found)
    if found.is_distillation:
        findings = (
            [WRONG_OBJECTIVE("definition", f"the plan says `{stated.definition}`, and the run is {DISTILLATION}")]
            if stated
            else []
        )
        return Result(DISTILLATION, findings)
    told, line = found.intentions, summary.line(found)
    findings = [finding for intention in told for finding in _differences(found, intention, intention is stated)]
    if not any("reduction" in intention.settings for intention in told):
        findings += _uneven_micro_batches(found)
    findings += _changes(evidence, found)
    notes = list(_notes(evidence))
    of_framework = (held for each in told if each is not stated for held in intentions.hold(found, each))
    if obstacle := next((held.obstacle for held in of_framework if held.obstacle), ""):
        notes.append(f"The clip that the framework's settings state was not measured: {obstacle}.")
    return Result(line, findings, notes, figures=figures.of(found))


def judge(evidence: Evidence) -> Result:
    """It speaks for all the checks that read the ledger, which can say only that a run gave them nothing."""
    result, failed = _measured(evidence), [run.name for run in runs(evidence) if evidence.ending(run.name).problem]
    endings = [evidence.ending(name) for name in failed]
    if ours := [ending.problem for ending in endings if ending.problem and reading.is_ours(ending)]:
        return replace(result, findings=[ours[0], *result.findings])
    if failed and result.covered:
        limit = f"{count(len(failed), 'run')} of the ledger did not finish, so some of its experiments may be missing."
        return replace(result, not_shown=[*result.not_shown, limit])
    return result


CHECK = Check("objective", (NO_SIGNAL, WRONG_OBJECTIVE, NOT_MEASURED), judge, runs, needs_sound_run=True)
