"""Whether each reply is pushed by its own reward, against the replies to its own prompt."""

import itertools
from collections.abc import Iterator, Sequence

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
    "random could not be ruled out.",
    "Keep each reward, answer and advantage with its reply, through every repeat, sort, gather and reshape.",
    why="Replies are pushed by rewards that they did not earn, so the run learns noise or the opposite of the task, "
    "while its loss looks normal.",
)
WRONG_GROUP = Rule(
    "training.wrong-group",
    (FAIL, WARN),
    "A reply's baseline is taken over replies to some other prompts, and neither over its own group nor over its whole batch. "
    "It is a warning if a reward that is random could not be ruled out.",
    "See that the reshape into groups matches the order of the rows: each prompt repeated in place, or the batch tiled.",
    why="Advantages then measure which prompt was easier, and not which reply was better, so learning is slower and "
    "noisier.",
)
FEWEST_PAIRS = 8
_NOT_REORDERED = "Whether each reply is graded against its own prompt: qualify can reorder only a DataLoader's batch."


def _example(found: Reading, pairs: list[Pair]) -> str:
    pair = max(pairs, key=lambda pair: abs(pair.changed.pull - pair.base.pull))
    return f"{found.sheet.place(pair.base)} went from {pair.base.pull:.3g} to {pair.changed.pull:.3g}"


def _replies(pairs: Sequence[Pair]) -> str:
    return count(len(pairs), "reply", "replies")


def _misplaced(found: Reading, verdict: Verdict) -> Finding | None:
    if found.beside_one_reply and (moved := found.moved_beside):
        some, others = (len({pair.base.group for pair in pairs}) for pairs in (moved, found.beside_one_reply[1]))
        message = (
            f"changing one reply moved the weights of {_replies(moved)} to {some} of {count(others, 'other prompt')}"
        )
        return WRONG_GROUP(
            "groups", f"{message}, and left the rest as they were", verdict, actual=_example(found, moved)
        )
    if moved := found.moved_later:
        message = f"changing one reply moved the weights of {_replies(moved)} of a later rollout, and no others"
        return WRONG_REWARD("places", message, verdict, actual=_example(found, moved))
    if found.displaced:
        comparison, moved = found.displaced
        is_unswapped = any(pair.base.row.prompt not in found.plan.swapped_prompts for pair in moved)
        change = "the prompts were put in another order" if is_unswapped else "replies to one prompt changed places"
        message = f"when {change}, {len(moved)} of {_replies(comparison.pairs)} got another weight"
        message += ", although each kept its prompt and its tokens"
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


def judge(evidence: Evidence) -> Result:
    found = reading.measured(evidence)
    # Old scores that are another token's, or rows that are not as they were drawn, would look like a misplaced reward.
    if not found or any(old_scores.faults(found)) or any(entry.scored.foreign for entry in evidence.ledger.entries):
        return Result()
    findings, not_shown = list(_is_inverted(found)), [] if found.plan.reorders else [_NOT_REORDERED]
    if not findings and _misplaced(found, FAIL):
        ending, again = evidence.ending(found.disturbed_run.name), found.disturbed
        if ending.problem and not ending.history.done:
            return Result(findings=[ending.problem])
        is_steady = bool(draws.kept_under(again, again.pairs, found.shares))
        if not is_steady and draws.displaced(again, found.shares, found.scope, found.baseline.reductions):
            return skipped("Whether each reply gets its own reward was not checked: the rewards are random.")
        findings += filter(None, [_misplaced(found, FAIL if is_steady or _repeats_signs(again) else WARN)])
    if not _covered(found):
        not_shown.append("Rewards and groups were not checked: no reply could be moved or changed beside others.")
    return Result(_covered(found), findings, not_shown)


CHECK = Check("rewards and groups", (WRONG_REWARD, WRONG_GROUP), judge, needs_sound_run=True)
