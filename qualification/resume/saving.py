"""The `save` scenario: a run that saves after every update equals one that saves only at its end."""

from collections.abc import Iterator

from qualification.core.findings import Finding
from qualification.resume import divergence, rules
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.compare import compare
from qualification.resume.records import Arm


def check(policy: ArmPolicy, truth: Arm, unsaved: Arm) -> Iterator[Finding]:
    """Only training state counts, since a checkpoint may well record how often its run saved."""
    if differences := [difference for difference in compare(policy, truth, unsaved).decisive if difference.state]:
        first = [d for d in differences if d.update == min(d.update for d in differences)]
        yield rules.SAVE_CHANGES_RUN(
            first[0].key,
            f"saving changes the run: by update {first[0].update}, one that never saved is elsewhere",
            expected="the same training state, however often it was saved",
            actual=divergence.by_group(first),
            repeat=divergence.repeat(truth, unsaved),
        )
    elif len(truth.phases[0].snapshots) <= len(unsaved.phases[0].snapshots):
        message = "nothing shows that one run saved on the way and the other did not"
        yield rules.SAVES_UNSEEN(unsaved.folder.name, message)
