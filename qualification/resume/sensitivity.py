"""Whether the check could have failed: the weights moved after each split, and the dye left its mark."""

import re
from collections.abc import Iterator

from qualification.core import exits
from qualification.core.findings import Finding, fail, incomplete, note, warn
from qualification.resume import rollouts
from qualification.resume.arms import DYE_FILE
from qualification.resume.config import Config
from qualification.resume.records import DYE, Arm, DyeRecord, Gaps, Phase, Snapshot
from qualification.resume.roles import Rules
from qualification.resume.trace import Update

_FIRST_MOMENT = re.compile(r"(?:^|[/.])exp_avg(?:$|[/.])")
# These are made of infinities.
_MASK = re.compile(r"mask|causal|alibi|att(?:n|ention)_bias", re.IGNORECASE)


def _digests(rules: Rules, snapshot: Snapshot, group: str = "weights") -> set[str]:
    """Sets of digests, not keys, because a key may hold the step's number."""
    return {summary.digest for summary in rules.weights(snapshot.values, group).values()}


def marked(rules: Rules, phase: Phase, variant: str, groups: tuple[str, ...] = ("weights",)) -> bool | None:
    """Whether the dyed run computed something new. None if it did not run to its end."""
    dyed = phase.variant(variant)
    if not dyed.usable:
        return None
    plain = {summary.digest for summary in phase.snapshots[phase.stop].values.values()}
    explained = plain | set(dyed.folder.read(DYE_FILE, DyeRecord).digests)
    return any(_digests(rules, dyed.snapshots[phase.stop], group) - explained for group in groups)


def _hidden(rules: Rules, gaps: Gaps) -> bool:
    return "weights" in rules.tolerances and all(rules.tolerates("weights", gap) for gap in gaps.values())


def finite(rules: Rules, arm: Arm) -> Iterator[Finding]:
    for step, snapshot in sorted(arm.snapshots.items()):
        groups = rules.groups(snapshot.values)
        for key, summary in snapshot.values.items():
            infinities = 0 if _MASK.search(key.rpartition("/")[2]) else summary.infinities
            # A buffer of no group may be NaN where it is not filled yet.
            spoilt = groups[key] == "optimizer" or (groups[key] == "other" and summary.nans == summary.elements)
            weights = groups[key] in ("weights", "critic")
            if (summary.nans or infinities) and (weights or (spoilt and summary.elements > 4)):
                found = f"{summary.nans:,} NaN and {infinities:,} infinite values"
                message = f"the {groups[key]} state is not finite after update {step} in the {arm.name} arm"
                yield (fail if weights else warn)(
                    "resume.not-finite", key, message, expected="finite values", actual=found
                )
                if weights:
                    return


def learning(rules: Rules, arm: Arm, phase: Phase) -> Iterator[Finding]:
    after = min(step for step in arm.snapshots if step > phase.start)
    before, now = arm.snapshots[phase.start], arm.snapshots[after]
    moments = [s for key, s in rules.weights(now.values, "optimizer").items() if _FIRST_MOMENT.search(key)]
    norms = [update.grad_norm for update in rollouts.events(arm, Update) if update.update == phase.start + 1]
    dye = phase.variant(DYE).folder
    if _digests(rules, now) <= _digests(rules, before):
        reason = "did not move the weights"
    elif 0 in norms or (moments and all(moment.zero for moment in moments)):
        reason = "had no gradient, so the weights moved by decay or momentum alone"
    elif dye.has(DYE_FILE) and _hidden(rules, dye.read(DYE_FILE, DyeRecord).movement):
        reason = "moved the weights by less than their tolerance"
    else:
        return
    yield incomplete(
        "resume.no-learning",
        phase.folder.name,
        f"update {phase.start + 1} {reason}; a trainer that learns nothing resumes exactly whatever it drops",
        hint="Give it a learning rate above zero at that update, and rewards that differ within a batch.",
    )


def dye(config: Config, rules: Rules, phase: Phase, learnt: bool) -> Iterator[Finding]:
    dyed = phase.variant(DYE)
    record, place = dyed.folder.read(DYE_FILE, DyeRecord) if dyed.folder.has(DYE_FILE) else None, dyed.folder.name
    if not record or not record.weights:
        hint = "The weights must be non-zero floating-point values in a known format, in files under {out}."
        yield incomplete(
            "resume.not-dyed", place, "no weights could be dyed, so nothing shows that they are read", hint=hint
        )
    elif stopped := exits.unfinished(dyed.folder, "resume", "the dyed resume"):
        yield stopped
    elif not dyed.usable:
        message = "the trainer refused the dyed checkpoint, which shows that it is read but not that it is used"
        hint = "If the trainer checks a digest of its own, set `accept_dye_refusal = true`."
        verdict = note if config.accept_dye_refusal and dyed.exit.status else incomplete
        yield verdict("resume.dye-refused", place, message, actual=exits.last_lines(dyed.folder, 2), hint=hint)
    elif not learnt and _digests(rules, dyed.snapshots[phase.stop]) != _digests(rules, phase.snapshots[phase.stop]):
        return  # The dyed weights were read, and stayed as they were, like any others.
    elif not marked(rules, phase, DYE):
        yield fail(
            "resume.checkpoint-unread",
            place,
            f"the checkpoint of update {phase.start} is not read: the resume restarts from zero or from other state",
            expected="other weights, after resuming from a copy whose values were altered",
            actual="the same weights as from the unaltered checkpoint",
            hint="Many trainers start afresh, in silence, when they do not find a checkpoint. Check the resume flag and path. "
            "One that falls back to an older checkpoint when a digest of its own differs looks the same.",
            repeat=(phase.exit.shell_line,),
        )
    elif _hidden(rules, record.gaps):
        message = "the dye's mark is within the weights' tolerance, so a restart from zero would pass too"
        yield incomplete(
            "resume.dye-hidden", place, message, hint="Tighten the tolerance, or check that the resume loads."
        )
