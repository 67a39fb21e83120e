"""Whether the token that ends a reply is trained, so that the model can learn to stop."""

import msgspec

from qualification.checks.check import Check, Evidence, Result
from qualification.checks.objective import reading
from qualification.checks.objective.sheets import Sheet
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, Finding
from qualification.history import prefixes
from qualification.history.joining import JoinedRow, Turn
from qualification.history.samples import DRAW_MEASURES, Spans
from qualification.history.sketches import values_of
from qualification.io.messages import count

STOP_UNTRAINED = Rule(
    "training.stop-untrained",
    (FAIL,),
    "The token that ends a reply or a turn is left out of the loss, so the model does not learn when to stop.",
    "Build the loss's mask from the replies' lengths, and not by comparing ids with the padding's or the end token's.",
    why="Nothing rewards stopping, so replies tend to grow until they hit the limit, and the served model runs on "
    "past its answer.",
)
# A clip, or a mask of the tokens with the least entropy, takes the weight of some tokens anywhere in a row.
FEWEST, NEARLY_ALL, CERTAIN = 4, 0.9, -0.02


def _was_certain(turn: Turn, stride: int) -> bool:
    """The gradient of such a token may be too small to be seen."""
    reply = turn.reply
    places = prefixes.measured_places(reply.tokens, reply.prompt, stride)
    logprobs = dict(zip(places, values_of(reply.measures)[:: len(DRAW_MEASURES)], strict=False))
    return logprobs.get(reply.finished - 1, -1.0) > CERTAIN


def _is_trained_up_to_its_stop(row: JoinedRow, turn: Turn) -> bool:
    before = range(turn.reply.prompt, turn.reply.finished - 1)
    return bool(before) and turn.agreed >= turn.reply.finished - 1 and all(place in row.marks for place in before)


def _of_draws(evidence: Evidence) -> Result:
    turns = [
        (joined, row, turn)
        for joined in evidence.joined
        for row in joined.rows
        for turn in row.turns
        if _is_trained_up_to_its_stop(row, turn) and not _was_certain(turn, evidence.history.stride)
    ]
    if len(turns) < FEWEST:
        return Result()
    findings: list[Finding] = []
    for ending in sorted({turn.reply.ending for _, _, turn in turns}):
        alike = [each for each in turns if each[2].reply.ending == ending]
        lost = [joined for joined, row, turn in alike if turn.reply.finished - 1 not in row.marks]
        if len(lost) >= max(FEWEST, NEARLY_ALL * len(alike)) and not findings:
            replies = count(len(alike), "reply", "replies")
            message = f"from update {lost[0].update} on, in {len(lost):,} of {replies} that end on a drawn stop token"
            findings.append(STOP_UNTRAINED("replies", f"{message}, every token has a weight except that one"))
    return Result(f"the stop tokens of {count(len(turns), 'reply', 'replies')}", findings)


def _of_distillation(sheet: Sheet) -> Result:
    """A loss on whole distributions leaves no marks in the first run, but the ledger sees every gradient."""
    lines = [line for line in sheet.lines if line.row.is_finished and len(line.weights) > 1 and line.weights[:-1].all()]
    lost = sum(line.weights[-1] == 0 for line in lines)
    replies, findings = count(len(lines), "reply", "replies"), []
    if lost >= max(FEWEST, NEARLY_ALL * len(lines)):
        message = f"in {lost:,} of {replies} that end on a drawn stop token, every token has a gradient except that one"
        findings.append(STOP_UNTRAINED("replies", message))
    return Result(f"the stop tokens of {replies}" if len(lines) >= FEWEST else "", findings)


def _of_spans(spans: Spans) -> Result:
    if spans.spans < 2 * FEWEST:
        return Result()
    findings = []
    ends_alike = spans.same_last > 0.6 * spans.spans
    if spans.same_next >= NEARLY_ALL * spans.spans and not spans.next_is_trained and not ends_alike:
        message = (
            f"{spans.same_next} of {spans.spans} stretches of trained tokens end just before one and the same token, which is "
            "part of the text and is never trained"
        )
        findings.append(STOP_UNTRAINED("turns", message))
    return Result(f"the ends of {spans.spans} stretches of trained tokens", findings)


def judge(evidence: Evidence) -> Result:
    if (found := reading.of(evidence)) and found.is_distillation:
        return _of_distillation(found.sheet)
    if (of_draws := _of_draws(evidence)).covered:
        return of_draws
    # Without draws, or where the sampler goes on past the stop, only the trained rows show where replies end.
    rows = [row for joined in evidence.joined for row in joined.rows if row.marks and row.turns]
    if rows and sum(max(row.marks) + 1 < row.turns[-1].agreed for row in rows) < FEWEST:
        return Result()  # A stop token that was put after a truncated reply is rightly not trained.
    told = evidence.history.ranks[0].more.get("spans")
    return _of_spans(msgspec.convert(told[-1], Spans)) if told else Result()


CHECK = Check("stop tokens", (STOP_UNTRAINED,), judge)
