"""The `save` scenario: a run that saves after every update equals one that saves only at its end."""

from collections.abc import Iterator

from qualification.checkpoints.groups import STATE_GROUPS
from qualification.core.findings import Finding, fail, incomplete
from qualification.core.folder import Recorder
from qualification.resume import divergence
from qualification.resume.compare import Difference, compare
from qualification.resume.phases import SECOND_SEED, PhaseRunner
from qualification.resume.records import UNSAVED, Arm, phase_name
from qualification.resume.roles import Rules, unnamed_state


def run(runner: PhaseRunner, out: Recorder) -> None:
    updates = runner.config.updates
    runner.run(runner.folder(UNSAVED), 0, updates, SECOND_SEED, out / UNSAVED / phase_name(0, updates), updates)


def check(rules: Rules, truth: Arm, unsaved: Arm) -> Iterator[Finding]:
    """Only training state counts, since a checkpoint may well record how often its run saved."""

    def is_state(difference: Difference) -> bool:
        if difference.traced or difference.group in STATE_GROUPS:
            return True
        sides = (arm.snapshots[difference.update].values.get(difference.key) for arm in (truth, unsaved))
        return unnamed_state(difference.key, *sides)

    if differences := list(filter(is_state, compare(rules, truth, unsaved).decisive)):
        first = [d for d in differences if d.update == min(d.update for d in differences)]
        drawn = any(difference.group == "rng" for difference in differences)
        yield fail(
            "resume.save-changes-run",
            first[0].key,
            f"saving changes the run: by update {first[0].update}, one that never saved is elsewhere",
            expected="the same training state, however often it was saved",
            actual=divergence.by_group(first),
            hint=(
                "The save draws from a generator." if drawn else "Look for a step, a cast or a mode change in the save."
            ),
            repeat=divergence.repeat(truth, unsaved),
        )
    elif len(truth.phases[0].snapshots) <= len(unsaved.phases[0].snapshots):
        yield incomplete(
            "resume.saves-unseen",
            unsaved.folder.name,
            "nothing shows that one run saved on the way and the other did not",
            hint="The trainer must obey {save_every}, and keep each checkpoint under its own {step}.",
        )
