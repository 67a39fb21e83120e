"""Which token each position of a language model is trained towards."""

from collections.abc import Iterator, Sequence

from qualification.checks import layout
from qualification.checks.check import Check, Evidence, Result, inapplicable, skipped
from qualification.checks.principles import run
from qualification.checks.principles.causality import LEAST_SHARE
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, Finding
from qualification.history.principles import Prediction, Targets
from qualification.io.messages import count

WRONG_TARGET = Rule(
    "training.wrong-target",
    (FAIL,),
    "A position is trained towards its own input, the token after the next, padding, or another row's token.",
    "Train the scores at each position on the next token of the same row, and leave padding out of the loss.",
    why="The loss still falls, often faster than it should, while the model learns to copy, to pad or to guess.",
)

FEWEST_TARGETS, FEWEST_ROWS = 12, 3
NEARLY_ALL = 0.98


def _total(passes: Sequence[Targets], name: str) -> int:
    return sum(getattr(targets, name) for targets in passes)


def _is_copying(predictions: Sequence[Prediction]) -> bool:
    """A masked model or an autoencoder sees both sides of a position. One that sees only the left is meant to predict."""
    reaches = [reach for prediction in predictions for reach in prediction.reaches if not reach.to_next]
    is_causal = all(reach.later <= LEAST_SHARE for reach in reaches)
    return is_causal and any(reach.earlier > LEAST_SHARE for reach in reaches)


def _trains_on_padding(passes: Sequence[Targets]) -> bool:
    if _total([targets for targets in passes if targets.is_masked], "padding") >= FEWEST_ROWS:
        return True
    # A run of one token may be text, unless that token stands nowhere else and the runs fill rows of several lengths.
    runs = [run for targets in passes for run in targets.runs]
    return len(runs) >= FEWEST_ROWS and len(set(runs)) > 1 and not any(targets.in_text for targets in passes)


def _belongs_to_other_rows(passes: Sequence[Targets]) -> bool:
    rows, own, other = (_total(passes, name) for name in ("rows", "own_rows", "other_rows"))
    is_a_task = all(targets.by_input for targets in passes)
    return other >= max(FEWEST_ROWS, rows / 4) and own + other >= 0.9 * rows and not is_a_task


def _findings(predictions: Sequence[Prediction], passes: Sequence[Targets]) -> Iterator[Finding]:
    read, own, followed, following = (_total(passes, name) for name in ("read", "own", "followed", "next"))
    second, followed_twice = _total(passes, "second"), _total(passes, "followed_twice")
    is_next = following >= 0.9 * followed
    if not is_next and own >= NEARLY_ALL * read:
        if _is_copying(predictions):
            message = f"{own:,} of {count(read, 'target')} are the token at their own position, in a causal model"
            yield WRONG_TARGET("unshifted", message, hint="Shift the labels by one, or let the model's own loss do so.")
    elif not is_next and second >= max(FEWEST_TARGETS, NEARLY_ALL * followed_twice):
        message = f"{second:,} of {count(followed_twice, 'target')} are the token after the next"
        yield WRONG_TARGET("shifted twice", message, hint="Shift the labels once. The model's own loss may shift them.")
    elif not is_next and _total(passes, "crossed") >= max(FEWEST_TARGETS, 0.9 * followed):
        message = "the targets are the batch's next tokens with rows and positions changed over, so nearly all are another row's"
        yield WRONG_TARGET("other rows", message, hint="Flatten the scores and the labels in the same layout.")
    elif _belongs_to_other_rows(passes):
        rows = f"{_total(passes, 'other_rows'):,} of {count(_total(passes, 'rows'), 'row')}"
        hint = "Shuffle, sort or filter the inputs and the labels together."
        yield WRONG_TARGET("other rows", f"{rows} are trained towards the next tokens of another row", hint=hint)
    if is_next and _trains_on_padding(passes):
        message = f"{_total(passes, 'padding'):,} of {count(read, 'target')} are padding that follows padding"
        yield WRONG_TARGET("padding", message, hint="Give those positions the label that the loss ignores.")


def judge(evidence: Evidence) -> Result:
    if not run.is_wanted(evidence):
        return Result()
    if evidence.ending(layout.PRINCIPLES).problem:
        return skipped(
            "Targets, causality, accumulation and the direction of the updates were not checked: "
            f"the log of `{layout.PRINCIPLES}` says why the command did not get through that run."
        )
    predictions = [found for found in run.predictions(evidence) if found.targets and found.is_hard]
    passes = [found.targets for found in predictions if found.targets]
    if (read := _total(passes, "read")) < FEWEST_TARGETS:
        return inapplicable("Targets were not checked: no cross entropy over embedded tokens was seen.")
    share = _total(passes, "next") / (_total(passes, "followed") or 1)
    covered = f"{count(read, 'target')} read from the gradient, {share:.0%} of them the next token"
    return Result(covered, list(_findings(predictions, passes)))


CHECK = Check("targets", (WRONG_TARGET,), judge, run.runs, needs_sound_run=True)
