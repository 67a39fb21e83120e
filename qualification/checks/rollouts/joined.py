"""Whether the tokens that a run drew were found in its training. The other checks of a sampler are blind without that."""

from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.rollouts import contexts
from qualification.checks.rollouts.terms import lowers_tokens
from qualification.core.catalogue import Rule
from qualification.core.findings import INCOMPLETE
from qualification.history.joining import Joined
from qualification.history.records import Observed
from qualification.io.messages import count

UNJOINED = Rule(
    "training.unjoined-draws",
    (INCOMPLETE,),
    "Tokens were drawn, and could not be followed into the training, so the sampler was not checked.",
    "Train on the very ids that the sampler was given and drew. Let a module give the scores, and turn compilation and "
    "CUDA graphs off for the check.",
    why="A stale sampler, another temperature or tokens that were never drawn would all go unseen in this run.",
)
# A policy with fewer choices than this may be one of classic control.
SMALLEST_VOCABULARY = 256


def has_strays(run: Observed) -> bool:
    """Whether something was drawn from a trained model's vocabulary, and the observer could not tell for which row."""
    batches = [batch for process in run.processes for batch in process.batches]
    widths = {batch.vocabulary for batch in batches} | {batch.outputs for batch in batches if batch.rows}
    if not batches and any(update.follows_draws for rank in run.ranks for update in rank.updates):
        # No pass over tokens was seen, as in a model that is compiled whole. A large table may be one of words.
        tables = (parameter.shape for rank in run.ranks for parameter in rank.parameters if len(parameter.shape) == 2)
        widths = {rows for rows, _ in tables if rows >= SMALLEST_VOCABULARY}
    return any(width in widths for process in run.processes for width in process.stray_widths)


def _why_unjoined(run: Observed, joined: list[Joined]) -> str:
    """Empty if the draws were joined, or were seen not to be trained on."""
    batches = [batch for process in run.processes for batch in process.batches]
    sees_rows = any(batch.rows for batch in batches)
    found = any(each.holds_draws for each in joined)
    if has_strays(run):
        is_explained = found and not any(each.scored.foreign or each.scored.unmatched for each in joined)
        if not is_explained and (not sees_rows or lowers_tokens(run)):
            return "tokens were drawn from scores that could not be traced to a model's pass over their context"
    follows_draws = any(update.follows_draws for rank in run.ranks for update in rank.updates)
    if found or not follows_draws:
        return ""
    if run.echoes.looked_for and 2 * run.echoes.found <= run.echoes.looked_for and batches:
        return ""
    if not sees_rows:
        return "the gradient of the trained model's scores was not seen"
    if run.echoes.looked_for:
        return "the replies are trained on, but after other tokens than those that they were drawn after"
    return "no trained row starts with a prompt and a token that was drawn for it" if lowers_tokens(run) else ""


def judge(evidence: Evidence) -> Result:
    run, joined = evidence.history, evidence.joined
    samplers = {(place, rollout.sampler) for place, process in enumerate(run.processes) for rollout in process.rollouts}
    if not samplers and not has_strays(run):
        return Result()
    if (
        evidence.setup.has_ledger
        and contexts.displaced_replies(evidence)
        and not any(each.holds_draws for each in joined)
    ):
        return Result()  # That is the reason, and it is a fault.
    if reason := _why_unjoined(run, joined):
        return Result("", [UNJOINED("draws", f"the draws could not be joined to the training: {reason}")])
    used = {each.sampler for each in joined if each.holds_draws}
    if not used:
        return skipped("Tokens were drawn, and none was seen to be trained on. The sampler was not checked.")
    limits = ["Nothing that one of the samplers drew was trained on, so it was not checked."] if samplers - used else []
    places = count(len({place for place, _ in used}), "process", "processes")
    return Result(f"the draws of {count(len(used), 'sampler')} in {places}", not_shown=limits)


CHECK = Check("draws joined", (UNJOINED,), judge)
