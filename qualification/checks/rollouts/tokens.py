"""Whether the tokens in the loss are those that were drawn."""

from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.rollouts.joined import has_strays
from qualification.checks.rollouts.terms import firsts, reinforces
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding
from qualification.history import prefixes
from qualification.history.ledger import Entry
from qualification.io.messages import count

NOT_SAMPLED = Rule(
    "training.not-sampled",
    (FAIL,),
    "The loss has tokens that the sampler did not draw at that place.",
    "Train on the sampled ids, not on their text encoded again, and keep prompts and tool results out of the mask.",
    why="The model is rewarded or punished for text that it did not write, so it learns to imitate prompts and tool "
    "results, or is pushed at very unlikely tokens.",
)
AFTER_STOP = Rule(
    "training.after-stop",
    (FAIL, WARN),
    "Tokens after a stop id are in the loss. It is a warning if the model declares that id and the sampler goes past it.",
    "Give the sampler and the loss's mask the same stop ids, and all of the model's.",
    why="Padding or text that nobody graded shares the reply's reward, and dilutes the weight of the tokens that "
    "earned it.",
)


def _forced_ends(evidence: Evidence) -> bool:
    """Whether each token that was not drawn is the last of a reply that was cut short, or follows that."""
    ends = others = 0
    for row in (row for joined in evidence.joined for row in joined.rows if row.turns):
        last = row.turns[-1]
        length = prefixes.length(last.reply.tokens)
        for place in (place for place in row.marks if place >= last.agreed):
            is_end = not last.reply.finished and place == last.agreed and place >= length - 1
            ends, others = ends + is_end, others + (not is_end)
    return ends > 10 * others


def _faults(entry: Entry, must_be_drawn: bool, forces_ends: bool) -> Iterator[Finding]:
    scored, when = entry.scored, f"at update {entry.update}{entry.label}"
    if scored.after_seen_stop:
        tokens = count(scored.after_seen_stop, "token")
        yield AFTER_STOP("stopped", f"{when}, {tokens} in the loss came after the sampler had stopped")
    if scored.after_declared_stop:
        message = (
            f"{when}, {count(scored.after_declared_stop, 'token')} in the loss came after one of the model's stop ids"
        )
        yield AFTER_STOP("declared", f"{message}, at which the sampler does not stop", WARN)
    if scored.foreign and must_be_drawn:
        total = scored.foreign + scored.matched
        message, hint = f"{when}, {scored.foreign:,} of {total:,} trained tokens were not sampled there", ""
        if forces_ends:
            message += ". Each is the last token of a reply that was cut short, as when a stop token is forced on it."
            hint = "Train a truncated reply as it was drawn, or mask it. A forced stop token teaches the model to stop early."
        yield NOT_SAMPLED("tokens", message, hint=hint)


def judge(evidence: Evidence) -> Result:
    if not evidence.history.has_samples:
        return Result()
    entries = evidence.ledger.entries
    # A token that seems not to have been drawn may be one of the draws that could not be followed.
    must_be_drawn = reinforces(evidence.ledger) and not has_strays(evidence.history)
    seen = sum(entry.scored.matched + entry.scored.foreign + entry.scored.after_seen_stop for entry in entries)
    if not seen:
        return skipped(
            "The trained tokens were not compared: none that got a gradient follows a prompt of the sampler's."
        )
    forces_ends = _forced_ends(evidence)
    findings = firsts(finding for entry in entries for finding in _faults(entry, must_be_drawn, forces_ends))
    limits = []
    if any(entry.scored.unmatched for entry in entries):
        limits.append("Some trained sequences start with no prompt that was seen to be sampled from.")
    return Result(f"{count(seen, 'trained token')}, against the draws and the stop ids", findings, limits)


CHECK = Check("sampled tokens", (NOT_SAMPLED, AFTER_STOP), judge)
