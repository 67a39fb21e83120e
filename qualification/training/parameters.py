"""From one run: parameters that do not learn, gradients that are not cleared, and values that are not finite."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from qualification.checks.check import Result, skipped
from qualification.core import rules as common
from qualification.core.findings import FAIL, WARN, Finding, Verdict
from qualification.history.records import ZERO, Observed, Parameter, is_finite
from qualification.io.messages import count, some
from qualification.training import rules
from qualification.training.endings import STAGE

# Gradients reach a parameter only once those after it have left zero, as in LoRA, and a warm-up starts at rate 0.
PATIENCE = 4


@dataclass
class _Life:
    """Of one parameter, over all updates and all the ranks that hold it."""

    parameter: Parameter
    trainable: bool = False
    held: bool = False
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
        return bool(rates) and (rates[-1] > rates[-2] if rates[1:] else not rates[0])


def _lives(run: Observed) -> list[_Life]:
    lives: dict[tuple[object, str], _Life] = {}
    for place, rank in enumerate(run.ranks):
        whole = rank.rank is not None and not rank.pipelined
        holder, started = rank.part if whole or rank.part else place, dict[int, str]()
        for when, update in enumerate(rank.updates):
            lists = (update.frozen, update.unheld, update.called, update.first, update.anew)
            frozen, unheld, called, first, anew = map(set, lists)
            for number, digest in update.weights.items():
                life = lives.setdefault((holder, rank.parameters[number].name), _Life(rank.parameters[number]))
                life.trainable |= number not in frozen
                life.held |= number not in unheld
                life.stepped |= number in update.after
                life.called |= number in called
                life.first |= number in first
                life.anew |= number in anew
                life.masters |= update.masters
                life.moved |= {digest, update.after.get(number, (digest,))[0]} != {started.setdefault(number, digest)}
                life.gradients.update(update.gradient.get(number, ())[:1])
                life.rates.update({when: update.rates[number]} if number in update.rates else {})
    return list(lives.values())


def _finding(
    lives: list[_Life], what: str, verdict: Verdict, hint: str, advice: str = rules.UNTRAINED.advice
) -> Iterator[Finding]:
    if names := list(dict.fromkeys(life.parameter.name for life in lives)):
        message = f"{count(len(names), 'parameter')} {what}: {some(names, 4)}"
        yield rules.UNTRAINED(names[0], message, verdict, f"{hint} {advice}".strip(), also=tuple(names[1:]))


def _outside_optimizers(lives: list[_Life]) -> Iterator[Finding]:
    unheld = [life for life in lives if life.trainable and not life.held]
    # A model that moves without being in an optimizer is fed from master copies, or is an average.
    driven = {life.parameter.model for life in unheld if life.moved}
    trained = {life.parameter.model for life in lives if life.held}
    left = [own for own in unheld if own.fed and not own.moved and own.parameter.model not in driven - trained]
    hint = "Make the optimizer after the model is complete, from all of its parameters."
    for verdict, inside in ((FAIL, True), (WARN, False)):
        own = [life for life in left if (life.parameter.model in trained) == inside]
        yield from _finding(own, "with a gradient, in no optimizer", verdict, hint)


def untrained(run: Observed) -> Result:
    lives, updates = _lives(run), count(run.done, "update")
    moving = max(sum(update.moves for update in rank.updates) for rank in run.ranks)
    held = [life for life in lives if life.trainable and life.held]
    findings, not_shown = list(_outside_optimizers(lives)), []
    new = [life for life in lives if life.anew and not life.trainable]
    hint = "Train it, as PEFT's `modules_to_save` does, or load weights for it."
    findings += _finding(new, "that the loaded checkpoint lacks, made at random and then frozen", FAIL, hint, advice="")
    waiting = [life for life in held if not life.stepped and not life.moved]
    findings += _finding(waiting, f"whose optimizer took no step in {updates}", WARN, "Step every optimizer.")

    unfed = [life for life in held if life.stepped and not life.fed and (life.gradients or not life.moved)]
    busy = {life.parameter.kin for life in held if life.fed} - {""}
    starved = [life for life in unfed if life.parameter.kin not in busy or (life.called and not life.gradients)]
    unreached = [life for life in starved if not life.gradients]
    # An output that the loss does not use, such as a pooler's, has trained layers before it. A cut graph has none.
    cut = any(life.first for life in unreached)
    hint = "Look for a detach, a no_grad or a layer that is never called."
    findings += _finding(unreached, f"with no gradient in {updates}", FAIL if cut else WARN, hint)
    zero, none_fed = [life for life in starved if life.gradients], not any(life.fed for life in held)
    if moving >= PATIENCE or (none_fed and run.done >= PATIENCE):
        hint = "See that the loss depends on them, and that the rewards or labels vary."
        findings += _finding(zero, f"with a gradient of zero in all {updates}", FAIL if none_fed else WARN, hint)
    elif zero:
        not_shown.append(f"Some gradients were still zero. Watch at least {PATIENCE} updates that move the weights.")
    if len(starved) < len(unfed):
        not_shown.append(
            "Some members of a list of modules, such as experts, were idle. Raise `updates` to see them learn."
        )

    still = [life for life in held if life.stepped and life.fed and not life.moved]
    if any(life.warming or life.masters for life in still):
        not_shown.append("Some weights had not moved yet, in a warm-up or behind float32 masters. Raise `updates`.")
    still = [life for life in still if not life.warming and not life.masters]
    halted = [life for life in still if life.rates and not any(life.rates.values())]
    rounded = [life for life in still if not life.rates or any(life.rates.values())]
    verdict = FAIL if 2 * len(still) > len(held) else WARN
    findings += _finding(halted, f"at a learning rate of 0 in all {updates}", verdict, "Check the schedule.")
    hint = "Keep float32 master weights, or raise the learning rate."
    kinds = some(sorted({life.parameter.dtype for life in rounded}))
    findings += _finding(rounded, f"in {kinds} that every step left unchanged, despite a gradient", verdict, hint)

    learning = sum(life.fed and life.moved for life in held)
    if not learning and all(finding.verdict is not FAIL for finding in findings):
        message = f"no parameter both got a gradient and moved in {updates}, so nothing shows that it learns"
        findings.append(common.EXAMINED_NOTHING.of(STAGE)("parameters", message, hint="Raise `updates`."))
    frozen = sum(not life.trainable for life in lives)
    covered = f"{learning:,} of {count(len(held), 'trainable tensor')} got a gradient and moved"
    return Result(covered + (f"; {frozen:,} frozen" if frozen else ""), findings, not_shown)


def stale(run: Observed) -> Result:
    if run.done < 2:
        return skipped("Stale gradients were not looked for. That takes two updates.")
    found = ((rank, n, own.stale) for rank in run.ranks for n, own in enumerate(rank.updates, 1) if own.stale)
    findings = []
    if first := min(found, key=lambda own: own[1], default=None):
        rank, update, numbers = first
        names = [rank.parameters[number].name for number in sorted(numbers)]
        message = f"update {update}{rank.label} adds to the gradient that an earlier step used, in {some(names, 3)}"
        findings.append(rules.STALE_GRADIENT(names[0], message, also=tuple(names[1:])))
    return Result(f"what the gradients held before {count(run.done - 1, 'update')}", findings)


def finite(run: Observed) -> Result:
    def first_bad(link: str) -> tuple[int, str] | None:
        updates = ((n, rank.named(getattr(own, link))) for rank in run.ranks for n, own in enumerate(rank.updates, 1))
        return min(((n, name) for n, own in updates for name in own if not is_finite(own[name])), default=None)

    loss = (run.bad_losses[0], "") if run.bad_losses else None
    firsts = {"the loss": loss, "the gradient of": first_bad("gradient"), "the new value of": first_bad("after")}
    bad = {what: found for what, found in firsts.items() if found}
    findings = []
    if bad:
        told = [f"{what} {name}".strip() + f" at update {update}" for what, (update, name) in bad.items()]
        harmless = run.done and not firsts["the new value of"] and len(run.bad_losses) < run.done
        where = next((name for _, name in bad.values() if name), "loss")
        findings.append(rules.NOT_FINITE(where, f"not finite: {'; '.join(told)}", WARN if harmless else FAIL))
    return Result(f"the losses, gradients and weights of {count(run.done, 'update')}", findings)
