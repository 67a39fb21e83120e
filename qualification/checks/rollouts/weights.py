"""Whether the sampler holds the weights that it should."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result
from qualification.checks.rollouts.terms import Stated
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, WARN, Finding
from qualification.history.joining import Joined
from qualification.history.ledger import Entry, Ledger, ages
from qualification.history.records import Observed, Process, Role
from qualification.history.trace import Publication, Sample, Update
from qualification.io.messages import count, some

STALE_SAMPLER = Rule(
    "training.stale-sampler",
    (FAIL,),
    "The sampler's copy of the model does not hold the trainer's newest weights.",
    "Copy the weights after each step and before each rollout. If the lag is meant, state `max_policy_lag` in the plan.",
    why="The trainer learns from replies of an older policy as if they were its own, so the gradient is biased and "
    "the rewards in the log describe another model than the one that is saved.",
)
ALTERED_WEIGHTS = Rule(
    "resume.altered-weights",
    (FAIL,),
    "The weights that a resume loaded are not those that were saved.",
    "Look for tying, a cast, a fused layout or a new initialisation in the save or the load.",
    why="Each restart goes on from another model than the one that was trained, and part of the progress is lost "
    "without an error.",
)
STALE_PUBLICATION = Rule(
    "resume.stale-publication",
    (FAIL,),
    "The engine was given weights that the trainer no longer held.",
    "Publish after loading a checkpoint and after every update, from the live weights.",
    why="The engine samples from an older policy, after a resume perhaps the initial one, and the trainer takes those "
    "replies for its own.",
)
WRONG_POLICY = Rule(
    "resume.wrong-policy",
    (FAIL,),
    "A rollout claims a policy version that the engine did not hold.",
    "Check that the engine applies each publication before it samples.",
    why="Bounds on lag and importance weights that rely on the version are then wrong, so off-policy replies are "
    "trained on without a correction.",
)
STALE_ROLLOUT = Rule(
    "resume.stale-rollout",
    (FAIL,),
    "A rollout used older weights than `max_policy_lag` allows.",
    "If the trainer is asynchronous by design, state its `max_policy_lag`.",
    why="The older the weights, the further the ratios are from 1. More tokens are clipped or wrongly weighted, and "
    "training can collapse.",
)
NO_PUBLICATION = Rule(
    "resume.no-publication",
    (WARN, INCOMPLETE),
    "Samples claim policy versions, and the trace has no publication to hold them to.",
    "Write a `publication` event whenever the engine gets weights. See docs/trace.md.",
    why="An engine that never gets new weights would look just like one that does.",
)
TRACE_RULES = (ALTERED_WEIGHTS, STALE_PUBLICATION, WRONG_POLICY, STALE_ROLLOUT, NO_PUBLICATION)
# A sampler that works ahead of the trainer may rightly draw its first rollouts from the initial weights.
LEAST_ROLLOUTS, LEAST_OVERLAPPED_ROLLOUTS = 3, 6
_UNDATED_SYNCS = "Some syncs left out a tensor that is trained, and could not be dated. It was not shown that it had stood still each time."
_SEND_ALL = (
    "See that each sync sends every trained parameter, also a tied one and an adapter's, under the name that the "
    "sampler knows it by."
)


def _bounded_lag(entry: Entry, allowed: int) -> int | None:
    """A sampler that draws while the trainer works is meant to lag, so only a stated bound holds for it."""
    if not entry.overlapped:
        return entry.lag
    return entry.age if allowed else None


def _lagging(ledger: Ledger, allowed: int) -> Iterator[tuple[Entry, int]]:
    for entry in ledger.entries:
        lag = _bounded_lag(entry, allowed)
        if lag is not None and not 0 <= lag <= allowed:
            yield entry, lag


def _publications(ledger: Ledger, arm: str) -> Iterator[Finding]:
    trained = {update.update: update.digest for update in ledger.claimed(Update) if update.digest}
    versions: dict[int, str] = {}
    for publication in ledger.claimed(Publication):
        first_digest = versions.setdefault(publication.version, publication.digest)
        expected, after = trained.get(publication.update) or first_digest, f"after update {publication.update}"
        if publication.digest == expected:
            continue
        if publication is ledger.altered:
            rule, message = ALTERED_WEIGHTS, f"the weights that the {arm} arm loaded are not those that it had {after}"
        else:
            rule, message = STALE_PUBLICATION, f"stale weights were published: version {publication.version}"
            message += f" in the {arm} arm is not what the trainer held {after}"
        place = f"trace/publication/{publication.version}/digest"
        yield rule(place, message, expected=expected, actual=publication.digest)


def _claimed_versions(ledger: Ledger, stated: Stated) -> Iterator[Finding]:
    published = {publication.version: publication for publication in ledger.claimed(Publication)}
    for sample in ledger.claimed(Sample):
        if sample.version is None:
            continue
        if not published:
            message = "samples claim policy versions, but the trace has no publication to hold them to"
            yield NO_PUBLICATION("trace/publication", message, INCOMPLETE if stated.states_lag else WARN)
            return
        place, source = f"trace/sample/{sample.update}", published.get(sample.version)
        claim = f"a rollout for update {sample.update} in the {stated.arm} arm claims version {sample.version}"
        if source is None:
            yield WRONG_POLICY(place, f"{claim}, which was never published")
        elif sample.digest not in (None, source.digest):
            message = f"{claim}, but the engine held other, stale weights"
            yield WRONG_POLICY(place, message, expected=source.digest, actual=sample.digest)


def against_plan(ledger: Ledger, stated: Stated) -> Iterator[Finding]:
    yield from _publications(ledger, stated.arm)
    yield from _claimed_versions(ledger, stated)
    for entry, lag in _lagging(ledger, stated.allowed_lag):
        message = f"a rollout for update {entry.update}{entry.label} used weights that were {count(lag, 'update')} old"
        limit = f"at most {stated.allowed_lag}"
        yield STALE_ROLLOUT(f"trace/sample/{entry.update}", message, expected=limit, actual=str(lag))


def _unchanging(copies: list[Entry]) -> Iterator[str]:
    """A copy in another type equals none of the trainer's states, but must still change."""
    by_pair: dict[object, list[Entry]] = defaultdict(list)
    for entry in copies:
        by_pair[entry.pair].append(entry)
    for first, *later in by_pair.values():
        enough = 1 + len(later) >= (LEAST_OVERLAPPED_ROLLOUTS if first.overlapped else LEAST_ROLLOUTS)
        if enough and all(
            entry.moves and entry.scored.sampler_weights == first.scored.sampler_weights for entry in later
        ):
            yield f"the sampler's weights{first.label} are the same in all {1 + len(later)} rollouts"


def unsent(run: Observed) -> Finding:
    """For a run that a stand-in's engine ended."""
    when = f"after {count(run.done, 'update')}" if run.done else "before the first update"
    message = f"{when}, the engine was asked to sample without {some(run.unsent, 3)}"
    hint = "See that each sync sends every parameter, under the name that the engine knows it by."
    message += ", which the sync did not send after the engine had started empty, or had discarded its weights in sleep"
    return STALE_SAMPLER(run.unsent[0], message, hint=hint, also=tuple(run.unsent[1:]))


def _clocks(engine: Process, actor: Process) -> list[int]:
    """The updates that the actor had had when the engine began its rollouts, each number once."""
    steps = {(batch.last_step, batch.update - 1) for batch in actor.batches}
    return sorted({max((done for time, done in steps if time < each.began), default=0) for each in engine.rollouts})


def _moves(actors: list[Process], name: str, since: int, until: int) -> bool:
    """Whether these updates change the tensor that an engine knows by this name."""
    known = {parameter.name for rank in actors for parameter in rank.parameters}
    moved = {
        rank.parameters[number].name
        for rank in actors
        for update in rank.updates[since:until]
        for number, (digest, _) in update.after.items()
        if digest != update.weights.get(number)
    }
    if namesakes := {other for other in known if other == name or other.endswith((f".{name}", f"/{name}"))}:
        return bool(namesakes & moved)
    # The trainer holds it within a flat tensor.
    return bool(moved) and not any(update.frozen for rank in actors for update in rank.updates)


def _left_out(run: Observed, allowed: int) -> Result:
    """What a sync did not send to a stand-in's engine, although the trainer had moved it since the sync before."""
    actors = [rank for rank in run.ranks if Role.ACTOR in rank.roles] or run.ranks
    limits = []
    for engine in (process for process in run.processes if process.syncs):
        # The first sync may rightly pass over what the engine has read from the checkpoint.
        later = [set(sync.left_out) for sync in engine.syncs[1:]]
        spans = list(itertools.pairwise(_clocks(engine, actors[0])))
        missed = {}
        for name in sorted(set[str]().union(*later)):
            moves = [_moves(actors, name, *span) for span in spans]
            skips = [name in left_out for left_out in later]
            if len(skips) == len(spans) and not allowed:
                missed[name] = sum(moved and skipped for moved, skipped in zip(moves, skips, strict=True))
                continue
            # Syncs have no times. Each may have come at a time when the tensor stood still, if there are enough such times.
            excused = max(len(skips), len(spans)) - sum(moves) + allowed
            missed[name] = sum(skips) if sum(skips) > excused else 0
            if any(moves):
                limits = [_UNDATED_SYNCS]
        if names := [name for name, times in missed.items() if times]:
            syncs = count(missed[names[0]], "sync")
            message = f"the trainer moves {some(names, 3)}, and {syncs} did not send that to the engine"
            return Result(findings=[STALE_SAMPLER(names[0], message, hint=_SEND_ALL, also=tuple(names[1:]))])
    return Result(not_shown=limits)


def _due(joined: Joined, allowed: int) -> int:
    """The index of the update whose weights the copy should hold: the oldest that is allowed, unless it holds newer ones."""
    updates, held = joined.trainer.updates, set(joined.scored.sampler_weights)
    due = joined.update - 1
    for index, lag in ages(joined):
        if lag > allowed:
            break
        if updates[index].after.keys() & updates[due].after.keys():
            if held & (set(updates[due].weights.values()) - set(updates[index].weights.values())):
                break
            due = index
    return due


def _stale_tensors(evidence: Evidence) -> Iterator[Finding]:
    """In a copy of the trainer's own type. Each of its tensors is dated by the trainer's states, whatever it is called."""
    for joined in evidence.joined:
        held = joined.scored.sampler_weights
        names = evidence.history.processes[joined.sampler[0]].sampler_names.get(joined.sampler[1], [])
        if not names or len(held) != len(names) + 1 or joined.overlapped:
            continue
        updates = joined.trainer.updates[: _due(joined, evidence.allowed_lag) + 1]
        due = set(updates[-1].weights.values())
        earlier = {digest for update in updates for digest in update.weights.values()} - due
        stale = [name for name, digest in zip(names, held, strict=False) if digest in earlier]
        if stale and due.intersection(held):
            message = (
                f"at update {joined.update}{joined.trainer.label}, the sampler still holds an older {some(stale, 3)}, while "
                f"{sum(digest in due for digest in held[:-1])} of its {count(len(names), 'tensor')} are the trainer's"
            )
            yield STALE_SAMPLER(stale[0], message, hint=_SEND_ALL, also=tuple(stale[1:]))
            return


def judge(evidence: Evidence) -> Result:
    ledger, allowed, limits = evidence.ledger, evidence.allowed_lag, []
    if any(entry.overlapped and _bounded_lag(entry, allowed) is None for entry in ledger.entries):
        limits.append("The sampler draws while the trainer works, so the age of its weights was held to no bound.")
    copies = [entry for entry in ledger.entries if entry.scored.sampler_weights]
    dated = [entry for entry in ledger.entries if entry.scored.by_copy and _bounded_lag(entry, allowed) is not None]
    named = [*_stale_tensors(evidence)]
    if not (copies or dated or named):
        is_shared = ledger.entries and not any(entry.scored.by_copy for entry in ledger.entries)
        return Result("it samples from the very model that is trained" if is_shared else "", not_shown=limits)
    messages = [
        f"at update {entry.update}{entry.label}, the sampler's weights are {count(lag, 'step')} old"
        for entry, lag in _lagging(ledger, allowed)
    ]
    if copies and copies[-1].update > allowed + 1:
        messages += _unchanging(copies)
    how = "against the trainer's" if dated else "for whether they change"
    if dated and allowed:
        how += f" with a lag of at most {allowed}"
    # A sync may rightly pass over a tensor that has not changed in the engine's type.
    is_fresh = all(entry.lag is not None and entry.lag <= allowed for entry in copies)
    of_syncs = Result() if is_fresh else _left_out(evidence.history, allowed)
    limits += of_syncs.not_shown
    findings = of_syncs.findings or named or [STALE_SAMPLER("weights", message) for message in messages[:1]]
    if any(process.syncs for process in evidence.history.processes):
        how += ", and whether each sync sent all of them"
    rollouts = {(entry.update, entry.pair[1]) for entry in (*copies, *dated)}  # Several ranks may train on one.
    return Result(f"the weights of {count(len(rollouts), 'rollout')}, {how}", findings, limits)


CHECK = Check("sampler's weights", (STALE_SAMPLER,), judge)
