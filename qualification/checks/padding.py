"""How a row's scores change without its padding, and beside another neighbour in a packed row."""

import statistics
from collections.abc import Iterator

from qualification.checks import layout
from qualification.checks.check import Check, Evidence, Result, inapplicable, skipped
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL
from qualification.history.records import Observed
from qualification.io.messages import count
from qualification.probes.observer import settings
from qualification.runs.run import Run

PADDING = Rule(
    "training.padding",
    (FAIL,),
    "Padding, or a neighbour in a packed row, changes a row's scores.",
    "Give the model a mask and positions that leave the padding out, and an attention that keeps packed sequences apart.",
    why="What the model learns from a row depends on the rows that share its batch. In use, the row has no such "
    "padding or neighbour, so the model is run on other inputs than it was trained on.",
)

MARGIN, LEAST_BOUND = 10, 1e-3
_MESSAGES = {
    "left": "a row's scores depend on its padding on the left",
    "right": "a row's scores depend on its padding on the right",
    "packed": "a packed sequence's scores depend on the sequence before it",
}


def _first_padded_update(run: Observed) -> int | None:
    return next((number for number, update in enumerate(run.ranks[0].updates, 1) if update.padded), None)


def runs(evidence: Evidence) -> Iterator[Run]:
    if updates := _first_padded_update(evidence.history):
        experiments = (settings.TWIN, settings.PADDING)  # Its ranks may wait for one another in vain.
        yield Run(layout.PADDING, evidence.request.command, updates, experiments=experiments, may_hang=True)


def judge(evidence: Evidence) -> Result:
    if not _first_padded_update(evidence.history):
        return inapplicable(
            "Padding was not checked: no padded or packed rows of tokens were seen to reach a model that qualify can call again."
        )
    probes = [probe for rank in evidence.ending(layout.PADDING).history.ranks for probe in rank.padding]
    if not probes:
        return skipped(
            "Padding was not checked: the model is split among ranks, normalises over its batch, draws noise, or refused one row."
        )
    bound = max(LEAST_BOUND, MARGIN * max(probe.precision for probe in probes))
    findings = []
    for kind, message in _MESSAGES.items():
        of_kind = [probe for probe in probes if probe.kind == kind]
        # In half precision, a token can go to another expert by rounding alone.
        if of_kind and (gap := statistics.median_high(probe.gap for probe in of_kind)) > bound:
            if kind != "packed" and not of_kind[0].masked:
                message += "; the model was given no mask"
            expected = f"a relative gap under {bound:.2g}"
            findings.append(PADDING(kind, message, expected=expected, actual=f"about {gap:.2g}"))
    packed, covered = sum(probe.kind == "packed" for probe in probes), []
    if len(probes) > packed:
        covered.append(f"{count(len(probes) - packed, 'row')} with and without padding")
    if packed:
        covered.append(f"{count(packed, 'packed sequence')} beside two neighbours")
    return Result(f"{' and '.join(covered)}, within {bound:.2g}", findings)


CHECK = Check("padding", (PADDING,), judge, runs, needs_sound_run=True)
