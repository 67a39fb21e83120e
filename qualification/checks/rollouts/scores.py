"""Whether the trainer gives sampled tokens the log-probabilities that they were drawn with."""

import math
from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result, inapplicable, skipped
from qualification.checks.rollouts.terms import Stated, firsts, reinforces
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding, Verdict
from qualification.history.joining import OTHER_TEMPERATURE
from qualification.history.ledger import Entry, Ledger
from qualification.io.messages import count

LOGPROB_GAP = Rule(
    "training.logprob-gap",
    (FAIL, WARN),
    "The trainer scores sampled tokens otherwise than the sampler did, at the same weights. A cut such as top-p that "
    "changes log-probabilities by less than 0.2 is a warning.",
    "Score with the sampler's temperature, mask and positions, without dropout, and sample without top-k or top-p.",
    why="The gradient is for another distribution than the replies came from. That bias raises no error, and can make "
    "a long run collapse.",
)
TRACED_GAP = Rule(
    "resume.logprob-gap",
    (FAIL,),
    "The engine and the trainer disagree on the log-probabilities of sampled tokens.",
    "Look for stale weights in the engine, another temperature, top-p or top-k, dropout, or low precision.",
    why="Training that is meant to be on-policy is not, and the clip acts on the mismatch instead of on what the "
    "policy has learnt.",
)

MARGIN, LEAST_BOUND = 8, 1e-4
LEAST_CUT, SMALL_CUT = 0.01, 0.2


def compared(ledger: Ledger) -> list[Entry]:
    """Where some lag is meant, the order of events does not show that the weights were the same."""
    return [entry for entry in ledger.entries if entry.scored.compared and (not entry.overlapped or entry.lag == 0)]


def extent(ledger: Ledger) -> tuple[float, float, int] | None:
    """Over all tokens, the largest gap and the mean, with the update of the largest."""
    entries = compared(ledger)
    if not entries:
        return None
    worst = max(entries, key=lambda entry: entry.scored.largest_gap)
    total = sum(entry.scored.gap * entry.scored.compared for entry in entries)
    return worst.scored.largest_gap, total / sum(entry.scored.compared for entry in entries), worst.update


def against_plan(ledger: Ledger, stated: Stated) -> Iterator[Finding]:
    largest, mean, update = extent(ledger) or (0.0, 0.0, 0)
    if largest > stated.logprob_bound:
        sizes = f"largest {largest:.4g}, mean {mean:.4g}" if math.isfinite(largest) else "other lengths, or not finite"
        yield TRACED_GAP(
            f"trace/sample/{update}",
            f"the engine and the trainer disagree on the log-probabilities of update {update} in the {stated.arm} arm",
            expected=f"a gap of at most {stated.logprob_bound:g}",
            actual=sizes,
        )


def _gaps(entry: Entry, is_reinforced: bool) -> Iterator[Finding]:
    scored = entry.scored
    bound = max(LEAST_BOUND, MARGIN * scored.precision)

    def gap(where: str, cause: str, actual: str = "", verdict: Verdict = FAIL) -> Finding:
        message = f"at update {entry.update}{entry.label}, the trainer scores sampled tokens otherwise than the sampler"
        expected = f"a mean gap of log-probabilities under {bound:.2g}" if actual else ""
        return LOGPROB_GAP(where, f"{message}. Cause, as measured: {cause}.", verdict, expected=expected, actual=actual)

    if scored.raw_gap > bound:
        cause = "the two models' scores differ, before any temperature"
        if entry.lag:
            cause += f"; the sampler's weights are {count(entry.lag, 'step')} old"
        yield gap("scores", cause, f"{scored.raw_gap:.2g}")
    if not is_reinforced:
        return
    if scored.raw_gap <= bound < scored.gap:
        cause = "the model's scores are equal, and the sampler changes them, as a repetition penalty does"
        yield gap("processing", cause, f"{scored.gap:.2g}, and at most {scored.largest_gap:.2g}")
    lower, higher = sorted([scored.trainer_temperature, scored.sampler_temperature])
    if lower and higher > OTHER_TEMPERATURE * lower:
        cause = (
            f"it samples at temperature {scored.sampler_temperature:.2f} and scores at {scored.trainer_temperature:.2f}"
        )
        yield gap("temperature", cause)
    if scored.cut > max(bound, LEAST_CUT):
        cause = "the sampler leaves out unlikely tokens, as top-k or top-p does, and the trainer does not"
        yield gap("cut", cause, f"{scored.cut:.2g}", FAIL if scored.cut > SMALL_CUT else WARN)


def judge(evidence: Evidence) -> Result:
    if not evidence.history.has_samples:
        return inapplicable(
            "No sampler of tokens was checked. That takes one that draws from the scores of a module, "
            "with `torch.multinomial` or the Gumbel trick."
        )
    entries, is_reinforced = compared(evidence.ledger), reinforces(evidence.ledger)
    if allowed := evidence.allowed_lag:
        entries = [entry for entry in entries if entry.lag == 0 or (entry.lag or 0) > allowed or entry.update == 1]
    if not entries:
        return skipped("Log-probabilities were not compared: no token got a gradient at the weights that sampled it.")
    findings = firsts(finding for entry in entries for finding in _gaps(entry, is_reinforced))
    tokens, updates = sum(entry.scored.compared for entry in entries), {entry.update for entry in entries}
    covered = f"{count(tokens, 'sampled token')} in {count(len(updates), 'update')}"
    if is_reinforced and any(entry.scored.trainer_temperature for entry in entries):
        return Result(f"{covered}, and the temperature that their gradient shows", findings)
    reason = "the gradient does not show it" if is_reinforced else "no sampled token was made less likely"
    return Result(covered, findings, [f"The trainer's temperature was not compared with the sampler's: {reason}."])


CHECK = Check("sampler's scores", (LOGPROB_GAP,), judge)
