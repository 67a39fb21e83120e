"""Whether the trainer gives each token the context that it was drawn in. Ids, masks and positions are compared exactly."""

from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result
from qualification.checks.rollouts.terms import firsts, lowers_tokens, reinforces
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, Finding
from qualification.history.joining import JoinedRow
from qualification.history.samples import Layout, TrainedRow
from qualification.io.messages import count

WRONG_CONTEXT = Rule(
    "training.wrong-context",
    (FAIL,),
    "A drawn token is trained after other ids, under another mask or at another position than it was drawn with.",
    "Train on the very ids that the sampler was given, and build the mask and the positions from the rows' lengths.",
    why="The model is rewarded for a reply to a context that it never answered, and is tuned for inputs that it will "
    "not get when it is served.",
)
# Below this gap, two models that compute in float32 have been given the same context, whatever their inputs look like.
SAME_SCORES = 1e-4


def displaced_replies(evidence: Evidence) -> list[tuple[int, TrainedRow]]:
    """The rows, each with its update, in which a whole reply is trained after other ids than its prompt."""
    run = evidence.history
    batches = [batch for process in run.processes for batch in process.batches if batch.update <= len(process.updates)]
    rows = [(batch.update, row) for batch in batches for row in batch.rows]
    replies = [reply for process in run.processes for rollout in process.rollouts for reply in rollout.replies]
    is_reinforced = reinforces(evidence.ledger) or lowers_tokens(run)
    # A trainer may rightly leave out what the sampler's mask hid.
    if not is_reinforced or any(reply.layout and reply.layout.hidden for reply in replies):
        return []
    turns = {id(row.row): row.turns for joined in evidence.joined for row in joined.rows}

    def is_sourced(row: TrainedRow, place: int) -> bool:
        return any(turn.reply.prompt <= place < turn.agreed - 1 for turn in turns.get(id(row), ()))

    found = [(update, row) for update, row in rows if not all(is_sourced(row, place) for place in row.echoes)]
    # Among many rows from elsewhere, a few hold a short reply by chance.
    foreign = sum(not turns.get(id(row)) and len(row.marks) > 1 for _, row in rows)
    return found if len(found) >= max(3, foreign / 10) else []


def _differences(row: JoinedRow) -> Iterator[tuple[str, str]]:
    """Each with what differs."""
    trained, reply = row.row.layout or Layout(), row.turns[-1].reply
    drawn, end = reply.layout or Layout(), min(max(row.marks), reply.prompt)
    if row.row.shown_padding:
        yield "mask", f"the model is shown {count(row.row.shown_padding, 'token')} of padding that the sampler's mask hid"
    if hidden := sorted(set(trained.hidden) - set(drawn.hidden)):
        yield "mask", f"the trainer's mask hides token {hidden[0] + 1}, which the sampler saw"
    if shown := sorted(place for place in set(drawn.hidden) - set(trained.hidden) if place < end):
        yield "mask", f"the trainer's mask shows token {shown[0] + 1}, which the sampler's hid"
    if None not in (trained.first_position, drawn.first_position) and trained.first_position != drawn.first_position:
        yield "positions", f"the row starts at position {trained.first_position}, and was drawn from {drawn.first_position}"
    if jumps := sorted(set(trained.jumps) - set(drawn.jumps)):
        yield "positions", f"the position of token {jumps[0] + 1} does not follow that of the token before"


def _layouts(evidence: Evidence) -> Iterator[Finding]:
    compared = [entry.scored for entry in evidence.ledger.entries if entry.scored.compared]
    if compared and all(scored.raw_gap < SAME_SCORES and scored.precision < SAME_SCORES for scored in compared):
        return
    for joined in evidence.joined:
        for row in (row for row in joined.rows if row.turns and row.marks):
            for what, how in _differences(row):
                place = f"at update {joined.update}{joined.trainer.label}, in row {row.batch.rows.index(row.row) + 1} of a pass"
                yield WRONG_CONTEXT(what, f"{place}, {how}")


def judge(evidence: Evidence) -> Result:
    if not evidence.setup.has_ledger:
        return Result()
    findings = firsts(_layouts(evidence))
    if displaced := displaced_replies(evidence):
        message = (
            f"from update {displaced[0][0]} on, {count(len(displaced), 'reply', 'replies')} are trained after other ids"
        )
        findings.insert(0, WRONG_CONTEXT("ids", f"{message} than those that they were drawn after"))
    rows = len(displaced) + sum(bool(row.turns and row.marks) for joined in evidence.joined for row in joined.rows)
    return Result(f"the ids, masks and positions of {count(rows, 'row')}" if rows else "", findings)


CHECK = Check("contexts", (WRONG_CONTEXT,), judge)
