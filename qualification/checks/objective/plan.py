"""Asks for the ledger's runs: one unchanged, and one in which each rollout gets another experiment."""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from qualification.checks.check import Evidence
from qualification.checks.objective import ladders
from qualification.checks.objective.sheets import Line, Sheet, grouped
from qualification.history.records import Observed, Role
from qualification.history.weighings import Site
from qualification.probes.observer.settings import VARIANTS_PER_RANK, Move, Swap, Trial
from qualification.runs.run import Run

BASE, CHANGED, DISTURBED, UNREVERSED = "ledger", "ledger-changed", "ledger-disturbed", "ledger-unreversed"
RATIO, LAG, SCORERS, CRITIC, ONE_REPLY, ORDER = "ratio", "lag", "scorers", "critic", "one reply", "order"
ENOUGH_TOKENS, MOST_RATIO_ROUNDS, FEWEST_UPDATES = 200, 3, 16
# Of one rollout. Moving a token costs as much as several passes of the head.
MOST_MOVED_TOKENS, MOST_MOVED_ROWS = 400, 64
_LIKELIEST, _VALUE_SHIFT = 0.95, 5.0


@dataclass
class Plan:
    runs: list[Run] = field(default_factory=list)
    rounds: dict[str, list[tuple[str, int]]] = field(default_factory=dict)
    """By experiment, its runs and rounds."""
    changed_prompt: int = -1
    swapped_prompts: set[int] = field(default_factory=set)

    @property
    def reorders(self) -> bool:
        return any(run.trial and run.trial.reversed_batches for run in self.runs)


def _period(evidence: Evidence) -> int:
    """The updates of one rollout, in the process that takes the most."""
    rows = [row for joined in evidence.joined for row in joined.rows if row.turns]
    draws = sorted({turn.rollout.began for row in rows for turn in row.turns})
    starts = {joined.update: joined.rows[0].batch.began for joined in reversed(evidence.joined) if joined.rows}
    rounds = len({sum(draw < start for draw in draws) for start in starts.values()})
    return math.ceil(max(rank.done for rank in evidence.history.ranks) / max(rounds, 1))


def base_run(evidence: Evidence) -> Run | None:
    """None if no draws were seen to be trained on."""
    run, entries = evidence.history, evidence.ledger.entries
    if not (evidence.setup.has_ledger and entries and any(joined.holds_draws for joined in evidence.joined)):
        return None
    rollouts = [rollout for process in run.processes for rollout in process.rollouts]
    measured = [entry.scored.trainer_temperature or entry.scored.sampler_temperature for entry in entries]
    drawn = [entry.scored.sampler_temperature for entry in entries if entry.scored.sampler_temperature] or [1.0]
    temperature = statistics.median([value for value in measured if value] or drawn)
    if abs(temperature / statistics.median(drawn) - 1) < 0.03:
        temperature = statistics.median(drawn)
    lengths = Counter(reply.tokens[-1][1] - reply.prompt for rollout in rollouts for reply in rollout.replies)
    # A reply that is cut short earns no real reward.
    shortens = max(lengths.values()) > 0.7 * lengths.total() and any("pays" in each.more for each in run.processes)
    period = _period(evidence)
    tokens = period * sum(length * times for length, times in lengths.items()) / run.done
    has_critic = any(Role.CRITIC in process.roles for process in run.processes)
    rounds = 4 + has_critic + min(math.ceil(ENOUGH_TOKENS / tokens), MOST_RATIO_ROUNDS)
    updates = min(rounds * period, max(3 * evidence.request.updates, FEWEST_UPDATES))
    return Run(BASE, evidence.request.command, updates, trial=Trial(round(temperature, 4), shortens))


class _Round:
    def __init__(self, sheet: Sheet, number: int) -> None:
        earlier = [line for line in sheet.lines if line.row.round < number]
        self.sheet, self.lines = sheet, sheet.of_round(number)
        self.since = max((line.row.update for line in earlier), default=0)
        self.until = max(line.row.update for line in self.lines)
        distinct = [same[0] for same in grouped(self.lines, lambda line: line.row.text)]
        tokens = sum(len(line.row.places) for line in distinct)
        self.distinct = distinct[:: math.ceil(tokens / MOST_MOVED_TOKENS)]
        known = {line.row.text for line in earlier}
        fresh = [line for line in distinct if line.row.text not in known]
        self.fresh = fresh[:: math.ceil(len(fresh) / MOST_MOVED_ROWS) or 1]
        replies = (line for line in sheet.replies if line.row.round == number)
        used = {(line.row.prompt, line.row.variant) for line in earlier}
        new = [line for line in replies if (line.row.prompt, line.row.variant) not in used]
        self.groups = grouped(new, lambda line: line.group)

    def move(self, site: Site, line: Line, rungs: dict[int, ladders.Rung]) -> Move:
        """`rungs` are by the index of a stored place. A row may be scored as soon as it has been drawn."""
        is_trained = site is self.sheet.weighings.policy
        since = self.since if is_trained else min(self.since, line.row.drawn_at)
        places = tuple(line.row.places[index] for index in rungs)
        shifts, stirs = tuple(float(rung.shift) for rung in rungs.values()), tuple(rung.stir for rung in rungs.values())
        return Move(site.name, site.output, site.is_fused, line.row.text, since, self.until, places, shifts, stirs)


def _has_room(line: Line, index: int, shift: float) -> bool:
    return bool(line.logprobs[index] + shift < math.log(_LIKELIEST))


def _signs(line: Line) -> Iterator[tuple[int, float]]:
    """A token without a weight may be clipped, and is taken to be pushed as its row is."""
    for index, weight in enumerate(line.weights):
        if math.isfinite(weight) and (weight or line.pull):
            yield index, math.copysign(1, weight or line.pull)


def _ratio_moves(one: _Round, policy: Site, rungs: dict[float, Iterator[ladders.Rung]]) -> Iterator[Move]:
    for number, line in enumerate(one.distinct):
        chosen = {}
        for index, sign in _signs(line):
            # One token in five is left alone, which shows a ratio that the whole row shares.
            if len(line.weights) > 1 and index % 5 == number % min(len(line.weights), 5):
                continue
            rung = (
                next(rungs[sign]).for_token(line.logprobs[index]) if line.weights[index] else ladders.Rung(-sign * 0.7)
            )
            if _has_room(line, index, rung.shift):
                chosen[index] = rung
        if chosen:
            yield one.move(policy, line, chosen)


def _lag_moves(one: _Round, policy: Site) -> Iterator[Move]:
    """All the trainer's models move alike, as if the sampler's weights were old. No token moves towards its clip."""
    ratios = {sign: itertools.cycle(ladders.LAG_RATIOS) for sign in (1.0, -1.0)}
    for number, line in enumerate(one.fresh):
        signs = [(index, sign) for index, sign in _signs(line) if index % 2 == number % 2][:4]
        rungs = {index: ladders.Rung(-sign * math.log(next(ratios[sign]))) for index, sign in signs}
        if rungs := {index: rung for index, rung in rungs.items() if _has_room(line, index, rung.shift)}:
            yield from (one.move(site, line, rungs) for site in (policy, *one.sheet.weighings.scorers))


def _scorer_moves(one: _Round) -> Iterator[Move]:
    """One token of a row, at one site. Each site gets rows that are pushed either way, and some rows get nothing."""
    sites = one.sheet.weighings.scorers
    shifts = {site.name: itertools.cycle(ladders.SCORER_SHIFTS) for site in sites}
    for number, line in enumerate(sorted(one.fresh, key=lambda line: line.pull)):
        if number % (len(sites) + 1) == len(sites) or not np.isfinite(line.weights).any():
            continue
        site = sites[number % (len(sites) + 1)]
        # The first token has none before it, to which a reward could spread.
        later = np.where(np.arange(len(line.weights)) > 0, line.logprobs, line.logprobs + 100)
        index = int(np.nanargmin(np.where(np.isfinite(line.weights), later, np.nan)))
        shift = min(next(shifts[site.name]), math.log(_LIKELIEST) - line.logprobs[index])
        if shift > 0.1:
            yield one.move(site, line, {index: ladders.Rung(shift)})


def _critic_moves(one: _Round) -> Iterator[Move]:
    weighings = one.sheet.weighings
    for site, line in itertools.product(weighings.critics, one.fresh):
        if line.row.is_finished:
            place = line.row.length - 1 + weighings.trains_last_value
            yield replace(one.move(site, line, {}), places=(place,), shifts=(_VALUE_SHIFT,))


def _one_reply(one: _Round) -> Swap:
    """The reply that is pushed up hardest becomes a copy of its group's worst, so that a reward is sure to change."""
    group = max(one.groups, key=lambda group: np.ptp([line.pull * line.row.tokens**0.5 for line in group]))
    best, worst = (pick(group, key=lambda line: line.pull).row for pick in (max, min))
    return Swap(best.prompt, best.variant, best.variant + VARIANTS_PER_RANK // 2 if best is worst else worst.variant)


def _swaps(one: _Round) -> Iterator[Swap]:
    """Each prompt gets another permutation, so that no misplacement commutes with all. Every third keeps its order."""
    for number, group in enumerate(one.groups):
        variants = [line.row.variant for line in sorted(group, key=lambda line: line.pull)]
        if len(set(variants)) == len(variants) > 1 and number % 3 != 2:
            cycle = [variants[0], variants[-1]] if number % 3 else [*variants[:2], *variants[2:][-1:]]
            for variant, other in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
                yield Swap(group[0].row.prompt, variant, other)


def _batches_from(history: Observed, sheet: Sheet, number: int) -> tuple[tuple[int, ...], ...]:
    """Those that feed this round and the later ones. Loaders are read ahead, so they are counted and not dated."""
    found: list[tuple[int, ...]] = []
    prompts = len({line.group[1:] for line in sheet.lines if line.row.round < number})
    for reader in history.readers:
        epochs = [epoch for epoch in reader.epochs if epoch.size == reader.epochs[0].size]
        batches = [tuple(batch.indices) for epoch in epochs for batch in epoch.batches]
        distinct, given = [batch for batch, _ in itertools.groupby(batches)], 0
        earlier = set()
        for batch in distinct:
            # A group that two ranks share would be torn apart.
            is_whole = len(history.readers) == 1 or len(set(batch)) == len(batch)
            if given * len(history.readers) < prompts:
                earlier.add(batch)
            elif is_whole and batch not in earlier and batch != batch[::-1]:
                found.append(batch)
            given += len(set(batch))
    return tuple(found)


def _experiments(sheet: Sheet, rounds: int) -> list[str]:
    """Those that change draws come last, since later rounds may remember them."""
    weighings = sheet.weighings
    others = [LAG, *[SCORERS] * bool(weighings.scorers), *[CRITIC] * bool(weighings.critics), ONE_REPLY, ORDER]
    spare = -(len(others) + 1) % rounds if rounds < len(others) + 1 else rounds - len(others) - 1
    return [RATIO] * min(1 + spare, MOST_RATIO_ROUNDS) + others


def _trial(plan: Plan, history: Observed, sheet: Sheet, base: Trial, experiments: Sequence[tuple[str, int]]) -> Trial:
    policy = sheet.weighings.policy
    assert policy
    moves, swaps, batches = list[Move](), list[Swap](), tuple[tuple[int, ...], ...]()
    rungs = {sign: ladders.of_ratio(sign) for sign in (1.0, -1.0)}
    for name, number in experiments:
        one = _Round(sheet, number)
        if name == RATIO:
            moves += _ratio_moves(one, policy, rungs)
        elif name == LAG:
            moves += _lag_moves(one, policy)
        elif name == SCORERS:
            moves += _scorer_moves(one)
        elif name == CRITIC:
            moves += _critic_moves(one)
        elif name == ONE_REPLY and one.groups:
            swaps.append(_one_reply(one))
            plan.changed_prompt = swaps[-1].prompt
        elif name == ORDER:
            swaps += (of_round := list(_swaps(one)))
            plan.swapped_prompts |= {swap.prompt for swap in of_round}
            batches = batches or _batches_from(history, sheet, number)
    return replace(base, moves=tuple(moves), swaps=tuple(swaps), reversed_batches=batches)


def changed_runs(base: Run, history: Observed, sheet: Sheet) -> Plan:
    """A command with fewer rollouts than there are experiments is run several times."""
    whole = max(sheet.weighings.whole_rounds, 1)
    rounds = sorted({line.row.round for line in sheet.lines if line.row.weighted and line.row.round < whole})
    plan = Plan()
    if not rounds or not base.trial:
        return plan
    names = _experiments(sheet, len(rounds))
    names += [ORDER] * min(-len(names) % len(rounds), 1)
    for number, start in enumerate(range(0, len(names), len(rounds)), 1):
        experiments = list(zip(names[start : start + len(rounds)], rounds, strict=False))
        name = base.name.replace(BASE, CHANGED) + (f"-{number}" if number > 1 else "")
        for experiment, of_round in experiments:
            plan.rounds.setdefault(experiment, []).append((name, of_round))
        last = max(line.row.update for line in sheet.of_round(experiments[-1][1]))
        updates = base.updates if any(rank.team for rank in history.ranks) else last
        plan.runs.append(
            replace(base, name=name, updates=updates, trial=_trial(plan, history, sheet, base.trial, experiments))
        )
    return plan
