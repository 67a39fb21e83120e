"""Whether each reply is pushed by its own reward, against the replies to its own prompt."""

import itertools
from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result
from qualification.checks.objective import draws, old_scores, plan, reading
from qualification.checks.objective.reading import Reading
from qualification.checks.objective.sheets import Pair, grouped
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding
from qualification.io.messages import count

WRONG_REWARD = Rule(
    "training.wrong-reward",
    (FAIL, WARN),
    "A reply's weight depends on its place in the batch, or falls as its reward rises. It is a warning if a reward that is "
    "random could not be ruled out.",
    "Keep each reward, answer and advantage with its reply, through every repeat, sort, gather and reshape.",
)
WRONG_GROUP = Rule(
    "training.wrong-group",
    (FAIL,),
    "A reply's baseline is taken over replies to some other prompts, and neither over its own group nor over its whole batch.",
    "See that the reshape into groups matches the order of the rows: each prompt repeated in place, or the batch tiled.",
)
FEWEST_PAIRS = 8


def _example(found: Reading, pairs: list[Pair]) -> str:
    pair = max(pairs, key=lambda pair: abs(pair.changed.pull - pair.base.pull))
    return f"{found.sheet.place(pair.base)} went from {pair.base.pull:.3g} to {pair.changed.pull:.3g}"


def _groups(found: Reading) -> Iterator[Finding]:
    if not found.beside_one_reply:
        return
    comparison, others = found.beside_one_reply
    if moved := draws.moved_by_one_reply(comparison, others, found.shares, found.scope):
        some, all_ = (len({pair.base.group for pair in pairs}) for pairs in (moved, others))
        message = f"changing one reply moved the weights of {count(len(moved), 'reply', 'replies')} to {some} of the {count(all_, 'other prompt')}, and left the rest as they were"
        yield WRONG_GROUP("groups", message, actual=_example(found, moved))


def _later_rollouts(found: Reading) -> Iterator[Finding]:
    """Where nothing could be reordered, these differ only by the reply that was changed before them."""
    for comparison in found.comparisons(plan.ORDER) if not (found.plan.swapped_prompts or found.plan.reorders) else ():
        others = [pair for pair in comparison.pairs if pair.base.row.prompt != found.plan.changed_prompt]
        for pairs in grouped(others, lambda pair: pair.base.row.round):
            if found.beside_one_reply and (
                moved := draws.moved_by_one_reply(comparison, pairs, found.shares, found.scope)
            ):
                message = f"changing one reply moved the weights of {count(len(moved), 'reply', 'replies')} of a later rollout"
                yield WRONG_REWARD(
                    "places", f"{message}, and left the rest as they were", actual=_example(found, moved)
                )


def _is_inverted(found: Reading) -> Iterator[Finding]:
    groups = [[line for line in group if line.row.reward is not None] for group in found.sheet.groups]
    pairs = [pair for group in groups for pair in itertools.permutations(group, 2) if pair[0].pull > 0 > pair[1].pull]
    wrong = [up for up, down in pairs if (up.row.reward or 0) < (down.row.reward or 0)]
    if len(pairs) >= FEWEST_PAIRS and len(wrong) >= 0.9 * len(pairs):
        message = (
            f"the reply with the lower reward is pushed up, and the other down, in {len(wrong)} of {len(pairs)} pairs"
        )
        yield WRONG_REWARD("sign", message, actual=found.sheet.place(wrong[0]))


def _places(found: Reading) -> Result:
    if not found.displaced:
        return Result()
    (comparison, pairs), again = found.displaced, found.disturbed
    is_steady = bool(again.pairs) and bool(draws.kept_under(again, again.pairs, found.shares))
    if again.pairs and not is_steady and draws.displaced(again, found.shares, found.scope, found.baseline.reductions):
        return Result(not_shown=["Whether each reply gets its own reward was not checked: the rewards are random."])
    if not found.evidence.ending(found.disturbed_run.name).history.done:
        return Result(findings=list(filter(None, [found.evidence.ending(found.disturbed_run.name).problem])))
    unswapped = [pair for pair in pairs if pair.base.row.prompt not in found.plan.swapped_prompts]
    change = "the prompts were put in another order" if unswapped else "replies to the same prompt changed places"
    message = f"when {change}, {len(pairs)} of {count(len(comparison.pairs), 'reply', 'replies')} got another weight"
    message += ", although each kept its prompt and its tokens"
    return Result(
        findings=[WRONG_REWARD("places", message, FAIL if is_steady else WARN, actual=_example(found, pairs))]
    )


def judge(evidence: Evidence) -> Result:
    found = reading.measured(evidence)
    # Old scores that are another token's, or rows that are not as they were drawn, would look like a misplaced reward.
    if not found or any(old_scores.faults(found)) or any(entry.scored.foreign for entry in evidence.ledger.entries):
        return Result()
    places, covered = _places(found), []
    not_shown = list(places.not_shown)
    orders = [comparison for comparison in found.comparisons(plan.ORDER) if draws.have_moved(comparison)]
    is_reordered = found.plan.reorders
    if not not_shown and (orders or (found.comparisons(plan.ORDER) and (is_reordered or found.plan.swapped_prompts))):
        replies = sum(len(comparison.pairs) for comparison in found.comparisons(plan.ORDER))
        covered.append(f"{count(replies, 'reply', 'replies')} in another order")
    if not is_reordered:
        not_shown.append(
            "Whether each reply is graded against its own prompt: qualify can reorder only a DataLoader's batch."
        )
    if found.beside_one_reply:
        covered.append(f"{count(len(found.beside_one_reply[1]), 'reply', 'replies')} beside one that was changed")
    findings = [*_is_inverted(found), *_groups(found), *_later_rollouts(found)][:1] or list(places.findings)
    return Result(", and ".join(covered), findings, not_shown)


CHECK = Check("rewards and groups", (WRONG_REWARD, WRONG_GROUP), judge, needs_sound_run=True)
