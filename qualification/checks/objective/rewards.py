"""Whether each reply is pushed by its own reward, against the replies to its own prompt."""

import itertools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.objective import draws, old_scores, plan, reading
from qualification.checks.objective.reading import Reading
from qualification.checks.objective.sheets import Comparison, Pair
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding, Verdict
from qualification.io.messages import count

WRONG_REWARD = Rule(
    "training.wrong-reward",
    (FAIL, WARN),
    "A reply's weight depends on its place in the batch, or falls as its reward rises. It is a warning if a reward that is "
    "random, a lookup of answers by position, or another fault could not be ruled out.",
    "Keep each reward, answer and advantage with its reply, through every repeat, sort, gather and reshape.",
    why="Replies are pushed by rewards that they did not earn, so the run learns noise or the opposite of the task, "
    "while its loss looks normal.",
)
WRONG_GROUP = Rule(
    "training.wrong-group",
    (FAIL, WARN),
    "A reply's baseline is taken over replies to some other prompts, and neither over its own group nor over its whole batch. "
    "It is a warning if a reward that is random, or another fault, could not be ruled out.",
    "See that the reshape into groups matches the order of the rows: each prompt repeated in place, or the batch tiled.",
    why="Advantages then measure which prompt was easier, and not which reply was better, so learning is slower and "
    "noisier.",
)
FEWEST_PAIRS = 8
_SWAPPED, _REVERSED = "replies to one prompt changed places", "the prompts were put in another order"
_POSITIONS_HINT = (
    "Let the data set give each answer with its prompt. If the answers are rightly found by position, waive this."
)
_NOT_REORDERED = "Whether each reply is graded against its own prompt: qualify can reorder only a DataLoader's batch."


def _example(found: Reading, pairs: list[Pair]) -> str:
    pair = max(pairs, key=lambda pair: abs(pair.changed.pull - pair.base.pull))
    return f"{found.sheet.place(pair.base)} went from {pair.base.pull:.3g} to {pair.changed.pull:.3g}"


def _replies(pairs: Sequence[Pair]) -> str:
    return count(len(pairs), "reply", "replies")


def _mixed_groups(found: Reading, others: list[Pair], verdict: Verdict) -> Finding:
    moved = found.moved_beside
    groups, all_groups = ({pair.base.group for pair in pairs} for pairs in (moved, others))
    prompts = f"{len(groups)} of {count(len(all_groups), 'other prompt')}"
    message = f"changing one reply moved the weights of {_replies(moved)} to {prompts}, and left the rest as they were"
    hint = f"{WRONG_GROUP.advice} If these prompts are meant to share a baseline, as paraphrases may be, waive this."
    return WRONG_GROUP("groups", message, verdict, hint, actual=_example(found, moved))


def _displaced(found: Reading) -> Iterator[tuple[str, Comparison, list[Pair]]]:
    """With the change that did it, as far as the runs tell the changes apart."""
    if found.unreversed_runs and found.displaced_unreversed:
        yield _SWAPPED, *found.displaced_unreversed
    elif found.displaced:
        changes = [_SWAPPED] * bool(found.plan.swapped_prompts) + [_REVERSED] * found.plan.reorders
        yield _REVERSED if found.unreversed_runs else " and ".join(changes or [_SWAPPED]), *found.displaced


def _misplaced(found: Reading, verdict: Verdict) -> Finding | None:
    if found.beside_one_reply and found.moved_beside:
        return _mixed_groups(found, found.beside_one_reply[1], verdict)
    if moved := found.moved_later:
        message = f"changing one reply moved the weights of {_replies(moved)} of a later rollout, and no others"
        return WRONG_REWARD("places", message, verdict, actual=_example(found, moved))
    for change, comparison, moved in _displaced(found):
        message = f"when {change}, {len(moved)} of {_replies(comparison.pairs)} got another weight"
        message += ", although each kept its prompt and its tokens"
        if found.unreversed_runs and not found.displaced_unreversed:
            message += (
                ". The loader does not shuffle, so a loop that rightly looks answers up by position would do that too"
            )
            return WRONG_REWARD("positions", message, WARN, _POSITIONS_HINT, actual=_example(found, moved))
        return WRONG_REWARD("places", message, verdict, actual=_example(found, moved))
    return None


def _is_inverted(found: Reading) -> Iterator[Finding]:
    groups = [[line for line in group if line.row.reward is not None] for group in found.sheet.groups]
    pairs = [pair for group in groups for pair in itertools.permutations(group, 2) if pair[0].pull > 0 > pair[1].pull]
    wrong = [up for up, down in pairs if (up.row.reward or 0) < (down.row.reward or 0)]
    if len(pairs) >= FEWEST_PAIRS and len(wrong) >= 0.9 * len(pairs):
        message = (
            f"the reply with the lower reward is pushed up, and the other down, in {len(wrong)} of {len(pairs)} pairs"
        )
        yield WRONG_REWARD("sign", message, actual=found.sheet.place(wrong[0]))


def _repeats_signs(again: Comparison) -> bool:
    """For a reduction that is not known, under which other shuffles scale the weights."""
    signs = [(pair.base.pull > 0) == (pair.changed.pull > 0) for pair in again.pairs if pair.base.pull]
    return len(signs) >= 8 * FEWEST_PAIRS and all(signs)


def _covered(found: Reading) -> str:
    covered, orders = [], found.comparisons(plan.ORDER)
    if orders and (found.plan.reorders or found.plan.swapped_prompts):
        covered.append(f"{_replies([pair for comparison in orders for pair in comparison.pairs])} in another order")
    if found.beside_one_reply:
        covered.append(f"{_replies(found.beside_one_reply[1])} beside one that was changed")
    return ", and ".join(covered)


def _other_cause(found: Reading) -> str:
    """A fault that would look like a misplaced reward."""
    if any(old_scores.faults(found)):
        return "the wrong old scores"
    if any(entry.scored.foreign for entry in found.evidence.ledger.entries):
        return "the trained tokens that were not sampled"
    return ""


def _doubted(finding: Finding, cause: str) -> Finding:
    return (
        replace(finding, verdict=WARN, message=f"{finding.message}. That may also come from {cause}")
        if cause
        else finding
    )


def judge(evidence: Evidence) -> Result:
    found = reading.measured(evidence)
    if not found:
        return Result()
    findings, not_shown = list(_is_inverted(found)), [] if found.plan.reorders else [_NOT_REORDERED]
    if not findings and _misplaced(found, FAIL):
        ending, again = evidence.ending(found.disturbed_run.name), found.disturbed
        unreversed = [evidence.ending(run.name) for run in found.unreversed_runs.values()]
        if any(map(reading.is_ours, [ending, *unreversed])):  # The objective's check reports that.
            return Result()
        if ending.problem and not ending.history.done:
            return Result(findings=[ending.problem])
        is_steady = bool(draws.kept_under(again, again.pairs, found.shares))
        if not is_steady and draws.displaced(again, found.shares, found.scope, found.baseline.reductions):
            return skipped("Whether each reply gets its own reward was not checked: the rewards are random.")
        findings += filter(None, [_misplaced(found, FAIL if is_steady or _repeats_signs(again) else WARN)])
    covered = _covered(found)
    if not covered:
        not_shown.append("Rewards and groups were not checked: no reply could be moved or changed beside others.")
    return Result(covered, [_doubted(finding, _other_cause(found)) for finding in findings], not_shown)


CHECK = Check("rewards and groups", (WRONG_REWARD, WRONG_GROUP), judge, needs_sound_run=True)
