"""From one run that samples its own data: whether the trainer learns from what the sampler really did."""

import itertools
from collections.abc import Iterator

from qualification.checks import peers
from qualification.checks.check import Check, Result, skipped
from qualification.checks.shared_data import SAME_DATA
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding
from qualification.history.records import Observed, Rank, Scored
from qualification.io.messages import count

LOGPROB_GAP = Rule(
    "training.logprob-gap",
    (FAIL, WARN),
    "The trainer scores sampled tokens otherwise than the sampler did, at the same weights. A cut such as top-p that "
    "changes log-probabilities by less than 0.2 is a warning.",
    "Score with the sampler's temperature, mask and positions, without dropout, and sample without top-k or top-p.",
)
NOT_SAMPLED = Rule(
    "training.not-sampled",
    (FAIL,),
    "The loss has tokens that the sampler did not draw at that place.",
    "Train on the sampled ids, not on their text encoded again, and keep prompts and tool results out of the mask.",
)
AFTER_STOP = Rule(
    "training.after-stop",
    (FAIL, WARN),
    "Tokens after a stop id are in the loss. It is a warning if the model declares that id and the sampler goes past it.",
    "Give the sampler and the loss's mask the same stop ids, and all of the model's.",
)
STALE_SAMPLER = Rule(
    "training.stale-sampler",
    (FAIL,),
    "The sampler's copy of the model does not hold the trainer's newest weights.",
    "Copy the weights after each step and before each rollout. If the lag is meant, waive this.",
)

MARGIN, LEAST_BOUND, OTHER_TEMPERATURE, SMALL_CUT = 8, 1e-4, 1.03, 0.2
# A copy whose first scores are further than this from the trainer's is taken for another model, such as a teacher.
ANOTHER_MODEL = 0.1
Step = tuple[Rank, int, Scored]


def _lag(rank: Rank, number: int, scored: Scored) -> int | None:
    """How many of its model's steps the sampler's copy lacks. None if it equals none of that model's states."""
    held, lag = set(scored.sampler_weights), 0
    own = {n for n, _ in rank.updates[number - 1].after.items()}
    for earlier, update in reversed(list(enumerate(rank.updates[:number], 1))):
        lag += earlier < number and bool(own & update.after.keys()) and update.moves
        digests = [update.weights[n] for n in own if n in update.weights]
        if held and digests and held.issuperset(digests):
            return lag
    return None


def _bound(rank: Rank, number: int, scored: Scored) -> float:
    return max(LEAST_BOUND, MARGIN * max(scored.precision, rank.updates[number - 1].precision))


def _steps(run: Observed) -> Iterator[Step]:
    """Those in which the trainer scored its own model's samples."""
    for rank in run.ranks:
        steps = [(rank, number, update.scored) for number, update in enumerate(rank.updates, 1) if update.scored]
        first = next((step for step in steps if step[2].compared), None)
        if not (first and first[2].by_copy and first[2].raw_gap > ANOTHER_MODEL and _lag(*first) is None):
            yield from steps


def _reinforces(steps: list[Step]) -> bool:
    """Plain fine-tuning on samples may rightly score them at another temperature, or add tokens of its own."""
    return any(scored.discouraged for _, _, scored in steps)


def _gap(step: Step, reinforces: bool) -> Iterator[Finding]:
    rank, number, own = step
    start, bound = (
        f"at update {number}{rank.label}, the trainer scores sampled tokens otherwise than the sampler",
        _bound(*step),
    )
    expected = f"a mean gap of log-probabilities under {bound:.2g}"
    temperatures = sorted([own.trainer_temperature, own.sampler_temperature])
    if own.raw_gap > bound:
        cause = "the two models' scores differ, before any temperature"
        cause += f"; the sampler's weights are {count(lag, 'step')} old" if (lag := _lag(*step)) else ""
        actual = f"{own.raw_gap:.2g}"
        yield LOGPROB_GAP("scores", f"{start}. Cause, as measured: {cause}.", expected=expected, actual=actual)
    elif reinforces and own.gap > bound:
        cause = "the model's scores are equal, and the sampler changes them, as a repetition penalty does"
        actual = f"{own.gap:.2g}, and at most {own.largest_gap:.2g}"
        yield LOGPROB_GAP("processing", f"{start}. Cause, as measured: {cause}.", expected=expected, actual=actual)
    if reinforces and temperatures[0] and temperatures[1] > OTHER_TEMPERATURE * temperatures[0]:
        cause = f"it samples at temperature {own.sampler_temperature:.2f} and scores at {own.trainer_temperature:.2f}"
        actual = f"{own.temperature_gap:.2g}"
        yield LOGPROB_GAP("temperature", f"{start}. Cause, as measured: {cause}.", expected=expected, actual=actual)
    if reinforces and own.cut > max(bound, 0.01):
        cause = "the sampler leaves out unlikely tokens, as top-k or top-p does, and the trainer does not"
        verdict, actual = FAIL if own.cut > SMALL_CUT else WARN, f"{own.cut:.2g}"
        yield LOGPROB_GAP("cut", f"{start}. Cause, as measured: {cause}.", verdict, expected=expected, actual=actual)


def _firsts(findings: Iterator[Finding]) -> list[Finding]:
    found: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        found.setdefault((finding.rule, finding.where), finding)
    return list(found.values())


def scores(run: Observed) -> Result:
    if not any(update.sampled for rank in run.ranks for update in rank.updates):
        return skipped(
            "No sampler of tokens was checked. That takes one that draws with torch, in the trainer's process."
        )
    steps = [step for step in _steps(run) if step[2].compared]
    if not steps:
        return skipped("Log-probabilities were not compared: no token got a gradient at the weights that sampled it.")
    reinforces = _reinforces(list(_steps(run)))
    findings = _firsts(finding for step in steps for finding in _gap(step, reinforces))
    covered = f"{count(sum(own.compared for _, _, own in steps), 'sampled token')} in {count(len(steps), 'update')}"
    if reinforces and any(own.trainer_temperature for _, _, own in steps):
        return Result(f"{covered}, and the temperature that their gradient shows", findings)
    reason = "the gradient does not show it" if reinforces else "no sampled token was made less likely"
    return Result(covered, findings, [f"The trainer's temperature was not compared with the sampler's: {reason}."])


def _tokens(step: Step, reinforces: bool) -> Iterator[Finding]:
    rank, number, own = step
    when = f"at update {number}{rank.label}"
    if own.after_seen_stop:
        message = f"{when}, {count(own.after_seen_stop, 'token')} in the loss came after the sampler had stopped"
        yield AFTER_STOP("stopped", message)
    if own.after_declared_stop:
        message = (
            f"{when}, {count(own.after_declared_stop, 'token')} in the loss came after one of the model's stop ids"
        )
        yield AFTER_STOP("declared", f"{message}, at which the sampler does not stop", WARN)
    if own.foreign and reinforces:
        total = own.foreign + own.matched
        yield NOT_SAMPLED("tokens", f"{when}, {own.foreign:,} of {total:,} trained tokens were not sampled there")


def tokens(run: Observed) -> Result:
    if not any(update.sampled for rank in run.ranks for update in rank.updates):
        return Result()
    steps = list(_steps(run))
    seen = sum(own.matched + own.foreign + own.after_seen_stop for _, _, own in steps)
    if not seen:
        return skipped(
            "The trained tokens were not compared: none that got a gradient follows a prompt of the sampler's."
        )
    findings = _firsts(finding for step in steps for finding in _tokens(step, _reinforces(steps)))
    others = sum(own.unmatched for _, _, own in steps)
    limits = ["Some trained sequences start with no prompt that their rank sampled from."] if others else []
    return Result(f"{count(seen, 'trained token')}, against the draws and the stop ids", findings, limits)


def weights(run: Observed) -> Result:
    steps = list(_steps(run))
    copies = [step for step in steps if step[2].sampler_weights]
    if not copies:
        shared = steps and not any(own.by_copy for _, _, own in steps)
        return Result("it samples from the very model that is trained" if shared else "")
    lags = [(rank, number, lag) for rank, number, own in copies if (lag := _lag(rank, number, own)) is not None]
    messages = [
        f"at update {n}{r.label}, the sampler's weights are {count(lag, 'step')} old" for r, n, lag in lags if lag
    ]
    for rank in run.ranks:  # A copy in another type equals none of the trainer's states, but must still change.
        own = [(number, scored.sampler_weights) for each, number, scored in copies if each is rank]
        if own[2:] and all(held == own[0][1] for _, held in own) and all(rank.updates[n - 1].moves for n, _ in own[1:]):
            messages.append(f"the sampler's weights{rank.label} are the same in all {len(own)} rollouts")
    findings = [STALE_SAMPLER("weights", message) for message in messages[:1]]
    how = "against the trainer's" if lags else "for whether they change"
    return Result(f"the weights of {count(len(copies), 'rollout')}, {how}", findings)


def alike(run: Observed) -> Result:
    pairs = [pair for group in peers.data_parallel(run) for pair in itertools.combinations(group, 2)]
    findings, compared = [], 0
    for one, other in pairs:
        both = [
            (a.sampled, b.sampled) for a, b in zip(one.updates, other.updates, strict=False) if a.sampled and b.sampled
        ]
        compared += len(both)
        ranks = f"ranks {one.rank} and {other.rank} sample from a generator in the same state"
        if alike := [a.digest == b.digest for a, b in both if a.stream and a.stream == b.stream]:
            message = ranks + (", and get the same tokens" if any(alike) else ", for other prompts")
            hint = "Add the rank to the seed before sampling."
            findings.append(SAME_DATA("samplers", message, FAIL if any(alike) else WARN, hint))
    findings.sort(key=lambda finding: finding.verdict is not FAIL)
    return Result(f"the generators of {count(compared, 'pair')} of rollouts" if compared else "", findings[:1])


CHECKS = (
    Check("sampler's scores", (LOGPROB_GAP,), lambda evidence: scores(evidence.history)),
    Check("sampled tokens", (NOT_SAMPLED, AFTER_STOP), lambda evidence: tokens(evidence.history)),
    Check("sampler's weights", (STALE_SAMPLER,), lambda evidence: weights(evidence.history)),
    Check("ranks sample apart", (SAME_DATA,), lambda evidence: alike(evidence.history)),
)
