"""Whether the KL term draws the policy towards a reference, and whether that is the model that it started as."""

from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result, skipped
from qualification.checks.objective import reading
from qualification.checks.objective.reading import FEWEST_STATES, Reading
from qualification.checks.objective.scorers import FEWEST, Scorer, Use, use_of
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding
from qualification.history.records import Process, Update
from qualification.io.messages import count

WRONG_KL = Rule(
    "training.wrong-kl",
    (FAIL, WARN),
    "The KL term pushes the policy away from the reference, or takes another token's reference score. It is a warning if "
    "the reference is scored and changes no weight.",
    "Add the KL to the loss, or take it from the reward, and keep each reference score with its token.",
    why="Nothing holds the policy near its reference, so it is free to exploit the reward and lose what it could do "
    "before.",
)
WRONG_REFERENCE = Rule(
    "training.wrong-reference",
    (FAIL, WARN),
    "The reference differs from the policy before the first step, or follows it step for step. It is a warning if it is set "
    "to the policy for each rollout of several steps, or if it may be a teacher.",
    "Make the reference a frozen copy of the policy as training starts, with any adapter that was loaded.",
    why="A wrong reference pulls the policy towards another model from the first step. One that follows the policy "
    "holds nothing back, while the logged KL looks healthy.",
)
_TEACHER = (
    "A model that makes up much of the weights was taken for a teacher, and may differ from the policy. If it is a "
    "reference, state `kl` in the plan's objective."
)
_TEACHER_HINT = (
    "If it is a reference, make it a frozen copy of the policy as training starts. If it is a teacher, waive this."
)
_RESUMED = (
    "The reference differs from the policy at the start. That was let pass, since the optimizer had state already, as "
    "after a resume. Check a run from its beginning."
)
_UNUSED_HINT = (
    "If the KL is only to be logged, waive this. As a loss, log p - log ref has the same gradient for any reference."
)


def _example(found: Reading, scorer: Scorer) -> str:
    each = max(scorer.moved, key=lambda each: abs(each.response))
    change = f"from {each.base:.3g} to {each.base + each.response:.3g}"
    return f"in {found.sheet.place(each.pair.base)}, raising it by {each.shift:.2g} took a weight {change}"


def _signs(found: Reading) -> Iterator[Finding]:
    scorers = found.scorers
    others = [scorer for scorer in scorers.all if not found.is_policy(scorer)]
    # In a reward, the policy's own score rightly counts against a token, and so may a second model's.
    if any(scorer.use is Use.RAISES for scorer in others):
        return
    for scorer in (scorer for scorer in others if scorer.use is Use.LOWERS):
        falling = f"{sum(each.response < 0 for each in scorer.moved)} of {count(len(scorer.raised), 'token')}"
        message = f"the KL term has the wrong sign: raising the reference's score lowers the weight of {falling}"
        yield WRONG_KL("sign", message, actual=_example(found, scorer))
    idle = [scorer for scorer in others if scorer.use is Use.NONE]
    changes = [(float(pair.base.weights[index]), float(pair.responses[index])) for pair, index in scorers.strays]
    if idle and len(changes) >= FEWEST and use_of(changes) in (Use.RAISES, Use.LOWERS):
        message = (
            "the reference's scores are other tokens': raising one leaves its own weight alone, and moves another's"
        )
        yield WRONG_KL("reference scores", f"{message}, as in {found.sheet.place(scorers.strays[0][0].base)}")
    elif idle and not scorers.used_as(Use.RAISES) and not changes:
        tokens = count(len(idle[0].raised), "token")
        message = f"a reference is scored and not used: raising its score of {tokens} moved no weight"
        yield WRONG_KL("unused", message, WARN, _UNUSED_HINT)


def _is_untrained(rank: Process) -> bool:
    """Whether its optimizer starts from nothing. A command that resumes has rightly left its reference behind."""
    first, last = rank.updates[0], rank.updates[-1]
    if not first.optimizer or first.masters:
        return True

    def is_uniform(update: Update) -> bool:
        states = {(tuple(rank.parameters[int(number)].shape), state) for number, state in update.optimizer.items()}
        return len(states) == len({shape for shape, _ in states})

    # Some have state from the outset, as Adagrad does. Only gradients make it differ between tensors of one shape.
    if len(set(first.optimizer.values())) == 1 and len(set(last.optimizer.values())) > 1:
        return True
    return is_uniform(first) and not is_uniform(last)


def _teachers(found: Reading) -> list[Scorer]:
    return [scorer for scorer in found.scorers.used_as(Use.RAISES) if found.is_teacher(scorer)]


def _limits(found: Reading) -> Iterator[str]:
    if _teachers(found):
        yield _TEACHER
    is_far = found.references and all(scorer.gap > found.rounding for scorer in found.references)
    if is_far and not all(map(_is_untrained, found.evidence.history.ranks)):
        yield _RESUMED


def _start(found: Reading) -> Iterator[Finding]:
    if not all(map(_is_untrained, found.evidence.history.ranks)):
        return
    for scorer in filter(found.has_rewards_beside, _teachers(found)):
        message = (
            f"a model whose log-probabilities are {scorer.gap:.2g} from the policy's before the first step makes up much of "
            "the weights, and something else the rest. So it is a wrong reference, or a teacher beside the rewards"
        )
        yield WRONG_REFERENCE("teacher", message, WARN, _TEACHER_HINT)
    if found.references and all(scorer.gap > found.rounding for scorer in found.references):
        scorer = found.references[0]
        # Without the policy's own score beside it, a model in the reward may be a reward model.
        is_kl = not scorer.in_reward or any(map(found.is_policy, found.scorers.all))
        message = f"before the first step, the reference's log-probabilities are {scorer.gap:.2g} from the policy's"
        expected = f"a mean gap under {found.rounding:.2g}"
        yield WRONG_REFERENCE("start", message, FAIL if is_kl else WARN, expected=expected, actual=f"{scorer.gap:.2g}")


def _following(found: Reading) -> Iterator[Finding]:
    if not all(map(found.is_policy, found.references)):
        return
    trained = [stamp for stamp in found.evidence.history.stamps if stamp.trains]
    for scorer in found.references:
        own = [stamp for stamp in found.evidence.history.stamps if stamp.site == scorer.site.name]
        is_switched = bool({stamp.switches for stamp in own} - {stamp.switches for stamp in trained})
        if is_switched or found.states_of(scorer) < FEWEST_STATES:
            continue
        times, updates = (len({stamp.clock for stamp in stamps}) for stamps in (own, trained))
        # A copy that is renewed for each rollout still holds the policy back within that rollout.
        never_acts = times >= updates - 1 or scorer.in_reward or scorer.site.is_trained_model
        message = (
            f"the reference follows the policy: it had the policy's own weights all {times} times that it was scored"
        )
        yield WRONG_REFERENCE("follows", message, FAIL if never_acts else WARN)


def judge(evidence: Evidence) -> Result:
    found = reading.measured(evidence)
    scorers = (
        [scorer for scorer in found.scorers.all if not found.is_policy(scorer) or scorer.use is Use.RAISES]
        if found
        else []
    )
    if not found or not scorers:
        return Result()
    known = [scorer for scorer in scorers if scorer.use is not Use.UNKNOWN]
    if not known:
        return skipped(
            "The reference was not checked: too few tokens had a weight, or the run did not repeat its rollouts."
        )
    tokens = count(sum(len(scorer.raised) for scorer in known), "token")
    return Result(
        f"the weights of {tokens} whose reference scores were raised",
        [*_signs(found), *_start(found), *_following(found)],
        list(_limits(found)),
    )


CHECK = Check("reference", (WRONG_KL, WRONG_REFERENCE), judge, needs_sound_run=True)
