"""Parameters that should learn and do not."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from qualification.checks.check import STAGE, Check, Evidence, Result
from qualification.checks.objective import reading
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, WARN, Finding, Verdict
from qualification.history.records import ZERO, Observed, Parameter
from qualification.io.messages import count, some

UNTRAINED = Rule(
    "training.untrained-parameter",
    (FAIL, WARN),
    "A parameter should learn and does not: it gets no gradient, is in no optimizer, has every step rounded away, or "
    "was made anew and then frozen.",
    "If it is meant to stay as it is, set `requires_grad` to false.",
    why="The rest of the model makes up for it, so the loss still falls. You end with a model in which that part has "
    "kept its first values, which may be random.",
)

NOT_YET = Rule(
    "training.not-yet-trained",
    (INCOMPLETE,),
    "Some parameters were held at a learning rate of 0 while the others learnt, and the run was ended before that could change.",
    "Raise `updates` past the update at which their rate is to rise. If it never is, set `requires_grad` to false.",
    why="A planned thaw and a schedule that never starts look the same this early. If it is the second, these "
    "parameters stay as they are for the whole run.",
)
# Gradients reach a parameter only once those after it have left zero, as in LoRA, and a warm-up starts at rate 0.
PATIENCE = 4


@dataclass
class _Life:
    """Of one parameter, over all updates and all the ranks that hold it."""

    parameter: Parameter
    trainable: bool = False
    held: bool = False
    """By an optimizer."""
    stepped: bool = False
    called: bool = False
    first: bool = False
    anew: bool = False
    masters: bool = False
    moved: bool = False
    gradients: set[str] = field(default_factory=set)
    rates: dict[int, float] = field(default_factory=dict)

    @property
    def fed(self) -> bool:
        return bool(self.gradients - {ZERO})

    @property
    def warming(self) -> bool:
        rates = [rate for _, rate in sorted(self.rates.items())]
        if len(rates) > 1:
            return rates[-1] > rates[-2]
        return rates == [0]


def _lives(run: Observed) -> list[_Life]:
    lives: dict[tuple[object, str], _Life] = {}
    for place, rank in enumerate(run.ranks):
        is_replica = rank.rank is not None and not rank.pipelined
        holder = (rank.team, rank.part if is_replica or rank.part else place)
        initial: dict[int, str] = {}
        for when, update in enumerate(rank.updates):
            lists = (update.frozen, update.unheld, update.called, update.first, update.anew)
            frozen, unheld, called, first, anew = map(set, lists)
            for number, digest in update.weights.items():
                life = lives.setdefault((holder, rank.parameters[number].name), _Life(rank.parameters[number]))
                life.trainable |= number not in frozen
                life.held |= number not in unheld
                life.called |= number in called
                life.first |= number in first
                life.anew |= number in anew
                life.masters |= update.masters
                life.moved |= digest != initial.setdefault(number, digest)
                if number in update.after:
                    life.stepped = True
                    life.moved |= update.after[number][0] != initial[number]
                if number in update.gradient:
                    life.gradients.add(update.gradient[number][0])
                if number in update.rates:
                    life.rates[when] = update.rates[number]
    return list(lives.values())


def _finding(
    lives: list[_Life], what: str, verdict: Verdict, hint: str, advice: str = UNTRAINED.advice
) -> Iterator[Finding]:
    if names := list(dict.fromkeys(life.parameter.name for life in lives)):
        message = f"{count(len(names), 'parameter')} {what}: {some(names, 4)}"
        yield UNTRAINED(names[0], message, verdict, f"{hint} {advice}".strip(), also=tuple(names[1:]))


def _outside_optimizers(lives: list[_Life]) -> Iterator[Finding]:
    unheld = [life for life in lives if life.trainable and not life.held]
    trained = {life.parameter.model for life in lives if life.held}
    # A model that moves without being in an optimizer is fed from master copies, or is an average.
    driven = {life.parameter.model for life in unheld if life.moved} - trained
    forgotten = [life for life in unheld if life.fed and not life.moved and life.parameter.model not in driven]
    what = "with a gradient, in no optimizer"
    hint = "Make the optimizer after the model is complete, from all of its parameters."
    yield from _finding([life for life in forgotten if life.parameter.model in trained], what, FAIL, hint)
    yield from _finding([life for life in forgotten if life.parameter.model not in trained], what, WARN, hint)


def _never_stepped(lives: list[_Life], held: list[_Life], run: Observed) -> Iterator[Finding]:
    new = [life for life in lives if life.anew and not life.trainable]
    hint = "Train it, as PEFT's `modules_to_save` does, or load weights for it."
    yield from _finding(new, "that the loaded checkpoint lacks, made at random and then frozen", FAIL, hint, advice="")
    waiting = [life for life in held if not life.stepped and not life.moved]
    what = f"whose optimizer took no step in {count(run.done, 'update')}"
    yield from _finding(waiting, what, WARN, "Step every optimizer.")


def _without_gradient(held: list[_Life], run: Observed) -> Result:
    updates, not_shown = count(run.done, "update"), []
    unfed = [life for life in held if life.stepped and not life.fed and (life.gradients or not life.moved)]
    busy = {life.parameter.kin for life in held if life.fed} - {""}
    starved = [life for life in unfed if life.parameter.kin not in busy or (life.called and not life.gradients)]
    unreached = [life for life in starved if not life.gradients]
    # An output that the loss does not use, such as a pooler's, has trained layers before it. A cut graph has none.
    is_cut = any(life.first for life in unreached)
    hint = "Look for a detach, a no_grad or a layer that is never called."
    findings = list(_finding(unreached, f"with no gradient in {updates}", FAIL if is_cut else WARN, hint))

    zero, none_fed = [life for life in starved if life.gradients], not any(life.fed for life in held)
    moving = max(sum(update.moves for update in rank.updates) for rank in run.ranks)
    if moving >= PATIENCE or (none_fed and run.done >= PATIENCE):
        hint = "See that the loss depends on them, and that the rewards or labels vary."
        findings += _finding(zero, f"with a gradient of zero in all {updates}", FAIL if none_fed else WARN, hint)
    elif zero:
        not_shown.append(f"Some gradients were still zero. Watch at least {PATIENCE} updates that move the weights.")
    if len(starved) < len(unfed):
        not_shown.append(
            "Some members of a list of modules, such as experts, were idle. Raise `updates` to see them learn."
        )
    return Result("", findings, not_shown)


def _unmoved(held: list[_Life], run: Observed) -> Result:
    still, not_shown = [life for life in held if life.stepped and life.fed and not life.moved], []
    if any(life.warming or life.masters for life in still):
        not_shown.append("Some weights had not moved yet, in a warm-up or behind float32 masters. Raise `updates`.")
    still = [life for life in still if not life.warming and not life.masters]
    halted = [life for life in still if life.rates and not any(life.rates.values())]
    rounded = [life for life in still if not life.rates or any(life.rates.values())]
    verdict = FAIL if 2 * len(still) > len(held) else WARN
    what = f"at a learning rate of 0 in all {count(run.done, 'update')}"
    findings: list[Finding] = []
    # A backbone may be held still while a new head warms up. Only the rest of the run would tell.
    if halted and run.stopped and not run.migrated_from and any(life.fed and life.moved for life in held):
        names = list(dict.fromkeys(life.parameter.name for life in halted))
        message = f"{count(len(names), 'parameter')} {what}, while others learnt: {some(names, 4)}"
        findings.append(NOT_YET(names[0], message, also=tuple(names[1:])))
    else:
        findings += _finding(halted, what, verdict, "Check the schedule.")
    hint = "Keep float32 master weights, or raise the learning rate."
    kinds = some(sorted({life.parameter.dtype for life in rounded}))
    findings += _finding(rounded, f"in {kinds} that every step left unchanged, despite a gradient", verdict, hint)
    return Result("", findings, not_shown)


def judge(evidence: Evidence) -> Result:
    run = evidence.history
    lives = _lives(run)
    if not any(life.fed for life in lives) and reading.lacks_signal(evidence):
        return Result()  # The objective's check gives the reason.
    held = [life for life in lives if life.trainable and life.held]
    findings, not_shown = [*_outside_optimizers(lives), *_never_stepped(lives, held, run)], list[str]()
    for part in (_without_gradient(held, run), _unmoved(held, run)):
        findings += part.findings
        not_shown += part.not_shown
    learning = sum(life.fed and life.moved for life in held)
    if not learning and all(finding.verdict is not FAIL for finding in findings):
        updates = count(run.done, "update")
        message = f"no parameter both got a gradient and moved in {updates}, so nothing shows that it learns"
        findings.append(common.EXAMINED_NOTHING.of(STAGE)("parameters", message, hint="Raise `updates`."))
    covered = f"{learning:,} of {count(len(held), 'trainable tensor')} got a gradient and moved"
    if frozen := sum(not life.trainable for life in lives):
        covered += f"; {frozen:,} frozen"
    return Result(covered, findings, not_shown)


CHECK = Check("parameters learn", (UNTRAINED, NOT_YET), judge)
