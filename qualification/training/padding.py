"""Judges how a row's scores changed without its padding, and beside another neighbour in a packed row."""

import statistics

from qualification.checks.check import Result, skipped
from qualification.checks.layout import PADDING
from qualification.core.folder import Folder
from qualification.history.records import Observed
from qualification.io.messages import count
from qualification.training import rules
from qualification.training.endings import ending

MARGIN, LEAST_BOUND = 10, 1e-3
_WHAT = {"left": "its padding on the left", "right": "its padding on the right", "packed": "the sequence before it"}


def check(folder: Folder, truth: Observed) -> Result:
    if not any(update.padded for update in truth.ranks[0].updates):
        return skipped("Padding was not checked: no padded or packed rows of tokens were seen to reach a model.")
    probes = [own for rank in ending(folder, PADDING)[0].ranks for own in rank.padding]
    if not probes:
        return skipped(
            "Padding was not checked: the model is sharded, normalises over its batch, draws noise, or refused one row."
        )
    bound = max(LEAST_BOUND, MARGIN * max(own.precision for own in probes))
    findings = []
    for kind, what in _WHAT.items():
        own = [probe for probe in probes if probe.kind == kind]
        # In half precision, a token can go to another expert by rounding alone.
        if own and (gap := statistics.median_high(probe.gap for probe in own)) > bound:
            message = f"a {'packed sequence' if kind == 'packed' else 'row'}'s scores depend on {what}"
            message += "" if kind == "packed" or own[0].masked else "; the model was given no mask"
            sizes = {"expected": f"a relative gap under {bound:.2g}", "actual": f"about {gap:.2g}"}
            findings.append(rules.PADDING(kind, message, None, "", **sizes))
    packed = sum(own.kind == "packed" for own in probes)
    covered = [f"{count(len(probes) - packed, 'row')} with and without padding"] if len(probes) > packed else []
    covered += [f"{count(packed, 'packed sequence')} beside two neighbours"] if packed else []
    return Result(f"{' and '.join(covered)}, within {bound:.2g}", findings)
