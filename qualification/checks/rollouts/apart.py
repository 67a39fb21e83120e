"""Ranks, workers and replies that are sampled with the same random numbers."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator

from qualification.checks import peers
from qualification.checks.check import Check, Evidence, Result
from qualification.checks.shared_data import SAME_DATA
from qualification.core.findings import FAIL, WARN, Finding
from qualification.history import prefixes
from qualification.history.samples import Reply
from qualification.io.messages import count

_HINT = "Add the rank to the seed before sampling."


def judge(evidence: Evidence) -> Result:
    pairs = [pair for group in peers.data_parallel(evidence.history) for pair in itertools.combinations(group, 2)]
    findings, compared = [], 0
    for one, other in pairs:
        updates = zip(one.updates, other.updates, strict=False)
        rollouts = [(ours.sampled, theirs.sampled) for ours, theirs in updates if ours.sampled and theirs.sampled]
        compared += len(rollouts)
        alike = [(ours, theirs) for ours, theirs in rollouts if ours.stream and ours.stream == theirs.stream]
        message = f"{peers.named(one, other)} sample from a generator in the same state"
        if any(ours.digest == theirs.digest for ours, theirs in alike):
            findings.append(SAME_DATA("samplers", f"{message}, and get the same tokens", FAIL, _HINT))
        elif alike:
            findings.append(SAME_DATA("samplers", f"{message}, for other prompts", WARN, _HINT))
    findings.sort(key=lambda finding: finding.verdict is not FAIL)
    return Result(f"the generators of {count(compared, 'pair')} of rollouts" if compared else "", findings[:1])


CHECK = Check("ranks sample apart", (SAME_DATA,), judge)


def _prompt(reply: Reply) -> tuple[int, int]:
    return prefixes.owner(reply.tokens, reply.prompt), reply.prompt


def _shared_streams(evidence: Evidence) -> Iterator[Finding]:
    """Only among replies that are trained on, since an evaluation may rightly start from one seed each time."""
    streams = defaultdict(list)
    steps = sorted({batch.last_step for joined in evidence.joined for batch in joined.trainer.batches})
    rollouts = {id(turn.rollout) for joined in evidence.joined for row in joined.rows for turn in row.turns}
    trained = {tuple(turn.reply.tokens) for joined in evidence.joined for row in joined.rows for turn in row.turns}
    for process, rollout in ((each, rollout) for each in evidence.history.processes for rollout in each.rollouts):
        # A row is joined to only one of several equal replies.
        if id(rollout) in rollouts or 2 * sum(tuple(reply.tokens) in trained for reply in rollout.replies) > len(
            rollout.replies
        ):
            # A sampler that works ahead may be sent other weights between two rollouts that no step divides.
            held = () if rollout.weights is None else tuple(process.sampler_weights[rollout.weights])
            weights = (sum(step < rollout.began for step in steps), held)
            for reply in (reply for reply in rollout.replies if reply.stream):
                streams[reply.stream].append((weights, reply))
    copies = others = 0
    for replies in streams.values():
        alike = Counter((weights, _prompt(reply)) for weights, reply in replies)
        copies += sum(times - 1 for times in alike.values())
        others += len({prompt for _, prompt in alike}) - 1
    total = count(sum(map(len, streams.values())), "reply", "replies")
    hint = "Give each worker, request and rollout a seed of its own."
    if copies:
        message = f"{copies:,} of {total} were drawn from the same generator state as another reply to the same prompt"
        yield SAME_DATA("replies", f"{message}, so they are copies", FAIL, hint)
    elif others:
        message = f"{others:,} of {total} were drawn from the same generator state as a reply to another prompt"
        yield SAME_DATA("replies", message, WARN, hint)


def _repeated_rows(evidence: Evidence) -> Iterator[Finding]:
    """One draw that is trained on as a whole group."""
    drawn = Counter(
        tuple(reply.tokens)
        for process in evidence.history.processes
        for rollout in process.rollouts
        for reply in rollout.replies
    )
    rows = [row for joined in evidence.joined for row in joined.rows if row.turns]
    whole = [row for row in rows if row.turns[-1].agreed >= prefixes.length(row.turns[-1].reply.tokens) - 1]
    trained = Counter((id(row.batch), tuple(row.turns[-1].reply.tokens)) for row in whole)
    spare = sum(max(times - drawn[tokens], 0) for (_, tokens), times in trained.items())
    if spare and spare >= 0.45 * len(rows):
        message = f"{spare:,} of {count(len(rows), 'trained row')} are copies of a reply that was drawn once"
        yield SAME_DATA("replies", message, FAIL, "Repeat each prompt before sampling, and not each reply afterwards.")


def judge_replies(evidence: Evidence) -> Result:
    replies = {
        id(turn.reply) for joined in evidence.joined for row in joined.rows for turn in row.turns if turn.reply.stream
    }
    if not replies:
        return Result()
    findings = [*_repeated_rows(evidence), *_shared_streams(evidence)]
    # Ranks that share a seed are found as such.
    return Result(
        f"the generator's state for {count(len(replies), 'reply', 'replies')}",
        [] if judge(evidence).findings else findings[:1],
    )


REPLIES = Check("replies drawn apart", (SAME_DATA,), judge_replies)
