"""All that the ledger's runs showed of one command, worked out once for the checks that report it."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from qualification.checks.check import STAGE, Ending, Evidence
from qualification.checks.objective import baselines, draws, plan, ratios, reductions, responses, scorers
from qualification.checks.objective.baselines import Baseline
from qualification.checks.objective.ratios import Ratio
from qualification.checks.objective.scorers import Scorer, Scorers, Use
from qualification.checks.objective.sheets import Comparison, Pair, Sheet, compare, grouped, rms
from qualification.checks.objective.stated import Intention
from qualification.core import rules as common
from qualification.history.weighings import Stamp, Weighings
from qualification.oracle.parameters import Setting
from qualification.runs.run import Run

# A model whose term makes up more of the weights than this is a teacher, and no reference.
TEACHERS_PART = 0.35
MOST_REST = 0.25
# With fewer different weights than this, a model may equal the policy, or stay as it is, by the schedule of its syncs.
FEWEST_STATES = 3


class _Intends(msgspec.Struct):
    source: str
    settings: dict[str, Setting]


def _follows(stamps: list[Stamp], site: str) -> list[bool]:
    found = []
    for place, stamp in enumerate(stamps):
        if stamp.site != site or not stamp.stamp:
            continue
        # The site may come before the update's first pass with gradients, or after it.
        trained = [other for other in stamps if other.trains and other.clock == stamp.clock]
        trained = trained or [other for other in stamps[place:] if other.trains]
        if trained:
            found.append(any(other.stamp == stamp.stamp for other in trained if other.clock == trained[0].clock))
    return found


def is_ours(ending: Ending) -> bool:
    """Whether the run failed for a reason that says nothing of the command."""
    rules = (common.HARNESS_ERROR, common.NOT_RUN.of(STAGE))
    return bool(ending.problem and ending.problem.rule in {rule.id for rule in rules})


class Reading:
    def __init__(self, evidence: Evidence, base: Run) -> None:
        self.evidence, self.base_run = evidence, base
        self._sheets: dict[str, Sheet] = {}
        self.sheet = self._sheet(base.name)
        self.shares = reductions.shares(self.sheet)
        self.plan = plan.changed_runs(base, evidence.ending(base.name).history, self.sheet)

    def _sheet(self, name: str) -> Sheet:
        if name not in self._sheets:
            run = self.evidence.ending(name).history
            is_still = not any(update.moves for rank in run.ranks for update in rank.updates)
            self._sheets[name] = Sheet(run.weighings if run.weighings and is_still else Weighings())
        return self._sheets[name]

    @functools.cached_property
    def intentions(self) -> list[Intention]:
        """The plan's, and that of the framework's own settings."""
        stated, processes = self.evidence.request.objective, self.evidence.history.processes
        told = [event for process in processes for event in process.events("intends", _Intends)]
        of_framework = [Intention(f"{event.source}'s configuration", "", event.settings) for event in told[:1]]
        return [stated, *of_framework] if stated else of_framework

    @property
    def obstacle(self) -> str:
        """Why nothing was measured."""
        if self.sheet.lines:
            return ""
        ending = self.evidence.ending(self.base_run.name)
        if is_ours(ending):
            return "qualify's own run broke, or was not made"
        if ending.problem:
            return "the command does not train with its weights held still and its draws replayed"
        if any(update.moves for rank in ending.history.ranks for update in rank.updates):
            return "its weights could not be held still"
        return "no whole reply was found in a row whose scores get a gradient"

    def comparisons(self, experiment: str) -> list[Comparison]:
        return self._comparisons(self.plan.rounds.get(experiment, []))

    def _comparisons(self, rounds: list[tuple[str, int]]) -> list[Comparison]:
        by_run = grouped(rounds, lambda pair: pair[0])
        found = [compare(self.sheet, self._sheet(same[0][0]), [number for _, number in same]) for same in by_run]
        return [comparison for comparison in found if comparison.pairs]

    def exact(self, experiment: str) -> list[Comparison]:
        """For an experiment on scores, in which nothing else may move a weight.

        Rollouts that arrive in another order put rows into other updates. A reduction that is known makes up for that.
        """
        found = []
        for comparison in self.comparisons(experiment):
            if comparison.is_aligned:
                found.append(comparison)
            elif self._baseline.reductions and (self._baseline.is_grouped or self._baseline.kind == baselines.ROLLOUT):
                ours, theirs = (
                    each[self._baseline.reductions[0]] for each in (self.shares, reductions.shares(comparison.changed))
                )
                pairs = [pair.scaled(ours[pair.base.number] / theirs[pair.changed.number]) for pair in comparison.pairs]
                found.append(replace(comparison, pairs=pairs))
        return found

    @functools.cached_property
    def _baseline(self) -> Baseline:
        return baselines.read(self.sheet, self.shares)

    @functools.cached_property
    def has_signal(self) -> bool:
        """Some token has a weight that is not the KL's or the entropy's."""
        lines = [line for line in self.sheet.lines if line.row.weighted]
        mean = self.shares[reductions.Reduction(reductions.TOKEN_MEAN)]
        weights = np.nan_to_num(np.concatenate([[], *(line.weights / mean[line.number] for line in lines)]))
        if rms(weights) < 1e-6:
            return False
        # The first estimator of the KL pushes every token down alike.
        for share in self.shares.values() if self.sheet.weighings.scorers else ():
            pulls = np.array([line.pull / share[line.number] for line in lines])
            if pulls.max() < 0 and np.ptp(pulls) < baselines.tolerance(self.sheet) * -pulls.min():
                return False
        # Rounding alone may part a reference from the policy.
        for scorer in scorers.read(self.sheet, None, self.shares).all:
            gaps = np.concatenate([scorers.gaps_of(self.sheet, scorer.site, line) for line in lines])
            gaps = np.nan_to_num(gaps)
            if 0 < scorer.gap < self.rounding and rms(weights) < rms(gaps):
                return False
        return True

    @functools.cached_property
    def is_distillation(self) -> bool:
        """The loss is on whole distributions, so a drawn token has no weight of its own to experiment on."""
        rests = [line.row.rest for line in self.sheet.lines if line.row.weighted]
        return bool(rests) and float(np.median(rests)) > MOST_REST

    @property
    def can_experiment(self) -> bool:
        return not self.obstacle and self.has_signal and not self.is_distillation

    @property
    def rounding(self) -> float:
        """The mean gap of log-probabilities that two copies of one model may have."""
        precisions = (update.precision for rank in self.evidence.history.ranks for update in rank.updates)
        return max(1e-4, 8 * max(self.sheet.precision, *precisions))

    @functools.cached_property
    def scorers(self) -> Scorers:
        return scorers.read(self.sheet, next(iter(self.exact(plan.SCORERS)), None), self.shares)

    def follows_policy(self, scorer: Scorer) -> list[bool]:
        """For each time that the first run scored there, whether that was with the weights that it trained next."""
        return _follows(self.evidence.history.stamps, scorer.site.name)

    def states_of(self, scorer: Scorer) -> int:
        """How many different weights the first run scored with there, on one rank."""
        stamps = [stamp for stamp in self.evidence.history.stamps if stamp.site == scorer.site.name]
        by_clock = grouped(stamps, lambda stamp: stamp.clock)
        return len({frozenset(stamp.stamp for stamp in same) for same in by_clock})

    def is_policy(self, scorer: Scorer) -> bool:
        """It is the trained model, with the layers that are trained, or a copy that is kept equal to it."""
        held_still = self.evidence.ending(self.base_run.name).history.stamps
        follows = self.follows_policy(scorer) or _follows(held_still, scorer.site.name)
        return bool(follows) and all(follows) and (scorer.site.is_trained_model or self.states_of(scorer) > 1)

    @functools.cached_property
    def _pulling(self) -> list[Scorer]:
        """Where another model's term decides the weights' signs, the policy's old scores may seem to pull too."""
        found = self.scorers.used_as(Use.RAISES)
        unfit = [each for each in found if self.is_policy(each) and each.penalty and not each.penalty.estimator]
        return [each for each in found if not any(each is other for other in unfit)] or found

    def is_teacher(self, scorer: Scorer) -> bool:
        if scorer.gap < self.rounding or not scorer.moved:
            return False
        # A KL term that is stated is one to a reference, however large it has become.
        is_stated = any(intention.settings.get("kl") for intention in self.intentions)
        if is_stated and scorer.penalty and len(self._pulling) == 1:
            return False
        lines = [each.pair.base for each in scorer.moved]
        gaps = [np.nan_to_num(scorers.gaps_of(self.sheet, scorer.site, line)) for line in lines]
        sizes = np.array([abs(each.sum()) if scorer.in_reward else rms(each) for each in gaps])
        slopes = np.array([each.response / each.shift for each in scorer.moved])
        slopes = slopes if scorer.in_reward else np.array([min(abs(slopes))] * len(slopes))
        weights = np.array([rms(np.nan_to_num(line.weights)) for line in lines])
        signs = np.sign(np.concatenate(gaps) * np.nan_to_num(np.concatenate([line.weights for line in lines])))
        return rms(slopes * sizes) > TEACHERS_PART * rms(weights) or bool(signs.mean() > 0.7)

    def has_rewards_beside(self, teacher: Scorer) -> bool:
        """Whether the weights vary by more than this model's term. False also where that term's form is not known."""
        penalty = teacher.penalty
        if not penalty or not penalty.reductions or len(self._pulling) > 1:
            return False
        share, weights, rests = self.shares[penalty.reductions[0]], [], []
        for line in self.sheet.lines:
            pulls = scorers.pull_of(penalty.estimator, scorers.gaps_of(self.sheet, teacher.site, line))
            is_read = np.isfinite(line.weights) & (line.weights != 0)
            weights.append(line.weights[is_read] / share[line.number])
            rests.append(weights[-1] - penalty.coefficient * pulls[is_read])
        # Medians, since a far model gives a few tokens weights that hide all others.
        rest, usual = np.concatenate(rests), np.median(np.abs(np.concatenate(weights)))
        return bool(np.median(np.abs(rest - np.median(rest))) > 5 * baselines.tolerance(self.sheet) * usual)

    @functools.cached_property
    def references(self) -> list[Scorer]:
        """The models that the policy is drawn towards, other than teachers."""
        return [scorer for scorer in self._pulling if not self.is_teacher(scorer)]

    @functools.cached_property
    def ratio_responses(self) -> responses.Responses:
        return responses.of(self.exact(plan.RATIO), self.scorers, self.shares)

    @functools.cached_property
    def ratio(self) -> Ratio:
        return ratios.read(self.ratio_responses, self.sheet.precision)

    @functools.cached_property
    def correction(self) -> Ratio:
        moved = responses.of(self.exact(plan.LAG), self.scorers, self.shares)
        return ratios.read_correction(moved, self.ratio, self.sheet.precision)

    @functools.cached_property
    def scope(self) -> str:
        return baselines.finest_scope(self.sheet, self.shares)

    @functools.cached_property
    def beside_one_reply(self) -> tuple[Comparison, list[Pair]] | None:
        """The rows of the other prompts that were drawn with it, if one reply was changed and nothing else."""
        for comparison in self.comparisons(plan.ONE_REPLY):
            lines = self.sheet.of_round(comparison.pairs[0].base.row.round)
            drawn_at = max(
                (line.row.drawn_at for line in lines if line.row.prompt == self.plan.changed_prompt), default=-1
            )
            others = [pair for pair in self._untouched(comparison).pairs if pair.base.row.drawn_at == drawn_at]
            if others and len(comparison.pairs) < len(lines):
                return comparison, others
        return None

    def _untouched(self, comparison: Comparison) -> Comparison:
        """Only the groups that have all the replies that they had. A tool's results may differ too."""
        paired = {pair.base for pair in comparison.pairs}
        torn = {line.group for line in self.sheet.lines if line not in paired}
        pairs = [pair for pair in comparison.pairs if pair.base.group not in torn]
        return replace(comparison, pairs=[pair for pair in pairs if pair.base.row.prompt != self.plan.changed_prompt])

    @functools.cached_property
    def moved_beside(self) -> list[Pair]:
        return (
            draws.moved_by_one_reply(*self.beside_one_reply, self.shares, self.scope) if self.beside_one_reply else []
        )

    @functools.cached_property
    def moved_later(self) -> list[Pair]:
        """Where nothing could be reordered, the later rollouts differ only by the reply that was changed before them."""
        if not self.beside_one_reply or self.plan.swapped_prompts or self.plan.reorders:
            return []
        changed_at = self.beside_one_reply[1][0].base.row.drawn_at
        for comparison in self.comparisons(plan.ORDER):
            later = [pair for pair in self._untouched(comparison).pairs if pair.base.row.drawn_at > changed_at]
            for pairs in grouped(later, lambda pair: pair.base.group[::2]):
                if moved := draws.moved_by_one_reply(comparison, pairs, self.shares, self.scope):
                    return moved
        return []

    @functools.cached_property
    def baseline(self) -> Baseline:
        found = self._baseline
        # Each of these narrows down the reduction, or shows it where the baseline does not.
        hints = [scorer.penalty.reductions for scorer in self.references if scorer.penalty]
        if self.beside_one_reply:
            hints.insert(0, draws.kept_under(*self.beside_one_reply, self.shares))
        for hint in hints:
            common = [reduction for reduction in found.reductions if reduction in hint]
            found = replace(found, reductions=common or found.reductions)
        return found

    def _displaced(self, comparisons: list[Comparison]) -> tuple[Comparison, list[Pair]] | None:
        for comparison in map(self._untouched, comparisons):
            if pairs := draws.displaced(comparison, self.shares, self.scope, self.baseline.reductions):
                return comparison, pairs
        return None

    @functools.cached_property
    def displaced(self) -> tuple[Comparison, list[Pair]] | None:
        return self._displaced(self.comparisons(plan.ORDER))

    @functools.cached_property
    def unreversed_runs(self) -> dict[str, Run]:
        """By the names of those that they repeat. They are wanted if reversing a batch may itself have been the fault.

        Where a loader gives its rows in a fixed order, a loop may rightly find a row's answer by its position.
        """
        run = self.evidence.history
        shuffles = any(epoch.shuffles for reader in run.readers for epoch in reader.training_epochs)
        if run.loop or shuffles or self.moved_beside or not self.displaced:
            return {}
        return {
            each.name: replace(
                each,
                name=each.name.replace(plan.CHANGED, plan.UNREVERSED),
                trial=replace(each.trial, reversed_batches=()),
            )
            for each in self.plan.runs
            if each.trial and each.trial.reversed_batches
        }

    @functools.cached_property
    def displaced_unreversed(self) -> tuple[Comparison, list[Pair]] | None:
        rounds = self.plan.rounds.get(plan.ORDER, ())
        names = {name: run.name for name, run in self.unreversed_runs.items()}
        return self._displaced(self._comparisons([(names.get(name, name), number) for name, number in rounds]))

    @property
    def disturbed_run(self) -> Run:
        assert self.base_run.trial
        name = self.base_run.name.replace(plan.BASE, plan.DISTURBED)
        return replace(self.base_run, name=name, trial=replace(self.base_run.trial, disturbs=True))

    @functools.cached_property
    def disturbed(self) -> Comparison:
        """Other random numbers may bring other prompts together, which moves misplaced rewards as if they were random."""
        again = self._sheet(self.disturbed_run.name)
        rounds = range(max(self.sheet.weighings.whole_rounds, 1))
        alike = [number for number in rounds if _prompts(self.sheet, number) == _prompts(again, number)]
        return self._untouched(compare(self.sheet, again, alike))

    def runs(self) -> Iterator[Run]:
        if not self.can_experiment:
            return
        yield from self.plan.runs
        if self.displaced or self.moved_beside or self.moved_later:  # A reward that is random would look the same.
            yield self.disturbed_run
            yield from self.unreversed_runs.values()


def _prompts(sheet: Sheet, round_number: int) -> set[int]:
    return {line.row.prompt for line in sheet.of_round(round_number)}


def of(evidence: Evidence) -> Reading | None:
    """None if the command does not train on its own draws."""
    if "reading" not in evidence.memos:
        base = plan.base_run(evidence)
        evidence.memos["reading"] = Reading(evidence, base) if base else None
    reading: Reading | None = evidence.memos["reading"]
    return reading


def lacks_signal(evidence: Evidence) -> bool:
    reading = of(evidence)
    return bool(reading and not reading.obstacle and not reading.has_signal)


def measured(evidence: Evidence) -> Reading | None:
    """None also if there was nothing to experiment on."""
    reading = of(evidence)
    return reading if reading and reading.can_experiment else None
