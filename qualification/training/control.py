"""Makes the control, and finds the least that qualify must do for it to equal the first run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from qualification.checks import repeatable
from qualification.checks.check import Evidence
from qualification.checks.layout import CONTROL
from qualification.history.chain import NEW_WEIGHTS
from qualification.runs.executor import Executor
from qualification.runs.run import OTHER_SEEDS, Run


@dataclass
class Control:
    run: Run
    executor: Executor
    make: Callable[[Run], Evidence]
    """Carries out a run, and returns all that is known then."""
    patience: float | None
    """For a warm start, which may hang."""
    has_other_seeds: bool = False
    """The control that stands in the evidence had other seeds from qualify than the first run."""

    def _try(self, other_seeds: bool = False) -> Evidence:
        run = replace(self.run, timeout=self.patience) if self.executor.warm else self.run
        self.has_other_seeds = other_seeds
        return self.make(replace(run, seed=OTHER_SEEDS) if other_seeds else run)

    def settle(self, tries_other_seeds: bool, stops_at_rounding: bool) -> Evidence:
        """A control that is equal with other seeds, and warm, shows at once that neither changes anything."""

        def is_over(evidence: Evidence) -> bool:
            if evidence.stated_lag and not evidence.ending(CONTROL).problem:  # Timing decides its rollouts.
                return True
            return repeatable.repeats(evidence) or (stops_at_rounding and _is_rounding(evidence))

        if tries_other_seeds and is_over(evidence := self._try(other_seeds=True)):
            return evidence
        evidence = self._try()
        if is_over(evidence) or not self.executor.warm:
            return evidence
        warm, was_rounding = self.executor.warm, _is_rounding(evidence)
        self.executor.session.say("a warm start did not repeat the first run; starting the control cold")
        self.executor.warm = None
        evidence = self._try()
        if was_rounding and not repeatable.repeats(evidence):  # The warm start was not to blame.
            self.executor.warm = warm
        return evidence


def _is_rounding(evidence: Evidence) -> bool:
    return not evidence.ending(CONTROL).problem and evidence.noise.is_rounding


def kernels_may_differ(evidence: Evidence) -> bool:
    """Whether deterministic algorithms could make the control equal. On a GPU they decide sampled tokens too."""
    if evidence.stated_lag or evidence.ending(CONTROL).problem or not (parting := evidence.noise.parting):
        return False
    return parting.link in ("gradient", NEW_WEIGHTS) or (parting.link == "batch" and parting.rank.device != "cpu")
